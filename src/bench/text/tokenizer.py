"""From stored documents to token IDs."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.core.code import is_installed
from bench.core.errors import CannotRunError, WorkloadError
from bench.data.formats.codec import Stored
from bench.data.index import Integers
from bench.text.options import INSTALL

BYTES = 256


class Tokenizer:
    """It may be called from several threads."""

    def __init__(self, name: str | None) -> None:
        """Without a name, each byte of UTF-8 is a token."""
        self._library = _load(name) if name else None
        self.size = len(self._library) if self._library else BYTES
        self.encode([b""])  # the first call changes its settings, which only one thread may

    def encode(self, documents: Sequence[Stored]) -> list[Integers]:
        """Those that are token IDs already stay as they are."""
        texts = [document for document in documents if isinstance(document, bytes)]
        encoded = iter(self._encode(texts) if texts else ())
        return [
            np.asarray(next(encoded) if isinstance(document, bytes) else document, np.int64)
            for document in documents
        ]

    def _encode(self, texts: list[bytes]) -> Any:
        if self._library is None:
            return [np.frombuffer(text, np.uint8) for text in texts]
        decoded = [text.decode() for text in texts]
        return self._library(decoded, return_attention_mask=False, verbose=False)["input_ids"]


@functools.cache
def _load(name: str) -> Any:
    if not is_installed("transformers"):
        raise CannotRunError(f"text.tokenizer needs transformers. Get it with: {INSTALL}.")
    # Its own threads would take cores that loader.workers does not give it.
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    path = Path(name)
    file = path if path.is_file() else path / "tokenizer.json"
    try:
        if file.is_file() and not any(file.parent.glob("*config.json") if path.is_dir() else ()):
            return PreTrainedTokenizerFast(tokenizer_file=str(file))
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # the library has no type of its own for these
        raise WorkloadError(
            f"Cannot load text.tokenizer={name} ({first_line(error)}). Give a name on the Hugging "
            "Face Hub, a tokenizer.json, or a folder that `save_pretrained` wrote."
        ) from None
    # From a model's config alone, Transformers makes a tokenizer that knows no word.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise WorkloadError(f"text.tokenizer={name} has no vocabulary. Add its tokenizer.json.")
    return tokenizer


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(". ")
