"""Changes a library as the script imports it, and finds the script's own lines on the stack."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import Any

_NOT_USERS = (f"{os.path.dirname(os.__file__)}/", f"{os.path.dirname(__file__)}/", "<frozen ")


class _Finder:
    """Lets the other finders find a module, and calls back once that has been run."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[Any], None]]] = {}
        self._finding: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        if name not in self.waiting or name in self._finding:
            return None
        self._finding.add(name)  # another finder may ask all of them in turn, as this one does
        try:
            for finder in sys.meta_path:
                spec = (
                    finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                )
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
                    return spec
        finally:
            self._finding.discard(name)
        return None


class _Loader:
    def __init__(self, loader: Any, finder: _Finder) -> None:
        self._loader, self._finder = loader, finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for callback in self._finder.waiting.pop(name, ()):
            callback(sys.modules.get(name, module))


_FINDER = _Finder()


def after_import(name: str, callback: Callable[[Any], None]) -> None:
    """Call back with the module once it has been imported, and before its importer gets it."""
    if name in sys.modules:
        callback(sys.modules[name])
        return
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _FINDER.waiting.setdefault(name, []).append(callback)


def is_users_file(file: str) -> bool:
    """Whether it belongs neither to Python nor to an installed package."""
    is_installed = "/site-packages/" in file or "/dist-packages/" in file
    return not is_installed and not file.startswith(_NOT_USERS)


def users_frame(frame: FrameType | None) -> FrameType | None:
    """The innermost frame of the user's own code, from this one outwards."""
    while frame is not None and not is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def users_line() -> str | None:
    """The line of the user's code that led to this call, as /path/file.py:12."""
    frame = users_frame(sys._getframe(1))
    if frame is None:
        return None
    return f"{os.path.abspath(frame.f_code.co_filename)}:{frame.f_lineno}"
