"""`code.rev`, the gate, `bisect` and `history`, through the real command."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml

from bench.host.folders import cache_root
from manual import PAGES, ROOT, commands_in
from repositories import OWN_LOADER, Repository
from support import codes, statuses, wait_for

GATE = [*OWN_LOADER, "sweep.fail_if_slower=50%"]
ONCE = [*OWN_LOADER, "sweep.rounds=1"]


@pytest.fixture
def repository(project):
    return Repository(project.path)


def batch_sizes(sweep):
    return [cell["metrics"]["samples"] / cell["metrics"]["steps"] for cell in sweep["cells"]]


def test_each_cell_runs_its_own_commit_and_the_repository_is_only_read(project, repository):
    # As an editable install would, PYTHONPATH leads to the working tree.
    first = repository.commit_pace(8, file="src/pace.py")
    reading = "SAMPLES *= int(open('data/factor').read())"
    second = repository.commit_pace(4, file="src/pace.py", more=reading)
    repository.write({"src/pace.py": "MS, SAMPLES, MB = 20, 5, 1", "data/factor": "3"})
    repository.git("add", "src")
    before = repository.state()
    hook = {"PYTHONPATH": f"{project.path}/src", "GIT_INDEX_FILE": f"{project.path}/.git/index"}
    sweep = project.json("code.rev=HEAD~1,main,worktree", *ONCE, env=hook)
    assert batch_sizes(sweep) == [8, 12, 5]
    trials = sorted(sweep["trials"], key=lambda trial: trial["metrics"]["samples"])
    assert [trial["params"]["code.commit"] for trial in trials] == [second, first, second]
    assert repository.state() == before

    # A rerun takes the commits, whatever their names mean by now, and makes the checkouts again.
    repository.git("commit", "-qm", "Another")
    for checkout in cache_root().glob("checkout-*"):
        shutil.rmtree(checkout)
    assert "uncommitted" in project.run("rerun", "latest", "--yes", code=2).stderr
    assert batch_sizes(project.json("rerun", trials[1]["run_id"], "--yes", env=hook)) == [8]


def test_the_gate_and_its_comment(project, repository):
    repository.commit_pace(64)
    repository.commit_pace(4, mb=200)
    failed = project.json("code.rev=HEAD^,HEAD", *GATE, code=1)
    assert failed["gate"] == failed["cells"][1]["comparison"]["gate"] == "failed"
    comment = project.run("report", "--format=md").stdout
    assert comment.startswith("**Failed: code.rev=HEAD is more than 50% slower.**")
    for part in ("ms a step", "peak memory", "pace.py", failed["sweep_id"], "=HEAD^,HEAD'"):
        assert part in comment
    assert len(comment.splitlines()) < 35

    memory = [*GATE, "sweep.metric=memory"]
    passed = project.json("code.rev=HEAD,HEAD^", *memory)
    found = passed["cells"][1]["comparison"]
    assert (passed["metric"], passed["gate"], found["verdict"]) == (
        "peak_rss_mb",
        "passed",
        "lower",
    )
    assert "peak_rss_mb" in project.run("report", "-o", "page.html").stdout
    ids = [trial["run_id"] for trial in sorted(failed["trials"][:2], key=lambda t: t["cell"])]
    compared = project.run("compare", *ids, "--format=md").stdout
    assert "| samples a step |" in compared and ids[0] in compared


def test_a_head_that_crashes_fails_and_a_base_that_crashes_cannot_tell(project, repository):
    repository.commit_pace(8)
    repository.commit({"loader.py": "def build(:"})
    head = project.json("code.rev=HEAD^,HEAD", *GATE, code=1)
    assert sorted(statuses(head)) == ["failed", "finished"] and "does not run" in head["answer"]
    assert project.json("code.rev=HEAD,HEAD^", *GATE, code=3)["gate"] == "unsure"


def test_code_that_comes_from_elsewhere_gets_no_verdict(project, repository, tmp_path):
    repository.commit_pace(8, file="src/pace/__init__.py")
    repository.commit_pace(4, file="src/pace/__init__.py")
    shutil.copytree(project.path / "src", installed := tmp_path / "site-packages")
    sweep = project.json("code.rev=HEAD^,HEAD", *GATE, env={"PYTHONPATH": str(installed)}, code=3)
    withheld = sweep["cells"][1]["comparison"]["withheld"]
    assert withheld["code"] == "wrong_checkout" and "env.paths=[src]" in withheld["message"]
    advised = ["code.rev=HEAD^,HEAD", *ONCE, "env.paths=[src]"]
    assert batch_sizes(project.json(*advised, env={"PYTHONPATH": str(installed)})) == [8, 4]


SCRIPT = """
import pathlib, torch, pace
pathlib.Path("data/last.ckpt").write_text("x")
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for batch in torch.utils.data.DataLoader(torch.ones(10**6, 2), pace.SAMPLES):
    model(batch).sum().backward()
    optimizer.step()
"""
# What setuptools leaves for `pip install -e`, if the package's folder has another name.
FINDER = """
import importlib.util, sys
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {file!r}) if name == "pace" else None
sys.meta_path.append(Finder)
"""


def test_an_untracked_script_imports_an_editable_package_from_each_commit(project, repository):
    for samples in (8, 4):
        repository.commit_pace(samples, file="lib/__init__.py")
    repository.write({"train.py": SCRIPT, "data/list": ""})
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", project.path / "env"], check=True
    )
    (site,) = project.path.glob("env/lib/*/site-packages")
    (site / "finder.py").write_text(FINDER.format(file=f"{project.path}/lib/__init__.py"))
    (site / "own.pth").write_text(f"{sysconfig.get_path('purelib')}\nimport finder")
    before = {file: mark for file, mark in repository.state().items() if site not in file.parents}
    words = ["code.rev=HEAD^,HEAD", "sweep.rounds=1", "measure.steps=10", "--json"]
    done = project.run(*words, "--", "env/bin/python", f"{project.path}/train.py")
    sweep = yaml.safe_load(done.stdout)
    assert batch_sizes(sweep) == [8, 4]
    assert "untracked_code" in codes(sweep["trials"][0])
    assert {f: mark for f, mark in repository.state().items() if site not in f.parents} == before


def test_bisect_skips_what_does_not_run_and_goes_on_after_a_kill(project, repository):
    good = repository.commit_pace(64)
    repository.commit_pace(64)
    repository.commit({"pace.py": "raise ImportError"})
    parent = repository.commit_pace(64)
    slow = repository.commit_pace(2, message="Use <b>small</b> batches")
    before, words = repository.state(), ["bisect", good, "HEAD", *OWN_LOADER]
    killed = project.start(*words)
    wait_for(lambda: len(list(project.path.glob("outputs/sweeps/*/sweep.json"))) > 1)
    killed.kill()
    killed.communicate()
    found = project.json(*words)
    assert (found["first_slow"], found["outcome"]) == (slow, "found")
    assert [step["skipped"] for step in found["steps"]].count(True) == 1
    assert (found["steps"][-1]["baseline"], found["steps"][-1]["commit"]) == (parent, slow)
    assert len(project.json("list")["sweeps"]) == len(found["steps"])
    assert repository.state() == before

    (series,) = project.json("history", "-o", "history.html")["series"]
    assert [point["step"] for point in series["points"]] == [None, None, None, "slower"]
    assert [point["commit"] for point in series["points"]][2:] == [parent, slow]
    page = (project.path / "history.html").read_text()
    assert "<svg" in page and "&lt;b&gt;small" in page
    elsewhere = {"BENCH_OUTPUTS": str(project.path / "other")}
    uri = f"--tracking-uri=sqlite:///{project.path}/outputs/mlflow.db"
    assert project.json("history", uri, env=elsewhere)["series"] == [series]


def test_the_workflow_passes_actionlint_and_runs_the_walkthroughs_gate(project, repository):
    file = ROOT / "examples/speed-gate.yml"
    subprocess.run(["actionlint", file], check=True)
    text = file.read_text()
    workflow = yaml.safe_load(text)
    assert workflow[True] == "pull_request" and workflow["permissions"] == {"contents": "read"}
    assert "secrets" not in str(workflow)
    (step,) = (s["run"] for s in workflow["jobs"]["gate"]["steps"] if s.get("name") == "Measure")
    gate = commands_in(PAGES[ROOT / "docs/regressions.md"])[0]
    assert all(word in step for word in gate[1:])
    repository.commit_pace(64)
    repository.commit_pace(2)
    summary = project.path / "summary.md"
    done = subprocess.run(
        ["bash", "-ec", step.replace("-- python train.py", " ".join(OWN_LOADER))],
        cwd=project.path,
        env=os.environ | {"GITHUB_STEP_SUMMARY": str(summary)},
        check=False,
    )
    assert done.returncode == 1 and Path(summary).read_text().startswith("**Failed")
