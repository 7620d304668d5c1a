"""How a key is declared, and how stored settings are read back."""

import dataclasses
import json
import re
import typing
from dataclasses import field
from typing import Any, TypeVar

from bench.core.errors import InputError

T = TypeVar("T")
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def setting(default: Any, **rules: Any) -> Any:
    """Declare a key with rules for the planner.

    `choices`, `at_least`, `above` and `at_most` bound the value. `optional=True` marks a key that
    has an effect only on the options that name it in `reads`, and `needed=True` one that
    those options cannot do without. `path=True` says that it names a file or folder.
    `needs_gpu=True` marks a loader's own key that puts it on the GPU. `internal=True` is for a
    field that the planner fills in, and that is no key.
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


def as_dict(value: Any) -> Any:
    """Like `dataclasses.asdict`, which is several times slower since it copies every value."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, dict):
        return {key: as_dict(inner) for key, inner in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(map(as_dict, value))
    if dataclasses.is_dataclass(value):
        return {name: as_dict(getattr(value, name)) for name in _hints(type(value))}
    return value


_HINTS: dict[type, dict[str, Any]] = {}


def _hints(kind: type) -> dict[str, Any]:
    if kind not in _HINTS:
        hints = typing.get_type_hints(kind)
        _HINTS[kind] = {item.name: hints[item.name] for item in dataclasses.fields(kind)}
    return _HINTS[kind]


def seconds_in(text: str, typed: str) -> float:
    """Of a length of time such as 90s or 5m. `typed` is the whole argument, for the message."""
    found = re.fullmatch(r"(\d{1,9}\.?\d*) ?(s|m|min|h|)", text.strip().lower(), re.ASCII)
    if not found or not float(found[1]):
        raise InputError(f"{typed} is no length of time. Write it as in 90s, 10m or 1h.")
    return float(found[1]) * _SECONDS_IN[found[2]]


def share_in(text: str, typed: str) -> float:
    """Of 5% or 0.05. `typed` is the whole argument, for the message."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(%?)", text.strip(), re.ASCII)
    if found and (share := float(found[1]) / (100 if found[2] else 1)) < 1:
        return share
    raise InputError(f"{typed} is no share below 100%. Write it as in 5%.")


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
