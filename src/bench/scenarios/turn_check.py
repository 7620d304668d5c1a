"""Checks a trial's speed in turns against unbroken stretches that follow its window.

The supervisor stops a trial only when none of its threads can be seen to wait. This finds what it
cannot see, such as a loop that spins until a time of day.
"""

import time
from collections.abc import Callable

import numpy as np

from bench.core.events import TurnsChecked
from bench.measure.meter import Meter
from bench.measure.turn_clock import TurnClock

_FEWEST_STOPS = 3
_PARTS, _MOST_STRETCHES = 5, 4
_LEAST_STRETCH_SECONDS = 0.5
# Speeds within this share of the window's agree with it. The second is for too few steps to
# show the machine's noise.
_CLOSE, _CLOSE_WITH_FEW_STEPS = 0.02, 0.25

# Runs on for about so many seconds, and returns the steps a second. None if it cannot.
Stretch = Callable[[float], float | None]


def is_wanted(clock: TurnClock | None) -> bool:
    return clock is not None and clock.wants_check and clock.stops >= _FEWEST_STOPS


def check_turns(meter: Meter, workers: int, stretch: Stretch) -> TurnsChecked | None:
    """The machine's speed wanders, so they disagree only if every stretch is slower than the
    slowest part of the window, or every one is faster than the fastest."""
    began, totals = time.perf_counter(), meter.totals
    in_turns = totals.steps / totals.seconds
    parts = _speeds_of_parts(meter, max(1, workers))
    close = _CLOSE if len(parts) >= _PARTS else _CLOSE_WITH_FEW_STEPS
    low, high = min([in_turns / (1 + close), *parts]), max([in_turns * (1 + close), *parts])
    speeds: list[float] = []
    agrees = False
    while not agrees and len(speeds) < _MOST_STRETCHES:
        speed = stretch(max(_LEAST_STRETCH_SECONDS, totals.seconds / _PARTS))
        if speed is None:
            return None
        speeds.append(speed)
        agrees = max(speeds) >= low and min(speeds) <= high
    ratio = in_turns / float(np.mean(speeds))
    return TurnsChecked(round(ratio, 4), agrees, time.perf_counter() - began)


def _speeds_of_parts(meter: Meter, workers: int) -> list[float]:
    """Each part holds as many batches from each worker."""
    steps = meter.totals.steps
    length = steps // _PARTS // workers * workers
    if not length:
        return []
    known_steps, known_seconds = zip(*meter.recorder.elapsed_by_step(), strict=True)
    edges = np.interp(np.arange(0, steps + 1, length), known_steps, known_seconds)
    return [length / float(seconds) for seconds in np.diff(edges) if seconds > 0]
