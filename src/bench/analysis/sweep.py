"""Trials gathered into cells, and each cell compared with its baseline."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from bench.analysis.statistics import (
    Estimate,
    Verdict,
    allowing_for,
    interval,
    paired,
    rounds_needed,
    verdict,
    welch,
)
from bench.analysis.trial import Caveat, TrialResult
from bench.analysis.warnings import sweep_warnings
from bench.core.errors import InputError, choices_hint
from bench.core.events import UNFINISHED, Status
from bench.core.spec import TrialSpec


@dataclass(frozen=True)
class Comparison:
    baseline: str
    ratio: float
    low: float | None
    high: float | None
    verdict: Verdict | None
    method: str
    rounds: int
    # In all: for a new sweep, and for this one if they are added, which is another look.
    rounds_needed: int | None
    rounds_if_resumed: int | None = None


@dataclass
class CellResult:
    # In round order, whatever their status.
    trials: list[TrialResult]
    baseline: "CellResult | None" = None
    comparison: Comparison | None = None

    @property
    def spec(self) -> TrialSpec:
        return self.trials[0].spec

    @property
    def finished(self) -> list[TrialResult]:
        return [trial for trial in self.trials if trial.status == "finished"]

    @property
    def emulated(self) -> bool:
        return any(trial.emulated for trial in self.trials)

    def points(self, metric: str = "samples_per_sec") -> list[float]:
        return [trial.metrics[metric] for trial in self.finished if metric in trial.metrics]

    @property
    def metrics(self) -> dict[str, float]:
        names = dict.fromkeys(name for trial in self.finished for name in trial.metrics)
        return {name: statistics.fmean(self.points(name)) for name in names}


@dataclass(frozen=True)
class SweepResult:
    trials: list[TrialResult]
    cells: list[CellResult]
    compare: str | None
    warnings: list[Caveat]
    # The job that costs are projected to, if not the one that the sweep was planned with.
    epochs: int | None = None
    # Further steps for a diagnosis to predict for.
    what_if: Sequence[dict[str, Any]] = ()

    @property
    def study(self) -> str | None:
        return self.trials[0].spec.design.study

    @property
    def status(self) -> Status:
        return sweep_status(trial.status for trial in self.trials)

    @property
    def looks(self) -> int:
        return looks_at(self.trials)


def looks_at(trials: Iterable[TrialResult]) -> int:
    return max((t.spec.design.look for t in trials if t.status == "finished"), default=1)


def sweep_status(of_trials: Iterable[Status]) -> Status:
    statuses = set(of_trials)
    if statuses & UNFINISHED:
        return "interrupted"
    return "finished" if statuses - {"skipped"} == {"finished"} else "failed"


def reduce_sweep(trials: Sequence[TrialResult], compare: str | None = None) -> SweepResult:
    """`compare` replaces the key that the sweep was planned to be compared along."""
    by_cell: dict[int, list[TrialResult]] = {}
    for trial in sorted(trials, key=lambda trial: (trial.spec.cell_index, trial.spec.round)):
        by_cell.setdefault(trial.spec.cell_index, []).append(trial)
    cells = [CellResult(members) for members in by_cell.values()]
    swept = {key for cell in cells for key in cell.spec.axes}
    if compare is not None and compare not in swept:
        hint = choices_hint(compare, swept) if swept else "It has only one cell."
        raise InputError(f"This sweep did not vary {compare}. {hint}")
    design = trials[0].spec.design
    if compare and design.study == "check":
        raise InputError("A check times nothing, so there is nothing to compare. Leave that out.")
    compare = compare or design.compare
    if compare:
        _assign_baselines(cells, compare)
        _compare(cells, design.margin, looks_at(trials))
    has_verdicts = any(cell.comparison and cell.comparison.verdict for cell in cells)
    return SweepResult(list(trials), cells, compare, sweep_warnings(trials, has_verdicts))


def _assign_baselines(cells: list[CellResult], key: str) -> None:
    """A cell's baseline has the key's first value, and is otherwise the most like it."""
    having = [cell for cell in cells if key in cell.spec.axes]
    first = having[0].spec.axes[key]
    baselines = [cell for cell in having if cell.spec.axes[key] == first]
    exact = {frozenset(cell.spec.axes.items()): cell for cell in baselines}

    def nearest(axes: dict[str, str]) -> CellResult:
        return exact.get(frozenset(axes.items())) or min(
            baselines,
            key=lambda other: sum(other.spec.axes.get(k, v) != v for k, v in axes.items()),
        )

    for cell in having:
        if cell.spec.axes[key] != first:
            cell.baseline = nearest(cell.spec.axes | {key: first})


def _compare(cells: list[CellResult], margin: float, looks: int) -> None:
    found = [
        (cell, cell.baseline, *estimated)
        for cell in cells
        if cell.baseline and (estimated := estimate_ratio(cell.baseline, cell))
    ]
    count = sum(estimate.error is not None for _, _, estimate, _ in found)
    for cell, baseline, estimate, method in found:
        bounds = interval(estimate, allowing_for(looks, count))
        outcome = verdict(*bounds, margin) if bounds else None
        low, high = bounds or (None, None)
        needed = [
            rounds_needed(estimate, allowing_for(look, count), margin)
            if outcome == "inconclusive"
            else None
            for look in (1, looks + 1)
        ]
        ratio = math.exp(estimate.mean)
        cell.comparison = Comparison(
            baseline.spec.cell, ratio, low, high, outcome, method, estimate.rounds, *needed
        )


def estimate_ratio(baseline: CellResult, cell: CellResult) -> tuple[Estimate, str] | None:
    by_round = {trial.spec.round: trial for trial in baseline.finished}
    pairs = [(by_round[t.spec.round], t) for t in cell.finished if t.spec.round in by_round]
    if any(a.environment.get("host") != b.environment.get("host") for a, b in pairs):
        return welch(baseline.points(), cell.points()), "welch"
    if not pairs:
        return None
    first, second = ([pair[side].metrics["samples_per_sec"] for pair in pairs] for side in (0, 1))
    return paired(first, second), "paired"
