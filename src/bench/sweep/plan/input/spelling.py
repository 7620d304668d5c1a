"""What a typed word means. The key decides, so a file and the command line agree."""

import contextlib
import dataclasses
import os
import re
from typing import Any

from bench.core.errors import InputError
from bench.sweep.plan.schema import Setting, check_rules, expected

_TRUE, _FALSE = ("true", "yes", "on"), ("false", "no", "off")
_NUMBER = re.compile(r"[-+]?((0|[1-9][\d_]*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
# Beyond this, a float no longer holds every whole number.
_EXACT = 2**53


def value_of(setting: Setting, word: str, is_quoted: bool = False) -> Any:
    """Raises InputError if the key does not take it."""
    kind, has_choices = setting.kind, "choices" in setting.rules
    if not is_quoted and setting.is_optional and _means_null(setting, word):
        return None
    if kind is str:
        if os.path.expanduser(word).startswith("~") and "/" in word:  # noqa: PTH111
            raise InputError(f"{setting.key}={word} names no user's home. Start it with ~/.")
        value: Any = word.lower() if has_choices else word
    elif kind is bool:
        value = flag(word)
    else:
        value = number(word) if kind in (int, float) else None
    if kind is int and value is not None and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", word):
        raise InputError(f"{setting.key}={word} can be read two ways. Write digits alone.")
    if value is None or (kind is int and not isinstance(value, int)):
        raise InputError(f"{setting.key} must be {expected(setting)}, not {word or 'empty'}.")
    check_rules(dataclasses.replace(setting, value=value))
    return value


def flag(word: str) -> bool | None:
    if word.lower() in (*_TRUE, "y", "1"):
        return True
    return False if word.lower() in (*_FALSE, "n", "0") else None


def number(word: str) -> int | float | None:
    """A whole number is an int, however it is written. A leading zero does not make it octal."""
    with contextlib.suppress(ValueError):
        return int(word, 16 if word.lower().startswith("0x") else 10)
    with contextlib.suppress(ValueError):
        value = float(word)
        return int(value) if value.is_integer() and abs(value) < _EXACT else value
    return None


def guessed(word: str) -> Any:
    """For a key of the user's own, which has no type."""
    if word.lower() in (*_TRUE, *_FALSE):
        return word.lower() in _TRUE
    if _NUMBER.fullmatch(word):
        with contextlib.suppress(ValueError):
            return float(word) if set(word) & set(".eE") else int(word)
    return word


def _means_null(setting: Setting, word: str) -> bool:
    if word.lower() == "none":
        # Among choices, as in data_source.cache=none, it looks like one more.
        choices = setting.rules.get("choices", ())
        return setting.key != "label" and not (choices and (word != "None" or "none" in choices))
    return word.lower() in ("", "null") or (word == "~" and not setting.rules.get("path"))
