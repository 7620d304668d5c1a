"""Links into the MLflow UI."""

import json
from collections.abc import Sequence
from urllib.parse import quote

from bench.sweep.store.lookup import Found
from bench.sweep.store.runs import Runs

# As many as MLflow's page can show side by side.
_MOST_RUNS = 24
# Without it, MLflow opens its view for generative AI.
_CLASSIC_VIEW = "workflowType=machine_learning"


def links(server: str, wanted: Sequence[Found]) -> dict[str, str]:
    """One ID's own page, and the finished trials of them all side by side."""
    found: dict[str, str] = {}
    compared: dict[str, str] = {}
    for each in wanted:
        runs = Runs.read(each.sweep)
        if not runs.sweep_run:
            return {}
        if len(wanted) == 1:
            found["Sweep"] = _run_link(server, runs, runs.sweep_run)
            if each.trial is not None:
                found["Trial"] = _run_link(server, runs, runs.trial_runs[str(each.trial)])
        indices = [each.trial]
        if each.trial is None or len(wanted) == 1:
            cells = each.sweep.read().cells
            rounds = max(1, _MOST_RUNS // len(wanted) // len(cells))
            indices = [trial.spec.index for cell in cells for trial in cell.finished[:rounds]]
        run_ids = filter(None, (runs.trial_runs.get(str(index)) for index in indices))
        share = list(run_ids)[: max(1, _MOST_RUNS // len(wanted))]
        compared |= dict.fromkeys(share, str(runs.experiment_id))
    if len(compared) > 1:
        found["Compare"] = _compare_link(server, list(compared), sorted(set(compared.values())))
    return found


def _run_link(server: str, runs: Runs, run_id: str) -> str:
    return f"{server}/#/experiments/{runs.experiment_id}/runs/{run_id}?{_CLASSIC_VIEW}"


def _compare_link(server: str, run_ids: list[str], experiment_ids: list[str]) -> str:
    runs, experiments = (
        quote(json.dumps(ids, separators=(",", ":"))) for ids in (run_ids, experiment_ids)
    )
    return f"{server}/#/compare-runs?runs={runs}&experiments={experiments}&{_CLASSIC_VIEW}"
