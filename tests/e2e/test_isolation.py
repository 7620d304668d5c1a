"""A trial may die in any way, and takes only itself."""

import json
import signal

import pytest
from PIL import Image

from support import PARTS, QUICK, is_alive, wait_for

CAUSES = {
    "raise": "ValueError: bad [bold]luck[/bold]",
    "segfault": "SIGSEGV",
    "kill": "out of memory",
    "kill_worker": "The worker was killed by SIGKILL",
    "exit": "sys.exit(0)",
    "hard_exit": "exited with code 0",
    "hang": "no progress for 4 s",
}
HARMLESS = ["none", "daemon", "thread"]
ONE_ROUND = [*QUICK, "sweep.rounds=1", "sweep.order=interleave"]


def recorded_pids(project):
    path = project.path / "pids"
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


@pytest.fixture(scope="module")
def faulty(new_project):
    project = new_project()
    faults = f"+loader.options.fault={','.join([*CAUSES, *HARMLESS])}"
    printed = project.run(*ONE_ROUND, faults, "timeout=4", code=1).stdout
    trials = {t["params"]["loader.options.fault"]: t for t in project.json("show")["trials"]}
    return project, printed, trials


def test_each_fault_fails_its_own_trial_with_its_cause_and_log(faulty):
    project, printed, trials = faulty
    for fault, cause in CAUSES.items():
        trial = trials[fault]
        assert trial["status"] == "failed", fault
        assert cause in trial["reason"] and cause in printed
        assert "samples_per_sec" not in trial["metrics"]
        assert "last words" in trial["log_tail"]
        assert project.mlflow().get_run(trial["run_id"]).info.status == "FAILED"
    assert trials["raise"]["log_tail"].count("  File ") == 3  # one of bench's, two of the user's
    assert "in hang" in trials["hang"]["log_tail"]
    assert [trials[fault]["status"] for fault in HARMLESS] == ["finished"] * 3
    pids = recorded_pids(project)
    assert pids and not any(map(is_alive, pids))


def test_nothing_leaks_from_one_trial_to_the_next(project):
    sweep = project.json(*QUICK, "+loader.options.fault=leak", "sweep.rounds=2")
    assert sweep["cells"][0]["n"] == 2


def test_loaders_that_break_the_contract_are_told_how(project):
    factories = ",".join(f"'{PARTS}:{name}'" for name in ("generator", "dictionaries"))
    cells = "[{loader.options.sizes:[]},{loader.options.sizes:[0]}]"
    by_factory = project.json(*ONE_ROUND, f"loader.factory={factories}", code=1)["trials"]
    by_size = project.json(*ONE_ROUND, f"sweep.cells={cells}", code=1)["trials"]
    expected = ["not a generator", "cannot be counted", "no batches", "window is empty"]
    for trial, text in zip([*by_factory, *by_size], expected, strict=True):
        assert trial["status"] == "failed" and text in trial["reason"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_sweep_leaves_no_process_and_resumes_where_it_was(project, how):
    (project.path / "block").touch()
    sweep = project.start(*ONE_ROUND, "+loader.options.fault=none,block,leak", "--json")
    pids = wait_for(lambda: recorded_pids(project))

    # A sweep waits only 3 s for a slow store before it starts a trial.
    wait_for(lambda: project.json("show")["trials"][1]["run_id"])
    running = project.json("show")
    assert [trial["status"] for trial in running["trials"]] == ["finished", "pending", "pending"]
    assert project.mlflow().get_run(running["trials"][1]["run_id"]).info.status == "RUNNING"
    assert "Another process" in project.run("resume", code=2).stderr

    sweep.send_signal(how)
    printed, _ = sweep.communicate(timeout=60)
    wait_for(lambda: not any(map(is_alive, pids)), seconds=20)
    before = project.json("show")
    assert [trial["status"] for trial in before["trials"]] == ["finished", "interrupted", "pending"]
    if how != signal.SIGKILL:
        assert (sweep.returncode, json.loads(printed)["trials"]) == (130, before["trials"])
        assert sorted(run.info.status for run in project.runs()) == ["FINISHED", "KILLED", "KILLED"]

    (project.path / "block").unlink()
    after = project.json("resume", before["sweep_id"][:10])
    assert [trial["status"] for trial in after["trials"]] == ["finished"] * 3
    assert (after["sweep_id"], after["trials"][0]) == (before["sweep_id"], before["trials"][0])
    expected = [after["sweep_id"], *(trial["run_id"] for trial in after["trials"])]
    assert {r.info.run_id: r.info.status for r in project.runs()} == dict.fromkeys(
        expected, "FINISHED"
    )


def test_resume_refuses_a_dataset_that_has_changed(project):
    image = project.path / "data" / "a" / "1.jpg"
    image.parent.mkdir(parents=True)
    Image.new("RGB", (8, 8)).save(image)
    sweep = project.json(*ONE_ROUND, "dataset=folder", "dataset.path=data")
    (project.path / sweep["folder"] / "trials" / "0000" / "journal.jsonl").unlink()
    Image.new("RGB", (80, 80)).save(image)
    assert "have changed" in project.run("resume", code=2).stderr
