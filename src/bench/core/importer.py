"""Imports the user's files under the names that Python would give them, with `env.paths` first."""

import ast
import functools
import importlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any


@dataclass
class UserFinder:
    """First on `sys.meta_path`, so that no editable install or edit of `sys.path` comes before."""

    # `env.paths`.
    paths: list[str] = field(default_factory=list)
    # The file, or a package's folder, of each name that `import_file` has given.
    places: dict[str, str] = field(default_factory=dict)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self.places:
            return _spec_at(name, Path(self.places[name]))
        if not self.paths or name in sys.stdlib_module_names:
            return None
        folders = self.paths
        if path is not None:
            inside = tuple(f"{folder}/" for folder in self.paths)
            folders = [folder for folder in path if str(folder).startswith(inside)]
        found = PathFinder.find_spec(name, folders)
        return found if found and found.origin else None

    def install(self) -> None:
        sys.meta_path[:] = [self, *(f for f in sys.meta_path if not isinstance(f, UserFinder))]

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned process installs it by unpickling it."""
        return _installed, (vars(self),)


def _installed(state: dict[str, Any]) -> UserFinder:
    finder = UserFinder(**state)
    finder.install()
    return finder


def _spec_at(name: str, place: Path) -> ModuleSpec | None:
    file = place / "__init__.py" if place.is_dir() else place
    if file.is_file() or not place.is_dir():
        return spec_from_file_location(name, file)
    namespace = ModuleSpec(name, None, is_package=True)
    namespace.submodule_search_locations = [str(place)]
    return namespace


@functools.cache
def import_file(source: str) -> ModuleType:
    """Its neighbours can be imported, as a script's can."""
    finder = next((f for f in sys.meta_path if isinstance(f, UserFinder)), UserFinder())
    finder.install()
    path = Path(source).absolute()
    root, (top, *rest) = import_path_of(path)
    name = top
    if root == path.parent:
        name = _claim(top, path, finder)
    elif not (rest and PathFinder.find_spec(top, finder.paths)):  # else that package stands in
        name = _claim(top, root / top, finder)
    # A file whose name is another module's must not hide that.
    sys.path.insert(len(finder.paths) if name == top else len(sys.path), str(root))
    if root != path.parent:
        sys.path.append(str(path.parent))
    if rest:
        name = _claim(".".join([name, *rest]), path, finder)
    return importlib.import_module(name)


def import_path_of(path: Path) -> tuple[Path, list[str]]:
    """The folder that the file is imported from, and the parts of its module's name.

    It is part of the package around it if it imports from that, and else stands alone.
    """
    names, level = _imports_of(path)
    root = path.parents[min(level, len(path.parents) - 1)]
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    packages = path.parent.relative_to(root).parts
    if packages and path.name == "__init__.py":
        return root, list(packages)
    stem = path.stem.replace(".", "_")
    if level or (packages and packages[0] in names):
        return root, [*packages, stem]
    return path.parent, [stem]


def _imports_of(path: Path) -> tuple[set[str], int]:
    """The top-level names that the file imports, and the most dots in a relative import."""
    names: list[str] = []
    level = 0
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return set(), 0  # importing it will say what is wrong
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            level = max(level, node.level)
            if not node.level:
                names.append(str(node.module))
    return {name.partition(".")[0] for name in names}, level


def _claim(name: str, place: Path, finder: UserFinder) -> str:
    """Give the name to the file or folder, with an underscore added for as long as it is taken."""
    if place.is_dir():
        name = name.replace(".", "_")
    # A webdataset.py that imports webdataset means the library.
    if name in sys.stdlib_module_names or name in _imports_of(place)[0]:
        name += "_"
    while name in sys.modules and not _is_loaded_from(name, place):
        name += "_"
    finder.places[name] = str(place)
    return name


def _is_loaded_from(name: str, place: Path) -> bool:
    module = sys.modules[name]
    own = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
    return any(each and Path(each).resolve() == place.resolve() for each in own)
