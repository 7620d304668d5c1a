"""What a finished window's own series says about how far its figures can be trusted."""

import numpy as np

from bench.core.config import MeasureConfig
from bench.core.events import WindowEvidence
from bench.measure.meter import LONGEST_BURST, Meter

_MOST_MARKS, _MOST_STALL_MARKS = 32, 200
# The series has a point for each of the first so many steps.
_EXACT_STEPS = 1000
# The correlation from which steps count as repeating.
_ALIKE = 0.7


def window_evidence(meter: Meter, length: MeasureConfig) -> WindowEvidence:
    """Call it once the meter's series has been sent."""
    totals, stalls = meter.totals, meter.stalls
    found = WindowEvidence(totals.longest_wait, totals.closing_wait, marks=[])
    # Whole epochs are a whole job and no sample of one, and a broken window has no one series.
    if length.epochs or totals.breaks:
        return found
    if rare := stalls.too_rare(totals.steps, totals.seconds):
        found.rare_stall_sec, found.rare_stall_step = rare.seconds, rare.step
    if cycles := stalls.whole_cycles(totals.steps, totals.seconds):
        found.cycle_steps = cycles[0]
    known_steps, known_seconds = zip(*meter.recorder.elapsed_by_step(), strict=True)
    elapsed = np.interp(np.arange(totals.steps + 1), known_steps, known_seconds)
    # No span between two marks may cut a cycle of stalls or a burst.
    if at_steps := stalls.regular_steps(totals.steps, totals.seconds):
        at_steps = at_steps[:: len(at_steps) // _MOST_STALL_MARKS + 1]
    else:
        at_steps = _evenly(totals.steps, stalls.spent, _burst_steps(elapsed) or stalls.workers)
    found.marks = [(stalls.spent + step, round(float(elapsed[step]), 6)) for step in at_steps]
    return found


def _burst_steps(elapsed: np.ndarray) -> int | None:
    """The least number of steps after which their times repeat, as with a pool of workers."""
    turns = np.diff(elapsed[: _EXACT_STEPS + 1])
    turns -= turns.mean()
    for lag in range(1, min(LONGEST_BURST + 1, len(turns) // 3)):
        if (turns[lag:] * turns[:-lag]).mean() > _ALIKE * turns.var():
            return lag
    return None


def _evenly(steps: int, spent: int, cycle: int) -> list[int]:
    """At the same batches of the loader in every round, whatever it gave before the window."""
    stride = cycle
    while steps > stride * _MOST_MARKS:
        stride *= 2
    return list(range(-spent % stride, steps + 1, stride))
