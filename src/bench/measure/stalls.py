"""Rare, long turns of the loop, and whether a window has seen enough of them for a fair average.

A loader that reads a shard at a time may stall only once in a window, or not at all. If its stalls
come at regular steps, the window is made to hold whole cycles of them, which is exact. If not, it
runs on until no single one matters.
"""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from bench.measure.turn_clock import TurnClock

# Of the window: a stall that is shorter moves the throughput by less than its accuracy.
LARGEST_SHARE = 0.03
# A shorter wait before the window may be the start of a thread or a process.
SHORTEST_EARLY_WAIT = 0.3
# A busy machine holds any process up for about so long.
_SHORTEST_STALL = 0.05
# With so many, their average is as fair as the rest of the window's.
_ENOUGH_STALLS = 6
# Of the window: how much of a stall a cycle that is not quite whole may gain or lose.
_CYCLE_ERROR = 0.002
# Of a cycle: how much the steps between two stalls may vary.
_REGULAR = 0.05
_SLOWED_BY_OTHERS = 2.0


@dataclass
class LoaderLog:
    """What a user's loader has done since its factory was called. Imports are in no time here."""

    setup_sec: float
    # As it declares them. This bounds a doubt, and is never used to count.
    declared_batches: int | None = None
    # The seconds of each long wait, by the number of the batch, from 0.
    long_waits: dict[int, float] = field(default_factory=dict)
    # How many batches it had given as each epoch ended.
    epoch_ends: list[int] = field(default_factory=list)
    # The wait for the first batch of its second epoch.
    restart_sec: float = 0.0
    # Its `num_workers`, if it has that.
    workers: int | None = None


class Stall(NamedTuple):
    # Of the window, from 1. One before the window has 0 or less.
    step: int
    # Beyond a usual turn.
    seconds: float


class Stalls:
    def __init__(
        self,
        workers: int = 1,
        log: LoaderLog | None = None,
        spent: int = 0,
        turns: TurnClock | None = None,
    ) -> None:
        """`spent` is how many batches the loader gave before the window."""
        if log and log.workers:
            workers = log.workers
        self.workers, self.log, self.spent = max(1, workers), log, spent
        self._turn_clock = turns
        self._turns: list[tuple[int, float]] = []

    def note(self, step: int, turn_sec: float, window_sec: float) -> None:
        # The first steps have no mean to go by.
        if step < 8 or turn_sec * step > 2 * window_sec:
            self._turns.append((step, turn_sec))

    def is_complete(self, steps: int, seconds: float, at_edge: bool, most_seconds: float) -> bool:
        """`at_edge` is whether the bursts of the loader's workers allow the window to close now."""
        stalls = self.longest(steps, seconds)
        if not stalls or seconds >= most_seconds:
            return at_edge
        if period := _period(stalls, steps):
            has_room = seconds * (1 + period / steps) < most_seconds
            wants_another = len(stalls) == 2 and has_room and _is_rare(stalls, seconds)
            return _is_whole(stalls, period, steps, seconds) and not wants_another
        return at_edge and not _is_rare(stalls, seconds)

    def whole_cycles(self, steps: int, seconds: float) -> tuple[int, int] | None:
        """If the window holds whole cycles: the steps of one, and how many were seen in all."""
        stalls = self.longest(steps, seconds)
        period = _period(stalls, steps)
        if period and _is_whole(stalls, period, steps, seconds):
            return round(period), len(stalls) - 1
        return None

    def regular_steps(self, steps: int, seconds: float) -> list[int]:
        """Those of the window at which a stall ended, if they have come regularly."""
        stalls = self.longest(steps, seconds)
        return [stall.step for stall in stalls if stall.step >= 0] if _period(stalls, steps) else []

    def too_rare(self, steps: int, seconds: float) -> Stall | None:
        """The longest stall, if the window cannot tell how much of the time such stalls take."""
        stalls, cycles = self.longest(steps, seconds), self.whole_cycles(steps, seconds)
        if not stalls or not _is_rare(stalls, seconds) or (cycles and cycles[1] > 1):
            return None
        in_window = [stall for stall in stalls if stall.step > 0]
        return max(in_window or stalls, key=lambda stall: stall.seconds)

    def longest(self, steps: int, seconds: float) -> list[Stall]:
        """Those that are at least half as long as the longest."""
        mean = seconds / steps
        # Two workers that deliver together give turns of about twice the mean, and no stalls.
        least = (3 if self.workers == 2 else 2) * mean * self._slowdown
        found = [Stall(step, turn - mean) for step, turn in self._turns if turn > least]
        found = [*self._before_window(mean), *found]
        longest = max((stall.seconds for stall in found), default=0.0)
        if longest < _SHORTEST_STALL:
            return []
        return [stall for stall in found if stall.seconds >= longest / 2]

    @property
    def _slowdown(self) -> float:
        """A trial that takes turns is bound by the processor, so other work may slow any step."""
        return _SLOWED_BY_OTHERS if self._turn_clock and self._turn_clock.stops else 1.0

    def _before_window(self, mean: float) -> list[Stall]:
        # Once an epoch has begun again in the window, any wait at its start has had its chance.
        if self.log is None or any(end > self.spent for end in self.log.epoch_ends[-1:]):
            return []
        # Each worker takes a whole batch's time for the first, and the loader was not held back.
        return [
            Stall(number - self.spent, waited - mean)
            for number, waited in self.log.long_waits.items()
            if number <= self.spent
            if waited / self._slowdown - self.workers * mean > SHORTEST_EARLY_WAIT
        ]


def _is_rare(stalls: list[Stall], window_sec: float) -> bool:
    longest = max(stall.seconds for stall in stalls)
    return longest > LARGEST_SHARE * window_sec and len(stalls) < _ENOUGH_STALLS


def _period(stalls: list[Stall], steps: int) -> float | None:
    """The steps from one to the next, if they have come regularly all through the window."""
    if len(stalls) < 2 or stalls[-1].step <= 0:
        return None
    period = (stalls[-1].step - stalls[0].step) / (len(stalls) - 1)
    slack = _REGULAR * period
    gaps = (later.step - earlier.step for earlier, later in itertools.pairwise(stalls))
    is_regular = all(abs(gap - period) <= max(1, slack) for gap in gaps)
    spans_window = max(stalls[0].step, steps - stalls[-1].step) <= period + slack
    return period if is_regular and spans_window else None


def _is_whole(stalls: list[Stall], period: float, steps: int, window_sec: float) -> bool:
    inside = [stall.seconds for stall in stalls if stall.step > 0]
    surplus, slack = abs(len(inside) - steps / period), 0.5
    if stalls[-1].step == steps:  # if their gaps vary, no step may be closer to a whole number
        slack += max(abs(b.step - a.step - period) for a, b in itertools.pairwise(stalls))
    return surplus <= slack / period or surplus * max(inside) <= _CYCLE_ERROR * window_sec
