"""Hydra's own launchers, and trials side by side on this machine."""

import json
import signal

import psutil
import pytest

from bench.host import cores as host_cores
from bench.host.gpus import Gpu
from support import QUICK, statuses, wait_for

# Ray keeps to loopback as it does on a laptop, and writes nothing in the home folder.
RAY_HERE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",
}
RAY = [
    "hydra/launcher=ray",
    "hydra.launcher.ray.init.address=local",
    "+hydra.launcher.ray.init.include_dashboard=false",
]
SUBMITIT = ["hydra/launcher=submitit_local"]


@pytest.fixture
def held(project):
    return project.hold()


@pytest.mark.parametrize("launcher", [SUBMITIT, RAY], ids=["submitit", "ray"])
def test_rounds_skips_tracking_and_resume_on_a_cluster(project, held, launcher, tmp_path):
    environment = RAY_HERE | {"CUDA_VISIBLE_DEVICES": "", "LOCAL_SCRATCH": str(tmp_path)}
    sweep = [*held, "sweep.rounds=2", "device=emulated,cuda", "sweep.order=interleave"]
    controller = project.start(*sweep, *launcher, "sweep.parallelism=2", env=environment)
    project.await_held(1)
    assert list(tmp_path.glob("*/bench-*-0"))
    controller.send_signal(signal.SIGINT)
    controller.communicate(timeout=100)
    assert controller.returncode == 130
    (journal,) = project.path.glob("outputs/sweeps/*/trials/0000/journal.jsonl")
    assert json.loads(journal.read_text().splitlines()[-1])["status"] == "interrupted"

    project.release()
    result = project.json("resume", env=environment)
    assert statuses(result) == ["finished", "skipped"] * 2
    assert "needs a CUDA GPU" in result["trials"][1]["reason"]
    assert sorted(run.info.status for run in project.runs()) == ["FINISHED"] * 3 + ["KILLED"] * 2
    assert not (project.path / "multirun").exists()
    wait_for(lambda: not list(tmp_path.iterdir()))


def test_a_job_that_outlives_its_controller_is_waited_for_and_not_doubled(project, held):
    controller = project.start(*held, *SUBMITIT, "sweep.rounds=1")
    project.await_held(1)
    controller.kill()
    resumed = project.start("resume", "--json")
    assert any("still running from before" in line for line in resumed.stderr)
    project.release()
    assert statuses(json.load(resumed.stdout)) == ["finished"]
    assert not list(project.path.glob("outputs/sweeps/*/trials/*/attempt-*"))


def test_a_trial_that_the_cluster_ends_fails_with_the_remedy(project, held):
    controller = project.start(*held, *SUBMITIT, "sweep.rounds=1", "--json")
    project.await_held(1)
    (marker,) = project.path.glob("held/*")
    psutil.Process(int(marker.name)).parent().terminate()
    (trial,) = json.loads(controller.communicate(timeout=100)[0])["trials"]
    assert controller.returncode == 1 and "hydra.launcher.timeout_min" in trial["reason"]


def test_a_launcher_that_cannot_start_says_why_and_loses_nothing(project):
    done = project.run(*QUICK, "hydra/launcher=submitit_slurm", "--json", code=1, env={"PATH": ""})
    assert "The launcher did not run trial 0" in done.stderr and "srun" in done.stderr
    assert statuses(json.loads(done.stdout)) == ["pending"] * 3


def test_trials_side_by_side_get_their_own_cores_and_stop_together(project, held):
    sweep = [*held, "+loader.options.ms=80", "sweep.rounds=2", "sweep.parallelism=2"]
    controller = project.start(*sweep, "cost.usd_per_hour=7200")
    project.await_held(2)
    assert "is stopped" in project.run("stop").stdout
    assert controller.wait(60) == 130
    assert statuses(project.json("show")) == ["interrupted"] * 2

    project.release()
    result = project.json("resume")
    half = len(host_cores.divide(2)[0].cores)
    assert [trial["environment"]["allowed_cores"] for trial in result["trials"]] == [half, half]
    metrics = result["trials"][0]["metrics"]
    assert metrics["cost_per_million_samples_usd"] == pytest.approx(
        1e6 / metrics["samples_per_sec"]
    )
    assert [warning["code"] for warning in result["warnings"]] == ["shared_machine"]


@pytest.mark.parametrize(
    ("visible", "wanted", "gpus"),
    [(None, 8, ["GPU-0", "GPU-1", "GPU-2"]), (None, 2, ["GPU-0", "GPU-1"]), ("2,0", 8, ["2", "0"])],
)
def test_each_share_has_one_gpu_and_equal_cores(monkeypatch, visible, wanted, gpus):
    monkeypatch.setattr(
        host_cores, "list_gpus", lambda: [Gpu(n, f"GPU-{n}", "", 0, "") for n in range(3)]
    )
    monkeypatch.setattr(host_cores, "why_no_gpu", lambda: None)
    monkeypatch.setattr(host_cores, "allowed_cores", lambda: list(range(1000, 1007)))
    monkeypatch.setattr(host_cores, "whole_cores", lambda: 7)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    found = host_cores.divide(wanted)
    assert [share.gpu for share in found] == gpus
    assert {len(share.cores) for share in found} == {7 // len(gpus)}
    cores = [core for share in found for core in share.cores]
    assert len(set(cores)) == len(cores)
