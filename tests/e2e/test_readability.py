"""What people read after a sweep: the terminal at its usual width, and the runs in MLflow."""

import json
import shlex
import subprocess

import pytest

from support import QUICK

WRAPPED = {"BENCH_NO_WRAP": ""}
OPTIONS = [f"an_option_with_a_long_name_{number}" for number in range(6)]


@pytest.fixture(scope="module")
def labelled(new_project):
    """Three labelled cells, of which only one sets many options."""
    project = new_project()
    many = "".join(f", loader.options.{name}: 1" for name in OPTIONS)
    (project.path / "conf/experiment").mkdir(parents=True)
    (project.path / "conf/experiment/mine.yaml").write_text(
        "sweep:\n  cells:\n"
        "    - {label: base, loader.options.ms: 40}\n"
        "    - {label: no-jitter, loader.options.ms: 4}\n"
        f"    - {{label: everything, loader.options.ms: 80{many}}}\n"
    )
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "Start"]):
        subprocess.run([*git, *words], cwd=project.path, check=True)
    words = ["--config-dir=conf", "+experiment=mine", *QUICK, "sweep.rounds=2", "sweep.name=jitter"]
    return project, project.run(*words, env=WRAPPED)


def test_the_answer_comes_first_and_a_label_is_the_name(labelled):
    project, done = labelled
    lines = done.stdout.strip().splitlines()
    assert lines[0].startswith("no-jitter ") and "null" not in done.stdout + done.stderr
    assert next(line for line in lines if "samples/s " in line).startswith("label ")
    assert done.stdout.count(OPTIONS[0]) == 1 == done.stdout.count("The window held only")
    assert "base, round 1:" in done.stderr and "round 0" not in done.stderr
    sweep = project.json("show")
    assert sweep["cells"][0]["cell"].startswith("label=base loader.options.ms=40 ")
    assert {trial["round"] for trial in sweep["trials"]} == {0, 1}
    run_id = sweep["trials"][0]["run_id"][:8]
    assert run_id not in done.stdout and run_id in project.run("show", "--details").stdout
    (listed,) = project.json("list")["sweeps"]
    assert (listed["name"], listed["answer"]) == ("jitter", sweep["answer"])
    assert sweep["answer"] in project.run("list").stdout


def test_nothing_is_wider_than_120_columns(labelled):
    project, done = labelled
    sweep = project.json("show")
    first, second = (trial["run_id"] for trial in sweep["trials"][:2])
    commands = [["show", "--details"], ["show", first], ["list"], ["compare", first, second]]
    commands += [
        ["report"],
        ["cache", "list"],
        [*shlex.split(sweep["command"])[3:], "dry_run=true"],
    ]
    for each in [done, *(project.run(*words, env=WRAPPED) for words in commands)]:
        lines = (each.stdout + each.stderr).splitlines()
        # A path is never broken.
        assert [line for line in lines if len(line) > 120 and len(line.split()) > 1] == []


def test_the_runs_have_names_headline_metrics_a_dataset_and_a_commit(labelled):
    project, _ = labelled
    sweep, client = project.json("show"), project.mlflow()
    parent, cell = client.get_run(sweep["sweep_id"]), sweep["cells"][1]["metrics"]
    assert (parent.info.run_name, parent.data.tags["bench.best_cell"]) == ("jitter", "no-jitter")
    assert parent.data.tags["bench.answer"] == sweep["answer"]
    for name in ("samples_per_sec", "data_wait_fraction"):
        assert parent.data.metrics[f"best_{name}"] == pytest.approx(cell[name], rel=1e-3)
        assert name not in parent.data.metrics
    trial = next(t for t in sweep["trials"] if t["params"]["label"] == "base" and not t["round"])
    run = client.get_run(trial["run_id"])
    assert (run.info.run_name, run.data.tags["bench.round"]) == ("base (round 1)", "0")
    assert "model" in trial["params"] and "model" not in run.data.params | parent.data.params
    for each in (run, parent):
        assert each.data.tags["mlflow.source.git.commit"] == trial["environment"]["git"]["commit"]
        (dataset,) = (given.dataset for given in each.inputs.dataset_inputs)
        assert (dataset.name, dataset.digest) == ("sample", trial["environment"]["dataset"][:8])


def test_the_timed_window_is_marked_among_the_system_metrics(project):
    sweep = project.json(*QUICK, "measure.steps=null", "measure.seconds=1", "sweep.rounds=1")
    (trial,) = sweep["trials"]
    (journal,) = project.path.glob("outputs/sweeps/*/trials/*/journal.jsonl")
    phases = [e for e in map(json.loads, journal.read_text().splitlines()) if e["event"] == "phase"]
    place = [phase["name"] for phase in phases].index("window")
    start, end = (1000 * phase["time"] for phase in phases[place : place + 2])
    points = project.mlflow().get_metric_history(trial["run_id"], "system/timed_window")
    assert {point.value for point in points} == {0, 1}
    for point in points:
        if min(abs(point.timestamp - edge) for edge in (start, end)) > 100:
            assert point.value == (start < point.timestamp < end)
