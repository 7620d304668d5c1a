"""Which of a script's steps show its steady speed.

A step whose turn holds a pause, such as validation, a checkpoint or the start of an epoch, is left
out, and splits the run into stretches. A loader's queue fills during a pause, so the steps after
one are too fast until it is empty again. If the loader sets the pace, a stretch is therefore timed
from the end of one wait for a batch to the end of a later wait for the same worker.
"""

import bisect
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bench.scenarios.script.steps import Step

_WARMUP_STEPS, _WARMUP_SECONDS = 2, 0.5
# Of a stretch's mean turn: a wait that is a stall if the queue was empty, and one that always is.
_SLIGHT_WAIT, _LONG_WAIT = 0.02, 0.5
# A model that only seems to evaluate does so for this many turns, or in this few of the steps.
_LEAST_EVAL_TURNS, _RARE = 2.0, 0.1
# Of the speed: what the first steps of a stretch must change to be left out.
_NOTABLE_CHANGE = 0.005
_STEPS_A_MEAN = 8
# In batches a step: a queue that shrinks more slowly does not flatter the speed.
_NOTABLE_LOSS = 0.01


@dataclass
class Steady:
    """Each stretch is the numbers of steps that follow each other."""

    stretches: list[range] = field(default_factory=list)
    # Those that may have ended before a queue from the pause before them was empty.
    draining: list[range] = field(default_factory=list)
    # The usual wait for the loader, where that sets the pace.
    stall: float = 0.0
    # How many steps after the warm-up were left out since their speed differed from the rest.
    unsettled: int | None = None


def paused_steps(steps: Sequence[Step]) -> list[bool]:
    """Some loops switch to eval mode, or call the model without gradients, as part of a step."""
    seeming = [step for step in steps if step.eval_sec and not step.surely_evaluated]
    usual = statistics.median(step.seconds for step in steps)
    is_rare, is_routine = len(seeming) <= _RARE * len(steps), len(seeming) > len(steps) / 2
    for step in seeming:
        step.is_evaluation_routine = is_routine or not (
            is_rare or step.eval_sec >= _LEAST_EVAL_TURNS * usual
        )
    return [step.starts_epoch or step.is_warmup or step.paused_sec > 0 for step in steps]


def steady_steps(
    steps: Sequence[Step],
    workers: int,
    warmup_steps: int | None,
    has_ended: bool,
    start: float | None = None,
    most_unsettled: float = math.inf,
) -> Steady:
    """Beyond `most_unsettled` steps after the warm-up, a change of speed is known to be noise."""
    is_paused = paused_steps(steps)
    warm = _first_warm(steps, warmup_steps, has_ended)
    if start is not None:
        warm = max(warm, bisect.bisect(steps, start, key=lambda step: step.start))
    found, stalls = Steady(), []
    has_queue = any(step.ready is not None for step in steps) or workers > 0
    edges = [warm - 1, *(n for n in range(warm, len(steps)) if is_paused[n]), len(steps)]
    for opener, end in itertools.pairwise(edges):
        if opener + 1 >= end:
            continue
        is_closed = has_ended or end < len(steps)
        stretch = range(opener + 1, end)
        if waits := _between_stalls(steps, stretch, workers, is_closed):
            found.stretches.append(range(waits[0] + 1, waits[-1] + 1 if is_closed else end))
            stalls += [steps[number].waited or 0.0 for number in waits[1:]]
        elif has_queue and _may_be_draining(steps, stretch, workers):
            found.draining.append(stretch)
        else:
            if steps[opener].starts_epoch:  # each worker's first batch is part of the start
                stretch = stretch[max(0, workers - 1) :]
            turns = np.array([steps[number].seconds for number in stretch])
            is_first = opener == warm - 1
            cut = _unsettled(turns, may_be_slow=is_first)
            if is_first:
                cut = found.unsettled = int(min(cut, most_unsettled))
            if stretch := stretch[cut:]:
                found.stretches.append(stretch)
    found.stall = statistics.median(stalls) if stalls else 0.0
    return found


def whole_epochs(steps: Sequence[Step], first: int, has_ended: bool) -> list[range]:
    """From the epoch of that number on, those that are over."""
    starts = [n for n, step in enumerate(steps) if not n or step.epoch != steps[n - 1].epoch]
    ends = [*starts[1:], len(steps)] if has_ended else starts[1:]
    return [range(start, end) for start, end in zip(starts, ends, strict=False)][first - 1 :]


def _first_warm(steps: Sequence[Step], warmup_steps: int | None, has_ended: bool) -> int:
    """A script that has ended has no steps to spare."""
    if warmup_steps:
        return warmup_steps
    if has_ended and steps[-1].end - steps[0].end < 4 * _WARMUP_SECONDS:
        return 1
    until = steps[0].end + _WARMUP_SECONDS
    timely = next((n for n, step in enumerate(steps) if step.start >= until), len(steps))
    return max(_WARMUP_STEPS, timely)


def _between_stalls(
    steps: Sequence[Step], stretch: range, workers: int, is_closed: bool
) -> list[int]:
    """The steps that waited for the loader, if it sets the pace up to the stretch's end."""
    mean = (steps[stretch[-1]].end - steps[stretch[0]].start) / len(stretch)

    def stalled(step: Step) -> bool:
        least = _SLIGHT_WAIT if not step.ready else _LONG_WAIT
        return (step.waited or 0.0) > least * mean

    opener, last = stretch[0] - 1, steps[stretch[-1]]
    # An epoch's short last batch is ready early, and waits for no other.
    if is_closed and workers and (last.samples or 0) < (steps[stretch[-1] - 1].samples or 0):
        stretch = stretch[:-1]
    stalls = [number for number in stretch if stalled(steps[number])]
    # The queue may have filled during a first step, which is slow.
    if opener and steps[opener].ready == 0 and stalled(steps[opener]):
        stalls.insert(0, opener)
    # So is a short last group, in a loop that takes several batches at once.
    if is_closed and len(stalls) > 2 and steps[stalls[-1]].taken < steps[stalls[-2]].taken:
        stretch = range(stretch[0], stalls.pop())
    stalls = _once_emptied(steps, stalls, stretch, workers)
    if len(stalls) < 2:
        return []
    gap = (stalls[-1] - stalls[0]) / (len(stalls) - 1)
    waited = sum(steps[number].waited or 0.0 for number in stalls[1:])
    seconds = last.end - steps[stalls[0]].end
    if stretch.stop - 1 - stalls[-1] > 2 * max(gap, workers) or waited < _SLIGHT_WAIT * seconds:
        return []
    if workers < 2 or not is_closed:
        return stalls
    # Workers take turns, so two batches that are a multiple of them apart are the same one's.
    pairs = (
        (first, final)
        for first in stalls[:workers]
        for final in stalls[-2 * workers :]
        if final > first and not (final - first) % workers
    )
    first, final = max(pairs, key=lambda pair: pair[1] - pair[0], default=(0, 0))
    if final:
        return [number for number in stalls if first <= number <= final]
    return stalls if gap > workers else []


def _once_emptied(
    steps: Sequence[Step], stalls: list[int], stretch: range, workers: int
) -> list[int]:
    """A wait with batches ready may be for one slow worker, or only a slow handover on a busy
    machine. So those are dropped that came while the queue was fuller than it later stayed."""
    levels = {number: ready for number in stalls if (ready := steps[number].ready) is not None}
    if not levels or not workers:
        return stalls
    usual = statistics.median_low(list(levels.values())[-2 * workers - 1 :])
    if usual >= workers and _may_be_draining(steps, stretch, workers):
        return []
    emptied = [number for number, ready in levels.items() if ready <= usual]
    return [number for number in stalls if emptied[0] <= number <= emptied[-1]]


def _may_be_draining(steps: Sequence[Step], stretch: range, workers: int) -> bool:
    """For a stretch without stalls: whether it may have lived on a queue from before it.

    If the loader keeps up, a full queue loses no more than the batches that the workers have in
    hand. Near an epoch's end it empties anyway, and shows nothing.
    """
    opener = steps[stretch[0] - 1]
    if opener.ready == 0 and stretch[0] > 1 and opener.starts_epoch:
        return len(stretch) < 2 * workers
    ready = [count for number in stretch if (count := steps[number].ready) is not None]
    if len(ready) < 2 or len(stretch) <= 2 * workers:
        return workers > 0
    last_seen = max(number for number in stretch if steps[number].ready is not None)
    lost = max(ready[:2]) - min(ready[-max(1, workers) :])
    is_seen_long = last_seen - stretch[0] >= 2 * workers
    return not is_seen_long or lost > workers + 1 + _NOTABLE_LOSS * len(stretch)


def _unsettled(turns: np.ndarray, may_be_slow: bool) -> int:
    """How many first steps differ from the rest, by the marginal standard error rule (MSER).

    They are fast after a pause if an unseen queue has filled, and may be slow in the warm-up. Means
    of several steps show the first of these through the bursts of a pool of workers.
    """
    whole = len(turns) // _STEPS_A_MEAN * _STEPS_A_MEAN
    means = turns[:whole].reshape(-1, _STEPS_A_MEAN).mean(axis=1)
    for cut in sorted({_mser(turns), _STEPS_A_MEAN * _mser(means)} - {0}, reverse=True):
        change = turns[cut:].mean() / turns.mean() - 1
        if change > _NOTABLE_CHANGE or (may_be_slow and change < -_NOTABLE_CHANGE):
            return cut
    return 0


def _mser(values: np.ndarray) -> int:
    if len(values) < 4:
        return 0
    left = np.arange(len(values), 0, -1)
    sums, squares = np.cumsum(values[::-1])[::-1], np.cumsum(values[::-1] ** 2)[::-1]
    errors = (squares - sums**2 / left) / left**2
    return int(np.argmin(errors[: len(values) // 2 + 1]))
