"""A sweep as CSV: a row for each trial."""

import csv
import io
import json
from typing import Any

from bench.analysis.checks import same_work
from bench.analysis.sweep import SweepResult
from bench.analysis.warnings import trial_warnings
from bench.report.console import plain
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import SweepFolder

OF_COMPARISON = ("baseline", "ratio", "low", "high", "verdict")
# A spreadsheet takes text that starts so for a formula.
_FORMULA = ("=", "+", "-", "@")


def trial_rows(sweep: SweepFolder, result: SweepResult) -> list[dict[str, Any]]:
    """Cell by cell. A param's column is `params.KEY`, since a metric may have the same name."""
    runs = Runs.read(sweep)
    return [
        {
            "run_id": runs.trial_id(trial.spec.index),
            "cell": trial.spec.cell,
            "round": trial.spec.round,
            "status": trial.status,
            "emulated": trial.emulated,
            "samples_per_sec": None,
            **{f"cell_{key}": getattr(cell.comparison, key, None) for key in OF_COMPARISON},
            "same_work": same_work(cell),
            "reason": trial.reason,
            "warnings": " ".join(caveat.code for caveat in trial_warnings(trial)),
            "digest": trial.digest,
            **(trial.metrics if trial.finished else {}),
            **{f"params.{key}": value for key, value in trial.params.items()},
        }
        for cell in result.cells
        for trial in cell.trials
    ]


def as_csv(sweep: SweepFolder, result: SweepResult) -> str:
    rows, text = trial_rows(sweep, result), io.StringIO()
    names = sorted(
        {key: None for row in rows for key in row}, key=lambda k: k.startswith("params.")
    )
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_field, names))
    writer.writerows([_field(row.get(name)) for name in names] for row in rows)
    return text.getvalue()


def _field(value: Any) -> Any:
    if isinstance(value, (bool, list, dict)):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = plain(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA) else text
