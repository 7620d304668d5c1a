"""Finds credentials, and keeps them out of what is shown, logged or shared.

A credential is hidden wherever it stands as one: under such a name, in a URI, or after `password=`.
Whether it is also hidden elsewhere depends on how easily other text could be the same by chance.
"""

import enum
import functools
import itertools
import json
import os
import re
import string
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from bench.core.files import replacing
from bench.core.secret_literals import replace_literals
from bench.core.secret_names import STEMS, is_secret

HIDDEN = "***"
# The number tells apart the values of a swept key.
MARK = re.compile(r"\*\*\*(#\d+)?")
NUMBERED = re.compile(r"(.*\*\*\*.*)(#\d+)", re.DOTALL)
# A value that only says where to look, as in ${oc.env:PGPASSWORD}.
_REFERENCE = re.compile(r"\$\{oc\.env:\w+\}")
_Names = tuple[str, ...]
_Span = tuple[int, int]
# Mappings whose keys the user chooses.
_FREE = {"options", "args", "environment", "tags"}
# Within a mapping of credentials these are hidden too, but the same text elsewhere is no secret.
_OF_PLACE = re.compile(r"(?i)region|host|port|project|database|bucket|endpoint|type|profile")

_USER = re.compile(
    r'(?<=://)(?!git@)(?:[^/\s"]{1,2000}|[^/\s:@]+:(?!\d+/)[^\s@]{1,200})(?=@)',
)
_BEARER = re.compile(r"(?<=\bBearer )[\w.~+/=-]{8,}")
_ASSIGNMENT = re.compile(
    rf"""(?:{STEMS})[\w.-]{{0,60}}(?P<sign>\\?["']\s?:\s?| ?=(?!=) ?|:(?=\s) ?)"""
)
# An option of a command, with its value as the next word.
_FLAG = re.compile(r"(?<![\w-])--(?P<name>[a-z][\w-]{0,60}) +(?!-)")
# Searching in lower case is several times faster than ignoring case.
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_NOT_NAME = re.compile(r"[^\w.-]")
_QUOTED = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.|'')*'(?!'))"""
_GROUP = rf"[\[{{(](?:{_QUOTED}|INNER|[^\[\]{{}}()'\"])*[\]}})]"
_NESTED = _GROUP.replace("INNER", _GROUP.replace("INNER", _GROUP.replace("INNER|", "")))
# A bare value may hold punctuation, and ends at a space or at the next name.
_VALUE = re.compile(rf"{_QUOTED}(?!\w)|{_NESTED}(?!\w)|(?:(?![;&,]\w[\w -]{{0,40}}=)\S)+")
_LONGEST_VALUE = 10_000
_TO_SEMICOLON = re.compile(r"""[^;'"{][^;]*""")
_TO_SPACE = re.compile(r"""[^\s'"\[{]\S*""")
_REST_OF_LINE = re.compile(r".+")
_INDENTED = re.compile(r"(?:\n[ -].*){1,100}")
_OF_QUERY = re.compile(r"key|sig|[\w-]*signature", re.IGNORECASE)
# What stands in for a value in code, and in bench's own messages.
_PLACEHOLDER = re.compile(
    r"\*\*\*|\{[\w.]*(\[.*\]|\(.*\))?\}|\{[\w.]+\[|%(\(\w+\))?s$|^(\$[A-Z_]{3,}|\?|A,B)$|\bVALUE\b"
    r"|^(?i:true|false|none|null)$"
)
_STRING_OR_COMMENT = re.compile(
    r"""(?P<quote>'''|\"\"\"|'|")(?P<body>(?:\\.|[^\\])*?)(?P=quote)|#[^\n]*""", re.DOTALL
)
_NAME_PART = re.compile(r"([A-Z]?[a-z]+|[A-Z]+)?(\d+[a-z]?)?")


class _Kind(enum.IntEnum):
    WORD = 0  # postgres, 1234, fast-cpu
    NAME = 1  # hunter22, vision-research-prod
    RANDOM = 2


def secrets_in(content: Any, keys: Collection[str] = ()) -> list[str]:
    """Those that nested settings hold, whether written out or taken from the environment."""
    leaves = list(_leaves((), content))
    texts = "\n".join(str(value) for _, value in leaves)
    taken = (secret for secret in _of_environment() if secret in texts)
    return sorted({*_found(leaves, keys), *taken})


class Hider:
    """It knows the environment's credentials, and any others that it is given.

    `keys` are those of the settings that hold one whatever their names. `shown` is text that others
    see anyway: to hide one of its words would only tell them that the word is a credential.
    """

    def __init__(
        self, secrets: Collection[str] = (), keys: Collection[str] = (), shown: str = ""
    ) -> None:
        self._keys = keys
        known = {
            spelling: _kind_of(secret)
            for secret in (*secrets, *_of_environment())
            if secret.strip() and not MARK.fullmatch(secret)
            for spelling in _spellings(secret)
        }
        self._known = sorted(known.items(), key=lambda pair: len(pair[0]), reverse=True)
        self._words = [secret for secret, kind in self._known if kind == _Kind.WORD]
        # The words that are hidden even where no name precedes them.
        self._unusual = [w for w in self._words if len(w) > 2 and not any(_words_in(shown, [w]))]

    def content(self, content: Any, name: str = "") -> Any:
        """A copy of nested settings. `name` is their key."""
        return _mapped(tuple(name.split(".")), content, self._setting)

    def facts(self, content: Any) -> Any:
        """A copy of what bench found out, in which a name such as `google-auth` is no setting."""

        def hidden(_: _Names, value: Any) -> Any:
            if not isinstance(value, str):
                return value
            return _without(value, _in_prose(value), self._known_in(value, _Kind.RANDOM))

        return _mapped((), content, hidden)

    def text(self, text: str) -> str:
        """One of bench's own messages."""
        return _without(text, _in_prose(text), self._known_in(text, _Kind.NAME))

    def log(self, text: str) -> str:
        """What the user's code printed or raised. Nothing is computed from it."""
        return _without(text, _in_prose(text), self._in_data(text), _words_in(text, self._unusual))

    def data(self, text: str) -> str:
        """A file that the user's code wrote. Its own words and numbers must stay."""
        if "\0" not in text:
            words = [word for word in self._unusual if not re.fullmatch(r"[a-z]+|[\d.]+", word)]
            return _without(text, _in_uris(text), self._in_data(text), _words_in(text, words))
        for secret, kind in self._known:  # in a binary format, lengths matter
            if kind > _Kind.WORD:
                text = text.replace(secret, "*" * len(secret.encode("utf-8", "replace")))
        return text

    def source(self, text: str) -> str:
        """Python code, of which only strings and comments can change."""

        def hidden(found: re.Match[str]) -> str:
            if mark := found["quote"]:
                return f"{mark}{self.text(found['body'])}{mark}"
            return self.text(found[0])

        return _STRING_OR_COMMENT.sub(hidden, replace_literals(text, HIDDEN))

    def rewrite(self, log: Path) -> None:
        if is_changed(log, self.log):
            with replacing(log) as partial, partial.open("wb") as file:
                file.writelines(cleaned(log, self.log))

    def _setting(self, names: _Names, value: Any) -> Any:
        if isinstance(value, str) and (MARK.fullmatch(value) or _REFERENCE.fullmatch(value)):
            return value
        if _is_secret_setting(names, value, self._keys):
            return HIDDEN
        if not isinstance(value, str):
            return value
        is_free = "://" in value or any(name.lower() in _FREE for name in names)
        known = self._known_in(value, _Kind.NAME if is_free else _Kind.RANDOM)
        of_keys = (  # among the overrides of sweep.cells
            found.span()
            for key in self._keys
            for found in re.finditer(rf"(?<={re.escape(key)}=)(?:{_VALUE.pattern})", value)
        )
        return _without(value, _in_setting(value), known, of_keys)

    def _known_in(self, text: str, least: _Kind) -> Iterator[_Span]:
        for secret, kind in self._known:
            if kind >= least and secret in text:
                yield from (found.span() for found in re.finditer(re.escape(secret), text))

    def _in_data(self, text: str) -> Iterator[_Span]:
        yield from self._known_in(text, _Kind.NAME)
        if words := [word for word in self._words if word in text]:
            for start, end in _after_names(text, self._keys):
                found = _words_in(text[start:end], words)
                yield from ((start + first, start + last) for first, last in found)


def redact(text: str) -> str:
    return Hider().text(text)


def is_changed(path: Path, hide: Callable[[str], str]) -> bool:
    return any(hide(text) != text for text in _chunks(path))


def cleaned(path: Path, hide: Callable[[str], str]) -> Iterator[bytes]:
    """Whatever in the file is not text stays as it is."""
    return (hide(text).encode("utf-8", "surrogateescape") for text in _chunks(path))


def _chunks(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        while chunk := file.read(1 << 20) + file.readline(1 << 20):
            yield chunk.decode("utf-8", "surrogateescape")


def _kind_of(secret: str) -> _Kind:
    if len(secret) < 8 or re.fullmatch(r"[\d.]{,11}", secret):
        return _Kind.WORD
    if not all(map(_NAME_PART.fullmatch, re.split(r"[-_./= ]", secret))):
        return _Kind.RANDOM
    return _Kind.NAME if len(secret) >= 12 or re.search(r"\d", secret) else _Kind.WORD


def _spellings(secret: str) -> set[str]:
    """As Python, JSON, YAML and URIs write it."""
    raw = secret.encode("utf-8", "replace")
    in_python = repr(secret)[1:-1], repr(f'"{secret}')[2:-1]
    in_uris = quote(raw, safe=""), quote_plus(raw), unquote(secret)
    return {secret, *in_python, json.dumps(secret)[1:-1], secret.replace("'", "''"), *in_uris}


# Settings.


def _mapped(names: _Names, content: Any, change: Callable[[_Names, Any], Any]) -> Any:
    if isinstance(content, dict):
        return {
            key: _mapped((*names, *_names_of(key, content)), value, change)
            for key, value in content.items()
        }
    if isinstance(content, list):
        return [_mapped(names, value, change) for value in content]
    return change(names, content)


def _names_of(key: Any, mapping: dict[Any, Any]) -> list[str]:
    if key in ("value", "Value"):  # as in {name: API_KEY, value: ...}
        return [str(mapping[k]) for k in ("name", "Name", "key", "Key") if k in mapping]
    return str(key).split(".")


def _leaves(names: _Names, content: Any) -> list[tuple[_Names, Any]]:
    leaves: list[tuple[_Names, Any]] = []
    _mapped(names, content, lambda *leaf: leaves.append(leaf))
    return leaves


def _is_secret_setting(names: _Names, value: Any, keys: Collection[str]) -> bool:
    if value is not None and any(f".{key}." in f".{'.'.join(names)}." for key in keys):
        return True
    is_plot = next(filter(None, names), None) == "plots"
    return not is_plot and is_secret(names, value)


def _found(leaves: Collection[tuple[_Names, Any]], keys: Collection[str] = ()) -> Iterator[str]:
    for names, value in leaves:
        if _is_secret_setting(names, value, keys):
            is_place = _OF_PLACE.fullmatch(names[-1].removesuffix("_name").removesuffix("_id"))
            if not is_place or _kind_of(str(value)) == _Kind.RANDOM:
                yield str(value)
        if isinstance(value, str):
            users = set(_in_uris(value, with_placeholders=True))
            for start, end in _in_setting(value):
                text = value[start:end]
                if (start, end) in users and ":" in text:
                    text = text.partition(":")[2]
                yield text.removeprefix("{").removesuffix("}")


def _of_environment() -> list[str]:
    return _long_ones(tuple(os.environ.items()))


@functools.lru_cache(maxsize=1)
def _long_ones(variables: tuple[tuple[str, str], ...]) -> list[str]:
    leaves = [((name,), value) for name, value in variables if name != "PWD"]
    return [secret for secret in _found(leaves) if len(secret) >= 8]


# Where a credential stands in a text.


def _without(text: str, *spans: Iterable[_Span]) -> str:
    """Spans that overlap become one."""
    parts, done = [], 0
    for start, end in sorted(itertools.chain(*spans)):
        if start >= done:
            parts += [text[done:start], HIDDEN]
        done = max(done, end)
    return "".join([*parts, text[done:]])


def _in_uris(text: str, with_placeholders: bool = False) -> list[_Span]:
    if "://" not in text and "Bearer " not in text:
        return []
    found = [*_USER.finditer(text), *_BEARER.finditer(text)]
    return [
        match.span()
        for match in found
        if with_placeholders or not _PLACEHOLDER.search(match[0].rpartition(":")[2])
    ]


def _assignments(text: str) -> Iterator[tuple[list[str], str, str, int]]:
    """Each name that may be a credential's, what precedes it, its sign, and its value's start."""
    for found in _ASSIGNMENT.finditer(text.translate(_LOWER)):
        backwards = text[max(0, found.start() - 200) : found.start("sign")][::-1]
        name = _NOT_NAME.split(backwards, 1)[0]
        before = backwards[len(name) :].lstrip(" ")[:1]
        if before in ("?", "&") and _OF_QUERY.fullmatch(name[::-1]):
            yield ["secret"], before, "=", found.end()
        elif before != "/" or backwards[len(name)] == " ":  # a folder may be called key=value
            yield name[::-1].split("."), before, found["sign"].strip(), found.end()


def _after_flags(text: str) -> Iterator[_Span]:
    for flag in _FLAG.finditer(text):
        if value := _TO_SPACE.match(text, flag.end()) or _VALUE.match(text, flag.end()):
            start, end = _inside(value, "")
            if start < end and is_secret([flag["name"]], text[start:end]):
                yield start, end


def _in_setting(text: str) -> list[_Span]:
    """Such as a connection string, a command, a header or JSON."""
    spans = [*_in_uris(text, with_placeholders=True), *_after_flags(text)]
    for names, before, sign, start in _assignments(text):
        value = _VALUE.match(text, start)
        if sign == ":":
            value = _REST_OF_LINE.match(text, start)
        elif before == ";":
            value = _TO_SEMICOLON.match(text, start) or value
        elif before not in ("", "?", "&", ",") and sign == "=":
            value = _TO_SPACE.match(text, start) or value
        if value:
            start, end = _inside(value, ";" if sign == "=" else ",}")
            if start < end and is_secret(names, text[start:end]):
                spans.append((start, end))
    return spans


def _in_prose(text: str) -> Iterator[_Span]:
    yield from _in_uris(text)
    done = 0
    for names, _, sign, start in _assignments(text):
        if start < done or sign == ":" or not is_secret(names, "any long text"):
            continue
        if value := _VALUE.match(text, start, start + _LONGEST_VALUE):
            start, end = _inside(value, "'\"`,;.:)]")
            found = text[start:end]
            if not _PLACEHOLDER.search(found) and is_secret(names, found, in_prose=True):
                done = end
                yield start, end


def _after_names(text: str, keys: Collection[str]) -> Iterator[_Span]:
    """Whole values, which may be lists, mappings or YAML's blocks."""
    starts = [start for names, _, _, start in _assignments(text) if is_secret(names, "text")]
    starts += (start for start, _ in _after_flags(text))
    for key in keys:
        name = re.escape(key.rpartition(".")[2])
        starts += (found.end() for found in re.finditer(rf"""\b{name}["']?[:=] ?""", text))
    done = 0
    for start in sorted(starts):
        limits = start, start + _LONGEST_VALUE
        if start >= done and (value := _VALUE.match(text, *limits) or _INDENTED.match(text, start)):
            done = value.end()
            yield value.span()


def _words_in(text: str, words: Collection[str]) -> Iterator[_Span]:
    """Not where one is part of a longer word or number, or names a folder or a file."""
    for word in (word for word in words if word in text):
        pattern = rf"(?<!\w)(?<!\d\.){re.escape(word)}(?![\w/]|\.\w)"
        yield from (found.span() for found in re.finditer(pattern, text))


def _inside(value: re.Match[str], punctuation: str) -> _Span:
    """Without its quotes, or the punctuation after it."""
    start, end = value.span()
    if re.fullmatch(_QUOTED, value[0]):
        return start + 1, end - 1
    if re.fullmatch(_NESTED, value[0]):
        return start, end
    return start, start + len(value[0].rstrip(punctuation))
