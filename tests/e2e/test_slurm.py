"""Sweeps on a real Slurm, whose one node runs two jobs at a time."""

import json
import os
import signal

import pytest

from slurm_cluster import one_node_slurm
from support import QUICK, statuses, wait_for

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="Slurm's daemons need root")
SLURM = ["hydra/launcher=submitit_slurm", "sweep.order=interleave"]
ONE_AT_A_TIME = "hydra.launcher.array_parallelism=1"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with one_node_slurm(tmp_path_factory.mktemp("slurm")) as started:
        yield started


@pytest.fixture
def slurm(cluster, project):
    yield cluster
    project.release()
    cluster.clear()


def batch_of(count):
    return [*SLURM, f"sweep.rounds={count}", f"sweep.parallelism={count}"]


def result_of(controller, code):
    printed, errors = controller.communicate(timeout=120)
    assert controller.returncode == code, errors
    return json.loads(printed)


def test_a_dead_job_fails_only_its_own_trial_and_names_the_cause(project, slurm, tmp_path):
    sweep = [*project.hold(), *SLURM, "sweep.rounds=6", "sweep.parallelism=5", ONE_AT_A_TIME]
    # With a longer limit, submitit would take an early USR2 for a preemption.
    sweep.append("hydra.launcher.timeout_min=10")
    # SQUEUE_PARTITION would hide every job.
    environment = slurm.environment | {"SLURM_TMPDIR": str(tmp_path), "SQUEUE_PARTITION": "other"}
    controller = project.start(*sweep, "--json", env=environment)
    project.await_held(1)
    jobs = slurm.jobs()
    assert list(tmp_path.glob("*/bench-*-0"))

    slurm.run("scancel", jobs[3], jobs[0])
    project.await_held(2)
    # What Slurm sends as the time limit comes near.
    slurm.run("scancel", "--signal=USR2", f"{jobs[1]}.0")
    project.await_held(3)
    slurm.run("scontrol", "update", "NodeName=node", "State=DOWN", "Reason=test")
    wait_for(lambda: slurm.jobs() == jobs[4:])
    project.release()
    slurm.run("scontrol", "update", "NodeName=node", "State=RESUME")

    result = result_of(controller, 1)
    assert statuses(result) == ["failed"] * 4 + ["finished"] * 2
    reasons = [trial["reason"] for trial in result["trials"]]
    assert reasons[0].startswith(f"Slurm job {jobs[0]} was cancelled.")
    assert "ran out of time. Raise hydra.launcher.timeout_min" in reasons[1]
    assert "lost its node" in reasons[2]
    assert "was cancelled" in reasons[3]
    assert ["had not begun" in reason for reason in reasons[:4]] == [False, False, False, True]
    assert not list(tmp_path.iterdir())


def test_jobs_that_fail_as_they_start_halt_the_sweep_unless_another_ran(project, slurm):
    (project.path / "setup.sh").write_text("echo no such module >&2; exit 1\n")
    sweep = [*QUICK, *batch_of(3), "hydra.launcher.setup=['. ./setup.sh']", "--json"]
    done = project.run(*sweep, code=1, env=slurm.environment)
    assert "The launcher did not run trial 0" in done.stderr and "no such module" in done.stderr
    assert statuses(json.loads(done.stdout)) == ["pending"] * 3

    # As Slurm reports a step that its cgroup has killed, which the job's state need not show.
    out_of_memory = "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=1.0."
    (project.path / "setup.sh").write_text(
        "case $SLURM_ARRAY_TASK_ID in\n"
        "0) echo no such module >&2; exit 1;;\n"
        f"1) echo '{out_of_memory}' >&2; exit 1;;\n"
        "esac\n"
    )
    result = project.json("resume", code=1, env=slurm.environment)
    assert statuses(result) == ["failed", "failed", "finished"]
    broken, killed, _ = (trial["reason"] for trial in result["trials"])
    assert "before the trial began" in broken and broken.endswith("no such module")
    assert "ran out of memory. Raise hydra.launcher.mem_gb" in killed


def test_ctrl_c_and_stop_take_the_sweeps_jobs_out_of_the_queue(project, slurm):
    # It keeps one of the two cores, and the sweep's second job waits for the other.
    other = slurm.run("sbatch", "--parsable", "--output=/dev/null", "--wrap=sleep 600").strip()
    controller = project.start(*project.hold(), *batch_of(2), "--json", env=slurm.environment)
    project.await_held(1)
    controller.send_signal(signal.SIGINT)
    assert statuses(result_of(controller, 130)) == ["interrupted", "pending"]
    wait_for(lambda: slurm.jobs() == [other])
    assert len(list(project.path.glob("outputs/sweeps/*/hydra/.submitit/*/*.out"))) == 1

    slurm.run("scontrol", "update", "PartitionName=main", "State=DOWN")
    try:
        controller = project.start("resume", env=slurm.environment)
        assert any("PartitionDown" in line for line in controller.stderr)
        controller.kill()
        controller.wait()
        assert len(slurm.jobs("PENDING")) == 2
        # As if the ID of one of its jobs had since gone to another.
        (record,) = project.path.glob("outputs/sweeps/*/hydra/slurm-jobs.json")
        content = json.loads(record.read_text())
        content["jobs"][other] = next(iter(content["jobs"].values()))
        record.write_text(json.dumps(content))

        assert "scancel " in project.run("stop", code=1, env={"PATH": ""}).stderr
        assert "is stopped" in project.run("stop", env=slurm.environment).stdout
        assert slurm.jobs() == [other]
    finally:
        slurm.run("scontrol", "update", "PartitionName=main", "State=UP")
