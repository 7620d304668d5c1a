"""The cells of one sweep against the same cells of another, and the gate on that."""

import json
import math
from dataclasses import dataclass
from typing import Literal

from bench.analysis import metrics
from bench.analysis.environments import Difference, comparable, of_config, of_environment
from bench.analysis.statistics import (
    Estimate,
    allowing_for,
    interval,
    rounds_for,
    rounds_needed,
    verdict,
    welch,
)
from bench.analysis.sweep import CellResult, SweepResult
from bench.analysis.warnings import trial_warnings
from bench.core.errors import InputError, choices_hint

Gate = Literal["passed", "failed", "unsure"]
_DISTURBANCES = ("busy_machine", "busy_gpu", "short_window", "stopped_early", "read_from_ram")
# To see a spread at all.
_FIRST_ROUNDS = 3


@dataclass
class Match:
    cell: str
    baseline_cell: str
    emulated: bool
    points: list[float]
    baseline_points: list[float]
    config_differences: list[Difference]
    environment_differences: list[Difference]
    # Why there is no ratio, or why the gate failed whatever the ratio.
    problem: str | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: str | None = None
    gate: Gate | None = None
    # In each sweep, counting those that it has: for the gate if there is one, else for a verdict.
    rounds_needed: int | None = None


@dataclass(frozen=True)
class Contrast:
    metric: str
    # How much worse is too much, as a share.
    threshold: float | None
    matches: list[Match]
    only_in_baseline: list[str]
    only_in_other: list[str]
    # By code: the warnings of the compared trials that bear on a ratio between sweeps.
    doubts: dict[str, str]

    @property
    def gate(self) -> Gate | None:
        if self.threshold is None:
            return None
        gates = {match.gate for match in self.matches} - {None}
        return "failed" if "failed" in gates else "passed" if gates == {"passed"} else "unsure"


def contrast(
    baseline: SweepResult,
    other: SweepResult,
    metric: str = metrics.THROUGHPUT,
    threshold: float | None = None,
) -> Contrast:
    """Two sweeps share no rounds, so the intervals are Welch's."""
    pairs = _pairs(baseline, other)
    matches = [_match(first, second, metric) for first, second in pairs]
    estimates = [
        welch(match.baseline_points, match.points) if match.problem is None else None
        for match in matches
    ]
    count = sum(estimate is not None and estimate.error is not None for estimate in estimates)
    looks, margin = max(baseline.looks, other.looks), baseline.trials[0].spec.design.margin
    for match, estimate, (first, second) in zip(matches, estimates, pairs, strict=True):
        if estimate:
            _judge(match, estimate, metric, margin, count, looks)
        if threshold is not None:
            _gate(match, estimate, metric, threshold, allowing_for(looks + 1, count))
            _gate_on_status(match, first, second)
    only_first, only_second = (
        [c.spec.cell for c in result.cells if all(c is not pair[side] for pair in pairs)]
        for side, result in enumerate((baseline, other))
    )
    doubts = {
        caveat.code: f"In round {trial.spec.round} of {trial.spec.cell} in {name}: {caveat.message}"
        for pair in pairs
        for name, cell in zip("AB", pair, strict=True)
        for trial in cell.finished
        for caveat in trial_warnings(trial)
        if caveat.code in _DISTURBANCES
    }
    return Contrast(metric, threshold, matches, only_first, only_second, doubts)


def check_metric(name: str, baseline: SweepResult, is_gated: bool) -> str:
    metric = metrics.ALIASES.get(name, name)
    known = {key for cell in baseline.cells for key in cell.metrics}
    if metric not in known and metric != metrics.THROUGHPUT:
        priced = " Costs need cost.usd_per_hour in both sweeps." * metric.endswith("_usd")
        hint = priced or f" {choices_hint(name, known | {'throughput', 'memory', 'first-batch'})}"
        raise InputError(f"The baseline did not measure {metric}.{hint}")
    if is_gated and metrics.direction(metric) is None:
        raise InputError(
            f"It is not known whether more {metric} is better or worse, so it cannot be gated. "
            "Choose a speed, a time, memory, a cost, a loss or an accuracy."
        )
    return metric


def _pairs(baseline: SweepResult, other: SweepResult) -> list[tuple[CellResult, CellResult]]:
    """Cells match if they agree on every key that either sweep varied."""
    first, second = (_swept(result) for result in (baseline, other))

    def identity(cell: CellResult) -> str:
        params = comparable(cell.spec.config.params())
        # What is no param of its own, such as a mapping, is known only by how it was typed.
        typed = {k: cell.spec.axes.get(k) for k in first & second if k not in params}
        return json.dumps({k: params.get(k) for k in first | second} | typed, sort_keys=True)

    pairs: list[tuple[CellResult, CellResult]] = []
    left, right = list(baseline.cells), list(other.cells)
    for key in (identity, lambda cell: cell.spec.cell):
        keys = [key(cell) for cell in left], [key(cell) for cell in right]
        by_key = dict(zip(keys[0], left, strict=True))
        pairs += [
            (by_key[name], cell)
            for name, cell in zip(keys[1], right, strict=True)
            if keys[0].count(name) == keys[1].count(name) == 1
        ]
        taken = {id(cell) for pair in pairs for cell in pair}
        left, right = ([c for c in cells if id(c) not in taken] for cells in (left, right))
    return sorted(pairs, key=lambda pair: pair[0].spec.cell_index)


def _swept(result: SweepResult) -> set[str]:
    """A lone trial's cell varies nothing."""
    return {key for cell in result.cells for key in cell.spec.axes if len(result.cells) > 1}


def _match(first: CellResult, second: CellResult, metric: str) -> Match:
    one, two = ((cell.finished or cell.trials)[0] for cell in (first, second))
    match = Match(
        second.spec.cell,
        first.spec.cell,
        first.emulated or second.emulated,
        second.points(metric),
        first.points(metric),
        of_config(one, two),
        of_environment(one, two) if first.finished and second.finished else [],
    )
    for name, cell in (("A", first), ("B", second)):
        if not cell.finished:
            match.problem = f"{cell.trials[0].status} in {name}"
        elif not cell.points(metric) and not cell.spec.config.scenario.is_timed:
            match.problem = f"a check in {name}, which times nothing"
        elif len(cell.points(metric)) < len(cell.finished):
            # Those that have it, such as the rounds that met a target, are no fair sample.
            match.problem = f"not measured in every round of {name}"
        elif min(cell.points(metric)) <= 0:
            match.problem = f"not above 0 in {name}"
    return match


def _judge(
    match: Match, estimate: Estimate, metric: str, margin: float, count: int, looks: int
) -> None:
    match.ratio = math.exp(estimate.mean)
    if not (bounds := interval(estimate, allowing_for(looks, count))):
        return
    match.low, match.high = bounds
    words = {"faster": "higher", "slower": "lower"}
    if metric == metrics.THROUGHPUT:
        words = {}
    elif metrics.is_time(metric):
        words = {"faster": "slower", "slower": "faster"}
    found = verdict(*bounds, margin)
    match.verdict = words.get(found, found)
    if found == "inconclusive":
        match.rounds_needed = rounds_needed(estimate, allowing_for(looks + 1, count), margin)


def _gate(
    match: Match, estimate: Estimate | None, metric: str, threshold: float, next_count: int
) -> None:
    match.gate, match.rounds_needed = "unsure", None
    if estimate is None or match.low is None or match.high is None:
        match.rounds_needed = _FIRST_ROUNDS if estimate else None
        return
    more_is_better = metrics.direction(metric) == 1
    limit = 1 - threshold if more_is_better else 1 + threshold
    if match.low <= limit <= match.high:
        match.rounds_needed = rounds_for(abs(estimate.mean - math.log(limit)), estimate, next_count)
    else:
        match.gate = "passed" if (match.low > limit) == more_is_better else "failed"


def _gate_on_status(match: Match, first: CellResult, second: CellResult) -> None:
    failures = [sum(t.status == "failed" for t in cell.trials) for cell in (first, second)]
    if first.finished and failures[1] and not failures[0]:
        match.gate, match.rounds_needed = "failed", None
        match.problem = f"{failures[1]} of {len(second.trials)} trials failed in B"
    elif all(trial.status == "skipped" for trial in (*first.trials, *second.trials)):
        match.gate = None  # neither machine could run it
