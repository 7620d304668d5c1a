"""Finds credentials, and keeps them out of what is shown, logged or shared."""

import functools
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from bench.core.files import replacing

HIDDEN = "***"
# A shorter one could be any word, so it is hidden only where it stands as a credential.
_SHORTEST = 8
_NAME = re.compile(
    r"(password|passwd|passphrase|secret|credentials?|authorization|(?P<token>(^|[_.-])token)"
    r"|(api|access|private|secret)[_-]?key(_id)?)$",
    re.IGNORECASE,
)
# Not a tokenizer's <eos> or [PAD].
_TOKEN = re.compile(rf"[\w+/=.:~-]{{{_SHORTEST},}}")
# A template in someone's source holds no secret, and must still work.
_TEMPLATE = r"(?![^@/\s]{0,200}(?:\}|%s)@)"
_USER = re.compile(
    rf"(?<=://)(?!git@){_TEMPLATE}(?:[^/\s]{{1,2000}}|[^/\s:@]+:(?!\d+/)[^\s@]{{1,200}})(?=@)"
)
_QUERY = re.compile(
    r"([?&;](?:[\w-]{0,40}(?:signature|credential|token|password|secret|key|keyid)|sig|pwd)=)"
    r"(?![{$%])([^&;\s'\"]+)",
    re.IGNORECASE,
)


def is_secret(name: str, value: Any) -> bool:
    if not (found := _NAME.search(name)) or isinstance(value, (bool, float, dict, list)):
        return False
    text = "" if value is None else str(value)
    if not text or (text.startswith(("/", "~/")) and Path(text).expanduser().parent.is_dir()):
        return False  # it says where the secret is
    return not found["token"] or bool(_TOKEN.fullmatch(text))


def secrets_in(content: Any) -> list[str]:
    """Those that nested settings hold, whether written out or taken from the environment."""
    pairs = list(_leaves("", content))
    texts = "\n".join(str(value) for _, value in pairs)
    return sorted({*_found(pairs), *(secret for secret in _of_environment() if secret in texts)})


class Hider:
    """It knows the environment's credentials, those in URIs, and any others that it is given."""

    def __init__(self, secrets: Collection[str] = ()) -> None:
        known = {secret for secret in (*secrets, *_of_environment()) if len(secret) >= _SHORTEST}
        self._known = sorted(known, key=len, reverse=True)

    def text(self, text: str) -> str:
        if "://" in text:
            text = _QUERY.sub(rf"\1{HIDDEN}", _USER.sub(HIDDEN, text))
        for secret in self._known:
            text = text.replace(secret, HIDDEN)
        return text

    def content(self, content: Any, name: str = "") -> Any:
        """A copy of anything that JSON can hold."""
        if isinstance(content, dict):
            return {key: self.content(value, str(key)) for key, value in content.items()}
        if isinstance(content, list):
            return [self.content(value, name) for value in content]
        if is_secret(name, content):
            return HIDDEN
        return self.text(content) if isinstance(content, str) else content

    def override(self, override: str) -> str:
        key, _, value = override.partition("=")
        return f"{key}={HIDDEN}" if is_secret(key, value.strip("'\"")) else self.text(override)

    def lines(self, path: Path) -> Iterator[bytes]:
        """Whatever in the file is not text stays as it is."""
        with path.open("rb") as file:
            while chunk := file.read(1 << 20) + file.readline(1 << 20):
                text = self.text(chunk.decode("utf-8", "surrogateescape"))
                yield text.encode("utf-8", "surrogateescape")

    def rewrite(self, path: Path) -> None:
        if sum(map(len, self.lines(path))) != path.stat().st_size:
            with replacing(path) as partial, partial.open("wb") as file:
                file.writelines(self.lines(path))


def redact(text: str) -> str:
    return Hider().text(text)


def _leaves(name: str, content: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(content, dict):
        for key, value in content.items():
            yield from _leaves(str(key), value)
    elif isinstance(content, list):
        for value in content:
            yield from _leaves(name, value)
    else:
        yield name, content


def _found(pairs: Collection[tuple[str, Any]]) -> Iterator[str]:
    for name, value in pairs:
        if is_secret(name, value):
            yield str(value)
        elif isinstance(value, str) and "://" in value:
            yield from (user.rpartition(":")[2] for user in _USER.findall(value))
            yield from (secret for _, secret in _QUERY.findall(value))


def _of_environment() -> list[str]:
    return _long_ones(tuple(os.environ.items()))


@functools.lru_cache(maxsize=1)
def _long_ones(variables: tuple[tuple[str, str], ...]) -> list[str]:
    return [secret for secret in _found(variables) if len(secret) >= _SHORTEST]
