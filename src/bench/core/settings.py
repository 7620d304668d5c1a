"""How a key is declared, and how stored settings are read back."""

import dataclasses
import json
import typing
from dataclasses import field
from typing import Any, TypeVar

T = TypeVar("T")


def setting(default: Any, **rules: Any) -> Any:
    """Declare a key with rules for the planner.

    `choices`, `at_least`, `above` and `at_most` bound the value. `optional=True` marks a key that
    has an effect only on the options that name it in `reads`, and `needed=True` one that
    those options cannot do without. `path=True` says that it names a file or folder.
    `needs_gpu=True` marks a loader's own key that puts it on the GPU.
    """
    if isinstance(default, (dict, list)):
        return field(default_factory=default.copy, metadata=rules)
    return field(default=default, metadata=rules)


def from_dict(kind: type[T], content: dict[str, Any]) -> T:
    """Rebuild nested dataclasses. Keys added since the content was stored take their defaults."""
    if not isinstance(content, dict):
        raise TypeError(f"{kind.__name__} is no mapping")
    values = {}
    for name, hint in _hints(kind).items():
        if name in content:
            nested = isinstance(hint, type) and dataclasses.is_dataclass(hint)
            values[name] = from_dict(hint, content[name]) if nested else content[name]
    return kind(**values)


_HINTS: dict[type, dict[str, Any]] = {}


def _hints(kind: type) -> dict[str, Any]:
    if kind not in _HINTS:
        _HINTS[kind] = typing.get_type_hints(kind)
    return _HINTS[kind]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
