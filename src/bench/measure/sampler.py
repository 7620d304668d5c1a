"""Samples the machine and the trial's process tree. It runs in the supervisor."""

import contextlib
import re
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.host.activity import page_faults
from bench.host.cores import allowed_cores
from bench.host.memory import MB
from bench.host.processes import Descendants
from bench.host.system import is_linux
from bench.measure.gpu_sampler import GpuSampler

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
    def __init__(self, fork_server: int | None, may_use_gpu: bool) -> None:
        self.gpus = GpuSampler()
        if may_use_gpu:
            self.gpus.look_before_trial()
        self._self = psutil.Process()
        self._family, self._allowed = Descendants(), allowed_cores()
        self._memory = TreeMemory(fork_server)
        self._machine = _MachineTotals()
        self._cpu, self._io = self._cpu_totals([]), self._machine.io()
        self._window_opened: _CpuTotals | None = None
        self._window_closed = self._cpu
        self._windows = dict.fromkeys(("count", "seconds", "trial", "other", "faults"), 0.0)
        self._faults_before = 0
        self._summary: dict[str, float] = {}

    def sample(self) -> dict[str, float]:
        tree = self._family.members()
        cpu, io = self._cpu_totals(tree), self._machine.io()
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

    def set_stopped(self, is_stopped: bool) -> None:
        """What the machine does while the trial is stopped is left out of every figure."""
        self._machine.set_stopped(is_stopped)

    def note_own_peak(self, megabytes: float) -> None:
        """The kernel knows a single process's peak exactly, even one between two samples."""
        self._summary["peak_rss_mb"] = max(megabytes, self._summary.get("peak_rss_mb", 0.0))

    def set_window(self, is_open: bool) -> None:
        self.gpus.set_window(is_open)
        opened = self._window_opened
        if not is_open and opened is None:
            return
        tree = self._family.members()
        now, faults = self._cpu_totals(tree), page_faults(process.pid for process in tree)
        self._window_opened = now if is_open else None
        if opened:
            self._window_closed = now
            self._windows["seconds"] += now.at - opened.at
            self._windows["trial"] += max(0.0, now.trial - opened.trial)
            self._windows["other"] += self._others_seconds(opened, now)
            self._windows["faults"] += max(0, faults - self._faults_before)
            self._windows["count"] += 1
        self._faults_before = faults
        # Each window's edges add their own error.
        if (
            (seconds := self._windows["seconds"])
            >= _SHORTEST_SPAN * self._windows["count"] ** 0.5
            > 0
        ):
            self._summary["trial_cores"] = self._windows["trial"] / seconds
            self._summary["other_cores"] = max(0.0, self._windows["other"] / seconds)
            if is_linux():
                self._summary["page_fault_rate"] = self._windows["faults"] / seconds

    def change_in_other_work(self) -> float:
        """How many more cores others have used since the window than in it, over the trial's."""
        now = self._cpu_totals(self._family.members())
        since = self._others_seconds(self._window_closed, now) / (now.at - self._window_closed.at)
        own = max(1.0, self._summary.get("trial_cores", 0.0))
        return (since - self._summary.get("other_cores", 0.0)) / own

    def _others_seconds(self, before: _CpuTotals, after: _CpuTotals) -> float:
        busy = self._busy_cores(_core_loads(before, after)) * (after.at - before.at)
        return busy - max(0.0, after.trial - before.trial) - (after.sampler - before.sampler)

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
        at, *idle = self._machine.times().values()
        return _CpuTotals(at, idle, trial, own.user + own.system)


class _MachineTotals:
    """The machine's running totals, which stand still while the trial is stopped."""

    def __init__(self) -> None:
        self._left_out: dict[str, float] = {}
        self._at_stop: dict[str, float] = {}

    def times(self) -> dict[str, float]:
        return self._own(_times())

    def io(self) -> dict[str, float]:
        return self._own(_io_totals())

    def set_stopped(self, is_stopped: bool) -> None:
        totals = _io_totals() | _times()
        if is_stopped:
            self._at_stop = totals
            return
        for name in totals.keys() & self._at_stop.keys():
            self._left_out[name] = self._left_out.get(name, 0) + totals[name] - self._at_stop[name]
        self._at_stop = {}

    def _own(self, totals: dict[str, float]) -> dict[str, float]:
        return {
            name: self._at_stop.get(name, value) - self._left_out.get(name, 0)
            for name, value in totals.items()
        }


def _times() -> dict[str, float]:
    """The time, and then each core's idle time."""
    # Idle time is measured exactly, where busy time is only sampled at the kernel's ticks.
    idle = [core.idle + getattr(core, "iowait", 0.0) for core in psutil.cpu_times(percpu=True)]
    return {"now": time.monotonic()} | {f"idle_{core}": total for core, total in enumerate(idle)}


def _core_loads(before: _CpuTotals, after: _CpuTotals) -> dict[int, float]:
    seconds = after.at - before.at
    pairs = zip(before.idle_by_core, after.idle_by_core, strict=False)
    return {core: min(1.0, max(0.0, 1 - (b - a) / seconds)) for core, (a, b) in enumerate(pairs)}


def _io_totals() -> dict[str, float]:
    totals: dict[str, float] = {}
    with contextlib.suppress(OSError, NotImplementedError):
        if disk := psutil.disk_io_counters(nowrap=False):
            totals |= {"disk_read": disk.read_bytes, "disk_write": disk.write_bytes}
    with contextlib.suppress(OSError):
        if network := psutil.net_io_counters(nowrap=False):
            totals |= {"network_receive": network.bytes_recv, "network_send": network.bytes_sent}
    return totals


# The share of a core that may go on finding which pages the trial's processes share.
_PAGE_WALK_BUDGET = 0.002


class TreeMemory:
    """Forked loader workers each report their parent's pages as their own. Finding the overlap
    walks page tables, so it is done only now and then, and the last overlap serves in between.
    """

    def __init__(self, fork_server: int | None) -> None:
        self._fork_server, self._overlap = fork_server, 0
        self._has_kinds = "Pss_Anon" in _pages("self")  # since Linux 5.3
        self._measured: list[psutil.Process] = []
        self._started, self._spent = time.monotonic(), 0.0

    def megabytes(self, tree: list[psutil.Process]) -> float | None:
        try:
            resident = sum(process.memory_info().rss for process in tree)
            if len(tree) <= 1:
                return resident / MB
            if self._affordable(changed=tree != self._measured):
                began = time.process_time()
                resident, distinct = self._walk(tree)
                self._spent += time.process_time() - began
                self._overlap, self._measured = resident - distinct, tree
        except psutil.Error:  # one of them has just ended
            return None
        return max(0, resident - self._overlap) / MB if tree == self._measured else None

    def _walk(self, tree: list[psutil.Process]) -> tuple[int, int]:
        """The sum of their resident bytes, and the same with each page counted once."""
        if not self._has_kinds:
            sizes = [process.memory_full_info() for process in tree]
            return sum(s.rss for s in sizes), sum(getattr(s, "pss", s.rss) for s in sizes)
        members = [pages for process in tree if (pages := _pages(process.pid))]
        heap = sum(pages["Pss_Anon"] for pages in members)
        # What the fork server shares, it shares with this tree.
        if self._fork_server and (server := _pages(self._fork_server)):
            heap += max(0, server["Pss_Anon"] - server["Private_Dirty"])
        # That is too little while other trials from the server are alive, and take their shares.
        private = (max(0, pages["Private_Dirty"] - pages["Pss_Shmem"]) for pages in members[1:])
        heap = max(heap, sum(pages["Anonymous"] for pages in members[:1]) + sum(private))
        # Other processes map the same libraries, and must not take a share of them.
        files = [sum(pages["Pss_File"] for pages in members), *map(_file_bytes, tree)]
        shared = sum(pages["Pss_Shmem"] for pages in members)
        return sum(pages["Rss"] for pages in members), heap + max(files) + shared

    def _affordable(self, changed: bool) -> bool:
        # New processes may borrow from the next minutes, or a short trial would have no figure.
        seconds = time.monotonic() - self._started + (120 if changed else 0)
        return self._spent < _PAGE_WALK_BUDGET * seconds


def _file_bytes(process: psutil.Process) -> int:
    return _pages(process.pid, "status").get("RssFile", 0)


def _pages(pid: int | str, table: str = "smaps_rollup") -> dict[str, int]:
    """In bytes. A process that has ended has none."""
    try:
        text = Path(f"/proc/{pid}/{table}").read_text(errors="replace")
    except OSError:
        return {}
    return {name: 1024 * int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", text)}
