"""An unedited script under the real command: its settings, its files, its faults and studies."""

import json
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import readme
from manual import names_under
from s3_server import BUCKET
from standin import ON_STANDIN
from support import codes, is_alive, statuses, wait_for

SCRIPT = Path(__file__).parents[1] / "user_script.py"
TRAIN = ["--", sys.executable, "train.py"]
BRIEF = ["sweep.rounds=1", "measure.steps=10"]


@pytest.fixture(autouse=True)
def _script(project):
    shutil.copy(SCRIPT, project.path / "train.py")


def measured(project, *words, code=0):
    own = words.index("--") if "--" in words else len(words)
    return json.loads(project.run(*words[:own], "--json", *words[own:], code=code).stdout)


def from_readme(words, *overrides):
    """With this Python, which need not be in PATH."""
    own = words.index("--")
    assert words[own:] == ["--", "python", "train.py"]
    return [*words[:own], *overrides, *TRAIN]


def told(sweep, trial):
    log = Path(sweep["folder"], f"trials/{trial['index']:04d}/log.txt").read_text()
    lines = [line.removeprefix("told: ") for line in log.splitlines() if line.startswith("told: ")]
    return {key: value for line in lines for key, value in json.loads(line).items()}


def by_cell(sweep):
    return {trial["cell"]: trial for trial in sweep["trials"]}


def line_of(text):
    lines = SCRIPT.read_text().splitlines()
    return f"train.py:{next(n for n, line in enumerate(lines, 1) if text in line)}"


def test_it_runs_in_a_python_without_bench_behind_a_shell_script_and_leaves_no_trace(project):
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", project.path / "env"], check=True
    )
    (packages,) = project.path.glob("env/lib/*/site-packages")
    # A folder that a .pth file names is searched, but its own .pth files, with bench, are not.
    (packages / "torch.pth").write_text(sysconfig.get_path("purelib"))
    python = project.path / "env/bin/python"
    assert subprocess.run([python, "-c", "import bench"], capture_output=True).returncode
    (project.path / "run.sh").write_text(
        "export PYTHONPATH=.\npython train.py --workers 1 --checkpoints saved && touch uploaded\n"
    )
    (saved := project.path / "saved").mkdir()
    for name in ("best.pt", "old.pt"):
        (saved / name).write_text(name)

    command = ["--", f"PATH={python.parent}:/usr/bin:/bin", "sh", "run.sh"]
    sweep = measured(project, "sweep.rounds=2", "measure.seconds=0.5", *command)
    for trial in sweep["trials"]:
        facts, metrics = told(sweep, trial), trial["metrics"]
        assert facts["python"] == str(python) and facts["found"] == ["best.pt", "old.pt"]
        assert facts["cleaned_up"] and not is_alive(facts["pid"])
        assert (facts["train"], facts["strict"]) == ([1, 2, False], False)
        assert metrics["samples"] == 4 * metrics["steps"] and metrics["eval_sec"] > 0
        assert {(file["path"], file["action"]) for file in trial["files"]} == {
            ("saved/best.pt", "overwritten"),
            ("saved/old.pt", "removed"),
            ("saved/new.pt", "created"),
        }
        assert [module["name"] for module in trial["environment"]["modules"]] == ["train"]
    assert len({told(sweep, trial)["weight"] for trial in sweep["trials"]}) == 2
    assert {path.name: path.read_text() for path in saved.iterdir()} == {
        "best.pt": "best.pt",
        "old.pt": "old.pt",
    }
    assert not (project.path / "uploaded").exists()
    logged = {run.info.run_id: run.data for run in project.runs()}[trial["run_id"]]
    assert logged.metrics["samples_per_sec"] == metrics["samples_per_sec"]
    assert logged.params["loader.workers"] == "1" and "model" not in logged.params

    shown = " ".join(project.run("show").stdout.split())
    assert f"the DataLoader made at {line_of('train = DataLoader')} (4 a step)" in shown
    assert "wrote saved/new.pt" in shown and "would have removed saved/old.pt" in shown
    project.run("report", "-o", "report.html")
    assert "saved/new.pt" in (project.path / "report.html").read_text()


def test_typed_settings_reach_only_the_training_loader(project):
    many = "loader.workers=2 loader.prefetch=5 loader.persistent_workers=true"
    listed = (
        f"'args.bs=2 determinism=strict {many}','args.bs=8 determinism=seeded loader.workers=0'"
    )
    words = [*TRAIN, "--workers", "1", "--batch-size", "{bs}"]
    sweep = measured(project, *BRIEF, f"sweep.cells=[{listed}]", *words)
    trials = sorted(sweep["trials"], key=lambda trial: trial["metrics"]["samples"])
    strict, seeded = (told(sweep, trial) for trial in trials)
    assert [trial["metrics"]["samples"] for trial in trials] == [20, 80]
    assert (strict["train"], seeded["train"]) == ([2, 5, True], [0, None, False])
    assert strict["validation"] == seeded["validation"] == [0, None, False]
    assert (strict["strict"], seeded["strict"]) == (True, False)
    assert strict["weight"] == seeded["weight"]
    assert sweep["command"].endswith(
        f"-- {sys.executable} train.py --workers 1 --batch-size '{{bs}}'"
    )


def test_the_readmes_sweep_of_workers_can_be_planned(project):
    plan = measured(project, *from_readme(readme.SCRIPT_WORKERS, "dry_run=true"))
    assert {trial["params"]["loader.workers"] for trial in plan["trials"]} == {2, 8}


def test_a_typed_setting_without_effect_fails(project):
    cells = "['args.fault=none loader.prefetch=4','args.fault=own-seed determinism=unseeded']"
    sweep = measured(project, *BRIEF, f"sweep.cells={cells}", *TRAIN, "--fault={fault}", code=1)
    no_workers, own_seed = sorted(trial["reason"] for trial in sweep["trials"])[::-1]
    assert no_workers.startswith("loader.prefetch had no effect") and "no workers" in no_workers
    assert own_seed.startswith("determinism=unseeded had no effect")
    assert line_of("manual_seed") in own_seed


def test_faults_before_a_step_are_named(project):
    faults = "args.fault=crash,package,hang,no-step,usage"
    sweep = measured(project, *BRIEF, "timeout=3", faults, *TRAIN, "--fault={fault}", code=1)
    reasons = {cell.partition("=")[2]: trial["reason"] for cell, trial in by_cell(sweep).items()}
    assert f"at {line_of('trian')}" in reasons["crash"]
    assert "ValueError: no split named trian" in reasons["crash"]
    assert f"needs no_such_package, which {sys.executable} lacks" in reasons["package"]
    assert "hung" in reasons["hang"] and line_of("time.sleep(1000)") in reasons["hang"]
    assert "without taking a training step" in reasons["no-step"]
    assert "code 2" in reasons["usage"] and "--data is needed" in reasons["usage"]

    command = ["--", "sh", "-c", f"PYTHONPATH=. {sys.executable} train.py --fault=hang"]
    (unwatched,) = measured(project, *BRIEF, *command, code=1)["trials"]
    assert "train.py was killed as it started" in unwatched["reason"]


def test_a_script_that_ends_is_measured_and_one_that_crashes_late_is_not(project):
    words = from_readme(readme.SCRIPT, "sweep.rounds=1", "args.fault=none,late-crash")
    sweep = measured(project, *words, "--steps=40", "--fault={fault}", code=1)
    ended, crashed = (by_cell(sweep)[f"args.fault={name}"] for name in ("none", "late-crash"))
    assert 15 <= ended["metrics"]["steps"] < 40 and "short_window" in codes(ended)
    assert ended["metrics"].keys() <= set(names_under("Metrics"))
    assert "after 30 steps: RuntimeError" in crashed["reason"] and not crashed["metrics"].get(
        "steps"
    )


def test_a_killed_sweep_leaves_no_process_and_no_file(project):
    (saved := project.path / "saved").mkdir()
    (saved / "old.pt").touch()
    controller = project.start(*TRAIN, "--fault=late-hang", "--checkpoints=saved", "--workers=1")

    def pid():
        logs = project.path.glob("outputs/sweeps/*/trials/0000/log.txt")
        lines = [line for log in logs for line in log.read_text().splitlines() if '"pid"' in line]
        return lines and json.loads(lines[0].removeprefix("told: "))["pid"]

    script = wait_for(pid)
    assert (saved / "new.pt").exists()
    controller.send_signal(signal.SIGKILL)
    wait_for(lambda: not is_alive(script) and not (saved / "new.pt").exists())
    assert [path.name for path in saved.iterdir()] == ["old.pt"]


def test_any_folder_is_served_through_the_data_source(project, s3):
    (corpus := project.path / "corpus/part").mkdir(parents=True)
    for number in range(5):
        (corpus / f"{number}.txt").write_text("some words")
    staged = f"data_source.uri=s3://{BUCKET}/corpus data_source.endpoint={s3}"
    cells = f"['data_source=throttled data_source.latency_ms=10','data_source=file {staged}']"
    dataset = ["dataset=folder", "dataset.path=corpus", f"sweep.cells={cells}"]
    sweep = measured(project, *BRIEF, *dataset, *TRAIN, "--data", "{data}")
    trials = {trial["params"]["data_source"]: trial for trial in sweep["trials"]}
    # Each step opens four files, and a sleep is never short.
    assert trials["throttled"]["metrics"]["step_ms_p50"] > 40 and trials["throttled"]["emulated"]
    assert "download_sec" in trials["file"]["metrics"]
    assert not any(
        "storage_bypassed" in codes(trial) or trial["files"] for trial in trials.values()
    )


def test_a_rerun_asks_first_and_runs_the_stored_script(project):
    first = measured(project, *BRIEF, "loader.workers=1", "loader.prefetch=2", *TRAIN)
    script = project.path / "train.py"
    script.write_text(script.read_text().replace("default=4", "default=6"))
    refused = project.run("rerun", first["sweep_id"], code=2).stderr
    assert f"the command {sys.executable} train.py" in refused and "--yes" in refused

    (stored,) = measured(project, "rerun", first["sweep_id"], "--yes")["trials"]
    assert stored["metrics"]["samples"] == 40 and stored["params"]["determinism"] == "script"
    assert stored["params"]["loader.workers"] == 1
    (todays,) = measured(project, "rerun", first["sweep_id"], *TRAIN)["trials"]
    assert todays["metrics"]["samples"] == 60


def test_a_job_gets_the_script_and_what_it_imports(project, aws):
    (project.path / "main.py").write_text("import train\ntrain.main()\n")
    (project.path / "unused.py").touch()
    (trial,) = measured(project, *BRIEF, *ON_STANDIN, "--", sys.executable, "main.py")["trials"]
    (job,) = aws.jobs.values()
    assert trial["metrics"]["samples"] == 40
    assert {path.name for path in job.folder.glob("ml/code/user/**/*.py")} == {
        "main.py",
        "train.py",
    }


def test_diagnose_names_the_loader_and_its_slow_line(project):
    words = from_readme(readme.SCRIPT_DIAGNOSE, "measure.seconds=1")
    found = measured(project, *words, "--slow-ms=10")
    assert statuses(found) == ["finished"] * 4
    assert found["bottleneck"] in ("storage", "preprocessing") and found["max_speedup"] > 1
    assert found["stages"]["step"] > found["stages"]["loader"]
    assert found["transforms"][0]["line"].endswith(line_of("args.slow_ms / 1000"))
    project.run("report", "-o", "report.html")
    assert line_of("args.slow_ms / 1000") in (project.path / "report.html").read_text()
    assert found["next_steps"][-1]["command"].endswith("train.py --slow-ms=10")


def test_tune_prints_the_line_to_change(project):
    """Its loader sleeps for 80 ms a batch, so any worker more is a gain."""
    words = from_readme(readme.SCRIPT_TUNE, "--budget=1s", "sweep.rounds=3", "measure.seconds=1")
    found = measured(project, *words, "--slow-ms=20")
    workers = int(found["winner"]["loader.workers"])
    assert workers > 1 and found["change"]["line"] == line_of("train = DataLoader")
    call = f"DataLoader(Samples(400), args.batch_size, num_workers={workers}"
    assert found["change"]["after"].startswith(call)
    assert call in project.run("show").stdout
    assert (project.path / "train.py").read_text() == SCRIPT.read_text()
