"""One benchmark on one machine across commits, and the steps that stand out from its noise."""

import json
import math
import statistics
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from bench.analysis import statistics as intervals
from bench.analysis.comparison import judge, points_of, rate_metric
from bench.analysis.environments import comparable, describe_cores, describe_gpus
from bench.analysis.sweep import CellResult, SweepResult, question_of
from bench.analysis.trial import TrialResult
from bench.core.metrics import THROUGHPUT

# They do not change the work. A budget chooses the window's length.
_NOT_OF_WORK = ("code.", "cost.price_", "timeout", "measure.seconds", "measure.max_seconds")
# The standard deviation of normal noise, over the median of its size.
_MEDIAN_TO_DEVIATION = 1.4826


class Measured(NamedTuple):
    sweep_id: str
    created: float
    result: SweepResult


@dataclass(frozen=True)
class Change:
    """From the latest commit that it descends from."""

    baseline: str
    ratio: float
    low: float | None = None
    high: float | None = None
    # `paired` if one sweep measured both.
    method: str = "between_sweeps"
    is_step: bool = False


@dataclass
class Point:
    commit: str
    dirty: bool
    # When it was last measured.
    time: float
    # With the ID of each one's sweep, the oldest first.
    cells: list[tuple[str, CellResult]] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    change: Change | None = None

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def interval(self) -> tuple[float, float] | None:
        return intervals.of_mean(self.values)


@dataclass
class Series:
    params: dict[str, Any]
    machine: dict[str, Any]
    metric: str
    points: list[Point] = field(default_factory=list)

    @property
    def trial(self) -> TrialResult:
        return self.points[-1].cells[-1][1].finished[0]


def params_of(trial: TrialResult) -> dict[str, Any]:
    config = trial.spec.config
    params = comparable(config.params())
    params = {key: value for key, value in params.items() if not key.startswith(_NOT_OF_WORK)}
    if "env.requirements" in params:  # each commit has its own copy of a file
        lines = config.env.requirements
        params["env.requirements"] = [
            line.replace(str(config.code.checkout), ".") for line in lines
        ]
    if files := trial.environment.get("dataset"):
        params["dataset files"] = files[:12]
    return params | {f"{key} (hidden)": mark for key, mark in trial.spec.fingerprints.items()}


def _machine_of(trial: TrialResult, with_host: bool) -> dict[str, Any]:
    environment, machine = trial.environment, trial.spec.config.machine
    return {
        "host": environment.get("host") if with_host and not machine.is_rented else None,
        "cores": describe_cores(environment),
        "memory_gb": round(environment.get("memory_mb", 0) / 1000),
        "gpus": [gpu.partition(" (driver")[0] for gpu in describe_gpus(environment)],
    }


def gather(sweeps: Iterable[Measured], metric: str, with_host: bool) -> list[Series]:
    """The one that was measured last comes first. Its points are in the order of measuring."""
    found: dict[str, Series] = {}
    for sweep_id, created, result in sorted(sweeps, key=lambda each: each.created):
        # A study's trials are short, and their settings its own.
        if result.design.study or any(c.code == "wrong_checkout" for c in result.warnings):
            continue
        for cell in result.cells:
            for own in _split(cell, with_host):
                trial = own.finished[0]
                name = rate_metric(own.trials) if metric == THROUGHPUT else metric
                values = points_of(own.trials, name)
                if not values or min(values) <= 0:
                    continue
                series = Series(params_of(trial), _machine_of(trial, with_host), name)
                key = json.dumps([series.params, series.machine, name], sort_keys=True)
                series = found[key] = found.pop(key, series)
                point = _point_for(series, trial.environment["git"])
                point.time = created
                point.cells.append((sweep_id, own))
                point.values += values
    return list(reversed(found.values()))


def _split(cell: CellResult, with_host: bool) -> list[CellResult]:
    """A sweep may have been resumed at another commit, and a cluster has several machines."""
    groups: dict[str, list[TrialResult]] = {}
    for trial in cell.finished:
        is_trusted = all(caveat.code != "wrong_checkout" for caveat in trial.reported)
        if (state := trial.environment.get("git")) and is_trusted:
            groups.setdefault(json.dumps([state, _machine_of(trial, with_host)]), []).append(trial)
    return [replace(cell, trials=trials) for trials in groups.values()]


def _point_for(series: Series, state: dict[str, Any]) -> Point:
    """Uncommitted changes may differ from one sweep to the next, so each has its own."""
    for point in series.points:
        if point.commit == state["commit"] and not (point.dirty or state["dirty"]):
            return point
    series.points.append(Point(state["commit"], state["dirty"], 0.0))
    return series.points[-1]


def mark_steps(series: Series, ancestors: Mapping[str, Collection[str]], margin: float) -> None:
    """`ancestors` has the commits that git knows, parents first. The others come after them."""
    places = {commit: place for place, commit in enumerate(ancestors)}
    series.points.sort(key=lambda point: (places.get(point.commit, len(places)), point.dirty))
    pairs = []
    for place, point in enumerate(series.points):
        earlier = [each for each in series.points[:place] if not each.dirty]
        if point.commit in ancestors:
            line = {point.commit, *ancestors[point.commit]}
            earlier = [each for each in earlier if each.commit in line]
        if earlier:
            pairs.append((earlier[-1], point))
    for before, after in pairs:
        # Uncommitted changes are often experiments, which say nothing of the noise.
        others = [
            abs(math.log(b.mean / a.mean)) for a, b in pairs if b is not after and not b.dirty
        ]
        change = _paired(before, after, series.metric, len(pairs))
        change = change or _between_sweeps(before, after, others, len(pairs))
        is_clear = bool(change.low and change.high and not change.low <= 1 <= change.high)
        after.change = replace(change, is_step=is_clear and abs(change.ratio - 1) > margin)


def _paired(before: Point, after: Point, metric: str, comparisons: int) -> Change | None:
    earlier = dict(before.cells)
    for sweep_id, cell in reversed(after.cells):
        if baseline := earlier.get(sweep_id):
            question = replace(question_of([*baseline.trials, *cell.trials]), metric=metric)
            # As one of so many, for all of a series' intervals to hold at once.
            found = judge([(baseline.trials, cell.trials)], question, among=comparisons)[0]
            if found.ratio and found.low:
                return Change(before.commit, found.ratio, found.low, found.high, "paired")
    return None


def _between_sweeps(before: Point, after: Point, others: list[float], comparisons: int) -> Change:
    """A machine varies more between sweeps than within one. The other changes show how much."""
    ratio = after.mean / before.mean
    if not others:
        return Change(before.commit, ratio)
    within = intervals.welch(before.values, after.values)
    error = max(within.error or 0.0, _MEDIAN_TO_DEVIATION * statistics.median(others))
    # A median of many says about as much as a mean of half as many.
    freedom = min(len(others), 1 + len(others) / 2)
    estimate = intervals.Estimate("welch", math.log(ratio), within.rounds, error, freedom)
    return Change(before.commit, ratio, *intervals.interval(estimate, comparisons) or ())
