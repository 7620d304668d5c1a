import json
import os
import pty
import subprocess
import sys

import pytest

from bench.cli.help import COMMANDS
from readme import DOCTOR
from support import PARTS, QUICK, Project


@pytest.fixture(scope="module")
def swept(new_project):
    project = new_project()
    done = project.run(*QUICK, "+loader.options.ms=100,1", "-m", "label='[red]x'")
    return project, done, project.json("show", "latest")


def test_the_table_and_the_json_agree(swept):
    project, done, sweep = swept
    assert sweep["format"] == 1
    baseline, other = sweep["cells"]
    assert (baseline["n"], baseline["comparison"]) == (3, None)
    comparison = other["comparison"]
    assert comparison["baseline"] == "loader.options.ms=100"
    assert comparison["low"] < comparison["ratio"] < comparison["high"]
    (row,) = [line for line in done.stdout.splitlines() if line.startswith("1 ")]
    assert row.split()[-2:] == [comparison["verdict"], "emulated"] and "×" in row and "%" in row
    details = project.run("show", sweep["sweep_id"], "--details").stdout
    for trial in sweep["trials"]:
        assert trial["run_id"][:8] in details
        assert trial["metrics"]["samples"] == 5 * 32
        assert "short_window" in {warning["code"] for warning in trial["warnings"]}
        assert {"host", "cpu", "usable_cores", "packages", "git"} <= set(trial["environment"])


def test_piped_progress_is_plain_lines_with_the_time_left(swept):
    lines = [line for line in swept[1].stderr.splitlines() if line.startswith("[")]
    assert [line[:5] for line in lines] == [f"[{number}/6]" for number in range(1, 7)]
    assert "left)" in lines[0] and "emulated" in lines[0]
    assert "\x1b" not in swept[1].stderr + swept[1].stdout


def test_any_id_leads_to_its_sweep(swept):
    project, _, sweep = swept
    run_id = sweep["trials"][4]["run_id"]
    assert project.json("show", sweep["sweep_id"][:9]) == sweep
    assert project.json("show", run_id) == sweep | {"selected_trial": 4}
    details = project.run("show", run_id[:12]).stdout
    assert run_id in details and "step_ms_p95" in details and "[red]x" in details
    assert "bench list" in project.run("show", "nonesuch", code=2).stderr
    assert "did not vary" in project.run("show", "--compare", "model", code=2).stderr
    (listed,) = project.json("list")["sweeps"]
    assert (listed["sweep_id"], listed["trials"]) == (sweep["sweep_id"], {"finished": 6})


def test_a_terminal_gets_a_live_line(project):
    reader, writer = pty.openpty()
    command = [sys.executable, "-m", "bench", *QUICK, "sweep.rounds=1", "measure.steps=1000"]
    env = os.environ | {"TERM": "xterm"}
    subprocess.run(
        command, cwd=project.path, env=env, stderr=writer, stdout=subprocess.PIPE, check=True
    )
    os.set_blocking(reader, False)
    drawn = b""
    with pytest.raises(BlockingIOError):
        while True:
            drawn += os.read(reader, 65536)
    assert b"\x1b[2K" in drawn and drawn.count(b"[1/1]") >= 2


def test_samples_are_counted_as_they_come(project):
    sizes = "+loader.options.sizes=[32,32,5]"
    (trial,) = project.json(*QUICK, sizes, "measure.epochs=2", "sweep.rounds=1")["trials"]
    metrics = trial["metrics"]
    assert (metrics["samples"], metrics["steps"]) == (138, 6)
    assert metrics["samples_per_sec"] == pytest.approx(138 / metrics["window_sec"])


def test_a_factory_gets_the_documented_context(project):
    factory = [f"loader.factory='{PARTS}:spy'", "+loader.options.x=[1,2]"]
    project.run(*QUICK, *factory, "seed=7", "aug_load=3", "task=infer", "sweep.rounds=1")
    context = json.loads((project.path / "context.json").read_text())
    assert context.pop("root").endswith("/val") and context.pop("folder").endswith("/artifacts")
    assert context == {
        "split": "val",
        "batch_size": 32,
        "image_size": 224,
        "aug_load": 3,
        "num_classes": 3,
        "workers": 0,
        "prefetch": 2,
        "seed": 7,
        "device": "cpu",
        "rank": 0,
        "world_size": 1,
        "probing": False,
        "options": {"x": [1, 2]},
        "epoch": 0,
        "model": None,
        "optimizer": None,
        "transform": None,
    }


def test_bad_input_and_dry_runs_write_nothing(tmp_path):
    project = Project(tmp_path)
    refused = project.run("-m", *QUICK, "batch_size=8,2O", "--json", code=2)
    assert (refused.stdout, refused.stderr.count("\n")) == ("", 1)
    assert "Did you mean show" in project.run("shwo", code=2).stderr
    assert "no sweeps" in project.run("show", code=2).stderr
    assert len(project.json("experiment=augmentation", "dry_run=true")["trials"]) == 15
    assert "2 cells × 3 rounds" in project.run("seed=1,2", "dry_run=true").stdout
    assert "batch_size: 8" in project.run("--cfg", "job", "batch_size=8").stdout
    assert list(tmp_path.iterdir()) == []


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    names = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    return done.stdout, names


def test_help_is_about_bench_and_imports_nothing_heavy():
    text, modules = imported_by("-m", "bench", "--help")
    assert all(word in text for word in (*COMMANDS, "dali-gpu", "resnet50", "augmentation"))
    assert "bench" in modules
    assert not modules & {"hydra", "mlflow", "torch", "numpy", "rich"}


def test_other_hydra_apps_do_not_pay_for_our_plugins():
    _, modules = imported_by("-c", "from hydra.core.plugins import Plugins; Plugins.instance()")
    assert "hydra" in modules and "bench" not in modules


def test_doctor_says_what_is_missing_and_how_to_get_it(project):
    lacking = {"prelude": project.hiding("nvidia.dali", "tensorflow", "torch", "torchvision")}
    broken = {"CUDA_VISIBLE_DEVICES": "", "MLFLOW_TRACKING_URI": "localhost:5000"}
    found = project.json(*DOCTOR, env=broken, **lacking)
    assert "no address of a tracking store" in found["checks"][0]["problem"]
    options = {row["option"]: row for row in found["options"]}
    assert options["loader=fast-cpu"]["available"]
    assert "pip install nvidia-dali" in options["loader=dali-cpu"]["reason"]
    assert "CUDA_VISIBLE_DEVICES" in options["device=cuda"]["reason"]
    skipped = project.run(*QUICK, "loader=dali-cpu", code=1, **lacking)
    assert "pip install nvidia-dali" in skipped.stdout
