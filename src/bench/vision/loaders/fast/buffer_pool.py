"""Batches' memory, used again once nothing refers to it. New memory costs a fault for each page."""

import collections
import weakref
from typing import Any

import numpy as np

# As TensorFlow needs it, to take a batch without a copy.
_ALIGNMENT = 64


class _Loan:
    """Every view of a lent array, and every tensor made from one, keeps this alive."""

    def __init__(self, memory: np.ndarray) -> None:
        self.memory, self.__array_interface__ = memory, memory.__array_interface__


class Lender:
    def __init__(self, shape: tuple[int, ...], kind: Any) -> None:
        self._shape, self._kind = shape, np.dtype(kind)
        self._free: collections.deque[np.ndarray] = collections.deque(maxlen=2)

    def lend(self) -> np.ndarray:
        if self._free:
            memory = self._free.pop()
        else:
            size = int(np.prod(self._shape)) * self._kind.itemsize
            room = np.empty(size + _ALIGNMENT, np.uint8)
            start = -room.ctypes.data % _ALIGNMENT
            memory = room[start : start + size].view(self._kind).reshape(self._shape)
        loan = _Loan(memory)
        weakref.finalize(loan, self._free.append, memory)
        return np.asarray(loan)
