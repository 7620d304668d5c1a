"""What the rounds of a cell have in common from batch to batch, and so cannot average out.

An interval knows only how rounds differ. If each meets the same costly batches, or each slows down
in the same way, they agree closely on a figure that a longer job would not give.
"""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from bench.analysis.trial import TrialResult

_FEWEST_SPANS, _FEWEST_SPANS_IN_TURNS = 6, 4
# Between rounds: with less, what they share may be chance.
_LEAST_CORRELATION = 0.5
# In standard errors: of the mean slope of the rounds, by the noise within them and between them.
_CLEAR_WITHIN, _CLEAR_BETWEEN = 3.5, 6.0
# From the start of a window to its end.
_LEAST_DRIFT = 0.01

# For each span of batches: its time a batch, over the mean of all spans.
Profile = list[float]


class Drift(NamedTuple):
    # In the trials' unit, by a straight line through the window.
    at_start: float
    at_end: float
    unit: str = "samples/s"


def drift_of(trials: Sequence[TrialResult]) -> Drift | None:
    """If every round sped up, or every round slowed down. Noise has no such direction."""
    profiles = [profile for trial in trials for profile in _profiles([trial])]
    if len(profiles) < max(2, len(trials)):
        return None
    changes, errors = zip(*map(_trend, profiles), strict=True)
    change, root = statistics.fmean(changes), math.sqrt(len(changes))
    within, between = statistics.fmean(errors), statistics.stdev(changes)
    if between < within / 10:  # they met the same batches, and so count as one
        root = 1.0
    # Slow noise of the machine gives each round a clear slope too, but each another.
    rounds_agree = between < 2 * within or abs(change) > _CLEAR_BETWEEN * between / root
    is_alike = min(changes) > 0 or max(changes) < 0
    if not (is_alike and rounds_agree and abs(change) > _CLEAR_WITHIN * within / root):
        return None
    if abs(change) < _LEAST_DRIFT:
        return None
    rate = statistics.fmean(trial.rate for trial in trials)
    half = max(-0.9, min(0.9, change / 2))
    return Drift(rate / (1 - half), rate / (1 + half), trials[0].unit)


class Luck(NamedTuple):
    """Standard errors of a log ratio, from which batches the windows happened to hold."""

    # The part that every round has alike.
    shared: float = 0.0
    # The part of one round that the next does not have.
    of_a_round: float = 0.0


def luck_of_order(baseline: Sequence[TrialResult], cell: Sequence[TrialResult]) -> Luck:
    luck = _luck_by_batch(baseline, cell)
    if len(baseline) != len(cell) or not all(t.took_turns for t in (*baseline, *cell)):
        return luck
    if not (errors := list(filter(None, map(_error_in_turns, baseline, cell)))):
        return luck
    in_turns = math.sqrt(statistics.fmean(error**2 for error in errors))
    return Luck(luck.shared, min(luck.of_a_round, in_turns))


def _error_in_turns(first: TrialResult, second: TrialResult) -> float | None:
    """Trials in turns meet the same noise at the same time, and that cancels in their ratio."""
    marks = [trial.window.marks or [] if trial.window else [] for trial in (first, second)]
    spans = min(map(len, marks)) // 2
    if spans < _FEWEST_SPANS_IN_TURNS:
        return None
    start, end = max(each[0][1] for each in marks), min(each[-1][1] for each in marks)
    if end <= start:
        return None
    import numpy as np

    edges = np.linspace(start, end, spans + 1)
    columns = (np.transpose(each) for each in marks)
    other, own = (np.diff(np.interp(edges, seconds, steps)) for steps, seconds in columns)
    return float(np.log(own / other).std(ddof=1)) / math.sqrt(spans)


def _luck_by_batch(baseline: Sequence[TrialResult], cell: Sequence[TrialResult]) -> Luck:
    apart = Luck(*map(math.hypot, _luck(_of_sample(baseline)), _luck(_of_sample(cell))))
    together = _profiles([*baseline, *cell])
    if not together or len(baseline) != len(cell):
        return apart
    # Where both cells meet the same costly batches, that cancels in their ratio.
    differences = [
        [own - other for other, own in zip(first, second, strict=True)]
        for first, second in zip(together[: len(cell)], together[len(cell) :], strict=True)
    ]
    return Luck(*map(min, apart, _luck(differences)))


def saw_whole_epoch(trial: TrialResult) -> bool:
    batches = trial.window.epoch_batches if trial.window else None
    return batches is not None and trial.metrics.get("steps", 0) >= batches


def _of_sample(trials: Sequence[TrialResult]) -> list[Profile]:
    """A window that holds all the data has no luck."""
    return [] if all(map(saw_whole_epoch, trials)) else _profiles(trials)


def _profiles(trials: Sequence[TrialResult]) -> list[Profile]:
    """Over the same spans of batches in all of them. Empty if they have too few in common."""
    marks = [dict(trial.window.marks or ()) if trial.window else {} for trial in trials]
    common = sorted(set.intersection(*map(set, marks))) if marks else []
    if len(common) <= _FEWEST_SPANS:
        return []
    profiles = []
    for seconds in marks:
        times = [(seconds[b] - seconds[a]) / (b - a) for a, b in itertools.pairwise(common)]
        if (mean := statistics.fmean(times)) <= 0:
            return []
        profiles.append([time / mean for time in times])
    return profiles


def _luck(profiles: list[Profile]) -> Luck:
    if len(profiles) < 2:
        return Luck()
    rounds, spans = len(profiles), len(profiles[0])
    each = statistics.fmean(map(statistics.variance, profiles))
    of_mean = statistics.variance(map(statistics.fmean, zip(*profiles, strict=True)))
    # The variance of the mean is the shared part, and a share of each round's own.
    shared = (rounds * of_mean - each) / (rounds - 1)
    if shared < _LEAST_CORRELATION * each:
        shared = 0.0
    return Luck(math.sqrt(shared / spans), math.sqrt(max(0.0, each - shared) / spans))


def _trend(profile: Profile) -> tuple[float, float]:
    """The change from its start to its end, and the standard error of that."""
    places = [(number + 0.5) / len(profile) for number in range(len(profile))]
    slope, start = statistics.linear_regression(places, profile)
    misses = [value - start - slope * place for place, value in zip(places, profile, strict=True)]
    spread = math.sqrt(sum(miss**2 for miss in misses) / (len(profile) - 2))
    return slope, spread / math.sqrt((len(profile) - 1) * statistics.variance(places))
