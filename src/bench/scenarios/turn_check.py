"""Checks a trial's speed in turns against unbroken stretches that follow its window.

The supervisor stops a trial only when none of its threads can be seen to wait. This finds what it
cannot see, such as a loop that spins until a time of day. The machine's own speed wanders too, so
the speeds may differ by more if the window's parts do.
"""

import statistics
import time
from collections.abc import Callable

import numpy as np

from bench.core.events import TurnsChecked
from bench.measure.meter import Meter
from bench.measure.turn_clock import TurnClock

_FEWEST_STOPS = 3
_PARTS, _MOST_STRETCHES = 5, 3
_LEAST_STRETCH_SECONDS = 0.5
# As a share: how far the speeds may differ on a quiet machine, and how far on any.
_LEAST_TOLERANCE, _MOST_TOLERANCE = 0.02, 0.4
# In standard deviations of the parts' speeds, which understate slower changes of the machine.
_NOISE_TOLERANCE = 5

# Runs on for about so many seconds, and returns the steps a second. None if it cannot.
Stretch = Callable[[float], float | None]


def is_wanted(clock: TurnClock | None) -> bool:
    return clock is not None and clock.wants_check and clock.stops >= _FEWEST_STOPS


def check_turns(meter: Meter, workers: int, stretch: Stretch) -> TurnsChecked | None:
    """They disagree if every stretch is too slow, or every one too fast."""
    began, totals = time.perf_counter(), meter.totals
    in_turns = totals.steps / totals.seconds
    factor = 1 + _tolerance(_speeds_of_parts(meter, max(1, workers)))
    speeds: list[float] = []
    agrees = False
    while not agrees and len(speeds) < _MOST_STRETCHES:
        speed = stretch(max(_LEAST_STRETCH_SECONDS, totals.seconds / _PARTS))
        if speed is None:
            return None
        speeds.append(speed)
        agrees = max(speeds) >= in_turns / factor and min(speeds) <= in_turns * factor
    ratio = in_turns / statistics.fmean(speeds)
    return TurnsChecked(round(ratio, 4), agrees, time.perf_counter() - began)


def _tolerance(parts: list[float]) -> float:
    if len(parts) < _PARTS:
        return _MOST_TOLERANCE
    noise = statistics.stdev(parts) / statistics.fmean(parts)
    return min(_MOST_TOLERANCE, _LEAST_TOLERANCE + _NOISE_TOLERANCE * noise)


def _speeds_of_parts(meter: Meter, workers: int) -> list[float]:
    """Each part holds as many batches from each worker."""
    steps = meter.totals.steps
    length = steps // _PARTS // workers * workers
    if not length:
        return []
    known_steps, known_seconds = zip(*meter.recorder.elapsed_by_step(), strict=True)
    edges = np.interp(np.arange(0, steps + 1, length), known_steps, known_seconds)
    return [length / float(seconds) for seconds in np.diff(edges) if seconds > 0]
