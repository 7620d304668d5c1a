"""A clock for a device that runs behind the host and offers no timing events."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from bench.measure.clock import Clock

# When a step was seen to be done, and its result.
_Done = Future[tuple[float, float]]


@dataclass(frozen=True)
class Later:
    done: _Done

    def __float__(self) -> float:
        return self.done.result()[1]


class WatcherClock(Clock):
    """A thread waits for each step's result, so that the loop never has to."""

    def __init__(self) -> None:
        self._watcher = ThreadPoolExecutor(1)
        self.watch(float)

    def watch(self, wait: Callable[[], float]) -> Later:
        def watched() -> tuple[float, float]:
            result = wait()
            return time.perf_counter(), result

        self._last: _Done = self._watcher.submit(watched)
        return Later(self._last)

    def mark(self) -> Any:
        return time.perf_counter(), self._last

    def ready(self, mark: Any) -> bool:
        return bool(mark[1].done())

    def seconds(self, start: Any, end: Any) -> float:
        began, ended = (max(host, done.result()[0]) for host, done in (start, end))
        return float(ended - began)

    def synchronize(self) -> None:
        self._last.result()
