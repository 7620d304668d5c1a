"""Samples the machine and the trial's process tree. It runs in the supervisor."""

import contextlib
import time
from dataclasses import dataclass

import psutil

from bench.host.cores import allowed_cores
from bench.host.memory import MB
from bench.host.processes import Descendants
from bench.worker.supervising.gpu_sampler import GpuSampler
from bench.worker.supervising.tree_memory import TreeMemory

SAMPLE_SECONDS = 0.25
# The kernel counts CPU time in hundredths of a second.
_SHORTEST_SPAN = 0.5


@dataclass(frozen=True)
class _CpuTotals:
    at: float
    idle_by_core: list[float]
    trial: float
    sampler: float


class Sampler:
    def __init__(self, template: int | None, may_use_gpu: bool) -> None:
        self.gpus = GpuSampler()
        if may_use_gpu:
            self.gpus.look_before_trial()
        self._self = psutil.Process()
        self._family, self._allowed = Descendants(), allowed_cores()
        self._memory = TreeMemory(template)
        self._cpu, self._io = self._cpu_totals([]), _io_totals()
        self._window_opened: _CpuTotals | None = None
        self._windows = dict.fromkeys(("count", "seconds", "trial", "other"), 0.0)
        self._summary: dict[str, float] = {}

    def sample(self) -> dict[str, float]:
        tree = self._family.members()
        cpu, io = self._cpu_totals(tree), _io_totals()
        seconds = cpu.at - self._cpu.at
        loads = _core_loads(self._cpu, cpu)
        values = {f"core_{core}_percent": 100 * load for core, load in loads.items()}
        values["cpu_percent"] = 100 * self._busy_cores(loads) / len(self._allowed)
        values["trial_cpu_percent"] = 100 * max(0.0, cpu.trial - self._cpu.trial) / seconds
        for name in io.keys() & self._io.keys():
            values[f"{name}_mb_per_sec"] = max(0, io[name] - self._io[name]) / MB / seconds
        if memory := self._memory.megabytes(tree):
            values["trial_memory_mb"] = memory
            self.note_own_peak(memory)
        self._cpu, self._io = cpu, io
        values |= self.gpus.sample()
        return {f"system/{name}": round(value, 2) for name, value in values.items()}

    def note_own_peak(self, megabytes: float) -> None:
        """The kernel knows a single process's peak exactly, even one between two samples."""
        self._summary["peak_rss_mb"] = max(megabytes, self._summary.get("peak_rss_mb", 0.0))

    def set_window(self, is_open: bool) -> None:
        self.gpus.set_window(is_open)
        opened = self._window_opened
        if not is_open and opened is None:
            return
        now = self._cpu_totals(self._family.members())
        self._window_opened = now if is_open else None
        if opened:
            seconds, trial = now.at - opened.at, max(0.0, now.trial - opened.trial)
            busy = self._busy_cores(_core_loads(opened, now)) * seconds
            self._windows["seconds"] += seconds
            self._windows["trial"] += trial
            self._windows["other"] += busy - trial - (now.sampler - opened.sampler)
            self._windows["count"] += 1
        # Each window's edges add their own error.
        if (
            (seconds := self._windows["seconds"])
            >= _SHORTEST_SPAN * self._windows["count"] ** 0.5
            > 0
        ):
            self._summary["trial_cores"] = self._windows["trial"] / seconds
            self._summary["other_cores"] = max(0.0, self._windows["other"] / seconds)

    def summary(self) -> dict[str, float]:
        return self._summary | self.gpus.summary()

    def _busy_cores(self, loads: dict[int, float]) -> float:
        return sum(loads.get(core, 0.0) for core in self._allowed)

    def _cpu_totals(self, tree: list[psutil.Process]) -> _CpuTotals:
        # A process that has ended lives on in the times of the parent that reaped it.
        own = self._self.cpu_times()
        trial = own.children_user + own.children_system
        for process in tree:
            with contextlib.suppress(psutil.Error):
                trial += sum(process.cpu_times()[:4])
        # Idle time is measured exactly, where busy time is only sampled at the kernel's ticks.
        idle = [core.idle + getattr(core, "iowait", 0.0) for core in psutil.cpu_times(percpu=True)]
        return _CpuTotals(time.monotonic(), idle, trial, own.user + own.system)


def _core_loads(before: _CpuTotals, after: _CpuTotals) -> dict[int, float]:
    seconds = after.at - before.at
    pairs = zip(before.idle_by_core, after.idle_by_core, strict=False)
    return {core: min(1.0, max(0.0, 1 - (b - a) / seconds)) for core, (a, b) in enumerate(pairs)}


def _io_totals() -> dict[str, int]:
    totals: dict[str, int] = {}
    with contextlib.suppress(OSError, NotImplementedError):
        if disk := psutil.disk_io_counters(nowrap=False):
            totals |= {"disk_read": disk.read_bytes, "disk_write": disk.write_bytes}
    with contextlib.suppress(OSError):
        if network := psutil.net_io_counters(nowrap=False):
            totals |= {"network_receive": network.bytes_recv, "network_send": network.bytes_sent}
    return totals
