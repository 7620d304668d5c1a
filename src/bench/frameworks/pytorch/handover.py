"""How other libraries' batches reach PyTorch without holding up the GPU."""

import collections
import sys
import warnings
from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from bench.data.work import in_background
from bench.workload.batches import Pair

# TensorFlow's tensors that the GPU has yet to copy, each with the event after its copy.
_still_read: collections.deque[tuple[Any, Tensor]] = collections.deque()


def pinned(
    batches: Generator[Pair, None, None], gpu: int, in_thread: bool = True
) -> Generator[Pair, None, None]:
    """As `DataLoader(pin_memory=True)` does it, in a thread of its own.

    A copy from memory that is not pinned waits for the step before it, and the host with it.
    """

    def pin_each() -> Generator[Pair, None, None]:
        if in_thread:
            torch.set_num_threads(1)
            torch.cuda.set_device(gpu)  # or pinning would make a context on the first GPU
        with closing(batches):
            for inputs, labels in batches:
                yield borrowed(inputs).pin_memory(), borrowed(labels).pin_memory()

    return in_background(pin_each(), depth=1) if in_thread else pin_each()


def borrowed(values: Any) -> Tensor:
    """A tensor on the device where the values are, with the same memory if that is safe."""
    if isinstance(values, (Tensor, np.ndarray)) or not hasattr(values, "__dlpack__"):
        return torch.as_tensor(values)
    tensorflow = sys.modules.get("tensorflow")
    if tensorflow is not None and tensorflow.is_tensor(values):
        return _from_tensorflow(values)
    return from_dlpack(values)


def _from_tensorflow(values: Any) -> Tensor:
    """TensorFlow refuses to be told PyTorch's stream, so it cannot know when the step has read a
    tensor, and would reuse the memory too soon. So the tensor is copied, and kept until then."""
    lent = from_dlpack(values.__dlpack__())
    if not lent.is_cuda:
        return lent
    own, copied = lent.clone(), torch.cuda.Event()
    copied.record()
    _still_read.append((copied, lent))
    while _still_read and _still_read[0][0].query():
        _still_read.popleft()
    return own


# TensorFlow and DALI lend their buffers read-only.
warnings.filterwarnings("ignore", "The given NumPy array is not writable")
