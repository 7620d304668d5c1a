"""Whether a value is a credential, judged by the words of the names above it."""

import functools
import os
import re
from collections.abc import Sequence
from typing import Any, Literal

# Every name of a credential holds one of these.
STEMS = "pass|pw|secret|cred|auth|cookie|token|key|sig"

_WORD = re.compile(r"[A-Z]+s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET = re.compile(r"\w*(password|passwd|passphrase|passcode|secret|credential)|pwd|cred")
_SECRET_IF_LAST = re.compile(r"authorization|auth|cookie|pw")
# What makes a credential of a key, a token or a pass.
_ACCESS = (
    "access|account|admin|api|app|auth|aws|azure|bearer|client|consumer|db|decryption|deploy|"
    "encryption|github|gitlab|hf|hmac|hub|jwt|licence|license|master|oauth|openai|private|proxy|"
    "refresh|sas|secret|security|service|session|shared|signing|smtp|ssh|storage|subscription|"
    "tls|wandb"
)
_QUALIFIED = re.compile(rf"\b({_ACCESS}) ?(keys?|tokens?|pass)\b")
# The last word of a name that describes a credential and does not hold it.
_DESCRIPTION = re.compile(
    r"arn|count|dim|dir|directory|enabled|endpoint|env|expiry|field|file|filename|folder|format|"
    r"id|len|length|limit|method|mode|name|path|policy|provider|size|source|timeout|ttl|type|uri|"
    r"url|var|variable|version"
)
_COUNTED = re.compile(r"max|min|n|num")
# These keys name a field of a sample, and these tokens belong to a tokenizer.
_OF_DATA = re.compile(
    r"additional|audio|begin|blank|bos|cache|class|cls|column|data|end|eod|eos|eot|extra|feature|"
    r"group|image|input|label|lang|language|mask|new|output|pad|padding|partition|placeholder|"
    r"prefix|prompt|sample|sep|sort|sos|special|split|start|stop|target|text|unk|unknown|video"
)
_SPECIAL_TOKEN = re.compile(r"<.*>|\[.*\]")
_NUMBER = re.compile(r"-?\d[\d_.,]*(e\+?\d+|[kmbgt])?", re.IGNORECASE)
# Letters mixed with digits, or the ID of an AWS access key.
_GENERATED = re.compile(r"(?=.*[A-Za-z]\d+[A-Za-z]+\d|A[KS]IA)[\w+/=.-]{20,}", re.ASCII)

# For which values a name makes a credential.
_Values = Literal["all", "text", "long text", "generated", "none"]


def is_secret(names: Sequence[str], value: Any, in_prose: bool = False) -> bool:
    """In prose and code, a short `token` is more often a tokenizer's than a service's."""
    if value is None or value == "" or isinstance(value, bool):
        return False
    text = str(value)
    for parent, name in zip(("", *names), names, strict=False):
        values = _values_of(parent, name)
        if in_prose and values == "text":
            values = "long text"
        if _is_among(text, values):
            return not _is_location(text)
    return False


@functools.lru_cache(maxsize=4096)
def _values_of(parent: str, name: str) -> _Values:
    written = _words(name)
    if written in (["key"], ["keys"]):  # as in api.key
        written = _words(parent)[-1:] + written
    words = [word if word.endswith("ss") else word.removesuffix("s") for word in written]
    if words[-2:] in (["key", "id"], ["secret", "id"]):
        words.pop()
    if not words or _DESCRIPTION.fullmatch(words[-1]) or _COUNTED.fullmatch(words[0]):
        return "none"
    if any(map(_SECRET.fullmatch, words)) or _SECRET_IF_LAST.fullmatch(words[-1]):
        return "all"
    if _QUALIFIED.search(" ".join(written)):
        return "all"
    if any(map(_OF_DATA.fullmatch, words)):
        return "none"
    if written[-1] == "token" or written == ["pass"]:
        return "text"
    if words[-1] == "token":
        return "long text"
    return "generated" if {"key", "token"} & set(words) else "none"


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _is_among(text: str, values: _Values) -> bool:
    if values in ("all", "none"):
        return values == "all"
    if values == "generated":
        return bool(_GENERATED.fullmatch(text))
    if _SPECIAL_TOKEN.fullmatch(text):
        return False
    if _NUMBER.fullmatch(text):  # no vocabulary has IDs this long
        return values == "text" and len(text) > 6
    return values == "text" or len(text) >= 8


def _is_location(text: str) -> bool:
    """Such a value says where the credential is."""
    if not text.startswith(("/", "~/")) or "\0" in text:
        return False
    path = os.path.expanduser(text)  # noqa: PTH111
    folder = os.path.dirname(path)  # noqa: PTH120
    return os.path.exists(folder if folder.strip("/") else path)  # noqa: PTH110
