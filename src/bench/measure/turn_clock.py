"""The clock of a trial that takes turns with others. It stands still while the trial is stopped.

The supervisor stops the trial and keeps the clock, in a file that both have mapped into memory.
The file has a header, and then the start and the end of each stop. All are 64-bit floats.
"""

import bisect
import math
import mmap
import os
import struct
import time
from pathlib import Path

_STOPPED_SEC, _STOPS, _WANTS_CHECK, _MOST_UNSETTLED, _EARLY_STOPS, _IS_EMULATING = range(6)
_HEADER_BYTES = 48
_STOP = struct.Struct("dd")


class TurnClock:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR)
        self._header = memoryview(mmap.mmap(self._descriptor, _HEADER_BYTES)).cast("d")
        # Of each stop that has been read: its start and end, and this clock's time during it.
        self._starts: list[float] = []
        self._ends: list[float] = []
        self._times: list[float] = []

    @staticmethod
    def create(path: Path, wants_check: bool, most_unsettled: float = math.inf) -> "TurnClock":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(_HEADER_BYTES))
        clock = TurnClock(path)
        clock._header[_WANTS_CHECK] = wants_check
        clock._header[_MOST_UNSETTLED] = most_unsettled
        return clock

    @staticmethod
    def find(path: Path) -> "TurnClock | None":
        """None if the trial has not been offered turns."""
        return TurnClock(path) if path.exists() else None

    @property
    def stopped_sec(self) -> float:
        return self._header[_STOPPED_SEC]

    @property
    def stops(self) -> int:
        return int(self._header[_STOPS])

    @property
    def wants_check(self) -> bool:
        """Whether the trial is to compare its speed in turns with that of an unbroken stretch."""
        return bool(self._header[_WANTS_CHECK])

    @property
    def most_unsettled(self) -> float:
        """The fewest steps that an earlier trial of the cell took in turns to become steady."""
        return self._header[_MOST_UNSETTLED]

    @property
    def is_emulating(self) -> bool:
        """Whether the trial is in an emulated step: a sleep that goes by this clock."""
        return bool(self._header[_IS_EMULATING])

    @is_emulating.setter
    def is_emulating(self, value: bool) -> None:
        self._header[_IS_EMULATING] = value

    def now(self) -> float:
        """Like `perf_counter`, less the stops."""
        header = self._header
        while True:
            stopped = header[_STOPPED_SEC]
            now = time.perf_counter()
            if header[_STOPPED_SEC] == stopped:  # or else it was stopped between these lines
                return now - stopped

    def at(self, moment: float) -> float:
        """This clock's time when `perf_counter` gave `moment`, in any process."""
        self._read_stops()
        number = bisect.bisect(self._starts, moment) - 1
        if number < 0:
            return moment
        return self._times[number] + max(0.0, moment - self._ends[number])

    def stopped_before(self, own_time: float) -> float:
        """The seconds for which the trial had been stopped when this clock gave that time."""
        self._read_stops()
        number = bisect.bisect(self._times, own_time) - 1
        return self._ends[number] - self._times[number] if number >= 0 else 0.0

    def begin_warmup(self) -> None:
        """The stops so far were no part of the turns."""
        self._header[_EARLY_STOPS] = self.stops

    def first_stop(self) -> float | None:
        """When the turns began."""
        self._read_stops()
        early = int(self._header[_EARLY_STOPS])
        return self._times[early] if len(self._times) > early else None

    def add_stop(self, start: float, end: float) -> None:
        """Call it before the trial is continued."""
        os.pwrite(self._descriptor, _STOP.pack(start, end), _HEADER_BYTES + _STOP.size * self.stops)
        self._header[_STOPPED_SEC] += end - start
        self._header[_STOPS] += 1

    def _read_stops(self) -> None:
        while (number := len(self._starts)) < self.stops:
            content = os.pread(self._descriptor, _STOP.size, _HEADER_BYTES + _STOP.size * number)
            start, end = _STOP.unpack(content)
            self._times.append(self._times[-1] + start - self._ends[-1] if number else start)
            self._starts.append(start)
            self._ends.append(end)
