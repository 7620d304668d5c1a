"""Makes every import that would come from the user's repository come from a checkout of it.

An editable install, PYTHONPATH or an edit of `sys.path` would otherwise run today's code.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from typing import Any


class CheckoutFinder:
    def __init__(self, repository: str, checkout: str) -> None:
        self._repository, self._checkout = repository, checkout
        self._finding: set[str] = set()

    def install(self) -> None:
        # With these, a module is found that only the checkout has.
        sys.path[:] = [self._moved(folder) if folder else folder for folder in sys.path]
        sys.meta_path[:] = [self, *(f for f in sys.meta_path if not isinstance(f, CheckoutFinder))]

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned process installs it by unpickling it."""
        return _installed, (self._repository, self._checkout)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        if name in self._finding or name.partition(".")[0] in ("bench", "_bench_watcher"):
            return None
        self._finding.add(name)  # another finder may ask all of them in turn, as this one does
        try:
            later = sys.meta_path[sys.meta_path.index(self) + 1 :]
            specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
            found = next(filter(None, specs), None)
        finally:
            self._finding.discard(name)
        if found is None or not found.has_location or not found.origin:
            return found
        file = self._moved(found.origin)
        if file == found.origin:
            return found
        if not os.path.exists(file):
            message = f"No module named {name!r} in the commit that code.rev names"
            raise ModuleNotFoundError(message, name=name)
        return spec_from_file_location(name, file)

    def _moved(self, path: str) -> str:
        """An environment or bench's cache may lie within the repository too."""
        if "-packages" in path:
            return path
        real = os.path.realpath(path)
        is_python = f"{real}/".startswith(f"{os.path.realpath(sys.base_prefix)}/lib/")
        if is_python or not f"{real}/".startswith(f"{self._repository}/"):
            return path
        if f"{real}/".startswith(f"{self._checkout}/"):
            return path
        return self._checkout + real[len(self._repository) :]


def _installed(repository: str, checkout: str) -> CheckoutFinder:
    finder = CheckoutFinder(repository, checkout)
    finder.install()
    return finder
