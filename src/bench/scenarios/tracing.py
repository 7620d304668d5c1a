"""Copies a few values out of each batch, from which the recorder makes the step's fingerprint."""

from typing import Any, SupportsFloat

import numpy as np

from bench.measure.recorder import Traced
from bench.workload.batches import Batch, arrays_in
from bench.workload.stepper import Stepper

# Along each axis of a sample.
_VALUES = 4
_DLPACK_CPU = (1, 3)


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
    parts = batch.content if batch.is_pair else arrays_in(batch.content)
    return [_excerpt(values, shares_stream) for values in parts] or [None]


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
