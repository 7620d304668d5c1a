"""Trials gathered into cells, and each cell compared with its baseline."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bench.analysis.comparison import Gate, Question, judge, overall_gate, points_of, rate_metric
from bench.analysis.names import CellName, names_of
from bench.analysis.trial import Caveat, TrialResult
from bench.analysis.warnings import sweep_warnings, uneven_page_faults
from bench.core.errors import InputError, choices_hint
from bench.core.events import UNFINISHED, Status
from bench.core.metrics import THROUGHPUT
from bench.core.spec import Design, TrialSpec
from bench.core.studies import Study

# With less waiting for data, the step sets the pace.
SLIGHT_WAIT = 0.03
# These doubts rest on what all rounds have in common, which a few rounds may have by chance.
_MAY_BE_CHANCE, _ROUNDS_TO_RULE_OUT_CHANCE = ("drift", "same_order"), 6
_OF_INPUT = ("loader", "data_source", "dataset.format", "aug_load")


@dataclass(frozen=True)
class Comparison:
    baseline: str
    ratio: float
    low: float | None
    high: float | None
    verdict: str | None
    method: str
    rounds: int
    # The total of rounds that would probably give a verdict: in a new sweep, and if added to this.
    rounds_needed: int | None
    rounds_if_resumed: int | None = None
    # Why there is no verdict, if more rounds would not bring one.
    withheld: Caveat | None = None
    # What the rounds share, and the interval has been widened for.
    doubts: list[Caveat] = field(default_factory=list)
    # Whether the cells differ in their input pipeline, and neither kept the step waiting.
    step_is_limit: bool = False
    # Like `rounds_if_resumed`, if they are added under sweep.budget.
    rounds_with_budget: int | None = None
    # Under sweep.fail_if_slower.
    gate: Gate | None = None

    @property
    def is_settled(self) -> bool:
        """Whether further rounds would be wasted on it."""
        if self.gate:
            return self.gate != "unsure" or (self.withheld is not None and self.low is None)
        if self.withheld and self.withheld.code in _MAY_BE_CHANCE:
            return self.rounds >= _ROUNDS_TO_RULE_OUT_CHANCE
        return bool(self.withheld) or self.verdict not in (None, "inconclusive")


@dataclass
class CellResult:
    # In round order, whatever their status.
    trials: list[TrialResult]
    # For people. `name` is for programs.
    short_name: CellName
    baseline: "CellResult | None" = None
    comparison: Comparison | None = None
    # What its sweep is judged by.
    metric: str = THROUGHPUT
    # A cell that has no comparison, since it failed, may have a gate too.
    gate: Gate | None = None
    # Whose work it is compared with, and those that are compared with its own. A check has no
    # other baselines.
    work_baseline: "CellResult | None" = field(default=None, repr=False, compare=False)
    work_followers: list["CellResult"] = field(default_factory=list, repr=False, compare=False)

    @property
    def unit(self) -> str:
        return self.metric.replace("_per_sec", "/s")

    @property
    def spec(self) -> TrialSpec:
        return self.trials[0].spec

    @property
    def name(self) -> str:
        return self.spec.cell

    @property
    def finished(self) -> list[TrialResult]:
        return [trial for trial in self.trials if trial.finished]

    @property
    def emulated(self) -> bool:
        return any(trial.emulated for trial in self.trials)

    def points(self, metric: str | None = None) -> list[float]:
        return points_of(self.trials, metric or self.metric)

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
    def design(self) -> Design:
        return self.trials[0].spec.design

    @property
    def unit(self) -> str:
        return self.cells[0].unit

    @property
    def study(self) -> Study:
        return self.design.kind

    @property
    def finished(self) -> list[TrialResult]:
        return [trial for trial in self.trials if trial.finished]

    @property
    def comparisons(self) -> list[Comparison]:
        return [cell.comparison for cell in self.cells if cell.comparison]

    @property
    def beside_baselines(self) -> list[CellResult]:
        """The cells in the order of tables: each baseline, then those compared with it."""
        return sorted(
            self.cells, key=lambda c: ((c.baseline or c).spec.cell_index, c.baseline is not None)
        )

    def short_name(self, name: str) -> str:
        """Of the cell with this full name."""
        return next(str(cell.short_name) for cell in self.cells if cell.name == name)

    @property
    def status(self) -> Status:
        return sweep_status(trial.status for trial in self.trials)

    @property
    def gate(self) -> Gate | None:
        if self.design.threshold is None or self.compare is None:
            return None
        return overall_gate(cell.gate for cell in self.cells)

    @property
    def looks(self) -> int:
        return looks_at(self.trials)

    @property
    def has_budget(self) -> bool:
        return has_budget(self.trials)

    @property
    def rounds(self) -> int:
        return 1 + max(trial.spec.round for trial in self.trials)


def looks_at(trials: Iterable[TrialResult]) -> int:
    return max((t.spec.design.look for t in trials if t.finished), default=1)


def has_budget(trials: Iterable[TrialResult]) -> bool:
    """Whether the result was looked at after every round."""
    return any(trial.spec.design.budget_sec for trial in trials if trial.finished)


def question_of(trials: Sequence[TrialResult]) -> Question:
    """What the speeds of a sweep's cells are judged by."""
    design = trials[0].spec.design
    return Question(
        design.margin,
        rate_metric(trials),
        looks=looks_at(trials),
        has_budget=has_budget(trials),
        is_gated=design.threshold is not None,
    )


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
    design, question = trials[0].spec.design, question_of(trials)
    metric = design.metric or question.metric
    names = names_of(members[0].spec for members in by_cell.values())
    cells = [CellResult(members, names[index], metric=metric) for index, members in by_cell.items()]
    for cell in cells:
        for trial in cell.trials:
            trial.short_name = str(cell.short_name)
    swept = {key for cell in cells for key in cell.spec.axes}
    if compare is not None and compare not in swept:
        hint = choices_hint(compare, swept) if swept else "It has only one cell."
        raise InputError(f"This sweep did not vary {compare}. {hint}")
    if compare and not design.kind.is_timed:
        raise InputError("A check times nothing, so there is nothing to compare. Leave that out.")
    compare, caveats = compare or design.compare, []
    _assign_work_baselines(cells, swept, compare)
    if compare:
        for baseline, cell in _with_baselines(cells, compare):
            cell.baseline = baseline
        caveats = _compare(cells, replace(question, metric=metric, threshold=design.threshold))
    has_verdicts = any(cell.comparison and cell.comparison.verdict for cell in cells)
    warnings = dict.fromkeys([*caveats, *sweep_warnings(trials, has_verdicts)])
    return SweepResult(list(trials), cells, compare, list(warnings))


def _assign_work_baselines(cells: list[CellResult], swept: set[str], compare: str | None) -> None:
    """Along the loaders if they were swept, whatever the speeds are compared along."""
    of_loader = sorted(key for key in swept if key.startswith("loader."))
    for along in ("loader", "loader.factory", compare, *of_loader):
        if along and len({cell.spec.axes.get(along) for cell in cells} - {None}) > 1:
            for baseline, cell in _with_baselines(cells, along):
                cell.work_baseline = baseline
                baseline.work_followers.append(cell)
            return


def _with_baselines(cells: list[CellResult], key: str) -> Iterator[tuple[CellResult, CellResult]]:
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
            yield nearest(cell.spec.axes | {key: first}), cell


def _compare(cells: list[CellResult], question: Question) -> list[Caveat]:
    """Return what is large enough to be warned of."""
    pairs = [(cell.baseline, cell) for cell in cells if cell.baseline]
    judgements = judge([(baseline.trials, cell.trials) for baseline, cell in pairs], question)
    caveats = []
    for (baseline, cell), found in zip(pairs, judgements, strict=True):
        cell.gate = found.gate
        if found.estimate is None or found.ratio is None:
            continue
        caveats += found.warnings(question.margin)
        is_step_bound = not cell.spec.design.metric and step_is_limit(baseline, cell)
        if is_step_bound:  # more rounds would only show that they tie
            found.rounds_needed = found.rounds_if_resumed = found.rounds_with_budget = None
        cell.comparison = Comparison(
            baseline.name,
            found.ratio,
            found.low,
            found.high,
            found.verdict,
            found.estimate.method,
            found.estimate.rounds,
            found.rounds_needed,
            found.rounds_if_resumed,
            found.withheld,
            [doubt.caveat for doubt in found.doubts],
            is_step_bound,
            found.rounds_with_budget,
            found.gate,
        )
        noise_matters = found.gate == "failed" or not cell.comparison.is_settled
        if noise_matters and cell.metric.endswith("_per_sec"):
            caveats += uneven_page_faults([baseline.finished, cell.finished])
    return caveats


def step_is_limit(baseline: CellResult, cell: CellResult) -> bool:
    first, second = baseline.spec.axes, cell.spec.axes
    keys = [key for key in first | second if first.get(key) != second.get(key)]
    keys = [key for key in keys if key != "label"] or keys  # a label only names the others
    waits = [each.metrics.get("data_wait_fraction", 1.0) for each in (baseline, cell)]
    return all(key.startswith(_OF_INPUT) for key in keys) and max(waits) < SLIGHT_WAIT
