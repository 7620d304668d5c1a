"""Disks, memory, networks and trials that misbehave end in a result or in their cause."""

import contextlib
import json
import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from bench.core.spec import LONG_LOG_BYTES
from faults import mounted
from s3_server import BUCKET, proxy
from support import QUICK, SMALL_DATA, STORED, codes, statuses, wait_for
from trainer import POINTS, hooks, ran

ONCE = ["sweep.rounds=1", "sweep.order=interleave"]


def test_a_full_disk_halts_the_sweep_and_resume_finishes_it(project):
    outputs = project.path / "outputs"
    with mounted("-t", "tmpfs", "-o", "size=8m", "small", outputs) as (prelude, root):
        shutil.copy(outputs / "mlflow.db", f"{root}{outputs}")
        project.hold()
        faults = "+loader.options.fault=none,wait,leak"
        sweep = project.start(*QUICK, *ONCE, faults, "measure.steps=100", "--json", prelude=prelude)
        project.await_held()
        filler = Path(f"{root}{outputs}/filler")
        with contextlib.suppress(OSError):
            filler.write_bytes(bytes(9 << 20))
        project.release()
        printed, said = sweep.communicate(timeout=100)
        assert sweep.returncode == 1 and "The disk is full" in said and "Traceback" not in said
        halted = json.loads(printed)
        assert statuses(halted) == ["finished", "interrupted", "pending"]
        assert "The disk is full" in project.run("resume", code=1, prelude=prelude).stderr

        filler.unlink()
        whole = project.json("resume", prelude=prelude)
        assert statuses(whole) == ["finished"] * 3 and whole["trials"][0] == halted["trials"][0]
        assert project.json("list", prelude=prelude)["sweeps"][0]["uploaded"]


def test_read_only_outputs_can_be_read_and_refuse_a_sweep_at_once(project):
    outputs = project.path / "outputs"
    shutil.copytree(STORED / "sweep-1", outputs / "sweeps/20261225-000000-stored")
    with mounted("--bind", "-o", "ro", outputs, outputs) as (prelude, _):
        said = project.run("dataset.count=999999", code=2, prelude=prelude).stderr
        assert "Read-only file system" in said and "BENCH_OUTPUTS" in said
        assert set(statuses(project.json("show", prelude=prelude))) == {"finished"}
        assert "Read-only file system" in project.run("resume", code=2, prelude=prelude).stderr


def test_too_little_shared_memory_is_named(project):
    words = [*SMALL_DATA, *ONCE, "task=load", "loader.workers=1", "timeout=100"]
    with mounted("-t", "tmpfs", "-o", "size=2m", "small", "/dev/shm") as (prelude, _):
        (trial,) = project.json(*words, code=1, prelude=prelude)["trials"]
    assert "Shared memory (/dev/shm), of 2 MB, is too small" in trial["reason"]


@pytest.mark.parametrize("loader", [[], ["framework=mxnet", "loader=gluon", "model=small-cnn"]])
def test_a_killed_loader_worker_is_named_without_waiting_for_the_timeout(project, loader):
    words = [*SMALL_DATA, *ONCE, *loader, "image_size=32", "loader.workers=1", "timeout=3000"]
    words += ["measure.seconds=3000", "--json", *["task=load"] * (not loader)]
    sweep = project.start(*words)

    def in_window():
        assert sweep.poll() is None, sweep.communicate()
        journals = project.path.glob("outputs/sweeps/*/trials/0000/journal.jsonl")
        return any('"event":"steps"' in journal.read_text() for journal in journals)

    wait_for(in_window, 200)
    (supervisor,) = (
        process
        for process in psutil.process_iter(["cmdline"])
        if f"bench.worker {project.path}/" in " ".join(process.info["cmdline"] or ())
    )
    (worker,) = supervisor.children()[0].children()
    os.kill(worker.pid, signal.SIGKILL)
    (trial,) = json.loads(sweep.communicate(timeout=100)[0])["trials"]
    assert trial["reason"].startswith("A loader worker ")
    assert "samples_per_sec" not in trial["metrics"]


def test_dropped_connections_to_s3_cost_no_sample_or_are_named(project, s3):
    words = [*SMALL_DATA, *ONCE, "dataset.format=tfrecord", "task=load", "measure.epochs=1"]
    words += ["loader=fast-cpu", "image_size=32", f"data_source.uri=s3://{BUCKET}/dropping"]
    with proxy(s3, drop_after=1_000_000) as flaky, proxy(s3, refuses=b".tfrecord") as hopeless:
        cells = [
            f"data_source=file,fastfile,pipe data_source.endpoint={flaky}",
            f"data_source=file data_source.endpoint={hopeless}",
        ]
        *whole, cut = project.json(*words, f"sweep.cells={json.dumps(cells)}", code=1)["trials"]
    assert [trial["metrics"].get("samples") for trial in whole] == [24] * 3, whole
    assert all("connections_dropped" in codes(trial) for trial in whole[::2])
    assert "keeps dropping" in cut["reason"] and "samples_per_sec" not in cut["metrics"]


def test_a_loss_that_becomes_nan_is_warned_of_and_not_reported(tmp_path):
    done = ran(tmp_path, *POINTS, "measure.steps=20", *hooks("Strike", how="spoil", at=7))
    assert "The loss was not finite at step" in done.warnings["loss_not_finite"]
    assert "loss" not in done.metrics and done.metrics["samples"] == 160


def test_a_trial_that_prints_100_mb_keeps_its_log_and_floods_nothing(project):
    done = project.run(*QUICK, *ONCE, "+loader.options.fault=shout", "--json")
    (trial,) = json.loads(done.stdout)["trials"]
    assert "noisy_log" in codes(trial) and len(done.stdout + done.stderr) < 20_000
    (log,) = project.path.glob("outputs/sweeps/*/trials/0000/log.txt")
    (uploaded,) = project.path.glob("outputs/mlartifacts/*/artifacts/log.txt")
    assert log.stat().st_size > 10**8 and uploaded.stat().st_size < LONG_LOG_BYTES + 100
    assert uploaded.read_text().startswith("last words")
    log.unlink()


def test_a_damaged_journal_is_measured_again_and_a_newer_one_is_left_alone(project):
    project.run(*QUICK, *ONCE)
    (journal,) = project.path.glob("outputs/sweeps/*/trials/0000/journal.jsonl")
    sound = journal.read_text()
    journal.write_text(newer := sound.replace('"format":1', '"format":2', 1))
    for command in ("show", "resume", "export"):
        assert "Upgrade bench" in project.run(command, code=2).stderr
    assert journal.read_text() == newer

    journal.write_text(sound.replace('"samples":160', '"samples":168'))
    (damaged,) = project.json("show")["trials"]
    assert (damaged["status"], damaged["metrics"]) == ("failed", {})
    assert project.json("resume")["trials"][0]["metrics"]["samples"] == 160
    assert len(project.runs()) == 2


def test_elsewhere_than_on_linux_what_needs_it_says_so(project):
    prelude = project.at_each_start(
        "import os, platform; platform.system = lambda: 'Darwin'\n"
        "del os.sched_getaffinity, os.sched_setaffinity, os.posix_fadvise"
    )
    cells = json.dumps(["loader=custom data_source.cache=warm,cold", "loader=dali-cpu"])
    words = [*(word for word in QUICK if word != "loader=custom"), *ONCE, "sweep.parallelism=2"]
    done = project.run(*words, f"sweep.cells={cells}", "--json", prelude=prelude)
    warm, *skipped = json.loads(done.stdout)["trials"]
    assert (warm["metrics"]["samples"], warm["environment"]["forked"]) == (160, False)
    assert all("needs Linux, and this is Darwin" in trial["reason"] for trial in skipped)
    assert "bench is made for Linux" in done.stderr and "They run in turn" in done.stderr
