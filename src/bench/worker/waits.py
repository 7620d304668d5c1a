"""Whether a trial waits for anything that would go on while it is stopped.

A sleep, a read from storage, a reply from the network and a GPU's queue all do, and a trial that
is stopped in one gets that time for free. Waiting for its own threads is harmless.
"""

import os
import time
from collections import Counter
from collections.abc import Callable

from bench.host import activity
from bench.host.activity import Thread
from bench.host.cores import allowed_cores, cgroup_quota
from bench.host.disks import process_tree
from bench.host.memory import MB
from bench.measure.turn_clock import TurnClock

_FEWEST_SAMPLES = 10
# Of the samples. A trial is never stopped in a wait that can be seen, so it may have a few.
_MOST_WAITING = 0.1
# Of the samples. With no thread running, the trial waits for something that cannot be seen.
_MOST_IDLE = 0.03
# Of the samples: a thread that sleeps so much only polls for something, as a progress bar does.
_POLLING = 0.95
_MOST_BYTES_FROM_STORAGE = 4 * MB
# Running threads beyond the quota, as a multiple of it.
_MOST_OVER_QUOTA = 1.25
_SECONDS_BETWEEN_FILE_CHECKS = 0.3
_WAITS = {"sleeping": "slept", "storage": "waited for storage"}

USES_GPU = "it uses a GPU, which works on while the trial is stopped"


class WaitWatcher:
    def __init__(
        self, clock: TurnClock, trial: int, runs_script: bool, has_written: Callable[[], bool]
    ) -> None:
        self._clock, self._trial, self._has_written = clock, trial, has_written
        # Beside a script, the trial's own process only watches it.
        self._left_out = trial if runs_script else None
        self._processes: list[int] = []
        self._samples: list[list[Thread]] = []
        self._pollers: set[int] = set()
        self._bytes_before: int | None = None
        self._files_checked_at = 0.0
        self._found: str | None = None
        self.saw_stopped_thread = False

    def find_processes(self) -> list[int]:
        """The other methods look at those that were last found."""
        self._processes = list(process_tree(os.getpid()))[1:]
        return self._processes

    def sample(self) -> None:
        """Call it at short intervals while the trial warms up."""
        self.find_processes()
        self._samples.append(self._threads())
        self.uses_something_shared()

    def why_not_admitted(self) -> str | None:
        """By the samples, why the trial cannot take turns."""
        samples, self._samples = self._samples, []
        self._files_checked_at = 0.0
        self.find_processes()
        if reason := self.uses_something_shared():
            return reason
        if len(samples) < _FEWEST_SAMPLES:
            return "its warm-up was too short to show whether it waits for anything"
        seen = Counter(thread.activity for sample in samples for thread in sample)
        if seen["unknown"] > seen["blocked"] + seen["sleeping"]:
            return "this system does not show what a thread is waiting for"
        idle = sum(map(_is_idle, samples)) / len(samples)
        if idle <= _MOST_IDLE:
            self._pollers = _pollers(samples)
        for wait, verb in _WAITS.items():
            share = sum(wait in self._activities(sample) for sample in samples) / len(samples)
            if share > _MOST_WAITING:
                return f"it {verb}, which would go on while it is stopped"
        if idle > _MOST_IDLE:
            return "it was idle at times, and what it waits for would go on while it is stopped"
        quota, running = cgroup_quota(), min(seen["running"] / len(samples), len(allowed_cores()))
        if quota and running > _MOST_OVER_QUOTA * quota:
            return "a quota limits its CPU time, and it would get what the other cells leave unused"
        return None

    def may_stop_now(self) -> bool:
        threads = self._threads()
        found = self._activities(threads)
        self.saw_stopped_thread |= "stopped" in found
        return "running" in found and not found & _WAITS.keys()

    def uses_something_shared(self) -> str | None:
        """Why the trial must not be stopped any more, whatever its threads are doing."""
        self._found = self._found or self._look_for_shared()
        return self._found

    def _look_for_shared(self) -> str | None:
        if self._has_written():
            return "it writes files, which the other cells' scripts would find"
        if time.monotonic() - self._files_checked_at < _SECONDS_BETWEEN_FILE_CHECKS:
            return None
        self._files_checked_at = time.monotonic()
        read = activity.bytes_from_storage(self._processes)
        if self._bytes_before is None:
            self._bytes_before = read
        if read - self._bytes_before > _MOST_BYTES_FROM_STORAGE:
            return "it reads from storage, and the cells would fill the page cache for each other"
        files = activity.open_files(self._processes)
        if any(name.startswith("/dev/nvidia") for name in files):
            return USES_GPU
        if activity.has_connection(files):
            return "it has a network connection, which goes on while the trial is stopped"
        return None

    def _threads(self) -> list[Thread]:
        """An emulated step counts as running, since it stands still with the trial's clock."""
        processes = [process for process in self._processes if process != self._left_out]
        was_emulating = self._clock.is_emulating
        threads = list(activity.threads_of(processes))
        if not (was_emulating or self._clock.is_emulating):
            return threads
        return [t._replace(activity="running") if t.id == self._trial else t for t in threads]

    def _activities(self, threads: list[Thread]) -> set[str]:
        return {thread.activity for thread in threads if thread.id not in self._pollers}


def _is_idle(threads: list[Thread]) -> bool:
    return not any(thread.activity == "running" for thread in threads)


def _pollers(samples: list[list[Thread]]) -> set[int]:
    """Many threads that each sleep nearly always, but together do real work, are no pollers."""
    asleep = Counter(t.id for sample in samples for t in sample if t.activity == "sleeping")
    found = {thread for thread, count in asleep.items() if count >= _POLLING * len(samples)}
    at_work = sum(t.id in found and t.activity == "running" for sample in samples for t in sample)
    return found if at_work <= _MOST_WAITING * len(samples) else set()
