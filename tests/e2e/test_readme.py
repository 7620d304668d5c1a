"""The README's commands, run as they stand but for overrides that make them small.

The headline runs in test_install, `ui` in test_ui, and `doctor` in test_commands.
"""

import json
import shutil

from manual import names_under
from readme import CHECK, COMPARE, DIAGNOSE, FORMATS, JOBS, REPORT, TUNE, WORKERS
from support import SMALL_DATA, prepared, statuses

SMALL = ["image_size=32", "batch_size=2", "sweep.rounds=1"]
BRIEF = [*SMALL_DATA, *SMALL, "measure.seconds=0.1", "loader.workers=0"]


def test_sweeps_and_the_commands_that_read_them(project):
    shutil.copytree(prepared().root, project.path / "images")
    at_home = f"import os; os.environ['HOME'] = '{project.path}'"
    workers = project.json(*WORKERS, *SMALL, "measure.steps=2", prelude=at_home)
    formats = project.json(*FORMATS, *BRIEF)
    assert (statuses(workers), statuses(formats)) == (["finished"] * 3, ["finished"] * 2)
    measured = {name for sweep in (workers, formats) for name in sweep["cells"][0]["metrics"]}
    assert measured <= set(names_under("Metrics"))

    assert "is a folder" in project.run(*REPORT, "-o", ".", code=2).stderr
    project.run(*REPORT)
    (report,) = project.path.glob("report-*.html")
    assert "dataset.format=tfrecord" in report.read_text()
    ids = dict(zip("AB", (trial["run_id"] for trial in formats["trials"]), strict=True))
    assert project.json(*(ids.get(word, word) for word in COMPARE), code=3)["gate"] == "unsure"


def test_the_dry_run_of_jobs(project):
    trials = project.json(*JOBS)["trials"]
    requests = [json.loads((project.path / trial["request"]).read_text()) for trial in trials]
    assert {each["InputDataConfig"][0]["InputMode"] for each in requests} == {"File", "FastFile"}


def test_check(project):
    found = project.json(*CHECK, *SMALL_DATA, "image_size=32")["loaders"]
    assert [loader["same_work"] for loader in found] == [True, True]


def test_diagnose(project):
    assert project.json(*DIAGNOSE, *BRIEF)["bottleneck"] in ("compute", "preprocessing", "storage")


def test_tune(project):
    kept = [f"--keep={key}" for key in ("loader", "dataset.format", "loader.prefetch")]
    found = project.json(*TUNE, *BRIEF, *kept, "--budget=1s", "sweep.rounds=2")
    assert set(statuses(found)) == {"finished"} and found["answer"]
