"""Load, memory and power of the GPUs that a trial uses, through NVML."""

import contextlib
from typing import Any

from bench.host.gpus import list_gpus, nvml
from bench.host.memory import MB


class GpuSampler:
    """Made before the trial starts, so that it knows what others were doing with each GPU."""

    def __init__(self) -> None:
        self._indices = {gpu.uuid: gpu.index for gpu in list_gpus()}
        self._before = {index: _read(index) for index in self._indices.values()}
        self._watched: list[int] = []
        self._peak_mb = 0.0

    def watch(self, uuids: list[str]) -> None:
        self._watched = [self._indices[uuid] for uuid in uuids if uuid in self._indices]

    def sample(self) -> dict[str, float]:
        values: dict[str, float] = {}
        for index in self._watched:
            now, before = _read(index), self._before[index]
            values |= {f"gpu_{index}_{name}": value for name, value in now.items()}
            if "memory_mb" in now and "memory_mb" in before:
                # Unlike a framework's own count, this includes the loader's memory.
                self._peak_mb = max(self._peak_mb, now["memory_mb"] - before["memory_mb"])
        return values

    def summary(self) -> dict[str, float]:
        values = {"peak_gpu_mb": self._peak_mb} if self._peak_mb > 0 else {}
        readings = [self._before[index] for index in self._watched]
        if loads := [reading["percent"] for reading in readings if "percent" in reading]:
            values["other_gpu_percent"] = max(loads)
        return values


def _read(index: int) -> dict[str, float]:
    """Whichever readings this card and driver offer."""
    library: Any = nvml()
    handle = library.nvmlDeviceGetHandleByIndex(index)
    values = {}
    with contextlib.suppress(library.NVMLError):
        values["percent"] = float(library.nvmlDeviceGetUtilizationRates(handle).gpu)
    with contextlib.suppress(library.NVMLError):
        values["memory_mb"] = library.nvmlDeviceGetMemoryInfo(handle).used / MB
    with contextlib.suppress(library.NVMLError):
        values["power_watts"] = library.nvmlDeviceGetPowerUsage(handle) / 1000
    return values
