"""Where a sample's time goes in the loader, and the lines at which a step waits for the GPU."""

from typing import Any

from bench.analysis.trial import TrialResult
from bench.report.document import Table
from bench.report.numbers import rough

_LEAST_SHARE = 0.01
# The part that holds what the trial did not name.
_OTHER = "other"


def table(trial: TrialResult) -> Table:
    parts = as_json(trial)
    if not parts:
        return Table()
    right = ("ms a sample", "share")
    found = Table(["part", *right, "line"], right=right)
    small = []
    for part in parts:
        if part["share"] < _LEAST_SHARE or part["name"] == _OTHER:
            small.append(part)
        else:
            line = _shown(part["line"], trial)
            found.add(part["name"], rough(part["ms_per_sample"]), _percent(part["share"]), line)
    if small:
        milliseconds = sum(part["ms_per_sample"] for part in small)
        found.add(_OTHER, rough(milliseconds), _percent(sum(part["share"] for part in small)), "")
    return found.without_empty_columns()


def sentence(trial: TrialResult) -> str | None:
    named = [part for part in as_json(trial) if part["name"] != _OTHER]
    if not named:
        return None
    part = max(named, key=lambda part: part["share"])
    where = f", at {_shown(part['line'], trial)}" if part["line"] else ""
    whole = "loop" if trial.time_split and trial.time_split.method == "loop" else "loader"
    return (
        f"The {whole}'s costliest part is {part['name']}{where}, with "
        f"{_percent(part['share'])} of a sample's time."
    )


def as_json(trial: TrialResult) -> list[dict[str, Any]]:
    if trial.time_split is None:
        return []
    keys = ("name", "ms_per_sample", "share", "line")
    return [{key: part.get(key) for key in keys} for part in trial.time_split.parts]


def synchronizing_table(trial: TrialResult) -> Table:
    if trial.synchronizations is None or not trial.synchronizations.lines:
        return Table()
    found = Table(["line", "waits a step"], right=("waits a step",))
    for each in trial.synchronizations.lines:
        found.add(_shown(each["line"], trial), f"{round(each['per_step'], 2):g}")
    return found


def _percent(share: float) -> str:
    return "<1%" if share < _LEAST_SHARE else f"{share:.0%}"


def _shown(line: str | None, trial: TrialResult) -> str:
    return (line or "").removeprefix(f"{trial.spec.workdir.rstrip('/')}/")
