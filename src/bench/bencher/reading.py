"""Bencher's YAML, read with its types checked and a note kept of what was never asked for."""

import difflib
from collections.abc import Iterator
from typing import Any

from bench.core.errors import InputError, choices_hint
from bench.sweep.plan.input.spelling import flag, number
from bench.sweep.plan.input.yaml_file import is_null

_REQUIRED: Any = object()


def merged(base: Any, own: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(own, dict)):
        return own
    return base | {key: merged(base.get(key), value) for key, value in own.items()}


class Section:
    """One mapping of a file. As in Bencher's scripts, `None` in any case is no value."""

    def __init__(self, content: Any, place: str, prefix: str = "") -> None:
        self.place, self._prefix = place, prefix
        content = {} if is_null(content) else content
        if not isinstance(content, dict):
            raise InputError(f"{place}: {prefix.rstrip('.') or 'it'} must hold keys and values.")
        self.content = {str(key): value for key, value in content.items()}
        self._asked: dict[str, Section | None] = {}

    def error(self, key: str, problem: str) -> InputError:
        place = self.place
        if line := getattr(self.content.get(key), "line", None):
            place += f", line {line}"
        return InputError(f"{place}: {self._prefix}{key} {problem}")

    def raw(self, key: str, default: Any = _REQUIRED) -> Any:
        self._asked.setdefault(key, None)
        value = self.content.get(key)
        if not is_null(value) and not (isinstance(value, str) and value.lower() == "none"):
            return value
        if default is _REQUIRED:
            near = difflib.get_close_matches(key, self.content.keys() - {key}, n=1, cutoff=0.8)
            raise self.error(
                key, f"is missing. {f'Is {near[0]} meant for it?' if near else 'Add it.'}"
            )
        return default

    def text(self, key: str, default: Any = _REQUIRED) -> Any:
        if (value := self.raw(key, default)) is default:
            return default
        if isinstance(value, (dict, list)) or "${" in str(value):
            raise self.error(key, "must be plain text, with no list, mapping or ${.")
        return str(value)

    def choice(self, key: str, choices: dict[str, Any], default: Any = _REQUIRED) -> Any:
        if (value := self.text(key, default)) not in choices:
            raise self.error(key, f"cannot be {value}. {choices_hint(value, choices)}")
        return choices[value]

    def number(self, key: str, default: Any = _REQUIRED, least: int = 1) -> Any:
        if (value := self.raw(key, default)) is default:
            return default
        if not isinstance(found := number(str(value)), int) or found < least:
            raise self.error(key, f"must be a whole number of at least {least}, not {value}.")
        return found

    def flag(self, key: str) -> bool:
        if (value := flag(str(self.raw(key, False)))) is None:
            raise self.error(key, f"must be True or False, not {self.content[key]}.")
        return value

    def texts(self, key: str) -> list[str]:
        value = self.raw(key)
        items = value if isinstance(value, list) else [value]
        return [Section({key: item}, self.place, self._prefix).text(key) for item in items]

    def section(self, key: str) -> "Section":
        if (found := self._asked.get(key)) is None:
            found = Section(self.raw(key, None), self.place, f"{self._prefix}{key}.")
            self._asked[key] = found
        return found

    def keys(self, asked: bool) -> Iterator[str]:
        """Those at any depth that have been asked for, or those that have not."""
        for key in self.content:
            if inner := self._asked.get(key):
                yield from inner.keys(asked)
            elif (key in self._asked) == asked:
                yield self._prefix + key
