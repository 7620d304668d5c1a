"""Fingerprints of each step's batch and loss, to tell where two runs of a cell parted.

Hashing whole batches would slow the loop. A step copies out its labels and a few values of each
sample, and the recorder hashes those later.
"""

import struct
import zlib
from dataclasses import dataclass
from typing import Any, SupportsFloat


@dataclass(frozen=True)
class Traced:
    loss: SupportsFloat
    # Ready when the loss is. One is None if it could not be had without waiting for a device.
    excerpts: list[Any]

    def __float__(self) -> float:
        return float(self.loss)


def as_numbers(excerpt: Any) -> Any:
    return excerpt.double().numpy() if hasattr(excerpt, "is_cuda") else excerpt


@dataclass
class Chain:
    """Running checksums, so that one point stands for all the steps before it."""

    data: int | None = 0
    loss: int = 0

    def add(self, step: Traced) -> None:
        self.loss = zlib.crc32(struct.pack("d", float(step)), self.loss)
        for excerpt in step.excerpts:
            if excerpt is None or self.data is None:
                self.data = None
                return
            self.data = zlib.crc32(as_numbers(excerpt).tobytes(), self.data)


def joined(traces: list[list[Any]]) -> list[Any]:
    """The points of all ranks as one trace."""

    def checksum(parts: tuple[int | None, ...]) -> int | None:
        return None if None in parts else zlib.crc32(repr(parts).encode())

    if len(traces) == 1:
        return traces[0]
    columns = (zip(*points, strict=True) for points in zip(*traces, strict=True))
    return [(steps[0], checksum(data), checksum(losses)) for steps, data, losses in columns]
