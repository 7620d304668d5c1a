"""Documents, each stored as text or as token IDs, and the JSON Lines files that hold them."""

import io
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from bench.core.errors import InputError, choices_hint
from bench.core.formats import Ranges, Record, UnreadableError, UnusableError, widen
from bench.data.formats.codec import Examined, NoSamplesError
from bench.data.formats.shards import SAMPLES_TRIED, ShardCodec, until_damage
from bench.data.index import Layout

# The key in a dataset's `ranges`.
TOKEN_IDS = "token IDs"
MASK = "attention_mask"
_USUAL_KEYS = ("input_ids", "tokens", "text", "content")
_NOT_DOCUMENTS = (MASK, "labels", "token_type_ids", "position_ids", "special_tokens_mask")

Row = Mapping[str, Any]


class TextContent:
    """Documents as a `bench.core.formats.Content`: UTF-8 bytes, or an array of token IDs."""

    name, is_text = "documents", True
    suffixes = ()

    def examine(self, file: BinaryIO, thorough: bool, ranges: Ranges) -> str:
        return "text"

    def kind_of_array(self, array: Any, ranges: Ranges) -> str:
        if len(array):
            widen(ranges, TOKEN_IDS, int(array.min()), int(array.max()))
        return "tokens"

    def describe_ranges(self, ranges: Ranges) -> None:
        return None


class Documents(ShardCodec):
    def rows(self, stream: BinaryIO, keys: list[str] | None) -> Iterator[Row | UnreadableError]:
        """With at least those of the keys that they have. None is all."""
        raise NotImplementedError

    def detect(self, stream: BinaryIO) -> Examined | None:
        tried = list(itertools.islice(until_damage(self.rows(stream, None)), SAMPLES_TRIED))
        rows = [row for row in tried if not isinstance(row, UnreadableError)]
        if tried and not rows:
            raise tried[0]  # type: ignore[misc]
        if not rows:
            return None
        key = _document_key(self.layout.image_key, rows)
        return Examined(Layout(self.layout.format, self.layout.gzip, key, ""), set())

    def read(self, stream: BinaryIO) -> Iterator[Record | UnreadableError]:
        key = str(self.layout.image_key)
        for row in self.rows(stream, [key, MASK]):
            if isinstance(row, UnreadableError):
                yield row
            elif (content := _document(row, key)) is None:
                yield UnusableError(f"its {key!r} is neither text nor a list of token IDs")
            else:
                yield Record(content)


class JsonLines(Documents):
    def rows(self, stream: BinaryIO, keys: list[str] | None) -> Iterator[Row | UnreadableError]:
        lines = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
        for number, line in enumerate(lines, 1):
            if line.isspace():
                continue
            try:
                row = json.loads(line.encode())
            except UnicodeError:
                yield UnreadableError(f"line {number} is not UTF-8")
            except ValueError as error:
                problem = getattr(error, "msg", error)
                yield UnreadableError(f"line {number} is not one JSON object in UTF-8 ({problem})")
            else:
                is_object = isinstance(row, dict)
                yield row if is_object else UnreadableError(f"line {number} is no JSON object")


def _document(row: Row, key: str) -> Any:
    """Token IDs lose the padding that a mask marks."""
    value = row.get(key)
    if isinstance(value, str):
        return value.encode("utf-8", "replace")
    if not isinstance(value, (list, np.ndarray)):
        return None
    if len(value) and not isinstance(value[0], (int, np.integer)):
        return None
    try:
        ids = np.asarray(value, np.int64)
    except (TypeError, ValueError, OverflowError):
        return None
    if (mask := row.get(MASK)) is not None and len(mask) == len(ids):
        ids = ids[np.asarray(mask, bool)]
    return ids if ids.min(initial=0) >= 0 else None


def _document_key(named: str | None, rows: list[Row]) -> str:
    keys = list(dict.fromkeys(key for row in rows for key in row))
    usable = [key for key in keys if any(_document(row, key) is not None for row in rows)]
    if named and named not in usable:
        hint = choices_hint(named, usable)
        raise InputError(f"dataset.text_key={named} holds neither text nor token IDs. {hint}")
    usable = [key for key in usable if key not in _NOT_DOCUMENTS]
    if key := named or next((key for key in _USUAL_KEYS if key in usable), None):
        return key
    if len(usable) == 1:
        return usable[0]
    if usable:
        raise InputError(f"Choose the documents' key with dataset.text_key: {', '.join(usable)}.")
    raise NoSamplesError(
        f"No key holds text or a list of token IDs. Its keys: {', '.join(keys)}. Render a chat or "
        "another structure as text first, or use loader=custom."
    )
