"""Load, memory, power and energy of the GPUs that a trial uses, through NVML.

NVML lags. The load is the share of a sample period in which some kernel ran, and a period lasts
from a sixth of a second to a second. So only periods that lie wholly within the time of interest
are used. The energy counter moves about ten times a second.
"""

import contextlib
import itertools
import math
import statistics
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from bench.host.gpus import Gpu, nvml, nvml_handles
from bench.host.memory import MB

# Two of the longest sample periods, within which one whole period must fall.
_LONGEST_WAIT_SECONDS = 2.0
# In a shorter window, one step of the energy counter would be an error of over 5%.
_SHORTEST_ENERGY_SECONDS = 2.0
# Of the window: how much the load's periods must cover, and how far the energy's span may be off.
_LEAST_COVERED, _LARGEST_MISMATCH = 0.5, 0.05


@dataclass(frozen=True)
class _Period:
    # In Unix microseconds.
    start: int
    end: int
    percent: float

    @property
    def seconds(self) -> float:
        return (self.end - self.start) / 1e6


class _Reader:
    """One GPU's readings. Each is None if the card or the driver does not offer it."""

    def __init__(self, gpu: Gpu, handle: Any) -> None:
        self.gpu, self._handle = gpu, handle
        self._nvml: Any = nvml()
        self.lacks_periods = False

    def memory_mb(self) -> float | None:
        with contextlib.suppress(self._nvml.NVMLError):
            return float(self._nvml.nvmlDeviceGetMemoryInfo(self._handle).used / MB)
        return None

    def percent(self) -> float | None:
        with contextlib.suppress(self._nvml.NVMLError):
            return float(self._nvml.nvmlDeviceGetUtilizationRates(self._handle).gpu)
        return None

    def watts(self) -> float | None:
        with contextlib.suppress(self._nvml.NVMLError):
            return float(self._nvml.nvmlDeviceGetPowerUsage(self._handle) / 1000)
        return None

    def joules(self) -> float | None:
        with contextlib.suppress(self._nvml.NVMLError):
            return float(self._nvml.nvmlDeviceGetTotalEnergyConsumption(self._handle) / 1000)
        return None

    def periods_from(self, moment: int) -> list[_Period]:
        """The load in each sample period that began at that moment or later, and has ended."""
        kind = self._nvml.NVML_GPU_UTILIZATION_SAMPLES
        try:
            _, samples = self._nvml.nvmlDeviceGetSamples(self._handle, kind, moment - 1)
        except self._nvml.NVMLError as error:
            self.lacks_periods = error.value != self._nvml.NVML_ERROR_NOT_FOUND  # none as yet
            return []
        ends = sorted((s.timeStamp, s.sampleValue.uiVal) for s in samples if s.timeStamp >= moment)
        return [
            _Period(start, end, percent) for (start, _), (end, percent) in itertools.pairwise(ends)
        ]


class _Usage:
    """What a trial has used of one GPU."""

    def __init__(self, reader: _Reader, other_percent: float | None) -> None:
        self.reader, self.other_percent = reader, other_percent
        self._memory_before = reader.memory_mb()
        self.peak_mb = self.window_peak_mb = 0.0
        # Of the windows' sample periods: their length, and the part of it in which kernels ran.
        self.sampled_seconds = self.busy_seconds = 0.0
        self.joules: float | None = 0.0
        self._joules_at_opening: float | None = None
        # In an open window: the moment up to which the load has been added.
        self._counted_until: int | None = None

    def open_window(self) -> None:
        self._counted_until = _microseconds()
        self._joules_at_opening = self.reader.joules()

    def close_window(self) -> None:
        opening, closing = self._joules_at_opening, self.reader.joules()
        if self.joules is None or opening is None or closing is None:
            self.joules = None
        else:
            self.joules += closing - opening
        self.sample()
        self._counted_until = None

    def sample(self) -> dict[str, float]:
        reader, memory = self.reader, self.reader.memory_mb()
        if memory is not None and self._memory_before is not None:
            # Unlike a framework's own count, this includes the loader's memory.
            used = memory - self._memory_before
            self.peak_mb = max(self.peak_mb, used)
            if self._counted_until is not None:
                self.window_peak_mb = max(self.window_peak_mb, used)
        if self._counted_until is not None:
            for period in reader.periods_from(self._counted_until):
                self.sampled_seconds += period.seconds
                self.busy_seconds += period.seconds * period.percent / 100
                self._counted_until = period.end
        values = {"percent": reader.percent(), "memory_mb": memory}
        if not reader.gpu.is_mig_instance:  # the power would be that of all the card's instances
            values["power_watts"] = reader.watts()
        return {name: value for name, value in values.items() if value is not None}


class GpuSampler:
    def __init__(self) -> None:
        self._usages: dict[str, _Usage] = {}
        self._uuids: list[str] = []
        self._opened: float | None = None
        self._window_count, self._window_seconds = 0, 0.0

    def look_before_trial(self) -> None:
        """Note what other programs are doing with each GPU, since any may be the trial's."""
        moment, deadline = _microseconds(), time.monotonic() + _LONGEST_WAIT_SECONDS
        for gpu, handle in nvml_handles().items():
            reader = _Reader(gpu, handle)
            self._usages[gpu.uuid] = _Usage(reader, _load_after(moment, reader, deadline))

    def watch(self, uuids: list[str]) -> None:
        self._uuids = uuids

    @property
    def _watched(self) -> list[_Usage]:
        return [self._usages[uuid] for uuid in self._uuids if uuid in self._usages]

    def sample(self) -> dict[str, float]:
        return {
            f"gpu_{usage.reader.gpu.index}_{name}": value
            for usage in self._watched
            for name, value in usage.sample().items()
        }

    def set_window(self, is_open: bool) -> None:
        now = time.monotonic()
        if self._opened is not None:
            self._window_count += 1
            self._window_seconds += now - self._opened
            self._opened = None
            for usage in self._watched:
                usage.close_window()
        if is_open:
            self._opened = now
            for usage in self._watched:
                usage.open_window()

    def summary(self) -> dict[str, float]:
        usages, values = self._watched, {}
        if not usages:
            return {}
        if peak := max(usage.peak_mb for usage in usages):
            values["peak_gpu_mb"] = peak
        if peak := max(usage.window_peak_mb for usage in usages):
            values["window_peak_gpu_mb"] = peak
        if loads := [usage.other_percent for usage in usages if usage.other_percent is not None]:
            values["other_gpu_percent"] = max(loads)
        if all(usage.sampled_seconds > _LEAST_COVERED * self._window_seconds for usage in usages):
            shares = [usage.busy_seconds / usage.sampled_seconds for usage in usages]
            values["gpu_busy_fraction"] = statistics.fmean(shares)
        return values

    def energy(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """Only if the counters were read for the same time in which the samples were counted.

        They were not for a trial that went on from a checkpoint.
        """
        seconds, window = self._window_seconds, metrics.get("window_sec", 0.0)
        # The edges of each window add their own error.
        shortest = _SHORTEST_ENERGY_SECONDS * math.sqrt(self._window_count)
        if not window or window < shortest or abs(seconds / window - 1) > _LARGEST_MISMATCH:
            return {}
        whole_cards = [usage for usage in self._watched if not usage.reader.gpu.is_mig_instance]
        joules = [usage.joules for usage in whole_cards if usage.joules]
        if not joules or len(joules) < len(self._uuids):
            return {}
        if "samples" not in metrics:  # a script's could not be counted
            return {"energy_joules": sum(joules)}
        return {"energy_joules": sum(joules), "joules_per_sample": sum(joules) / metrics["samples"]}

    def why_missing(self) -> str | None:
        """What could not be measured on this machine's GPUs, and why."""
        if self._uuids and nvml() is None:
            return (
                "NVML could not be loaded, so the GPU's load, memory, power and energy were not "
                "measured. Install nvidia-ml-py in the trial's environment, and check that "
                "`nvidia-smi` runs there."
            )
        if len(self._watched) < len(self._uuids):
            return (
                "NVML does not list the trial's GPU, so its load, memory, power and energy were "
                "not measured. Check that `nvidia-smi -L` shows it."
            )
        if any(usage.reader.gpu.is_mig_instance for usage in self._watched):
            return (
                "The GPU is a MIG instance, for which NVML gives only the memory. Its load, power "
                "and energy were not measured; to get them, use a whole card."
            )
        if lacking := dict.fromkeys(self._not_offered()):
            return (
                f"NVML does not offer this GPU's {' or '.join(lacking)}. The other figures stand."
            )
        return None

    def _not_offered(self) -> Iterator[str]:
        for usage in self._watched:
            if usage.reader.lacks_periods:
                yield "load over time"
            if usage.joules is None:
                yield "energy"


def _load_after(moment: int, reader: _Reader, deadline: float) -> float | None:
    """The GPU's present reading may be of the trial before, so a busy one is read again."""
    while (percent := reader.percent()) and time.monotonic() < deadline:
        if periods := reader.periods_from(moment):
            return statistics.fmean(period.percent for period in periods)
        time.sleep(0.05)
    return percent


def _microseconds() -> int:
    return time.time_ns() // 1000
