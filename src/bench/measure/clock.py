"""Marks in time on the host. A device that works on its own brings a subclass."""

import builtins
import threading
import time
from collections.abc import Callable
from typing import Any

from bench.measure.turn_clock import TurnClock


class Clock:
    # Whether a mark also waits for copies that PyTorch has queued on the GPU.
    marks_torch_stream = False
    # Takes the place of `perf_counter` in the meter: for steps that are played back, or in turns.
    played_time: Callable[[], float] | None = None

    def mark(self) -> Any:
        return time.perf_counter()

    @property
    def is_host(self) -> bool:
        """Whether a mark is the host's `perf_counter`, which the loop reads anyway."""
        return type(self).mark is Clock.mark

    def follow(self, turns: TurnClock) -> None:
        """Stand still while the trial is stopped. A device that works on its own cannot."""
        if self.is_host:
            vars(self).update(mark=turns.now, played_time=turns.now)

    def ready(self, mark: Any) -> bool:
        """Whether the work before the mark is done. Never waits."""
        return True

    def seconds(self, start: Any, end: Any) -> float:
        return float(end - start)

    def synchronize(self) -> None:
        """Wait for all work that has been started."""

    def delay(self, seconds: float) -> bool:
        """Have the device wait at least so long before its next work. False if it cannot."""
        return False


class Stopwatch:
    """Times a block of the user's code, without the modules that it imports on the way."""

    def __enter__(self) -> "Stopwatch":
        self._import, self._thread = builtins.__import__, threading.get_ident()
        self._is_importing, self._import_sec = False, 0.0
        builtins.__import__ = self._timed_import
        self._began = time.perf_counter()
        return self

    def __exit__(self, *error: object) -> None:
        self.seconds = time.perf_counter() - self._began - self._import_sec
        if builtins.__import__ == self._timed_import:  # or else a library has wrapped it in turn
            builtins.__import__ = self._import

    def _timed_import(self, *arguments: Any, **keywords: Any) -> Any:
        if self._is_importing or threading.get_ident() != self._thread:
            return self._import(*arguments, **keywords)
        self._is_importing, began = True, time.perf_counter()
        try:
            return self._import(*arguments, **keywords)
        finally:
            self._is_importing = False
            self._import_sec += time.perf_counter() - began
