"""Paired turns through the real command: who takes them, who does not, and what they leave."""

import itertools
import json
import socket
from pathlib import Path

import psutil
import pytest

from support import codes, is_alive, statuses, wait_for

BUSY = Path(__file__).parents[1] / "busy_loader.py"
ANY = ["dataset=none", "loader=custom", f"loader.factory='{BUSY}:Loader'", "loader.workers=0"]
LOADING = [*ANY, "task=load", "measure.seconds=1.6"]
SCRIPT = """
import mmap, sys, torch

if sys.argv[1] == "writes":
    open("progress.txt", "w").close()
model = torch.nn.Linear(2, 1)
for batch in torch.utils.data.DataLoader(torch.zeros(10**6, 2), 4):
    sum(range(200_000))
    if sys.argv[1] == "faults":
        mmap.mmap(-1, 200 * mmap.PAGESIZE, mmap.MAP_PRIVATE).write(bytes(200 * mmap.PAGESIZE))
    model(batch).sum().backward()
"""


def journals(sweep):
    """With those of attempts that were measured again, as noise may bring about."""
    for path in Path(sweep["folder"]).glob("trials/**/journal.jsonl"):
        yield list(map(json.loads, path.read_text().splitlines()))


def in_turns(sweep):
    """Of each attempt that took some: its events by kind, its metrics and its phases by name."""
    for events in journals(sweep):
        by_kind = {event["event"]: event for event in events}
        if by_kind.get("turns", {}).get("count", 0) >= 3:
            metrics = {}
            for event in events:
                metrics |= event["values"] if event["event"] == "metrics" else {}
            phases = {e["name"]: e for e in events if e["event"] == "phase"}
            yield by_kind, metrics, phases


def stopped_in_window(phases):
    return phases["pause"]["stopped_sec"] - phases["window"].get("stopped_sec", 0)


def own_seconds_in_window(phases):
    return phases["pause"]["time"] - phases["window"]["time"] - stopped_in_window(phases)


def reasons(sweep):
    return {t["cell"].rpartition("=")[2]: (t["turns"] or {}).get("reason") for t in sweep["trials"]}


def test_cells_take_turns_and_the_stops_are_left_out(project):
    kinds = "+loader.options.kind=busy,reports_late"
    sweep = project.json(*LOADING, kinds, "sweep.rounds=2", "cost.usd_per_hour=3600")
    assert set(statuses(sweep)) == {"finished"}
    assert "shared_machine" not in codes(sweep)
    assert not any("paused" in codes(trial) for trial in sweep["trials"])
    takers = [
        pid for pid, _ in itertools.groupby((project.path / "batches.txt").read_text().split())
    ]
    assert len(takers) > 2 * len(set(takers))
    found = list(in_turns(sweep))
    assert len(found) >= 2 and any("unbroken_ratio" in events["turns"] for events, _, _ in found)
    for events, metrics, phases in found:
        assert metrics["window_sec"] == pytest.approx(own_seconds_in_window(phases), abs=0.15)
        assert metrics["trial_cores"] < 1.2
        opened, closed = phases["window"]["time"], phases["pause"]["time"]
        last_point = events["steps"]["points"][-1]["time"]
        assert opened + stopped_in_window(phases) < last_point < closed + 0.1
        stopped = events["turns"]["stopped_sec"]
        assert stopped == pytest.approx(phases["finish"]["stopped_sec"], abs=0.15)
        lasted = events["end"]["time"] - phases["setup"]["time"] - stopped
        assert metrics["cost_usd"] < lasted + metrics["setup_sec"] + 1
    assert len(project.runs()) == 5


def test_an_emulated_step_gains_nothing_from_a_stop(project):
    steps = ["device=emulated", "device.step_ms=70,80", "+loader.options.kind=instant"]
    sweep = project.json(*ANY, *steps, "measure.seconds=1.5", "sweep.rounds=1")
    found = list(in_turns(sweep))
    assert len(found) == 2
    for events, metrics, _ in found:
        step_ms = events["header"]["spec"]["config"]["device"]["step_ms"]
        assert 1000 * metrics["window_sec"] >= 0.995 * step_ms * metrics["steps"]


def test_a_trial_that_waits_is_never_stopped(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = f"+loader.options.port={server.getsockname()[1]}"
        # The last has nobody to take turns with, and so is not asked.
        kinds = "+loader.options.kind=sleeps,waits,connects,busy"
        seed = next(seed for seed in range(99) if _order(seed, 4)[-1] == 3)
        sweep = project.json(*LOADING, kinds, port, "sweep.rounds=1", f"sweep.seed={seed}")
    found = reasons(sweep)
    assert "it slept" in found["sleeps"] and "network connection" in found["connects"]
    assert "idle at times" in found["waits"] and found["busy"] is None
    assert not any((trial["turns"] or {}).get("stopped_sec") for trial in sweep["trials"])
    assert any("kind=sleeps ran without taking turns" in limit for limit in sweep["limits"])


def _order(seed, cells):
    from bench.sweep.plan.grid import schedule
    from bench.sweep.plan.schema import SweepConfig

    return [cell for cell, _ in schedule(cells, SweepConfig(rounds=1, seed=seed))]


def test_a_loop_that_spins_until_a_time_of_day_is_measured_again(project):
    words = ["+loader.options.kind=spins", "label=a,b,c", "sweep.rounds=1"]
    sweep = project.json(*LOADING, *words)
    assert set(statuses(sweep)) == {"finished"}
    again = [t for t in sweep["trials"] if "in an unbroken stretch" in t["turns"].get("reason", "")]
    assert again and all(trial["metrics"]["samples_per_sec"] < 8.3 for trial in again)
    assert len(project.runs()) == 4


def test_a_trial_that_clashes_with_a_stopped_one_runs_again_alone(project):
    sweep = project.json(*LOADING, "+loader.options.kind=locks", "label=a,b", "sweep.rounds=1")
    assert statuses(sweep) == ["finished"] * 2
    assert "failed while other cells were alive" in sweep["trials"][1]["turns"]["reason"]


def test_without_memory_for_two_they_run_one_at_a_time(project):
    little = "import bench.executors.local.turns as t; t.available_mb = lambda: 1"
    sweep = project.json(*LOADING, "label=a,b", "sweep.rounds=1", prelude=little)
    assert statuses(sweep) == ["finished"] * 2 and not list(in_turns(sweep))
    assert "no memory" in sweep["trials"][0]["turns"]["reason"]


def test_a_stopped_trial_does_not_time_out(project):
    sweep = project.json(*LOADING, "label=range(5)", "timeout=5", "sweep.rounds=1")
    assert max(events["turns"]["stopped_sec"] for events, _, _ in in_turns(sweep)) > 5
    assert not any(events[-1]["status"] == "failed" for events in journals(sweep))


@pytest.mark.parametrize("victim", ["controller", "supervisor"])
def test_a_kill_leaves_no_stopped_process(project, victim):
    command = project.start(*ANY, "task=load", "measure.seconds=600", "label=a,b")
    log = project.path / "batches.txt"

    def stopped_trial():
        pids = set(map(int, log.read_text().split("\n")[:-1])) if log.exists() else set()
        found = [psutil.Process(pid) for pid in pids if is_alive(pid)]
        return len(found) == 2 and [p for p in found if p.status() == psutil.STATUS_STOPPED]

    trial = wait_for(stopped_trial)[0]
    pids = set(map(int, log.read_text().split("\n")[:-1]))
    if victim == "supervisor":
        trial.parent().kill()
        wait_for(lambda: not is_alive(trial.pid))
        command.terminate()
    else:
        command.kill()
    wait_for(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("words", [["sweep.turns=false"], ["sweep.order=interleave"]])
def test_turns_can_be_declined(project, words):
    sweep = project.json(*LOADING, "label=a,b", "sweep.rounds=1", *words)
    assert [trial["turns"] for trial in sweep["trials"]] == [None, None]


def test_scripts_take_turns_unless_they_write_files(project):
    (project.path / "train.py").write_text(SCRIPT)
    seed = next(seed for seed in range(99) if _order(seed, 3)[0] == 0)
    words = ["args.kind=writes,a,b", "measure.seconds=1.5", "sweep.rounds=1", f"sweep.seed={seed}"]
    done = project.run(*words, "--json", "--", "python", "train.py", "{kind}")
    sweep = json.loads(done.stdout)
    assert "writes files" in reasons(sweep)["writes"]
    found = list(in_turns(sweep))
    assert len(found) == 2
    for _, metrics, phases in found:
        assert 1.5 <= metrics["window_sec"] < own_seconds_in_window(phases) + 0.1


def test_under_a_gate_scripts_start_together_and_warm_up_alone(project):
    (project.path / "train.py").write_text(SCRIPT)
    words = ["args.kind=faults,a", "measure.seconds=1", "sweep.rounds=3"]
    cores = "import bench.executors.local.turns as t; t.whole_cores = lambda: 2"
    command = ["--json", "--", "python", "train.py", "{kind}"]
    done = project.run(*words, "sweep.fail_if_slower=99%", *command, prelude=cores)
    rounds = {}
    for events, metrics, phases in in_turns(json.loads(done.stdout)):
        spec = events["header"]["spec"]
        times = {name: phase["time"] for name, phase in phases.items()}
        rounds.setdefault(spec["round"], []).append((times, events))
        faults_a_step = metrics["page_fault_rate"] / metrics["steps_per_sec"]
        assert (faults_a_step > 100) == (spec["axes"]["args.kind"] == "faults")
    together = []
    for number, pair in rounds.items():
        if len(pair) == 2:
            (first, _), (second, _) = sorted(pair, key=lambda each: each[0]["window"])
            if second["setup"] < first["warmup"]:
                together.append(number)
                assert second["warmup"] < first["window"]
            for _, events in pair:
                assert events["steps"]["points"][0]["time"] > second["window"]
    assert together and 0 not in together
