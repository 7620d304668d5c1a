"""A round in one job, and jobs that end before their trials do."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from standin import ON_STANDIN
from support import QUICK, codes, statuses, wait_for

PACKED = [*QUICK, *ON_STANDIN, "sagemaker.pack=round", "cost.usd_per_hour=3600"]
IN_ORDER = ["sweep.order=interleave", "sweep.rounds=1"]


def three_cells(steps_of_second, third=""):
    each = ["label=a measure.steps=5", f"label=b measure.steps={steps_of_second}"]
    each.append(f"label=c measure.steps=5 {third}")
    # The command line would win over the cells.
    words = [word for word in PACKED if not word.startswith("measure.steps")]
    return [*words, f"sweep.cells={json.dumps(each)}"]


SECOND_IS_ENDLESS = [*three_cells(1000000), *IN_ORDER]


def has_started(job, folder):
    return (job.folder / "ml/code" / folder / "journal.jsonl").exists()


def test_a_round_is_one_job_whose_trials_are_paired_and_share_its_cost(project, aws):
    cells = three_cells(400, "+loader.options.fault=segfault")
    result = project.json(*cells, "sweep.rounds=2", "sweep.parallelism=2", code=1)
    assert len(aws.jobs) == 2
    for number, job in enumerate(aws.jobs.values()):
        trials = {t["params"]["label"]: t for t in result["trials"] if t["round"] == number}
        assert [trials[label]["status"] for label in "abc"] == ["finished", "finished", "failed"]
        assert {trial["environment"]["host"] for trial in trials.values()} == {job.name}
        a, b, _ = (trials[label]["metrics"] for label in "abc")
        billed = job.describe()["BillableTimeInSeconds"]
        assert sum(trial["metrics"]["cost_usd"] for trial in trials.values()) == pytest.approx(
            billed
        )
        seconds = {n: float(path.read_text()) for n, path in own_seconds(job, trials).items()}
        assert (a["steps"], b["steps"]) == (5, 400)
        assert b["cost_usd"] - a["cost_usd"] == pytest.approx(seconds["b"] - seconds["a"])
        # A job of its own would not share the start-up.
        alone = billed - seconds["b"] - seconds["c"]
        assert a["cost_overhead_usd"] == pytest.approx(alone - a["window_sec"])
        assert a["job_image_sec"] == pytest.approx(job.seconds["Image"], abs=1e-4)
        parts = ("job_downloading_sec", "setup_sec", "warmup_sec", "window_sec", "loader_setup_sec")
        assert a["total_sec"] == pytest.approx(sum(a.get(part, 0) for part in parts))
    assert result["cells"][1]["comparison"]["method"] == "paired"
    assert "Billed for the 2 jobs" in project.run("show").stdout


def own_seconds(job, trials):
    first = min(trial["index"] for trial in trials.values())
    folders = {
        n: "trial" if t["index"] == first else f"trial-{t['index']:04d}" for n, t in trials.items()
    }
    return {label: job.folder / "ml/code" / name / "seconds.txt" for label, name in folders.items()}


def test_a_job_that_dies_spares_the_trials_before_and_after(project, aws):
    controller = project.start(*SECOND_IS_ENDLESS, "--json")
    (job,) = wait_for(aws.running)
    wait_for(lambda: has_started(job, "trial-0001"))
    job.crash.set()
    result = json.loads(controller.communicate(timeout=100)[0])
    assert statuses(result) == ["finished", "failed", "finished"]
    assert "more memory" in result["trials"][1]["reason"]
    assert [name[-6:] for name in aws.jobs] == ["0000-0", "0002-1"]


def test_a_stopped_job_sends_what_it_has_and_a_resume_pays_only_for_the_rest(project, aws):
    controller = project.start(*SECOND_IS_ENDLESS)
    (job,) = wait_for(aws.running)
    wait_for(lambda: has_started(job, "trial-0001"))
    controller.kill()
    controller.wait()
    assert "1 SageMaker job" in project.run("show").stdout
    assert project.json("stop")["stopped_jobs"] == [job.name]
    wait_for(lambda: job.status == "Stopped")
    # It ended by itself, and was not killed when its grace was over.
    assert job.containers[0].returncode == 0
    (spec,) = project.path.glob("outputs/sweeps/*/trials/0001/spec.json")
    spec.write_text(spec.read_text().replace('"steps": 1000000', '"steps": 5'))
    result = project.json("resume")
    assert statuses(result) == ["finished"] * 3
    assert [trial["job"]["name"][-6:] for trial in result["trials"]] == [
        "0000-0",
        "0001-1",
        "0001-1",
    ]


def test_the_cap_counts_jobs(project, aws):
    # At a dollar a second, a job's worst case is its limit and 180 s of grace.
    words = [*PACKED, "label=a,b,c,d", "sagemaker.max_run_sec=820", "sagemaker.max_cost_usd=2999"]
    assert "would cost $3000.00" in project.run(*words, code=2).stderr


SCRIPT = """
import os, pathlib, sys, torch
assert not os.path.exists("last.ckpt") and list(pathlib.Path(sys.argv[1]).glob("train/*/*.jpg"))
pathlib.Path("last.ckpt").write_text("x")
print("epoch 1 of the script", flush=True)
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
while True:
    for batch in torch.utils.data.DataLoader(torch.ones(4000, 2), int(sys.argv[2])):
        model(batch).sum().backward()
        optimizer.step()
"""


def test_a_users_script_runs_packed_and_no_trial_sees_anothers_files(project, aws):
    (project.path / "train.py").write_text(SCRIPT)
    words = [
        *ON_STANDIN,
        "sagemaker.pack=round",
        "args.batch=2,8",
        "measure.seconds=0.5",
        *IN_ORDER,
    ]
    words += ["dataset.count=24", "dataset.classes=3", "--json"]
    result = json.loads(project.run(*words, "--", "python", "train.py", "{data}", "{batch}").stdout)
    sizes = [t["metrics"]["samples"] / t["metrics"]["steps"] for t in result["trials"]]
    (job,) = aws.jobs.values()
    assert sizes == [2, 8] and job.log.count("epoch 1 of the script") == 2


def test_requirements_are_installed_although_the_image_has_them(project, aws):
    """The toolkit puts the image's packages on PYTHONPATH, where pip takes them for installed."""
    shutil.copytree(Path(sys.prefix, "wheels"), aws.folder / "wheels")
    aws.redirects_pip = False
    (trial,) = project.json(*QUICK, *ON_STANDIN, *IN_ORDER, "env.requirements=[pillow]")["trials"]
    assert trial["status"] == "finished" and "torch" not in trial["environment"]["installed"]


def test_a_job_needs_no_package_index_on_an_image_without_nvml(project, aws, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "image"], check=True)
    ours, (theirs,) = (
        Path(sysconfig.get_path("purelib")),
        tmp_path.glob("image/lib/*/site-packages"),
    )
    for path in ours.iterdir():
        if not re.search("pynvml|nvidia_ml|bench", path.name):
            (theirs / path.name).symlink_to(path)
    aws.python = str(tmp_path / "image/bin/python")
    assert statuses(project.json(*QUICK, *ON_STANDIN, *IN_ORDER)) == ["finished"]


def test_a_download_that_nobody_saw_end_is_not_mixed_with_the_image(project, aws):
    aws.faults, aws.most_image_seconds = ["hold"], 0
    controller = project.start(*QUICK, *ON_STANDIN, *IN_ORDER)
    (job,) = wait_for(aws.running)
    controller.kill()
    job.fault = None
    wait_for(lambda: job.status == "Completed")
    (trial,) = project.json("resume")["trials"]
    assert "download_unknown" in codes(trial) and "samples_per_sec" in trial["metrics"]
    assert not {"total_sec", "job_downloading_sec", "job_image_sec"} & set(trial["metrics"])
