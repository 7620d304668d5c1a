"""Views of MLflow's table of runs, whose own columns show neither the swept keys nor a speed.

MLflow keeps a view in a tag of the experiment, and opens it from a link that names the tag.
"""

import json
from typing import Any

from bench.analysis.sweep import SweepResult
from bench.sweep.store.runs import SHORT_ID, Runs
from bench.sweep.store.sweep_folder import SweepFolder
from bench.tracking import records
from bench.tracking.client import connect

_TAG = "mlflow.sharedViewState."
_MOST_KEYS = 8
# The columns that MLflow always shows first, with their widths.
_PINNED = {"attributes.`Run Name`": 210, "runDateAndNestInfo": 130}
_OF_TRIALS = ("tokens_per_sec", "data_wait_fraction", "gpu_busy_fraction")


def store_views(sweep: SweepFolder, with_trials: bool) -> dict[str, str]:
    """Return the key of each view, by what it lists."""
    runs = Runs.read(sweep)
    views = {"Sweeps": ("bench-sweeps", _of_sweeps())}
    if with_trials:
        key = sweep.manifest.key
        views = {"Trials": (f"bench-{key[:SHORT_ID]}", _of_trials(key, sweep.read()))} | views
    client = connect(runs.store_uri(sweep))
    stored = client.get_experiment(str(runs.experiment_id)).tags
    for key, view in views.values():
        if stored.get(_TAG + key) != (text := json.dumps(view)):
            client.set_experiment_tag(str(runs.experiment_id), _TAG + key, text)
    return {name: key for name, (key, _) in views.items()}


def _of_trials(sweep_key: str, result: SweepResult) -> dict[str, Any]:
    """One sweep's, the fastest first."""
    swept = dict.fromkeys(key for cell in result.cells for key in cell.spec.axes)
    params = list(records.as_params(swept))[:_MOST_KEYS]
    measured = {name for trial in result.finished for name in trial.metrics}
    speed = result.cells[0].metric
    metrics = [name for name in (speed, *_OF_TRIALS) if name in measured]
    widths = {f"metrics.`{name}`": _width_for(name) for name in metrics}
    widths |= {f"params.`{key}`": _width_for(key) for key in params}
    if any(trial.emulated for trial in result.trials):
        widths["tags.`bench.emulated`"] = _width_for("bench.emulated")
    search = f"tags.`bench.sweep` = '{sweep_key}' AND tags.`bench.trial` != ''"
    return _view(search, f"metrics.`{speed}`", widths)


def _of_sweeps() -> dict[str, Any]:
    """All in the experiment, the newest first."""
    metrics = ("best_samples_per_sec", "best_data_wait_fraction")
    widths = {f"metrics.`{name}`": _width_for(name) for name in metrics}
    widths |= {"tags.`bench.emulated`": _width_for("bench.emulated"), "tags.`bench.answer`": 600}
    view = _view("tags.`bench.command` != ''", "attributes.start_time", widths)
    # With these keys, a recent MLflow also offers it in its menu of views.
    return view | {"name": "bench sweeps", "createdAt": 0, "state": json.dumps(view)}


def _view(search: str, order: str, widths: dict[str, int]) -> dict[str, Any]:
    """`widths` has the columns that come first, in pixels."""
    widths = widths | {"attributes.`Dataset`": 180, "attributes.`Version`": 80}
    return {
        "searchFilter": search,
        "orderByKey": order,
        "orderByAsc": False,
        "selectedColumns": list(widths),
        "columnOrder": [*_PINNED, *widths],
        "columnWidths": _PINNED | widths,
        # MLflow 3.9 fills in no defaults, and its page fails without these.
        "runsExpanded": {},
        "runsPinned": [],
        "runsHidden": [],
        "datasetsFilter": [],
    }


def _width_for(heading: str) -> int:
    return max(100, 35 + 7 * len(heading))
