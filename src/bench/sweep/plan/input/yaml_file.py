"""A YAML file that someone has written by hand, read within limits and with each value's line."""

import re
from itertools import accumulate
from pathlib import Path
from typing import Any, NoReturn

import yaml

from bench.core.errors import InputError

MOST_BYTES, MOST_VALUES, DEEPEST = 1_000_000, 100_000, 32
_BARE, _MERGE = "!bare", "tag:yaml.org,2002:merge"


class Text(str):
    """A scalar as it stands in the file. YAML's own guess would make 010 eight and 2.10 2.1."""

    line = 0
    is_bare = False

    @property
    def is_null(self) -> bool:
        return self.is_bare and self.lower() in ("", "~", "null")


def read_yaml(path: Path) -> tuple[dict[Any, Any], str]:
    """Its keys and values, and its text. Every scalar without a tag is a `Text`."""
    try:
        with path.open("rb") as file:
            stored = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the name.") from None
    if len(stored) > MOST_BYTES:
        raise InputError(f"{path} is over {MOST_BYTES // 10**6} MB. Is it the right file?")
    try:
        loader = _Loader(stored)
        content = loader.get_single_data()
    except yaml.MarkedYAMLError as error:
        marks = (mark for mark in (error.problem_mark, error.context_mark) if mark)
        lines = " or ".join(map(str, sorted({mark.line + 1 for mark in marks})))
        problem = ", ".join(filter(None, (error.context, error.problem)))
        remedy = " Use spaces, not tabs." if "'\\t'" in problem else ""
        raise InputError(f"{path}, line {lines}: {problem}.{remedy}") from None
    except yaml.reader.ReaderError as error:
        line = stored[: error.position].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: {error.reason}. Save it as UTF-8.") from None
    except (ValueError, LookupError, AttributeError) as error:
        raise InputError(f"{path} has a value that does not fit its !!tag ({error}).") from None
    if not (isinstance(content, dict) or is_null(content)):
        raise InputError(f"{path} holds no keys and values. Is it the right file?")
    return content if isinstance(content, dict) else {}, stored.decode(loader.encoding or "utf-8")


def depth_of(text: str) -> int:
    """How deep its brackets are nested."""
    return max(accumulate((sign in "([{") - (sign in ")]}") for sign in text), default=0)


def is_null(value: Any) -> bool:
    return value is None or (isinstance(value, Text) and value.is_null)


class _Loader(yaml.SafeLoader):
    def __init__(self, stored: bytes) -> None:
        super().__init__(stored)
        self._depth = self._values = self._characters = 0
        # Of each finished node: its values and its levels, with aliases written out.
        self._shapes: dict[yaml.Node, tuple[int, int]] = {}
        self._lengths: dict[yaml.Node, int] = {}

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        if kind is yaml.ScalarNode and implicit[0]:
            return _MERGE if value == "<<" else _BARE
        return str(super().resolve(kind, value, implicit))  # type: ignore[no-untyped-call]

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, before = self.peek_event(), self._values  # type: ignore[no-untyped-call]
        characters_before = self._characters
        self._check(event, 1)
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            levels = max((self._shapes[child][1] for child in _children(node)), default=0)
            self._shapes[node] = self._values - before + 1, levels + 1
            own = len(node.value) if isinstance(node, yaml.ScalarNode) else 0
            self._lengths[node] = self._characters - characters_before + own
        elif node not in self._shapes:
            _refuse(event, f"*{event.anchor} stands within itself; take it out")
        self._values = before + self._shapes[node][0]
        self._characters = characters_before + self._lengths[node]
        self._check(event, self._shapes[node][1])
        return node

    def _check(self, event: Any, levels: int) -> None:
        if self._depth + levels > DEEPEST:
            _refuse(event, f"it is nested more than {DEEPEST} deep; flatten it")
        if self._values > MOST_VALUES:
            _refuse(event, f"with its aliases, the file has over {MOST_VALUES} values; shorten it")
        if self._characters > MOST_BYTES:
            _refuse(
                event, f"with its aliases, the file is over {MOST_BYTES // 10**6} MB; shorten it"
            )


def _children(node: Any) -> list[yaml.Node]:
    if isinstance(node, yaml.SequenceNode):
        return list(node.value)
    if isinstance(node, yaml.ScalarNode):
        return []
    # PyYAML would let the last of two equal keys win.
    seen: dict[str, Any] = {}
    for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
        if key.value in seen and key.tag != _MERGE:
            _refuse(key, given_twice(key.value, seen[key.value].start_mark.line + 1))
        seen[key.value] = key
    return [part for pair in node.value for part in pair]


def given_twice(key: str, first_line: int) -> str:
    return f"{key} is given twice, first on line {first_line}; remove one"


def _refuse(at: Any, problem: str) -> NoReturn:
    raise yaml.MarkedYAMLError(None, None, problem, at.start_mark)


def _text(loader: _Loader, node: Any) -> Text:
    value = loader.construct_scalar(node)
    if "${" in value and depth_of(value) > DEEPEST:
        _refuse(node, f"its ${{...}} is nested more than {DEEPEST} deep; flatten it")
    # Half of a surrogate pair can be written as an escape, and cannot be stored.
    text = Text(re.sub("[\ud800-\udfff]", "\ufffd", value))
    text.line, text.is_bare = node.start_mark.line + 1, node.tag == _BARE
    return text


_Loader.add_constructor(_BARE, _text)
_Loader.add_constructor("tag:yaml.org,2002:str", _text)
