"""A sweep's result, for programs and notebooks."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from bench.analysis.checks import same_work
from bench.analysis.series import Timeline, timeline_of
from bench.analysis.sweep import Comparison
from bench.analysis.trial import TrialResult
from bench.analysis.warnings import trial_warnings
from bench.api.arguments import text
from bench.core.errors import InputError, choices_hint
from bench.core.events import Status
from bench.core.journal import JournalReader
from bench.report.answer import answer
from bench.report.csv_output import OF_COMPARISON, trial_rows
from bench.report.html import as_html
from bench.report.limits import limits
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import SweepFolder

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Plot = Literal["throughput", "time", "steps", "heatmap", "utilisation", "loss", "accuracy", "cost"]


@dataclass(frozen=True)
class Trial:
    run_id: str | None
    cell: str
    round: int
    status: Status
    reason: str | None
    emulated: bool
    params: dict[str, Any]
    metrics: dict[str, float]
    digest: str | None
    # Messages by code.
    warnings: dict[str, str]
    environment: dict[str, Any]


@dataclass(frozen=True)
class Cell:
    name: str
    trials: list[Trial]
    emulated: bool
    # The means of its finished trials.
    metrics: dict[str, float]
    comparison: Comparison | None
    # Whether its loader does the recipe's work. None if that was not checked.
    same_work: bool | None = None


class Sweep:
    """As it stood when it was loaded. Get one from `bench.run` or `bench.load`."""

    def __init__(self, folder: SweepFolder) -> None:
        runs, result = Runs.read(folder), folder.read()
        self._folder, self._result = folder, result
        self.id: str = runs.sweep_id(folder)
        self.command: str = folder.manifest.command
        self.status: Status = result.status
        self.gate: str | None = result.gate
        self.answer: str = answer(result)
        self.limits: list[str] = limits(result)
        self.trials: list[Trial] = [_trial(trial, runs) for trial in result.trials]
        self.cells: list[Cell] = [
            Cell(
                cell.name,
                [self.trials[trial.spec.index] for trial in cell.trials],
                cell.emulated,
                cell.metrics,
                cell.comparison,
                same_work(cell),
            )
            for cell in result.cells
        ]
        self.comparisons: dict[str, Comparison] = {
            cell.name: cell.comparison for cell in self.cells if cell.comparison
        }

    def trials_frame(self) -> "DataFrame":
        """A row for each trial, with the columns of `report --format csv`."""
        return _frame(trial_rows(self._folder, self._result))

    def cells_frame(self) -> "DataFrame":
        """A row for each cell: its comparison, and the means of its metrics."""
        return _frame(
            [
                {"cell": cell.name, "n": sum(t.status == "finished" for t in cell.trials)}
                | {"emulated": cell.emulated, "samples_per_sec": None}
                | {key: getattr(cell.comparison, key, None) for key in OF_COMPARISON}
                | cell.metrics
                for cell in self.cells
            ]
        )

    def steps_frame(self) -> "DataFrame":
        """Each trial's series by step: step time, data wait, loss and its records."""
        rows = [place | row for place, found in self._timelines() for row in found.rows]
        return _frame(rows, ["run_id", "cell", "round", "step"])

    def system_frame(self) -> "DataFrame":
        """Each trial's system samples, by `seconds` from its start, with `in_window`."""
        rows = [place | row for place, found in self._timelines() for row in found.system]
        return _frame(rows, ["run_id", "cell", "round", "seconds", "in_window"])

    def plot(self, kind: Plot = "throughput") -> "Figure":
        """One of the report's figures."""
        from bench.report.charts import overview, panels, style

        by_row = {"throughput": overview.throughput, "time": overview.time_spent}
        if kind not in (known := [*by_row, *panels.KINDS, "cost"]):
            raise InputError(f"There is no plot {kind!r}. {choices_hint(str(kind), known)}")
        cells = [cell for cell in self._result.beside_baselines if cell.points()]
        chart: Figure | None
        with style.styled():
            if kind in by_row:
                chart = by_row[kind](cells, cells) if cells else None
            elif kind == "cost":
                chart = next(iter(overview.break_even(self._result)), None)
            else:
                chart = panels.together(panels.KINDS[kind], self._folder, self._result)
        if chart is None:
            raise InputError(f"This sweep measured nothing for the plot {kind!r}.")
        return chart

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write the HTML report there."""
        target = Path(text("path", path)).expanduser()
        target.write_text(as_html(self._folder, self._result), encoding="utf-8")
        return target

    def __repr__(self) -> str:
        return f"<bench.Sweep {self.id}: {self.answer}>"

    def _repr_html_(self) -> str:
        return as_html(self._folder, self._result, brief=True)

    def _timelines(self) -> list[tuple[dict[str, Any], Timeline]]:
        return [
            (
                {"run_id": trial.run_id, "cell": trial.cell, "round": trial.round},
                timeline_of(JournalReader(self._folder.trial(index).journal).events()),
            )
            for index, trial in enumerate(self.trials)
            if trial.status == "finished"
        ]


def _trial(trial: TrialResult, runs: Runs) -> Trial:
    spec = trial.spec
    return Trial(
        runs.trial_id(spec.index),
        spec.cell,
        spec.round,
        trial.status,
        trial.reason,
        trial.emulated,
        trial.params,
        trial.metrics,
        trial.digest,
        {caveat.code: caveat.message for caveat in trial_warnings(trial)},
        trial.environment,
    )


def _frame(rows: list[dict[str, Any]], columns_if_empty: list[str] | None = None) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame(rows) if rows else DataFrame(columns=columns_if_empty)
