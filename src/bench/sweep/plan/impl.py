"""An option file's `impl`: the option that it builds on, and the fields that it changes."""

import dataclasses
import typing
from typing import Any

from bench.core.errors import InputError, choices_hint
from bench.core.options import Channel, DataSource, Framework, Loader, Registry
from bench.core.upgrade import with_current_names

_TYPES = {
    item.name: item.type
    for kind in (Loader, DataSource, Framework)
    for item in dataclasses.fields(kind)
    if item.name not in ("keys", "unavailable")
} | {"option": str, "in_job": bool}
_CHANNEL_TYPES = {item.name: item.type for item in dataclasses.fields(Channel)}


def checked_impl(key: str, registry: Registry[Any], composed: dict[str, Any]) -> dict[str, Any]:
    impl: dict[str, Any] = with_current_names(_given(f"{key}.impl", composed, _TYPES))
    if "option" in impl and impl["option"] not in registry:
        hint = choices_hint(impl["option"], registry)
        raise InputError(f"{key}={impl['option']} is not installed. {hint}")
    return impl


def _given(prefix: str, content: dict[str, Any], types: dict[str, Any]) -> dict[str, Any]:
    given = {}
    for name, value in content.items():
        if name not in types:
            raise InputError(f"There is no key {prefix}.{name}. {choices_hint(name, types)}")
        if types[name] is Channel and isinstance(value, dict):
            value = _given(f"{prefix}.{name}", value, _CHANNEL_TYPES)
        elif not _has_type(value, types[name]):
            wanted = getattr(types[name], "__name__", types[name])
            raise InputError(f"{prefix}.{name}={value} is not possible. Give a {wanted}.")
        if isinstance(value, dict) and types[name] == dict[str, str]:
            value = {inner: str(text) for inner, text in value.items()}
        given[name] = value
    return given


def _has_type(value: Any, hint: Any) -> bool:
    kinds = typing.get_args(hint) if type(None) in typing.get_args(hint) else [hint]
    return isinstance(value, tuple(typing.get_origin(kind) or kind for kind in kinds))
