"""Checks a trial's speed in turns against unbroken stretches that follow its window.

The supervisor stops a trial only when none of its threads can be seen to wait. This finds what it
cannot see, such as a loop that spins until a time of day. The machine's own speed wanders too, so
the speeds may differ by more if the window's parts do.
"""

import math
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
# A stretch whose parts differ by less has met no noise. The window's parts then differ because of
# the stops, which is no excuse.
_STEADY = 0.005

# Runs on for about so many seconds, and returns the meter of that. None if it cannot.
Stretch = Callable[[float], Meter | None]


def is_wanted(clock: TurnClock | None) -> bool:
    return clock is not None and clock.wants_check and clock.stops >= _FEWEST_STOPS


def check_turns(window: Meter, workers: int, stretch: Stretch) -> TurnsChecked | None:
    """They disagree if every stretch is too slow, or every one too fast."""
    began, in_turns = time.perf_counter(), _speed(window)
    stretches: list[Meter] = []
    agrees = False
    while not agrees and len(stretches) < _MOST_STRETCHES:
        meter = stretch(max(_LEAST_STRETCH_SECONDS, window.totals.seconds / _PARTS))
        if meter is None:
            return None
        stretches.append(meter)
        noise = max(_noise(each, workers) for each in stretches)
        is_steady = noise <= _STEADY
        if not is_steady:
            noise = _noise(window, workers)
        factor = 1 + min(_MOST_TOLERANCE, _LEAST_TOLERANCE + _NOISE_TOLERANCE * noise)
        speeds = list(map(_speed, stretches))
        agrees = max(speeds) >= in_turns / factor and min(speeds) <= in_turns * factor
    ratio = in_turns / statistics.fmean(speeds)
    return TurnsChecked(round(ratio, 4), agrees, is_steady, time.perf_counter() - began)


def _speed(meter: Meter) -> float:
    return meter.totals.steps / meter.totals.seconds


def _noise(meter: Meter, workers: int) -> float:
    """How much its parts differ, as a share. Each holds as many batches from each worker."""
    steps, workers = meter.totals.steps, max(1, workers)
    length = steps // _PARTS // workers * workers
    if not length:
        return math.inf
    known_steps, known_seconds = zip(*meter.recorder.elapsed_by_step(), strict=True)
    parts = np.diff(np.interp(np.arange(0, steps + 1, length), known_steps, known_seconds))
    return float(parts.std(ddof=1) / parts.mean())
