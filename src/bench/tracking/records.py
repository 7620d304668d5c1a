"""What a journal becomes in MLflow: names, params, tags and metric points."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from bench.analysis.ranking import highest
from bench.analysis.sweep import SweepResult
from bench.analysis.trial import TrialResult
from bench.analysis.warnings import trial_warnings
from bench.core.events import Event, Metrics, Phase, Record, Steps, SystemSample
from bench.core.files import S3
from bench.core.secrets import HIDDEN, Hider
from bench.core.settings import as_text
from bench.core.spec import TrialSpec
from bench.sweep.plan.schema import is_within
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
# A series among the system's, which is 1 in the timed window and 0 outside it.
WINDOW = "system/timed_window"
_HEADLINE = ("samples_per_sec", "steps_per_sec", "tokens_per_sec", "data_wait_fraction")
HEADLINE_NAMES = (*(f"best_{name}" for name in _HEADLINE), "largest_ratio", "smallest_ratio")


class Point(NamedTuple):
    key: str
    value: float
    timestamp: int
    step: int


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def command(manifest: Manifest) -> str:
    return manifest.command[:_LONGEST_VALUE]


def run_name(trial: TrialResult, cell_name: str) -> str:
    skipped = ", skipped" if trial.status == "skipped" else ""
    return f"{_text(cell_name)[:200]} (round {trial.spec.round_number}{skipped})"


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
    return as_params(_numbered(trial.spec, _with_effect(trial.spec, trial.params)))


def _with_effect(spec: TrialSpec, params: dict[str, Any]) -> dict[str, Any]:
    """A swept key stays even if it had no effect, since it tells the runs apart."""
    config = spec.config
    idle = [key for keys in config.idle_keys().values() for key in keys]
    # A budget chooses each round's length, which MLflow's plots would take for a swept key.
    if config.measure.fixed_work or spec.design.budget_sec:
        idle += ["measure.seconds", "measure.max_seconds"]
    if config.measure.epochs:
        idle.append("measure.steps")
    if not config.takes_steps:
        idle.append("device.step_ms")
    if not config.builds_model and not config.runs_script:
        idle += ["determinism.cudnn", "determinism.algorithms", "determinism.fill_memory"]
    return {k: v for k, v in params.items() if k in spec.axes or not is_within(k, idle)}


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
        params = _with_effect(trial.spec, trial.spec.config.params())
        for key, value in _numbered(trial.spec, params).items():
            values.setdefault(key, {})[_text(value)] = None
    design = trials[0].spec.design
    of_sweep = {"sweep.order": design.order, "sweep.margin": design.margin}
    if design.compare:
        of_sweep["sweep.compare"] = design.compare
    if design.metric:
        of_sweep["sweep.metric"] = design.metric
    if design.threshold is not None:
        of_sweep["sweep.fail_if_slower"] = f"{100 * design.threshold:g}%"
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
        "bench.same_work": None if trial.spec.config.transform.factory else check.get("same_work"),
        "bench.emulated": trial.emulated or None,
        "bench.warnings": ",".join(caveat.code for caveat in caveats) or None,
        "mlflow.note.content": _as_plain_markdown("\n\n".join(filter(None, notes))) or None,
        "bench.job": trial.job.name if trial.job else None,
        **git_tags(trial),
    }
    for key in ("host", "platform", "cpu", "usable_cores", "memory_mb", "python"):
        tags[f"env.{key}"] = environment.get(key)
    tags |= {f"env.{name}": version for name, version in environment.get("packages", {}).items()}
    return {key: _text(value) for key, value in tags.items() if value is not None}


def git_tags(trial: TrialResult) -> dict[str, str]:
    if not (git := trial.environment.get("git")):
        return {}
    return {
        "mlflow.source.git.commit": git["commit"],
        "mlflow.source.git.dirty": as_text(git["dirty"]),
    }


def dataset_of(trial: TrialResult) -> dict[str, str] | None:
    """The fields of MLflow's record of a dataset. None if the trial named none, or never ran."""
    dataset, digest = trial.spec.config.dataset, trial.environment.get("dataset")
    if dataset.is_absent or not digest:
        return None
    place = _text(dataset.path or dataset.name)
    return {
        "name": (PurePosixPath(place).name or place)[:200],
        "digest": digest[:8],
        "source_type": "s3" if place.startswith(S3) else "local",
        "source": json.dumps({"uri": place}),
    }


def headline_metrics(result: SweepResult) -> dict[str, float]:
    """They are named unlike a trial's, so that a search by those still finds only trials."""
    found = {}
    if top := highest(result):
        means = top.metrics
        found = {f"best_{name}": means[name] for name in _HEADLINE if name in means}
    settled = [c.ratio for c in result.comparisons if c.verdict not in (None, "inconclusive")]
    if settled:
        found |= {"largest_ratio": max(settled), "smallest_ratio": min(settled)}
    # MLflow's tables show every digit.
    return {name: float(f"{value:.4g}") for name, value in found.items()}


class Series:
    """Metric points from events. The same journal always gives the same points."""

    def __init__(self) -> None:
        self._samples = self._next_kept = 0
        self._is_in_window = self._was_in_window = False

    def points(self, event: Event) -> Iterator[Point]:
        if isinstance(event, Metrics):
            yield from _points(event.values, event.time, 0)
        elif isinstance(event, Record):
            yield from _points(event.values, event.time, event.step)
        elif isinstance(event, Steps):
            for point in event.points:
                values = {key: value for key, value in point.items() if key not in ("step", "time")}
                yield from _points(values, point["time"], int(point["step"]))
        elif isinstance(event, Phase):
            self._is_in_window = event.name == "window"
        elif isinstance(event, SystemSample):
            if self._samples == self._next_kept or self._is_in_window != self._was_in_window:
                yield from _points({WINDOW: int(self._is_in_window)}, event.time, self._samples)
            self._was_in_window = self._is_in_window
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
