"""Finds a function named as `path/to/file.py:function` or `package.module:function`."""

import functools
import importlib
import importlib.util
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from bench.core.errors import WorkloadError

# Where the stored source of an installed package goes.
INSTALLED = "site-packages"


def split_reference(reference: str) -> tuple[str, str]:
    source, _, function = reference.rpartition(":")
    return source, function


def source_file(reference: str) -> Path | None:
    """The file that holds the function, or None if there is none. The file is not run."""
    source, _ = split_reference(reference)
    if source.endswith(".py"):
        return Path(source) if Path(source).is_file() else None
    try:
        found = importlib.util.find_spec(source)
    except (ImportError, ValueError):
        return None
    return Path(found.origin) if found and found.origin else None


def import_root(reference: str, path: Path) -> Path:
    """The folder that must be searched for modules to find the function's file, which is `path`."""
    source, _ = split_reference(reference)
    depth = 0 if source.endswith(".py") else source.count(".") + (path.name == "__init__.py")
    return path.parents[depth]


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
    module = _import_file(source) if source.endswith(".py") else importlib.import_module(source)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise WorkloadError(f"{source} has no function named {name}.")
    return function


@functools.cache
def _import_file(source: str) -> ModuleType:
    # As for a script: its neighbours can be imported, and spawned loader workers find it by name.
    path = Path(source)
    sys.path.insert(0, str(path.parent))
    name = path.stem
    loaded = sys.modules.get(name)
    if loaded is not None and getattr(loaded, "__file__", None) == source:
        return loaded
    if loaded is not None or not name.isidentifier():
        name = f"_user_module_{len(sys.modules)}"
    found = importlib.util.spec_from_file_location(name, path)
    assert found is not None and found.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module
