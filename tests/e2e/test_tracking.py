import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from bench.core.events import SystemSample
from bench.sweep.control.uploader import upload_sweep
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import SweepFolder
from bench.tracking import records
from bench.tracking.client import log_datasets
from bench.tracking.export import Exporter
from support import QUICK, Project

PAIR = [*QUICK, "+loader.options.ms=20,40", "measure.steps=30", "sweep.rounds=1"]


def everything(client, run_id):
    run = client.get_run(run_id)
    lengths = {key: len(client.get_metric_history(run_id, key)) for key in run.data.metrics}
    artifacts = sorted(file.path for file in client.list_artifacts(run_id))
    return run.info.status, run.info.run_name, run.data.params, run.data.metrics, lengths, artifacts


def test_a_first_sweep_makes_a_store_with_a_parent_and_whole_children(tmp_path):
    project = Project(tmp_path)
    sweep = project.json(*PAIR, "+loader.options.odd={a$b:1}")
    client = project.mlflow()
    parent = client.get_run(sweep["sweep_id"])
    assert (parent.info.status, parent.data.params["loader.options.ms"]) == ("FINISHED", "20,40")
    assert len(project.runs()) == 3
    for trial in sweep["trials"]:
        status, name, params, metrics, lengths, artifacts = everything(client, trial["run_id"])
        assert (status, name) == ("FINISHED", f"{trial['cell']} (round 1)")
        assert (params["loader"], params["batch_size"]) == ("custom", "32")
        assert params["loader.options.odd.a_b"] == "1"
        assert trial["metrics"].items() <= metrics.items()
        assert lengths["step_ms"] == 30
        for series in (
            "core_0_percent",
            "trial_memory_mb",
            "trial_cpu_percent",
            "network_send_mb_per_sec",
        ):
            assert lengths[f"system/{series}"] >= 2
        assert artifacts == ["config.yaml", "journal.jsonl", "log.txt", "source"]
        tags = client.get_run(trial["run_id"]).data.tags
        assert (tags["mlflow.parentRunId"], tags["bench.emulated"]) == (sweep["sweep_id"], "true")
    assert [path.name for path in tmp_path.iterdir()] == ["outputs"]


def test_an_export_broken_off_at_any_request_ends_the_same(project):
    sweep = project.json(*PAIR)
    folder, client = SweepFolder(Path(sweep["folder"])), project.mlflow()
    expected = [everything(client, trial["run_id"]) for trial in sweep["trials"]]
    for allowed in range(3, 22, 2):
        runs = Runs(None, f"broken after {allowed}")
        with pytest.raises(ConnectionError):
            exporter = Exporter(folder, runs, Mock(side_effect=[*range(allowed), ConnectionError]))
            for index in folder.indices:
                exporter.update(index, is_over=True)
        upload_sweep(folder, runs)
        upload_sweep(folder, runs)
        assert len(client.search_runs([runs.experiment_id])) == 3
        assert [everything(client, runs.trial_runs[key]) for key in "01"] == expected


def test_a_dataset_that_another_sweep_adds_at_the_same_moment_is_still_logged(project):
    from sqlalchemy import event
    from sqlalchemy.orm import Session

    client = project.mlflow()
    ours, theirs = (client.create_run("0").info.run_id for _ in range(2))
    dataset = {"name": "photos", "digest": "1", "source_type": "local", "source": "{}"}

    def get_there_first(*_):
        log_datasets(lambda: client, theirs, [dataset])

    event.listen(Session, "before_flush", get_there_first, once=True)
    log_datasets(lambda: client, ours, [dataset])
    for run_id in (ours, theirs):
        (logged,) = client.get_run(run_id).inputs.dataset_inputs
        assert logged.dataset.name == "photos"


@pytest.mark.parametrize(("setting", "expected"), [(None, "True"), ("false", "False")])
def test_telemetry_is_off_unless_turned_on(monkeypatch, setting, expected):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    if setting:
        monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", setting)
    # MLflow itself is not imported here: with telemetry on, that would reach out.
    script = (
        "import os; from bench.tracking.client import set_default_environment as set_up; "
        "set_up(); print(os.environ['MLFLOW_DISABLE_TELEMETRY'] == 'true')"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == expected


def test_a_days_system_samples_stay_few():
    series, event = records.Series(), SystemSample({"system/x": 1}, time=1.0)
    points = [point for _ in range(4 * 86400) for point in series.points(event)]
    steps = [point.step for point in points if point.key == "system/x"]
    assert [point.step for point in points if point.key == records.WINDOW] == steps
    assert steps[:240] == list(range(240))
    assert len(steps) < 1500
    assert steps[-1] > 0.99 * 4 * 86400
