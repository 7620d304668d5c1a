"""Fingerprints of each step's batch and loss, to tell where two runs of a cell parted.

Hashing whole batches would slow the loop. A step copies out its labels and a few values of each
sample, and the recorder hashes those later.
"""

import struct
import zlib
from dataclasses import dataclass
from typing import Any, SupportsFloat

import numpy as np

from bench.workload.batches import Batch, Whole, arrays_in, content_of
from bench.workload.stepper import Stepper

# Along each axis of a sample.
_VALUES = 4
_DLPACK_CPU = (1, 3)


@dataclass(frozen=True)
class Traced:
    loss: SupportsFloat
    # Ready when the loss is. One is None if it could not be had without waiting for a device.
    excerpts: list[Any]

    def __float__(self) -> float:
        return float(self.loss)


class Tracing(Stepper):
    def __init__(self, stepper: Stepper, shares_stream: bool) -> None:
        """`shares_stream` is whether the stepper's clock marks PyTorch's CUDA stream."""
        self.clock, self._step, self._shares_stream = stepper.clock, stepper.step, shares_stream

    def step(self, batch: Batch) -> SupportsFloat | None:
        # First, since a model may change its inputs in place.
        excerpts = excerpts_of(batch, self._shares_stream)
        loss = self._step(batch)
        return None if loss is None else Traced(loss, excerpts)


def excerpts_of(batch: Batch, shares_stream: bool) -> list[Any]:
    content = content_of(batch)
    parts = arrays_in(content) if isinstance(batch[0], Whole) else content
    return [_excerpt(values, shares_stream) for values in parts] or [None]


def as_numbers(excerpt: Any) -> Any:
    return excerpt.double().numpy() if hasattr(excerpt, "is_cuda") else excerpt


def _excerpt(values: Any, shares_stream: bool) -> Any:
    if hasattr(values, "is_cuda"):
        if values.is_sparse or (values.is_cuda and not shares_stream):
            return None
        # In any other layout, PyTorch would copy through unpinned memory, and wait for the GPU.
        packed = values.detach()[_grid(values.shape)].contiguous()
        return packed.to("cpu", non_blocking=True, copy=True)
    if hasattr(values, "asnumpy"):  # MXNet's, whose steps wait for the device anyway
        return values[_grid(values.shape)].asnumpy()
    if hasattr(values, "__dlpack_device__") and not isinstance(values, np.ndarray):
        if values.__dlpack_device__()[0] not in _DLPACK_CPU:
            return None
        try:
            values = np.from_dlpack(values)
        except (BufferError, RuntimeError):  # a type that NumPy lacks
            return None
    values = np.asarray(values)
    return None if values.dtype.hasobject else values[_grid(values.shape)].copy()


def _grid(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """Every sample, at places spread over it."""
    strides = (max(1, side // _VALUES) for side in shape[1:])
    return (slice(None), *(slice(stride // 2, None, stride) for stride in strides))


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
