"""Records what a trial's processes import, as they import it, in one file that all append to."""

import contextlib
import hashlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from bench.core.spec import TrialSpec
from bench.host.folders import socket_folder
from bench.host.packages import HASH_DIGITS, Packages

_STANDARD_LIBRARY = f"{Path(os.__file__).parent}/"
_PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")

# The user's source files that this process has imported, as they were then.
SOURCES: dict[str, bytes] = {}


def hash_of_source(content: bytes) -> str:
    """It is the same whichever way the lines end."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


@dataclass
class ImportLog:
    path: str
    workdir: str
    # `env.paths`. All that is imported from them counts as the user's.
    paths: list[str]
    began: float = field(default_factory=time.time)

    @staticmethod
    def of(spec: TrialSpec) -> "ImportLog":
        path = socket_folder(spec) / "imports.jsonl"
        return ImportLog(str(path), spec.workdir, spec.config.env.paths)

    def start(self) -> None:
        """Wrap Python's own loaders, which every finder uses. Forked processes inherit that."""
        get_code, exec_module = SourceFileLoader.get_code, ExtensionFileLoader.exec_module

        def logged_get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
            self._append(*self._lines_for(fullname, loader.path, loader))
            return get_code(loader, fullname)

        def logged_exec_module(loader: ExtensionFileLoader, module: ModuleType) -> None:
            self._append(*self._lines_for(loader.name, loader.path, loader))
            exec_module(loader, module)

        SourceFileLoader.get_code = logged_get_code  # type: ignore[method-assign,assignment]
        ExtensionFileLoader.exec_module = logged_exec_module  # type: ignore[method-assign,assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned process starts it by unpickling it."""
        return _started, (vars(self),)

    def finish(self) -> None:
        """Add what was imported before `start` or by other loaders, and the shared libraries."""
        known, lines = {line["file"] for line in self.read()}, []
        for name in list(sys.modules):
            found = _attributes(name)
            file, loader = found.get("__file__"), found.get("__loader__")
            if isinstance(file, str) and file not in known and hasattr(loader, "get_data"):
                lines += self._lines_for(found.get("__name__", name), file, loader)
        with contextlib.suppress(OSError):
            maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
            files = {line[line.find("/") :] for line in maps if ".so" in line}
            lines += [{"file": file} for file in files]
        self._append(*lines)

    def read(self) -> list[dict[str, str]]:
        lines = []
        with contextlib.suppress(OSError):
            for line in Path(self.path).read_bytes().splitlines():
                with contextlib.suppress(ValueError):  # its writer was killed
                    lines.append(json.loads(line))
        return lines

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            Path(self.path).unlink()

    def facts(self, lines: list[dict[str, str]], packages: Packages) -> dict[str, Any]:
        """For the journal: the user's modules, and the packages that were imported."""
        own = {(line["name"], line["file"], line["hash"]) for line in lines if "hash" in line}
        modules = [{"name": name, "file": file, "hash": hash_} for name, file, hash_ in sorted(own)]
        imported = packages.holding({line["file"] for line in lines}, set(_roots(lines)))
        return {"modules": modules, "imported": imported, "paths": self.paths}

    def _lines_for(self, name: str, file: str, loader: Any) -> list[dict[str, str]]:
        if name.partition(".")[0] in ("bench", "__main__", "__mp_main__"):
            return []
        if not any(file.startswith(f"{folder}/") for folder in self.paths):
            if any(folder in file for folder in _PACKAGE_FOLDERS):
                # A package's first module is enough to tell that it was imported.
                if _attributes(name.rpartition(".")[0]).get("__file__"):
                    return []
                return [{"name": name, "file": file}]
            if file.startswith(_STANDARD_LIBRARY):
                return []
        try:
            file = os.path.abspath(file)  # noqa: PTH100, since `Path` would keep a `..`
            if self._is_generated(name, file):
                return []
            content: bytes = loader.get_data(file)
        except OSError:
            return []
        if file.endswith(".py"):
            SOURCES.setdefault(file, content)
        return [{"name": name, "file": file, "hash": hash_of_source(content)[:HASH_DIGITS]}]

    def _is_generated(self, name: str, file: str) -> bool:
        """Frameworks write temporary modules as they run, and load kernels from their caches."""
        if file.endswith(".so"):
            searched = _attributes(name.rpartition(".")[0]).get("__path__", sys.path)
            if all(Path(folder).resolve() != Path(file).parent.resolve() for folder in searched):
                return True
        temporary = tempfile.gettempdir()
        around = [f for f in (temporary, self.workdir, *self.paths) if file.startswith(f"{f}/")]
        if max(around, key=len, default=None) != temporary:
            return False
        return Path(file).stat().st_mtime >= self.began

    def _append(self, *lines: dict[str, str]) -> None:
        if lines:
            with contextlib.suppress(OSError), Path(self.path).open("ab", buffering=0) as file:
                file.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())


def _started(state: dict[str, Any]) -> ImportLog:
    log = ImportLog(**state)
    log.start()
    return log


def _attributes(name: str) -> dict[str, Any]:
    """Of an imported module. Asking a lazy one in the usual way would load it."""
    try:
        return object.__getattribute__(sys.modules[name], "__dict__")  # type: ignore[no-any-return]
    except (KeyError, AttributeError):
        return {}


def _roots(lines: list[dict[str, str]]) -> Iterator[str]:
    """The folders that the modules were imported from."""
    for line in (line for line in lines if "name" in line):
        file = Path(line["file"])
        depth = line["name"].count(".") + file.name.startswith("__init__.")
        yield from map(str, list(file.parents)[depth : depth + 1])
