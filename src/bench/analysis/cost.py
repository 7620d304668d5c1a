"""What a longer job would cost in each cell, and at which length the cheapest changes."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from bench.analysis.comparison import Question
from bench.analysis.statistics import interval, welch
from bench.analysis.sweep import CellResult, SweepResult, question_of

DEFAULT_EPOCHS = 10


@dataclass(frozen=True)
class Line:
    """A cell's cost against the length of the job, from each of its trials."""

    cell: str
    overheads: list[float]
    per_epoch: list[float]

    def at(self, epochs: int) -> float:
        return statistics.fmean(self.points(epochs))

    def points(self, epochs: int) -> list[float]:
        return [
            fixed + epochs * each
            for fixed, each in zip(self.overheads, self.per_epoch, strict=True)
        ]

    @property
    def slope(self) -> float:
        return statistics.fmean(self.per_epoch)


@dataclass(frozen=True)
class Span:
    cell: str
    from_epochs: int


@dataclass(frozen=True)
class Cheapest:
    """Which of some cells is the cheapest, for jobs of one epoch and longer."""

    spans: list[Span]
    # Whether the rounds bear out both the first and the last of them, at 95%.
    settled: bool


@dataclass(frozen=True)
class Costs:
    epochs: int
    # By cell.
    lines: dict[str, Line]
    # By cell, among it and its baseline.
    against_baseline: dict[str, Cheapest]
    # By baseline, among it and the cells that are compared with it.
    cheapest: dict[str, Cheapest]


def project_costs(result: SweepResult) -> Costs:
    epochs = result.epochs or result.trials[0].spec.config.cost.epochs or DEFAULT_EPOCHS
    lines = {cell.name: line for cell in result.cells if (line := _line(cell))}
    groups: dict[str, list[Line]] = {}
    duels = {}
    looks = question_of(result.trials)
    for cell in result.cells:
        baseline = (cell.baseline or cell).name
        if cell.comparison and cell.comparison.withheld:
            continue  # what is not known to be faster is not known to be cheaper
        if line := lines.get(cell.name):
            groups.setdefault(baseline, []).append(line)
            if cell.baseline and baseline in lines:
                duels[line.cell] = cheapest([lines[baseline], line], looks)
    winners = {name: cheapest(group, looks) for name, group in groups.items() if len(group) > 1}
    return Costs(epochs, lines, duels, winners)


def cheapest(lines: Sequence[Line], looks: Question | None = None) -> Cheapest:
    """`looks` says how often the result has been looked at, if more than once."""
    first = leader = min(lines, key=lambda line: (line.at(1), line.slope))
    spans = [Span(leader.cell, 1)]
    epochs = 1
    while flatter := [line for line in lines if line.slope < leader.slope]:
        crossings = ((line.at(0) - leader.at(0)) / (leader.slope - line.slope) for line in flatter)
        epochs = max(epochs, math.floor(min(crossings))) + 1
        leader = min(flatter, key=lambda line: (line.at(epochs), line.slope))
        spans.append(Span(leader.cell, epochs))
    claims = [(first.points(1), line.points(1)) for line in lines if line is not first]
    claims += [(leader.per_epoch, line.per_epoch) for line in lines if line is not leader]
    rounds = min(len(line.per_epoch) for line in lines)
    count = looks.allowing_for(len(claims), rounds) if looks else len(claims)
    bounds = [interval(welch(lower, higher), count) for lower, higher in claims]
    return Cheapest(spans, all(found and found[0] > 1 for found in bounds))


def _line(cell: CellResult) -> Line | None:
    priced = [trial.metrics for trial in cell.finished if trial.metrics.get("cost_per_epoch_usd")]
    overheads = [metrics["cost_overhead_usd"] for metrics in priced]
    per_epoch = [metrics["cost_per_epoch_usd"] for metrics in priced]
    return Line(cell.name, overheads, per_epoch) if priced else None
