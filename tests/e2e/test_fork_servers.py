"""Trials that are forked from a fork server are like those that start afresh."""

import json
import threading

import pytest

from bench.host.processes import why_unsafe
from bench.workload.preloading import imported_first
from support import QUICK, SMALL_DATA, is_alive, trial_config

WITNESS = """
import json, os, random, sys

import numpy as np
import psutil

seen = {
    "hash": hash("text"),
    "draws": [random.random(), np.random.random()],
    "marked": hasattr(np, "marked"),
    "server": psutil.Process(os.getppid()).ppid(),
    "forked": "bench.worker.fork_server" in sys.orig_argv,
}
np.marked = True
with open("seen.jsonl", "a") as file:
    print(json.dumps(seen), file=file)

def make(context):
    return [(np.zeros((2, 2)), np.zeros(2))]
"""
ANY = [*QUICK, "loader.factory=witness.py:make", "sweep.order=interleave"]


def witnessed(project, *overrides):
    (project.path / "witness.py").write_text(WITNESS)
    command = project.start(*ANY, *overrides)
    said = command.communicate(timeout=200)
    assert command.returncode == 0, said
    return list(map(json.loads, (project.path / "seen.jsonl").read_text().splitlines()))


def test_a_round_shares_a_fork_server_and_inherits_nothing_through_it(project):
    cells = ["determinism=unseeded batch_size=1,2", "seed=5", "seed=5 process=fresh"]
    seen = witnessed(project, f"sweep.cells={json.dumps(cells)}", "sweep.rounds=2")
    one, two, seeded, fresh, next_round, *_ = seen
    assert [trial["forked"] for trial in seen] == [True, True, True, False] * 2
    assert one["server"] == two["server"] not in (seeded["server"], next_round["server"])
    assert not set(one["draws"]) & set(two["draws"])
    assert (seeded["hash"], seeded["draws"]) == (fresh["hash"], fresh["draws"])
    assert not any(trial["marked"] or is_alive(trial["server"]) for trial in seen)


def test_both_ways_give_the_same_weights_and_memory(project):
    small = [*SMALL_DATA, "model=small-cnn", "image_size=32", "batch_size=8", "loader.workers=2"]
    ways = ["process=fresh,auto", "sweep.order=interleave", "sweep.rounds=1"]
    fresh, forked = project.json(*small, "device=cpu", "measure.steps=20", *ways)["trials"]
    assert [trial["environment"]["forked"] for trial in (fresh, forked)] == [False, True]
    assert forked["digest"] == fresh["digest"] is not None
    peaks = [trial["metrics"]["peak_rss_mb"] for trial in (fresh, forked)]
    assert peaks[1] == pytest.approx(peaks[0], rel=0.15)


def test_a_trial_starts_afresh_if_an_import_fails_in_the_fork_server(project):
    (project.path / "own.py").write_text("import numpy.no_such_part\ndef make(context): ...")
    settings = [*QUICK, "loader.factory=own.py:make", "sweep.rounds=1"]
    (trial,) = project.json(*settings, code=1)["trials"]
    assert "No module named 'numpy.no_such_part'" in trial["reason"]
    assert "Started afresh, since an import failed" in trial["log_tail"]


def test_a_process_with_a_thread_is_not_forked():
    release = threading.Event()
    threading.Thread(target=release.wait).start()
    try:
        assert "started threads" in why_unsafe()
    finally:
        release.set()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('"""Mine."""\nimport math, torch\nfrom PIL import Image\n', {"torch", "PIL", "small_cnn"}),
        ("import numpy\nimport mine\nimport torch\n", {"numpy", "small_cnn"}),
        ("import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport torch\n", set()),
    ],
)
def test_nothing_is_imported_before_the_users_code_could_set_it_up(tmp_path, source, expected):
    (tmp_path / "own.py").write_text(f"{source}def make(context): ...")
    own = ["loader=custom", f"loader.factory='{tmp_path}/own.py:make'"]
    modules = imported_first(trial_config(*own, "model=small-cnn", "device=cpu"))
    names = {module.rpartition(".")[2] for module in modules}
    assert names & {"torch", "PIL", "numpy", "small_cnn"} == expected
