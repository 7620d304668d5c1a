"""Whatever becomes of the tracking store, the sweep ends, says why, and can be uploaded later."""

import json
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from bench.core.errors import InputError
from bench.sweep.store.runs import chosen_uri
from servers import Front
from support import QUICK, free_port, statuses

ONCE = [*QUICK, "sweep.rounds=1"]


def midway(project, *overrides, **options):
    """A sweep in the second of its three trials."""
    project.hold()
    words = [*ONCE, "+loader.options.fault=none,wait,leak", "sweep.order=interleave", "--json"]
    sweep = project.start(*words, *overrides, **options)
    project.await_held()
    return sweep


def ending(project, sweep):
    project.release()
    printed, said = sweep.communicate(timeout=120)
    assert (sweep.returncode, statuses(json.loads(printed))) == (0, ["finished"] * 3), said
    return said


@pytest.fixture(scope="module", autouse=True)
def locked_out(new_project):
    """It waits while the other tests run."""
    project = new_project()
    sweep = midway(project)
    store = sqlite3.connect(project.path / "outputs/mlflow.db", 60, check_same_thread=False)
    store.execute("BEGIN EXCLUSIVE")
    threading.Timer(30, store.close).start()
    project.release()
    yield project, sweep
    project.stop_all()


def test_a_server_that_is_down_gets_the_sweep_later_and_no_password(project, served, server):
    port = free_port()
    uri = f"http://user:secret@127.0.0.1:{port}"
    done = project.run(*ONCE, f"tracking.uri={uri}", "--json")
    offline = json.loads(done.stdout)
    assert "bench sync" in done.stderr
    assert [(t["status"], t["run_id"]) for t in offline["trials"]] == [("finished", None)]
    assert "needs sync" in project.run("list").stdout
    assert "connection refused" in project.run("sync", code=1).stderr

    with Front(server, port):
        (synced,) = project.json("sync")["sweeps"]
        online = project.json("show", offline["sweep_id"])
        assert online["sweep_id"] == synced["sweep_id"] != offline["sweep_id"]
        assert online["cells"] == offline["cells"]
        live = project.run(*QUICK, "sweep.rounds=2", env={"MLFLOW_TRACKING_URI": uri})
        assert f"http://127.0.0.1:{port}/#/experiments/" in live.stdout
    assert [run.info.status for run in project.runs(server)] == ["FINISHED"] * 5
    stored = [path.read_bytes() for path in served[1].rglob("*") if path.is_file()]
    assert len(stored) > 6 and not any(b"user:secret" in content for content in stored)
    assert "secret" not in done.stdout + done.stderr + live.stdout + live.stderr


@pytest.mark.parametrize(
    ("fault", "cause"), [("dies", "connection refused"), ("hangs", "timed out"), ("errs", "503")]
)
def test_a_server_that_fails_midway_loses_nothing(project, server, fault, cause):
    with Front(server) as front:
        impatient = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "1"} if fault == "hangs" else {}
        sweep = midway(project, f"tracking.uri={front.uri}", env=impatient)
        front.fault = fault
        if fault == "dies":
            front.die()
        said = ending(project, sweep)
    assert cause in said and "Nothing is lost" in said
    project.run("sync", "--uri", server)
    assert [run.info.status for run in project.runs(server)] == ["FINISHED"] * 4


def test_a_server_that_never_answers_is_given_up(project, server):
    brief = "from bench.sweep.control import uploader as u; u._PATIENCE_AT_END = 1"
    brief += "; u._PATIENCE_BETWEEN = u._PATIENCE_WHEN_STOPPED = 0.5"
    with Front(server) as front:
        front.fault = "hangs"
        patient = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "3000"}
        done = project.run(*ONCE, f"tracking.uri={front.uri}", env=patient, prelude=brief)
    assert "Ctrl-C leaves the upload" in done.stderr and "it does not answer" in done.stderr


def test_a_store_of_an_older_mlflow_gets_a_remedy_that_works(project):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config
    from mlflow.store.tracking.dbmodels.initial_models import Base
    from sqlalchemy import create_engine

    uri = f"sqlite:///{project.path}/old.db"
    Base.metadata.create_all(create_engine(uri))
    command.upgrade(_get_alembic_config(uri), "acf3f17fdcc7")  # that of MLflow 2.9
    before = (project.path / "old.db").read_bytes()
    assert f"`mlflow db upgrade {uri}`" in project.run(*ONCE, f"tracking.uri={uri}").stderr
    assert (project.path / "old.db").read_bytes() == before
    subprocess.run([sys.executable, "-m", "mlflow", "db", "upgrade", uri], check=True)
    project.run("sync")
    assert [run.info.status for run in project.runs(uri)] == ["FINISHED"] * 2


def test_a_file_store_works_from_any_folder(project, new_project):
    made = project.json(*ONCE, "tracking.uri=file:./mlruns")
    assert list(project.path.glob(f"mlruns/*/{made['sweep_id']}/artifacts/report.html"))
    shown = new_project().json(
        "show", made["sweep_id"][:8], "--tracking-uri", f"{project.path}/mlruns"
    )
    assert shown["trials"] == made["trials"]


def test_what_is_no_address_is_not_taken_for_a_folder():
    for uri in ("localhost:5000", "127.0.0.1:5000", "mlflow.example", "./a.db", "sqlite://a.db"):
        with pytest.raises(InputError, match="http://HOST:PORT"):
            chosen_uri(uri)
    assert chosen_uri("mlruns") == chosen_uri("file:mlruns") == Path("mlruns").absolute().as_uri()


def test_a_deleted_experiment_gets_a_remedy_that_works(project):
    project.mlflow().delete_experiment(project.mlflow().create_experiment("gone"))
    said = project.run(*ONCE, "tracking.experiment=gone").stderr
    assert "'gone' is deleted; restore it, or give `sync` another with --experiment" in said
    project.run("sync", "--experiment=bench")
    assert len(project.runs()) == 2


def test_a_store_that_is_locked_for_half_a_minute_gets_everything(locked_out):
    project, sweep = locked_out
    assert "Nothing is lost" not in ending(project, sweep)
    assert [run.info.status for run in project.runs()] == ["FINISHED"] * 4
