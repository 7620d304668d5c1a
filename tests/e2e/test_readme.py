"""The main commands of the README and of --help, with overrides that make them small.

`ui` runs in test_ui, `doctor` in test_commands, and those of a script in test_scripts.
"""

import json
import shutil

import pytest

from manual import PAGES, ROOT, sweeps_in
from readme import HEADLINE, REPORT
from support import SMALL_DATA, prepared, statuses

SMALL = ["image_size=32", "batch_size=2", "sweep.rounds=1"]
BRIEF = [*SMALL_DATA, *SMALL, "measure.seconds=0.1", "loader.workers=0"]
WORKERS = ["-m", "loader.workers=2,4,8", "task=load", "dataset=folder", "dataset.path=~/images"]
FORMATS = ["-m", "dataset.format=files,tfrecord", "data_source=throttled", "device=emulated"]
JOBS = ["-m", "data_source=file,fastfile", "hydra/launcher=sagemaker", "dry_run=true"]
CHECK = ["check", "loader=pytorch-cpu,dali-cpu"]
DIAGNOSE, TUNE = ["diagnose", "model=resnet50"], ["tune", "model=resnet50"]
COMPARE = ["compare", "A", "B", "--fail-if-slower", "5%"]


def test_the_headline(project):
    """Without DALI or a GPU, the cells of dali-gpu are skipped."""
    sweep = project.json(*HEADLINE, *BRIEF)
    assert [cell["n"] for cell in sweep["cells"][:2]] == [1, 1]
    assert set(statuses(sweep)) <= {"finished", "skipped"}
    logged = {run.info.run_id: run.data.metrics for run in project.runs()}
    for trial in sweep["trials"]:
        rate = trial["metrics"].get("samples_per_sec")
        assert logged[trial["run_id"]].get("samples_per_sec") == rate


def test_sweeps_and_the_commands_that_read_them(project):
    shutil.copytree(prepared().root, project.path / "images")
    at_home = f"import os; os.environ['HOME'] = '{project.path}'"
    workers = project.json(*WORKERS, *SMALL, "measure.steps=2", prelude=at_home)
    formats = project.json(*FORMATS, *BRIEF)
    assert (statuses(workers), statuses(formats)) == (["finished"] * 3, ["finished"] * 2)

    assert "is a folder" in project.run(*REPORT, "-o", ".", code=2).stderr
    project.run(*REPORT)
    (report,) = project.path.glob("report-*.html")
    assert ">tfrecord<" in report.read_text()
    ids = dict(zip("AB", (trial["run_id"] for trial in formats["trials"]), strict=True))
    assert project.json(*(ids.get(word, word) for word in COMPARE), code=3)["gate"] == "unsure"


@pytest.mark.heavy
def test_the_dry_run_of_jobs(project):
    trials = project.json(*JOBS)["trials"]
    requests = [json.loads((project.path / trial["request"]).read_text()) for trial in trials]
    assert {each["InputDataConfig"][0]["InputMode"] for each in requests} == {"File", "FastFile"}


@pytest.mark.heavy
def test_check(project):
    found = project.json(*CHECK, *SMALL_DATA, "image_size=32")["loaders"]
    assert [loader["same_work"] for loader in found] == [True, True]


def test_diagnose(project):
    """A CPU takes many times longer to train ResNet-50 on two images than to decode them."""
    found = project.json(*DIAGNOSE, *BRIEF, "device=cpu")
    assert statuses(found) == ["finished"] * 6
    rates = {
        t["params"].get("stage", "all"): t["metrics"]["samples_per_sec"] for t in found["trials"]
    }
    assert (found["bottleneck"], found["samples_per_sec"]) == ("compute", rates["all"])
    assert min(found["capacities"], key=found["capacities"].get) == "compute"
    assert found["capacities"]["compute"] == pytest.approx(rates["step"])
    assert any("compile=" in step["command"] for step in found["next_steps"])


@pytest.mark.heavy
def test_tune(project):
    kept = [f"--keep={key}" for key in ("loader", "dataset.format", "loader.prefetch")]
    found = project.json(*TUNE, *BRIEF, *kept, "--budget=1s", "sweep.rounds=2")
    assert set(statuses(found)) == {"finished"} and found["answer"]


def test_the_example_parts_run_as_the_manual_says(project):
    (project.path / "examples").symlink_to(ROOT / "examples")
    words = sweeps_in(PAGES[ROOT / "docs/own-code.md"])[0]
    short = ["loader=custom", "image_size=32", "measure.steps=2", "sweep.rounds=1"]
    (trial,) = project.json(*words, *SMALL_DATA, *short)["trials"]
    assert (trial["metrics"]["samples"], trial["params"]["model.options.width"]) == (48, 32)
