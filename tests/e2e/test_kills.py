"""A controller that is killed at any point, and controllers that meet."""

import json
import random
import sqlite3
from contextlib import closing

import psutil
from mlflow.entities import ViewType

from bench.core.journal import read_end
from bench.host.disks import mounts
from s3_server import BUCKET
from support import QUICK, Project, codes, statuses, wait_for


def finished_journals(project):
    paths = project.path.glob("outputs/sweeps/[0-9]*/trials/*/journal.jsonl")
    return {p: p.read_bytes() for p in paths if (end := read_end(p)) and end.status == "finished"}


def killed_and_resumed(project, sweep, points):
    """Each command is killed at the next of the points, until one gets through."""
    temporary, cache = project.path / "tmp", project.path / "cache"
    temporary.mkdir()
    kept, kills = {}, 0
    while True:
        words = ["resume"] if list(project.path.glob("outputs/sweeps/[0-9]*")) else sweep
        prelude = f"faults.use_temporary('{temporary}'); faults.die_at{next(points, (0, 0))}"
        command = project.start(*words, "--json", env={"BENCH_CACHE": str(cache)}, prelude=prelude)
        printed, said = command.communicate(timeout=200)
        if command.returncode != -9:
            break
        kept, kills = finished_journals(project) | kept, kills + 1
    assert command.returncode == 0, said

    result, client = json.loads(printed), project.mlflow()
    assert set(statuses(result)) == {"finished"}
    assert kept.items() <= finished_journals(project).items()
    run_ids = [result["sweep_id"], *(trial["run_id"] for trial in result["trials"])]
    assert {r.info.run_id: r.info.status for r in project.runs()} == dict.fromkeys(
        run_ids, "FINISHED"
    )
    for trial in result["trials"]:
        (point,) = client.get_metric_history(trial["run_id"], "samples_per_sec")
        assert point.value == trial["metrics"]["samples_per_sec"]
        assert len(client.get_metric_history(trial["run_id"], "step_ms")) == 5
    experiment = client.get_run(run_ids[0]).info.experiment_id
    assert not client.search_runs([experiment], "status = 'RUNNING'", ViewType.ALL)

    def survivors():
        found = psutil.process_iter(["environ"])
        return [p for p in found if (p.info["environ"] or {}).get("TMPDIR") == str(temporary)]

    wait_for(lambda: not survivors(), seconds=20)
    assert not [point for point, _ in mounts() if point.is_relative_to(project.path)]
    left = [*temporary.iterdir(), *cache.glob("scratch/*"), *cache.glob("running/*/*")]
    assert left + [p for p in project.path.rglob(".*") if p.suffix not in (".lock", ".used")] == []
    return kills


def seeded_points(seed, count):
    rng = random.Random(seed)
    return [(rng.randint(1, 110), rng.choice((0, 0, round(rng.random(), 2)))) for _ in range(count)]


def two_sources(s3):
    at = [f"data_source.uri=s3://{BUCKET}/kills", f"data_source.endpoint={s3}"]
    return [*QUICK, *at, "data_source=local,fastfile", "sweep.rounds=1", "sweep.order=interleave"]


def test_killed_at_twenty_points_it_records_each_trial_once_and_leaves_nothing(new_project, s3):
    kills = seed = 0
    while kills < 20:
        points = iter(seeded_points(seed := seed + 1, 20 - kills))
        kills += killed_and_resumed(new_project(), two_sources(s3), points)
        assert seed <= 20


def test_eight_sweeps_in_an_empty_folder_share_one_store_and_say_so(new_project, tmp_path):
    project, env = Project(tmp_path, new_project().forks), {"BENCH_CACHE": str(tmp_path / "cache")}
    words = [*project.hold(), "sweep.rounds=1", "--json"]
    try:
        sweeps = [project.start(*words, env=env) for _ in range(8)]
        project.await_held(8)
        project.release()
        printed = [sweep.communicate(timeout=300) for sweep in sweeps]
    finally:
        project.stop_all()
    assert [sweep.returncode for sweep in sweeps] == [0] * 8, printed
    trials = [json.loads(output)["trials"][0] for output, _ in printed]
    assert all("shared_machine" in codes(trial) for trial in trials)
    assert [run.info.status for run in project.runs()] == ["FINISHED"] * 16
    assert {trial["run_id"] for trial in trials} < {run.info.run_id for run in project.runs()}
    with closing(sqlite3.connect(tmp_path / "outputs/mlflow.db")) as store:
        assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_of_two_resumes_one_runs_the_sweep(project):
    words = project.hold()
    project.release()
    (alone,) = project.json(*words, "sweep.rounds=1")["trials"]
    assert "shared_machine" not in codes(alone)
    project.hold()
    pair = [project.start("resume", "sweep.rounds=2") for _ in range(2)]
    (refused,) = wait_for(lambda: [each for each in pair if each.poll() is not None])
    project.release()
    assert sorted(each.wait(100) for each in pair) == [0, 2]
    assert "Another process is running" in refused.communicate()[1]
    assert (len(list(project.path.glob("held/*"))), len(project.runs())) == (2, 3)
