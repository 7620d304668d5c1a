"""The installed packages, from the names of their folders: reading all their metadata is slow."""

import hashlib
import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

HASH_DIGITS = 12


@dataclass(frozen=True)
class _Package:
    name: str
    version: str
    # Its .dist-info or .egg-info.
    info: Path


class Packages:
    """Each folder is listed once, so an upgrade that comes later does not change the answers."""

    def __init__(self, paths: Sequence[str] = (), usual: Sequence[str] | None = None) -> None:
        """`paths` are searched before the `usual` folders, which by default are `sys.path`."""
        self._paths, self._usual = paths, usual
        self._listed: dict[str, list[_Package]] = {}

    def versions(self) -> dict[str, str]:
        folders = reversed([*self._paths, *(self._usual or sys.path)])
        found = {each.name: each.version for folder in folders for each in self._in(folder)}
        return dict(sorted(found.items()))

    def holding(self, files: Collection[str], folders: Collection[str]) -> list[dict[str, str]]:
        """The packages in `folders` that any of the files belongs to."""
        found = []
        for folder in folders:
            inside = {f.removeprefix(f"{folder}/") for f in files if f.startswith(f"{folder}/")}
            tops = {re.split("[./]", file)[0] for file in inside}
            for package in self._in(folder):
                if described := _if_holding(package, inside, tops):
                    found.append(described | ({"folder": folder} if folder in self._paths else {}))
        return sorted(found, key=lambda package: package["name"])

    def _in(self, folder: str) -> list[_Package]:
        if folder not in self._listed:
            infos = sorted(Path(folder).glob("*.*-info"))
            self._listed[folder] = [_package_at(info) for info in infos]
        return self._listed[folder]


def _package_at(info: Path) -> _Package:
    name, _, version = info.stem.partition("-")
    if info.suffix == ".egg-info":
        stated = re.search(r"^Version: (\S+)", _text(info / "PKG-INFO"), re.MULTILINE)
        version = stated[1] if stated else version.partition("-")[0]
    return _Package(name.lower().replace("_", "-"), version, info)


def _if_holding(package: _Package, files: set[str], tops: set[str]) -> dict[str, str] | None:
    is_named = package.name.replace("-", "_") in {top.lower() for top in tops}
    declared = {line.partition("/")[0] for line in _text(package.info / "top_level.txt").split()}
    if declared and not is_named and tops.isdisjoint(declared):
        return None
    described = {"name": package.name, "version": package.version}
    if not (record := _text(package.info / "RECORD").splitlines()):
        return described if is_named or declared else None
    if not is_named and files.isdisjoint(line.partition(",")[0] for line in record):
        return None
    # Two builds can have one version. Scripts and metadata depend on where it was installed.
    elsewhere = ("../", "bin/", "__editable__", package.info.name)
    own = sorted(line for line in record if "=" in line and not line.startswith(elsewhere))
    digest = hashlib.sha256("".join(line for line in own if ".pyc," not in line).encode())
    return described | {"hash": digest.hexdigest()[:HASH_DIGITS]}


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
