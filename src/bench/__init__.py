"""A benchmark sweeper for deep-learning training."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bench.api import Cell, Comparison, FastLoader, InputError, Sweep, Trial, load, run

__version__ = "0.1.0"
__all__ = [
    "Cell",
    "Comparison",
    "FastLoader",
    "InputError",
    "Sweep",
    "Trial",
    "__version__",
    "load",
    "run",
]


def __getattr__(name: str) -> Any:
    """The worker imports this package too, where none of the API's libraries need be."""
    if name not in __all__:
        raise AttributeError(f"module 'bench' has no attribute {name!r}")
    return getattr(importlib.import_module("bench.api"), name)


def __dir__() -> list[str]:
    return __all__
