"""The source of the user's parts, as it was when the trial ran."""

import hashlib
import os
import sys
from importlib.util import decode_source
from pathlib import Path

from bench.core.code import (
    INSTALLED,
    import_root,
    is_installed_file,
    source_file,
    split_reference,
)
from bench.core.config import TrialConfig
from bench.core.events import SourceCode

_MOST_BYTES = 2_000_000


def code_hashes(config: TrialConfig) -> dict[str, str]:
    """They are the same whichever way the lines end."""
    return {
        key: hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
        for key, reference in config.factories().items()
        if (path := source_file(reference))
    }


def user_sources(config: TrialConfig) -> SourceCode:
    """Each factory's file and the user's loaded modules, and the folders that they came from.

    `files` and `paths` count from `root`. An installed package's file goes by its module's name.
    """
    named: dict[Path, str] = {}
    folders = [Path.cwd(), *map(Path, config.env.paths)]
    for reference in config.factories().values():
        if path := source_file(reference):
            named[path.absolute()] = split_reference(reference)[0]
            folders.append(import_root(reference, path.absolute()))
    own = [path for path in (*named, *_loaded_from(folders)) if not is_installed_file(path)]
    used = {_imported_from(path, folders) for path in own}
    root = Path(os.path.commonpath(used) if used else "/")
    names = {path: f"{INSTALLED}/{Path(source).name}.py" for path, source in named.items()}
    names |= {path: str(path.relative_to(root)) for path in own}
    texts, room = {}, _MOST_BYTES
    for path, name in names.items():
        if path.suffix == ".py" and path.is_file() and path.stat().st_size <= room:
            room -= path.stat().st_size
            texts[name] = decode_source(path.read_bytes())
    paths = [str(f.relative_to(root)) for f in dict.fromkeys(folders) if f.is_relative_to(root)]
    return SourceCode(texts, str(root), paths)


def _imported_from(path: Path, folders: list[Path]) -> Path:
    return max((folder for folder in folders if folder in path.parents), default=path.parent)


def _loaded_from(folders: list[Path]) -> list[Path]:
    return [
        Path(file)
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] not in ("bench", "__main__")
        and isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and file.startswith(tuple(f"{folder}{os.sep}" for folder in folders))
    ]
