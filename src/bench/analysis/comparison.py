"""Cells against their baselines: the ratio of a metric, its interval, the verdict and the gate."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from bench.analysis import statistics
from bench.analysis.premises import Doubt, doubts_about, failed_premise, least_reach
from bench.analysis.statistics import Estimate
from bench.analysis.trial import Caveat, TrialResult
from bench.core.metrics import THROUGHPUT, more_is_better, worded

# What to advise when a single round has shown no variance to plan with.
_FIRST_ROUNDS = 3

Gate = Literal["passed", "failed", "unsure"]
# The trials of one cell, whatever their status.
Trials = Sequence[TrialResult]


@dataclass(frozen=True)
class Question:
    margin: float
    metric: str = THROUGHPUT
    # Whether trials with the same round number ran together, as they do within one sweep.
    paired: bool = True
    # The gate: how much worse than the baseline is too much, as a share.
    threshold: float | None = None
    # How often the result has been looked at, with rounds added in between.
    looks: int = 1
    # Whether it has also been looked at after every round, as under sweep.budget.
    has_budget: bool = False
    # Whether those looks were a gate's.
    is_gated: bool = False

    def allowing_for(self, comparisons: int, rounds: int, budgets_ended: int = 0) -> float:
        """The number of comparisons that an interval of so many rounds is corrected for."""
        factor = 1.0
        if self.has_budget and self.is_gated:
            factor = statistics.for_gate(rounds, budgets_ended)
        elif self.has_budget:
            factor = statistics.for_every_round(rounds)
        return statistics.allowing_for(self.looks, comparisons) * factor

    def at_next_look(self, comparisons: int) -> int:
        return statistics.allowing_for(self.looks + (not self.has_budget), comparisons)


@dataclass
class Judgement:
    # Why there is no ratio, or why the gate failed whatever the ratio. It calls the baseline A.
    problem: str | None = None
    estimate: Estimate | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: str | None = None
    gate: Gate | None = None
    # Why there is no verdict, though there is a ratio and more rounds would not change that.
    withheld: Caveat | None = None
    # What the interval has been widened for.
    doubts: list[Doubt] = field(default_factory=list)
    # The total of rounds that would probably give a verdict: in a new sweep, and if added to this.
    rounds_needed: int | None = None
    rounds_if_resumed: int | None = None
    # The same, if they are added under sweep.budget.
    rounds_with_budget: int | None = None
    # The total that would probably decide the gate, if added to this sweep.
    rounds_for_gate: int | None = None

    def warnings(self, margin: float) -> list[Caveat]:
        """A doubt within the margin only widens the interval. One of unknown size has none."""
        found = [d.caveat for d in self.doubts if not 0 < max(d.below, d.above) < margin]
        return list(dict.fromkeys([self.withheld, *found] if self.withheld else found))


def judge(
    pairs: Sequence[tuple[Trials, Trials]], question: Question, among: int = 0
) -> list[Judgement]:
    """Each pair is a baseline and a cell. The intervals of all pairs hold at once, at 95%, also if
    they are `among` a larger number."""
    judgements = [_estimated(baseline, cell, question) for baseline, cell in pairs]
    count = sum(1 for each in judgements if each.estimate and each.estimate.error is not None)
    count = max(count, among)
    for judgement, (baseline, cell) in zip(judgements, pairs, strict=True):
        _add_verdict(judgement, question, count, _budgets_ended(cell))
        if question.threshold is not None:
            _gate_on_interval(judgement, question, question.threshold, count)
            _gate_on_status(judgement, baseline, cell)
    return judgements


def overall_gate(gates: Iterable[Gate | None]) -> Gate:
    found = set(gates) - {None}
    if "failed" in found:
        return "failed"
    return "passed" if found == {"passed"} else "unsure"


def rate_metric(trials: Trials) -> str:
    """Trials are compared in steps if the samples of any could not be counted."""
    if trials and all(trial.spec.config.is_text for trial in trials):
        return "tokens_per_sec"
    in_steps = any(trial.finished and trial.counts_only_steps for trial in trials)
    return "steps_per_sec" if in_steps else THROUGHPUT


def points_of(trials: Trials, metric: str) -> list[float]:
    return [trial.metrics[metric] for trial in trials if trial.finished and metric in trial.metrics]


def estimate_ratio(
    baseline: Trials, cell: Trials, metric: str = THROUGHPUT, paired: bool = True
) -> Estimate | None:
    """None if they are paired and no round finished in both."""
    by_round = {trial.spec.round: trial for trial in baseline if trial.finished}
    pairs = [(by_round[t.spec.round], t) for t in cell if t.finished and t.spec.round in by_round]
    # Trials on different hosts meet different noise, so pairing them gains nothing.
    if not paired or any(a.environment.get("host") != b.environment.get("host") for a, b in pairs):
        return statistics.welch(points_of(baseline, metric), points_of(cell, metric))
    if not pairs:
        return None
    return statistics.paired(
        [first.metrics[metric] for first, _ in pairs],
        [second.metrics[metric] for _, second in pairs],
    )


def _estimated(baseline: Trials, cell: Trials, question: Question) -> Judgement:
    metric = question.metric
    if problem := _problem(cell, "B", metric) or _problem(baseline, "A", metric):
        return Judgement(problem)
    estimate = estimate_ratio(baseline, cell, metric, question.paired)
    if estimate is None:
        return Judgement("not measured in any round that A was")
    found = Judgement(ratio=math.exp(estimate.mean))
    finished = [[trial for trial in trials if trial.finished] for trials in (baseline, cell)]
    found.withheld = failed_premise(finished[0], finished[1], metric)
    if estimate.method == "paired":  # under a budget, a baseline may have had more rounds
        shared = set.intersection(*({trial.spec.round for trial in each} for each in finished))
        finished = [[trial for trial in each if trial.spec.round in shared] for each in finished]
    found.doubts = doubts_about(finished[0], finished[1], metric)
    found.estimate = replace(estimate, least_reach=least_reach(finished[0], finished[1], metric))
    return found


def _problem(trials: Trials, side: str, metric: str) -> str | None:
    finished = sum(trial.finished for trial in trials)
    points = points_of(trials, metric)
    if not finished:
        return f"{trials[0].status} in {side}"
    if not points and not trials[0].spec.config.scenario.is_timed:
        return f"a check in {side}, which times nothing"
    if len(points) < finished:
        # The rounds that have it, such as those that met a target, are a biased sample.
        return f"not measured in every round of {side}"
    if min(points) <= 0:
        return f"not above 0 in {side}"
    return None


def _budgets_ended(cell: Trials) -> int:
    """0 unless its latest round was the last of a budget."""
    ends = [trial.spec.design.ends_budget for trial in cell if trial.finished]
    return sum(ends) if ends and ends[-1] else 0


def _add_verdict(found: Judgement, question: Question, count: int, budgets_ended: int) -> None:
    estimate, margin = found.estimate, question.margin
    if estimate is None or found.withheld:
        return
    comparisons = question.allowing_for(count, estimate.rounds, budgets_ended)
    bounds = statistics.interval(estimate, comparisons)
    if bounds is None:
        return
    below, above = _reach(found.doubts)
    found.low, found.high = bounds[0] / math.exp(below), bounds[1] * math.exp(above)
    found.verdict = worded(statistics.verdict(found.low, found.high, margin), question.metric)
    if found.verdict != "inconclusive":
        return
    room = statistics.room_for_verdict(estimate.mean - below, estimate.mean + above, margin)
    if room <= (min(estimate.least_reach, margin / 2) if below or above else 0):
        found.verdict, found.withheld = None, _largest(found.doubts)
        return
    at_next_look = question.at_next_look(count)
    found.rounds_needed = statistics.rounds_for(room, estimate, count)
    found.rounds_if_resumed = statistics.rounds_for(
        room, estimate, at_next_look, question.has_budget
    )
    found.rounds_with_budget = statistics.rounds_for(room, estimate, at_next_look, has_budget=True)


def _reach(doubts: list[Doubt]) -> tuple[float, float]:
    return sum(doubt.below for doubt in doubts), sum(doubt.above for doubt in doubts)


def _largest(doubts: list[Doubt]) -> Caveat:
    return max(doubts, key=lambda doubt: doubt.below + doubt.above).caveat


def _gate_on_interval(found: Judgement, question: Question, threshold: float, count: int) -> None:
    found.gate = "unsure"
    if found.estimate is None:
        return
    if found.low is None or found.high is None:
        found.rounds_for_gate = None if found.withheld else _FIRST_ROUNDS
        return
    wants_more = bool(more_is_better(question.metric))
    limit = 1 - threshold if wants_more else 1 + threshold
    if found.low <= limit <= found.high:
        below, above = _reach(found.doubts)
        beyond = found.estimate.mean - math.log(limit)
        distance = max(beyond - below, -beyond - above)
        if distance < 0:
            found.verdict, found.withheld = None, _largest(found.doubts)
        found.rounds_for_gate = statistics.rounds_for(
            distance, found.estimate, question.at_next_look(count), question.has_budget
        )
    elif (found.low > limit) == wants_more:
        found.gate = "passed"
    else:
        found.gate = "failed"


def _gate_on_status(found: Judgement, baseline: Trials, cell: Trials) -> None:
    before = {trial.status for trial in baseline}
    failures = sum(trial.status == "failed" for trial in cell)
    if failures and "finished" in before and "failed" not in before:
        found.gate = "failed"
        found.rounds_for_gate = None
        found.problem = f"{failures} of {len(cell)} trials failed in B"
    elif all(trial.status == "skipped" for trial in (*baseline, *cell)):
        found.gate = None  # neither side could run here, so there is nothing to gate
