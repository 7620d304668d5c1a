"""A user's loader is given probe images only on request, since it may cache them."""

import shlex
import shutil
from contextlib import closing

import numpy as np
import pytest

import readers
from bench.executors.local.fork_servers import ForkServers
from bench.sweep.control.precheck import NOT_ASKED, Checker, check_command, was_asked
from bench.sweep.control.tuning import _why_loader_stays
from bench.sweep.store.datasets import Datasets
from support import PLAIN, SMALL_DATA, planned, trial_config

SWEEP = [*SMALL_DATA, "loader=custom", "loader.workers=0", "image_size=32", "task=load"]
SWEEP += [f"loader.factory='{PLAIN}:Honest',mine.py:caching", "measure.steps=1", "sweep.rounds=1"]


@pytest.fixture
def project(project):
    shutil.copy(readers.__file__, project.path / "mine.py")
    return project


def test_a_sweep_leaves_the_real_data_in_the_cache_and_reuses_a_check(project):
    cache = project.path / "cache-train.npy"
    own = {"BENCH_CACHE": str(project.path / "bench-cache")}
    first = project.json(*SWEEP, env=own)
    assert len(np.load(cache)) == 24
    assert [loader["same_work"] for loader in first["loaders"]] == [None, None]
    command = first["loaders"][0]["check_command"]
    assert command in project.run("show").stdout

    cache.unlink()
    checked = project.run(*shlex.split(command)[3:], env=own)
    assert "will be given probe images" in checked.stderr
    assert f"wrote {cache}." in " ".join(checked.stdout.split())

    # The result is reused, and the probes are pointed out for as long as they are there.
    second = project.json(*SWEEP, env=own)
    assert second["loaders"][0]["same_work"] is True
    assert any(str(cache) in note for note in second["notes"])
    cache.unlink()
    with (project.path / "mine.py").open("a") as file:
        file.write("EDITED = True\n")
    third = project.json(*SWEEP, env=own)
    assert [loader["reason"] for loader in third["loaders"]] == [None, NOT_ASKED.reason]
    assert len(np.load(cache)) == 24 and not any(str(cache) in note for note in third["notes"])


def test_a_sweep_that_asks_checks_and_names_what_was_written(project):
    found = project.json(*SWEEP, "sweep.check=true")
    assert found["loaders"][0]["same_work"] is True
    (note,) = [note for note in found["notes"] if "probe images" in note]
    assert "cache-train.npy" in note and "partial" not in note


def test_tune_does_not_probe_and_names_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = planned(*SMALL_DATA, "loader=custom", f"loader.factory='{readers.__file__}:caching'")
    (note,) = _why_loader_stays(plan, Datasets(print))
    assert "python -m bench check " in note and not list(tmp_path.glob("*.npy"))


def test_an_entry_of_the_users_own_is_not_probed_either():
    config = trial_config("loader=pytorch-cpu")
    assert not config.loader.is_users
    config = trial_config("loader=pytorch-cpu", "+loader.impl.entry=readers:caching", "task=load")
    with closing(ForkServers()) as servers:
        assert Checker(Datasets(print), servers).work_of(config) == NOT_ASKED


def test_only_a_typed_true_asks_and_the_command_hides_secrets():
    words = ["loader=custom", f"loader.factory='{PLAIN}:Honest'", "sweep.rounds=7"]
    plan = planned(*words, "+loader.options.password=hunter2hunter2")
    assert not was_asked(plan) and was_asked(planned("sweep.check=true"))
    assert not was_asked(planned("sweep.check=false"))
    assert "hunter2" not in check_command(plan) and "rounds" not in check_command(plan)
