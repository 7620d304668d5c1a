"""Millions of file names in one buffer.

A list of strings takes three times the memory, and every forked loader worker would copy it page
by page as it touched their reference counts.
"""

import os
from collections.abc import Iterable, Iterator

import numpy as np


class Names:
    def __init__(self, buffer: bytes = b"") -> None:
        """Each name in `buffer` ends in a zero byte."""
        self.buffer = buffer
        self._ends = np.flatnonzero(np.frombuffer(buffer, np.uint8) == 0)

    @staticmethod
    def of(names: Iterable[str]) -> "Names":
        buffer = bytearray()
        for name in names:
            buffer += os.fsencode(name) + b"\0"
        return Names(bytes(buffer))

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, number: int) -> str:
        start = self._ends[number - 1] + 1 if number else 0
        return os.fsdecode(self.buffer[start : self._ends[number]])

    def __iter__(self) -> Iterator[str]:
        start = 0
        for first in range(0, len(self), 4096):
            end = self._ends[min(len(self), first + 4096) - 1]
            yield from os.fsdecode(self.buffer[start:end]).split("\0")
            start = end + 1

    def keeping(self, mask: "np.ndarray") -> "Names":
        if mask.all():
            return self
        of_bytes = np.repeat(mask, np.diff(self._ends, prepend=-1))
        return Names(np.frombuffer(self.buffer, np.uint8)[of_bytes].tobytes())
