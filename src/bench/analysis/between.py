"""The cells of one sweep against the same cells of another, and the gate on that."""

import json
from dataclasses import dataclass

from bench.analysis import comparison, provenance
from bench.analysis.comparison import Gate, Judgement, Question
from bench.analysis.environments import Difference, comparable, of_config, of_environment
from bench.analysis.premises import is_learnt
from bench.analysis.sweep import CellResult, SweepResult
from bench.analysis.warnings import trial_warnings
from bench.core.errors import InputError, choices_hint
from bench.core.metrics import ALIASES, THROUGHPUT, check_gateable

_DISTURBANCES = (
    "busy_machine",
    "busy_gpu",
    "short_window",
    "stopped_early",
    "read_from_ram",
    "paused",
    "storage_bypassed",
)


@dataclass(frozen=True)
class Match:
    """A cell that both sweeps have."""

    baseline: CellResult
    other: CellResult
    baseline_points: list[float]
    points: list[float]
    judgement: Judgement
    config_differences: list[Difference]
    environment_differences: list[Difference]

    @property
    def emulated(self) -> bool:
        return self.baseline.emulated or self.other.emulated

    @property
    def rounds_needed(self) -> int | None:
        """The total in each sweep: for the gate if there is one, else for a verdict."""
        found = self.judgement
        return found.rounds_for_gate if found.gate else found.rounds_if_resumed


@dataclass(frozen=True)
class Contrast:
    question: Question
    matches: list[Match]
    only_in_baseline: list[str]
    only_in_other: list[str]
    # By code: the warnings that bear on a ratio between sweeps.
    doubts: dict[str, str]

    @property
    def gate(self) -> Gate | None:
        if self.question.threshold is None:
            return None
        return comparison.overall_gate(match.judgement.gate for match in self.matches)


def contrast(
    baseline: SweepResult,
    other: SweepResult,
    metric: str = THROUGHPUT,
    threshold: float | None = None,
) -> Contrast:
    """Two sweeps share no rounds, so their trials are not paired."""
    pairs = _pairs(baseline, other)
    if metric == THROUGHPUT:
        metric = comparison.rate_metric([*baseline.trials, *other.trials])
    looks = max(baseline.looks, other.looks)
    has_budget = baseline.has_budget or other.has_budget
    margin = baseline.design.margin
    question = Question(
        margin, metric, paired=False, threshold=threshold, looks=looks, has_budget=has_budget
    )
    judgements = comparison.judge([(a.trials, b.trials) for a, b in pairs], question)
    matches = [_match(*pair, metric, found) for pair, found in zip(pairs, judgements, strict=True)]
    only_first = [cell.name for cell in baseline.cells if all(cell is not a for a, _ in pairs)]
    only_second = [cell.name for cell in other.cells if all(cell is not b for _, b in pairs)]
    # What is learnt in fixed work does not depend on how long that took.
    is_untimed = is_learnt(metric) and not metric.endswith("_sec")
    disturbances = ("stopped_early",) if is_untimed else _DISTURBANCES
    doubts = {
        caveat.code: f"In {trial.round_and_cell} in {name}: {caveat.message}"
        for pair in pairs
        for name, cell in zip("AB", pair, strict=True)
        for trial in cell.finished
        for caveat in trial_warnings(trial)
        if caveat.code in disturbances
    }
    doubts |= {c.code: c.message for found in judgements for c in found.warnings(margin)}
    for first, second in pairs:
        for name, cell in (("A", first), ("B", second)):
            if changed := provenance.changed_between_rounds(cell.trials):
                doubts[changed.code] = f"In {name}: {changed.message}"
        if same := provenance.same_source(first.finished, second.finished):
            doubts[same.code] = same.message
    return Contrast(question, matches, only_first, only_second, doubts)


def check_metric(name: str, baseline: SweepResult, is_gated: bool) -> str:
    metric = ALIASES.get(name, name)
    known = {key for cell in baseline.cells for key in cell.metrics}
    if metric not in known and metric != THROUGHPUT:
        if metric.endswith("_usd"):
            hint = "Costs need cost.usd_per_hour in both sweeps."
        else:
            hint = choices_hint(name, known | {"throughput", "memory", "first-batch"})
        raise InputError(f"The baseline did not measure {metric}. {hint}")
    if is_gated:
        check_gateable(metric)
    return metric


def _pairs(baseline: SweepResult, other: SweepResult) -> list[tuple[CellResult, CellResult]]:
    """Cells match if they agree on every key that either sweep varied."""
    first, second = _swept(baseline), _swept(other)
    # The ***#1 of one sweep need not be that of another.
    numbered = {key for cell in (*baseline.cells, *other.cells) for key in cell.spec.numbered}

    def identity(cell: CellResult) -> str:
        params = comparable(cell.spec.config.params())
        # A value with no param of its own, such as a mapping, is compared as it was typed.
        typed = {k: cell.spec.axes.get(k) for k in first & second if k not in params}
        typed |= {k: cell.spec.fingerprints.get(k) for k in numbered}
        return json.dumps({k: params.get(k) for k in first | second} | typed, sort_keys=True)

    def label(cell: CellResult) -> str:
        return json.dumps([cell.name, *map(cell.spec.fingerprints.get, cell.spec.numbered)])

    pairs: list[tuple[CellResult, CellResult]] = []
    left, right = list(baseline.cells), list(other.cells)
    for key in (identity, label):
        left_keys, right_keys = list(map(key, left)), list(map(key, right))
        for name, cell in zip(right_keys, right, strict=True):
            if left_keys.count(name) == right_keys.count(name) == 1:
                pairs.append((left[left_keys.index(name)], cell))
        taken = {id(cell) for pair in pairs for cell in pair}
        left = [cell for cell in left if id(cell) not in taken]
        right = [cell for cell in right if id(cell) not in taken]
    return sorted(pairs, key=lambda pair: pair[0].spec.cell_index)


def _swept(result: SweepResult) -> set[str]:
    """A lone trial's cell varies nothing."""
    return {key for cell in result.cells for key in cell.spec.axes if len(result.cells) > 1}


def _match(first: CellResult, second: CellResult, metric: str, judgement: Judgement) -> Match:
    one, two = ((cell.finished or cell.trials)[0] for cell in (first, second))
    environment = of_environment(one, two) if one.finished and two.finished else []
    points = first.points(metric), second.points(metric)
    return Match(first, second, *points, judgement, of_config(one, two), environment)
