"""What a journal becomes in MLflow: names, params, tags and metric points."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bench.analysis.trial import TrialResult
from bench.analysis.warnings import trial_warnings
from bench.core.events import Event, Metrics, Record, Steps, SystemSample
from bench.core.secrets import HIDDEN, Hider
from bench.core.settings import as_text
from bench.core.spec import TrialSpec
from bench.sweep.store.runs import SHORT_ID
from bench.sweep.store.sweep_folder import Manifest

# MLflow has no word for a skip, and FINISHED would claim a result. `bench.status` has the truth.
RUN_STATUS = {
    "finished": "FINISHED",
    "failed": "FAILED",
    "skipped": "KILLED",
    "interrupted": "KILLED",
}
# The first minute of system samples is kept whole; from then on they thin out in step with time.
_SYSTEM_RESOLUTION = 120
_LONGEST_VALUE = 5000
# The value of a param that only other trials of the sweep have.
UNSET = "none"


class Point(NamedTuple):
    key: str
    value: float
    timestamp: int
    step: int


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def command(manifest: Manifest) -> str:
    return manifest.command[:_LONGEST_VALUE]


def sweep_name(manifest: Manifest) -> str:
    verb = manifest.verb
    if verb == "-m":
        verb = f"rerun {manifest.rerun_of[:SHORT_ID]}" if manifest.rerun_of else "sweep"
    return " ".join([verb, *manifest.arguments])[:200]


def run_name(trial: TrialResult) -> str:
    skipped = ", skipped" if trial.status == "skipped" else ""
    return f"{_text(trial.spec.cell)[:200]} (round {trial.spec.round}{skipped})"


def as_params(values: dict[str, Any]) -> dict[str, str]:
    """One key that MLflow refuses would lose the whole batch, so users' keys are made to fit."""
    hider = Hider()
    params: dict[str, str] = {}
    for key, value in values.items():
        name = re.sub(r"[^\w\-. ]", "_", key)[:240]
        while name in params:
            name += "_"
        params[name] = _text(value, hider)
    return params


def trial_params(trial: TrialResult) -> dict[str, str]:
    return as_params(_numbered(trial.spec, trial.params))


def _numbered(spec: TrialSpec, values: dict[str, Any]) -> dict[str, Any]:
    """A swept credential gets the number that it has in the cell's name, to tell runs apart."""
    values = dict(values)
    for axis, number in spec.numbered.items():
        for key, value in values.items():
            if f"{key}.".startswith(f"{axis}.") and HIDDEN in as_text(value):
                values[key] = as_text(value) + number
    return values


def sweep_params(trials: Sequence[TrialResult]) -> dict[str, str]:
    """Every key's values across the sweep, as they would be typed to sweep them."""
    values: dict[str, dict[str, None]] = {}
    for trial in sorted(trials, key=lambda trial: trial.spec.cell_index):
        for key, value in _numbered(trial.spec, trial.spec.config.params()).items():
            values.setdefault(key, {})[_text(value)] = None
    design = trials[0].spec.design
    of_sweep = {"sweep.order": design.order, "sweep.margin": design.margin}
    if design.compare:
        of_sweep["sweep.compare"] = design.compare
    return as_params({key: ",".join(texts) for key, texts in values.items()} | of_sweep)


def trial_tags(trial: TrialResult) -> dict[str, str]:
    environment, caveats = trial.environment, trial_warnings(trial)
    notes = [trial.reason, *(caveat.message for caveat in caveats)]
    notes += trial.emulations
    check = trial.check.content() if trial.check else trial.spec.check or {}
    tags = {
        "bench.status": trial.status,
        "bench.reason": trial.reason,
        "bench.digest": trial.digest,
        "bench.counted": trial.script.counted if trial.script else None,
        "bench.same_work": check.get("same_work"),
        "bench.emulated": trial.emulated or None,
        "bench.warnings": ",".join(caveat.code for caveat in caveats) or None,
        "mlflow.note.content": _as_plain_markdown("\n\n".join(filter(None, notes))) or None,
        "bench.job": trial.job.name if trial.job else None,
        "mlflow.source.git.commit": (environment.get("git") or {}).get("commit"),
    }
    for key in ("host", "platform", "cpu", "usable_cores", "memory_mb", "python"):
        tags[f"env.{key}"] = environment.get(key)
    tags |= {f"env.{name}": version for name, version in environment.get("packages", {}).items()}
    return {key: _text(value) for key, value in tags.items() if value is not None}


class Series:
    """Metric points from events. The same journal always gives the same points."""

    def __init__(self) -> None:
        self._samples = self._next_kept = 0

    def points(self, event: Event) -> Iterator[Point]:
        if isinstance(event, Metrics):
            yield from _points(event.values, event.time, 0)
        elif isinstance(event, Record):
            yield from _points(event.values, event.time, event.step)
        elif isinstance(event, Steps):
            for point in event.points:
                values = {key: value for key, value in point.items() if key not in ("step", "time")}
                yield from _points(values, point["time"], int(point["step"]))
        elif isinstance(event, SystemSample):
            if self._samples == self._next_kept:
                yield from _points(event.values, event.time, self._samples)
                self._next_kept += max(1, self._samples // _SYSTEM_RESOLUTION)
            self._samples += 1


def _points(values: dict[str, float], time: float, step: int) -> Iterator[Point]:
    return (Point(key, value, milliseconds(time), step) for key, value in values.items())


def _text(value: Any, hider: Hider | None = None) -> str:
    return str((hider or Hider()).facts(as_text(value)))[:_LONGEST_VALUE]


def _as_plain_markdown(text: str) -> str:
    """MLflow renders a description as Markdown, and an error may quote anything."""
    return re.sub(r"[\\`*_\[\]<>&#!|~]", lambda found: f"&#{ord(found[0])};", text)
