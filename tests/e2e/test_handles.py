"""What `submit` gives: handles that wait, pause, resume and stop, against real processes."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from bench.core.errors import InputError
from bench.core.events import SystemSample, Warned
from bench.core.journal import JournalReader
from bench.executors.base import executor_for
from bench.sweep.store.create import create_sweep
from bench.sweep.store.datasets import Datasets
from standin import ON_STANDIN
from support import QUICK, is_alive, planned, wait_for

# It delivers while `hold` exists, and has a child that has left its process group.
LOADER = """
import os, subprocess, sys, time
from pathlib import Path

import numpy as np


class Loader:
    def __init__(self, context):
        code = "import time; time.sleep(600)"
        child = subprocess.Popen([sys.executable, "-c", code], start_new_session=True)
        Path(f"pids/{os.getpid()}-{child.pid}").touch()

    def __iter__(self):
        for _ in range(10**6):
            yield np.ones((2, 4), np.float32), np.zeros(2, np.int64)
            with open("batches", "a") as file:
                file.write(".")
            time.sleep(600 if Path("hang").exists() else 0.01)
            if not Path("hold").exists():
                return
"""
HELD = [*QUICK, "loader.factory=held.py:Loader", "measure.steps=null", "measure.epochs=1"]
BOTH_WAYS = pytest.mark.parametrize("process", ["process=auto", "process=fresh"])
CONTROLLER = """
import sys, time, types
from pathlib import Path

from bench.executors.base import executor_for
from bench.sweep.store.sweep_folder import SweepFolder

sweep = SweepFolder(Path(sys.argv[1]))
executor = executor_for(sweep.manifest.launcher, print)
with executor.attach(sweep, types.SimpleNamespace(started=print, ended=print)):
    handle = executor.submit(sweep.trial(0))
    input()
    handle.pause()
    time.sleep(600)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("held.py").write_text(LOADER)
    Path("pids").mkdir()
    Path("hold").touch()
    Path("batches").touch()


class Observer:
    def __init__(self):
        self.calls = []

    def say(self, message):
        print(message)

    def started(self, index):
        self.calls.append(("started", index))

    def ended(self, index):
        self.calls.append(("ended", index))


def new_sweep(*overrides):
    return create_sweep(planned("sweep.rounds=1", *overrides), [None], Datasets(print), print)


@contextlib.contextmanager
def submitted(sweep):
    """The executor, and a handle for each trial."""
    executor = executor_for(sweep.manifest.launcher, print)
    with contextlib.ExitStack() as stack:
        stack.callback(executor.close)
        stack.enter_context(executor.attach(sweep, Observer()))
        handles = [executor.submit(sweep.trial(index)) for index in sweep.indices]
        for handle in handles:
            stack.callback(handle.stop)
        yield executor, *handles


def batches():
    return Path("batches").stat().st_size


def await_batches():
    before = batches()
    wait_for(lambda: batches() > before + 20)


def pids():
    return [int(pid) for path in Path("pids").iterdir() for pid in path.name.split("-")]


def stopped():
    return [psutil.Process(pid).status() == psutil.STATUS_STOPPED for pid in pids()]


def events(sweep, kind):
    return [e for e in JournalReader(sweep.trial(0).journal).events() if isinstance(e, kind)]


def pause_warnings(sweep):
    return [event for event in events(sweep, Warned) if event.code == "paused"]


@BOTH_WAYS
def test_a_pause_stops_every_process_and_does_not_count_against_the_timeout(process):
    sweep = new_sweep(*HELD, process, "timeout=5")
    with submitted(sweep) as (executor, handle):
        assert executor.can_pause
        await_batches()
        handle.pause()
        handle.pause()
        assert len(pids()) >= 2 and all(stopped())
        before = batches(), len(events(sweep, SystemSample))
        assert not handle.wait(7)
        assert (batches(), len(events(sweep, SystemSample))) == before
        handle.resume()
        assert not any(stopped())
        await_batches()
        handle.pause()
        handle.resume()
        Path("hold").unlink()
        assert handle.wait()
        handle.pause()
    result = sweep.read_trial(0)
    assert (result.status, result.environment["forked"]) == ("finished", process == "process=auto")
    (warning,) = pause_warnings(sweep)
    assert "not corrected" in warning.message
    assert executor.observer.calls == [("started", 0), ("ended", 0)]
    assert not any(map(is_alive, pids()))


def test_a_hang_is_still_found_after_a_pause():
    sweep = new_sweep(*HELD, "timeout=5")
    with submitted(sweep) as (_, handle):
        await_batches()
        Path("hang").touch()
        handle.pause()
        handle.resume()
        assert handle.wait(100)
    assert "no progress for 5 s" in sweep.read_trial(0).reason


def test_paused_ranks_are_not_taken_to_hang():
    sweep = new_sweep(*HELD, "device.count=2", "timeout=10")
    with submitted(sweep) as (_, handle):
        await_batches()
        handle.pause()
        assert len(pids()) >= 4 and all(stopped())
        time.sleep(12)
        handle.resume()
        await_batches()
        Path("hold").unlink()
        assert handle.wait(100)
    assert sweep.status(0) == "finished", sweep.read_trial(0).reason


def test_one_trial_runs_while_another_is_paused():
    sweep = new_sweep(*HELD, "sweep.rounds=2")
    with submitted(sweep) as (_, first, second):
        first.pause()
        await_batches()
        Path("hold").unlink()
        assert second.wait(100) and not first.wait(0)
        first.resume()
        assert first.wait(100)
    assert [sweep.status(index) for index in sweep.indices] == ["finished"] * 2


@BOTH_WAYS
@pytest.mark.parametrize("how", ["handle", "stop file"])
def test_a_trial_that_is_stopped_while_paused_leaves_no_process(process, how):
    sweep = new_sweep(*HELD, process)
    with submitted(sweep) as (_, handle):
        await_batches()
        handle.pause()
        if how == "handle":
            handle.stop()
        else:
            sweep.stop_file.touch()
        assert handle.wait(100)
        assert pids() and not any(map(is_alive, pids()))
    assert sweep.read_trial(0).reason == "The sweep was stopped."


@BOTH_WAYS
def test_a_controller_that_is_killed_during_a_pause_leaves_no_process(process):
    sweep = new_sweep(*HELD, process)
    command = [sys.executable, "-c", CONTROLLER, sweep.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as controller:
        try:
            await_batches()
            controller.stdin.write(b"\n")
            controller.stdin.flush()
            wait_for(lambda: all(stopped()))
            family = [child.pid for child in psutil.Process(controller.pid).children(True)]
        finally:
            controller.kill()
    assert set(pids()) < set(family)
    wait_for(lambda: not any(map(is_alive, family)), seconds=30)
    assert sweep.read_trial(0).reason == "The sweep was stopped."


@BOTH_WAYS
def test_pausing_a_trial_whose_supervisor_has_died_returns(process):
    sweep = new_sweep(*HELD, process)
    with submitted(sweep) as (_, handle):
        await_batches()
        trial, *others = pids()
        os.kill(psutil.Process(trial).ppid(), signal.SIGKILL)
        handle.pause()
        assert handle.wait(100)
    for pid in filter(is_alive, others):  # only a supervisor reaches a detached child
        os.kill(pid, signal.SIGKILL)
    assert "The worker was killed by SIGKILL" in sweep.read_trial(0).reason


def test_a_clusters_trial_cannot_pause_and_can_be_taken_from_the_queue():
    sweep = new_sweep(*QUICK, "hydra/launcher=submitit_local", "sweep.rounds=2")
    with submitted(sweep) as (executor, first, second):
        assert not executor.can_pause and not first.wait(0)
        with pytest.raises(InputError, match="hydra/launcher=local"):
            first.pause()
        first.stop()
        assert second.wait()
    assert [sweep.status(index) for index in sweep.indices] == ["pending", "finished"]


def test_a_sagemaker_job_cannot_pause_and_is_stopped_through_its_handle(aws):
    aws.faults = ["hold"]
    plan = planned(*QUICK, *ON_STANDIN, "sweep.rounds=1", f"sagemaker.role={aws.role_arn}")
    executor_for(plan.launcher, print).preflight(plan, [None])
    sweep = create_sweep(plan, [None], Datasets(print), print)
    with submitted(sweep) as (executor, handle):
        assert not executor.can_pause and not handle.wait(1)
        (job,) = aws.running()
        with pytest.raises(InputError, match="hydra/launcher=local"):
            handle.pause()
        handle.stop()
        assert (job.status, sweep.status(0)) == ("Stopped", "interrupted")
