"""Intervals and verdicts for the ratio of two measurements."""

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

ALPHA = 0.05
MOST_ROUNDS = 1000
# The chance that the advised number of rounds gives a verdict, if the estimates hold.
_POWER = 0.8

Verdict = Literal["faster", "slower", "equivalent", "inconclusive"]


@dataclass(frozen=True)
class Estimate:
    """A log ratio and its standard error, which a single round does not give."""

    method: Literal["paired", "welch"]
    mean: float
    rounds: int
    error: float | None = None
    freedom: float = 0.0
    # What is known from elsewhere: its interval reaches at least so far each way.
    least_reach: float = 0.0


def paired(baseline: Sequence[float], other: Sequence[float]) -> Estimate:
    logs = [math.log(b / a) for a, b in zip(baseline, other, strict=True)]
    count = len(logs)
    if count < 2:
        return Estimate("paired", logs[0], count)
    error = statistics.stdev(logs) / math.sqrt(count)
    return Estimate("paired", statistics.fmean(logs), count, error, count - 1)


def welch(baseline: Sequence[float], other: Sequence[float]) -> Estimate:
    groups = [[math.log(value) for value in values] for values in (baseline, other)]
    mean = statistics.fmean(groups[1]) - statistics.fmean(groups[0])
    rounds = min(map(len, groups))
    if rounds < 2:
        return Estimate("welch", mean, rounds)
    shares = [statistics.variance(group) / len(group) for group in groups]
    spread = sum(share**2 / (len(group) - 1) for share, group in zip(shares, groups, strict=True))
    freedom = sum(shares) ** 2 / spread if spread else rounds - 1
    return Estimate("welch", mean, rounds, math.sqrt(sum(shares)), freedom)


def of_mean(points: Sequence[float]) -> tuple[float, float] | None:
    """Student's interval."""
    if len(points) < 2:
        return None
    error = statistics.stdev(points) / math.sqrt(len(points))
    half = _t_quantile(len(points) - 1, 1 - ALPHA / 2) * error
    return statistics.fmean(points) - half, statistics.fmean(points) + half


def allowing_for(looks: int, comparisons: int) -> int:
    """The number of comparisons to correct for. The k-th look gets 1/k² of the chance of a false
    verdict, so that the sum is bounded however often rounds are added."""
    return comparisons * looks**2


def for_every_round(rounds: int) -> float:
    """A further factor on that number, if the result is looked at after every round.

    The look after n rounds gets 3.5%/n, and the one after two 0.2%. Looks that follow each other
    mostly agree, so the chance that any is false stays under 5%: see benchmarks/budget_rules.py.
    """
    return ALPHA / (0.035 / rounds if rounds > 2 else 0.002)


def for_gate(rounds: int, budgets_ended: int = 0) -> float:
    """The same for a gate, which must decide within its budget, and so saves most for the end.

    The look after n rounds gets 1.2%/n. If the round is the last of the k-th budget, it gets 3%/k².
    """
    level = 0.012 / rounds if rounds > 2 else 0.001
    if budgets_ended:
        level = max(level, 0.03 / budgets_ended**2)
    return ALPHA / level


def interval(estimate: Estimate, comparisons: float) -> tuple[float, float] | None:
    """The ratio's bounds, such that all `comparisons` intervals hold at once (Bonferroni)."""
    if estimate.error is None:
        return None
    half = _t_quantile(estimate.freedom, 1 - ALPHA / 2 / comparisons) * estimate.error
    # Two wild rounds among many comparisons can give a bound that no float holds.
    half = min(max(half, estimate.least_reach), 600.0)
    return math.exp(estimate.mean - half), math.exp(estimate.mean + half)


def verdict(low: float, high: float, margin: float) -> Verdict:
    if 1 - margin <= low and high <= 1 + margin:
        return "equivalent"
    if low > 1:
        return "faster"
    return "slower" if high < 1 else "inconclusive"


def room_for_verdict(least: float, most: float, margin: float) -> float:
    """How wide an interval may be on each side of these log ratios, and still give a verdict."""
    within_margin = min(math.log1p(margin) - most, least - math.log1p(-margin))
    return max(least, -most, within_margin)


def rounds_for(
    room: float, estimate: Estimate, comparisons: int, has_budget: bool = False
) -> int | None:
    """How many rounds in all would probably bring a bound to within `room` of the log ratio."""
    assert estimate.error is not None
    deviation = estimate.error * math.sqrt(estimate.rounds)
    for rounds in range(estimate.rounds + 1, MOST_ROUNDS + 1):
        confidence = 1 - ALPHA / 2 / comparisons / (for_every_round(rounds) if has_budget else 1)
        reach = _t_quantile(rounds - 1, confidence) + _t_quantile(rounds - 1, _POWER)
        least = estimate.least_reach * math.sqrt(estimate.rounds / rounds)
        if max(reach * deviation / math.sqrt(rounds), least) < room:
            return rounds
    return None


@functools.cache
def _t_quantile(freedom: float, probability: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, probability))
