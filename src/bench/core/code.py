"""Finds a function named as `path/to/file.py:function` or `package.module:function`."""

import importlib
import importlib.util
import sys
import sysconfig
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from bench.core.errors import WorkloadError
from bench.core.importer import import_file, import_path_of

# Where the stored source of an installed package goes.
INSTALLED = "site-packages"

# Folders that `search_last` has added. They may belong to another cell than the one in hand.
_SEARCHED_LAST: set[str] = set()


def split_reference(reference: str) -> tuple[str, str]:
    source, _, function = reference.rpartition(":")
    return source, function


def search_last(folders: Iterable[str]) -> None:
    """Let a process that is no trial import from a cell's folders."""
    for folder in folders:
        if folder not in sys.path:
            sys.path.append(folder)
            _SEARCHED_LAST.add(folder)


def source_file(reference: str, paths: Sequence[str] = ()) -> Path | None:
    """The file that holds the function in a trial whose `env.paths` are `paths`, or None.

    Neither the file nor the user's packages above it are run.
    """
    source, _ = split_reference(reference)
    if source.endswith(".py"):
        return Path(source) if Path(source).is_file() else None
    top, *rest = source.split(".")
    usual = [folder for folder in sys.path if folder not in _SEARCHED_LAST]
    found = PathFinder.find_spec(top, list(paths))
    if not (found and found.origin):
        found = _find_top_level(top, [*paths, *usual, str(Path.cwd())])
    is_library = bool(found and found.origin and is_installed_file(Path(found.origin)))
    for part in rest:
        folders = list(found.submodule_search_locations or ()) if found else []
        found = PathFinder.find_spec(part, folders)
    if found is None and is_library:  # it may make its modules as it is imported
        try:
            found = importlib.util.find_spec(source)
        except (ImportError, ValueError):
            return None
    return Path(found.origin) if found and found.origin else None


def _find_top_level(name: str, folders: list[str]) -> ModuleSpec | None:
    """Editable installs have finders of their own."""
    for finder in sys.meta_path:
        if found := finder.find_spec(name, folders if finder is PathFinder else None):
            return found
    return None


def import_root(reference: str, path: Path) -> Path:
    """The folder that must be searched for modules to find the function's file, which is `path`."""
    source, _ = split_reference(reference)
    if source.endswith(".py"):
        return import_path_of(path)[0]
    return path.parents[source.count(".") + (path.name == "__init__.py")]


def is_installed(module: str) -> bool:
    try:
        found = importlib.util.find_spec(module)
    except ImportError:
        return False
    # An uninstalled package can leave an empty folder, which would import as a namespace.
    return found is not None and found.origin is not None


def is_installed_file(path: Path) -> bool:
    """Whether it belongs to Python or to a package, and is not the user's own."""
    in_library = path.is_relative_to(sysconfig.get_path("stdlib"))
    return in_library or bool({"site-packages", "dist-packages"} & set(path.parts))


def load_function(reference: str | None) -> Callable[..., Any]:
    source, name = split_reference(reference or "")
    module = import_file(source) if source.endswith(".py") else importlib.import_module(source)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise WorkloadError(f"{source} has no function named {name}.")
    return function
