"""Batches whose bytes are read only when they are used, such as slices of a memory map."""

from pathlib import Path
from typing import Any

import numpy as np

from bench.workload.batches import arrays_in, map_arrays

_MAPS = Path("/proc/self/maps")
# Libraries whose arrays stand for data in a file, or for work that has yet to be done.
_LAZY_LIBRARIES = ("h5py", "zarr", "dask", "xarray", "tensorstore")


def is_lazy(batch: Any) -> bool:
    arrays = list(arrays_in(batch))
    if any(_is_handle(a) or (isinstance(a, np.memmap) and _is_view(a)) for a in arrays):
        return True
    addresses = list(filter(None, map(_address, arrays)))
    return any(address in span for span in _mapped_files() for address in addresses)


def read_into_memory(batch: Any) -> Any:
    """What the loader holds in RAM already, or has just copied itself, is not copied again."""
    return map_arrays(_read, batch)


def _read(array: Any) -> Any:
    if _is_handle(array) or _is_view(array):
        return np.array(array)
    # Memory that PyTorch did not allocate cannot be resized.
    if _address(array) and hasattr(array, "clone") and not array.untyped_storage().resizable():
        return array.clone()
    return array


def _is_handle(array: Any) -> bool:
    return type(array).__module__.partition(".")[0] in _LAZY_LIBRARIES


def _is_view(array: Any) -> bool:
    """Whether it is a NumPy array whose memory NumPy did not allocate."""
    if not isinstance(array, np.ndarray):
        return False
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array.base is not None


def _address(array: Any) -> int | None:
    if isinstance(array, np.ndarray):
        return int(array.ctypes.data)
    if getattr(array, "is_cpu", False) and str(array.layout) == "torch.strided":
        return None if array.is_nested else int(array.data_ptr())
    return None


def _mapped_files() -> list[range]:
    """Without the shared memory in which workers hand over their batches."""
    spans = []
    for line in _MAPS.read_bytes().splitlines() if _MAPS.exists() else ():
        span, *_, path = line.split(maxsplit=5)
        if path.startswith(b"/") and not path.startswith((b"/dev/", b"/memfd:", b"/SYSV")):
            start, end = span.split(b"-")
            spans.append(range(int(start, 16), int(end, 16)))
    return spans
