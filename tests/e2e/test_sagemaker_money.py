"""Jobs are stopped, not repeated in vain, and kept under the cap."""

import json
import signal

import pytest

from standin import ON_STANDIN
from support import QUICK, wait_for

SWEEP = [*QUICK, *ON_STANDIN, "cost.usd_per_hour=3600"]


def statuses(aws):
    return [job.status for job in aws.jobs.values()]


def test_ctrl_c_and_stop_end_the_jobs_and_resume_runs_them_again(project, aws):
    aws.faults = ["hold"] * 4
    controller = project.start(*SWEEP, "sweep.rounds=2", "sweep.parallelism=2")
    wait_for(lambda: len(aws.running()) == 2)
    aws.errors["StopTrainingJob"] = ["ThrottlingException"]
    controller.stderr.close()  # Ctrl-C also ends a `tee`
    controller.send_signal(signal.SIGINT)
    wait_for(lambda: "StopTrainingJob" in dict(aws.calls))
    controller.send_signal(signal.SIGINT)
    assert controller.wait(100) == 130
    wait_for(lambda: statuses(aws) == ["Stopped"] * 2)

    controller = project.start("resume")
    wait_for(lambda: len(aws.running()) == 2)
    controller.kill()
    controller.wait()
    running = sorted(job.name for job in aws.running())
    assert project.json("stop")["stopped_jobs"] == running
    wait_for(lambda: statuses(aws) == ["Stopped"] * 4)
    assert [trial["status"] for trial in project.json("show")["trials"]] == ["interrupted"] * 2
    assert "RUNNING" not in [run.info.status for run in project.runs()]

    assert [trial["status"] for trial in project.json("resume")["trials"]] == ["finished"] * 2
    assert statuses(aws)[4:] == ["Completed"] * 2
    assert [run.info.status for run in project.runs()] == ["FINISHED"] * 3


def test_a_failing_cell_shows_why_and_is_not_paid_for_a_third_time(project, aws):
    aws.faults = ["ClientError: the image is missing"] * 3
    first, second, third = project.json(*SWEEP, code=1)["trials"]
    assert first["reason"] == "The job failed: ClientError: the image is missing"
    assert first["log_tail"].splitlines() == [f"line {number}" for number in range(12)]
    assert first["metrics"]["cost_usd"] == 1
    assert (second["status"], third["status"], len(aws.jobs)) == ("failed", "skipped", 2)


def test_a_job_that_reaches_its_limit_sends_what_it_has_and_ends_itself(project, aws):
    aws.grace_seconds = 100
    limited = ["sagemaker.max_run_sec=12", "measure.steps=100000", "sweep.rounds=1"]
    (trial,) = project.json(*SWEEP, *limited, code=1)["trials"]
    assert "reached sagemaker.max_run_sec=12" in trial["reason"]
    (job,) = aws.jobs.values()
    assert job.containers[0].returncode == 1
    key = f"bench/jobs/{job.name}/deadline.json"
    told = aws.s3.get_object(Bucket=f"sagemaker-us-east-1-{aws.account}", Key=key)["Body"]
    assert json.load(told)["deadline"] == pytest.approx(job.began + 12, abs=0.5)


def test_an_idle_warm_pool_does_not_hold_up_a_job_that_cannot_use_it(project, aws):
    aws.quota = 1
    cells = ["sagemaker.volume_size_gb=50,60", "sagemaker.warm_pool_sec=3600", "sweep.rounds=2"]
    aws.faults = ["ClientError: only the pool matters"] * 4
    project.run(*SWEEP, *cells, "sweep.order=interleave", "hydra.launcher.patience_sec=5", code=1)
    assert [job.pool for job in aws.jobs.values()] == ["Terminated"] * 4


def test_the_cap_holds_before_the_sweep_and_for_jobs_that_run_again(project, aws):
    # At a dollar a second, a job's worst case is its limit and 180 s of grace.
    sweep = [*SWEEP, "sagemaker.max_run_sec=820", "sweep.rounds=1", "measure.steps=100000"]
    refused = project.run(*sweep, "sagemaker.max_cost_usd=999", code=2).stderr
    assert "would cost $1000.00" in refused and not aws.jobs
    unpriced = project.run(*sweep, "sagemaker.max_cost_usd=999", "cost.usd_per_hour=null", code=2)
    assert "cannot be kept without a price" in unpriced.stderr and not aws.jobs

    controller = project.start(*sweep, "sagemaker.max_cost_usd=1000")
    wait_for(lambda: any(job.began for job in aws.running()))
    assert project.json("stop")["stopped_jobs"] == list(aws.jobs)
    assert controller.wait(60) == 130
    assert "could pass sagemaker.max_cost_usd=1000" in project.run("resume", code=1).stderr
    assert statuses(aws) == ["Stopped"]


def test_a_quota_is_waited_for_and_one_of_none_is_not(project, aws):
    aws.quota = 0
    done = project.run(*SWEEP, "sweep.rounds=2", "sweep.parallelism=2", "--json", code=1)
    assert "Gave up waiting for ml.g6.2xlarge" in done.stderr
    assert [trial["status"] for trial in json.loads(done.stdout)["trials"]] == ["pending"] * 2
    aws.quota = 1
    assert "Waiting to submit" in project.run("resume").stderr
    assert (statuses(aws), aws.most_in_flight) == (["Completed"] * 2, 1)


def test_a_job_that_stays_pending_is_stopped_and_holds_up_no_other_kind(project, aws):
    aws.faults = ["pending"]
    sweep = ["sagemaker.spot=true,false", "sweep.order=interleave", "sweep.rounds=1"]
    done = project.run(*SWEEP, *sweep, "hydra.launcher.patience_sec=1", "--json", code=1)
    assert "waiting for capacity" in done.stderr and "its job stayed Pending" in done.stderr
    assert [t["status"] for t in json.loads(done.stdout)["trials"]] == ["pending", "finished"]
    assert statuses(aws) == ["Stopped", "Completed"]


def test_a_crash_between_the_record_and_the_answer_doubles_no_job(project, aws):
    aws.faults = ["hold"]
    controller = project.start(*SWEEP, "sweep.rounds=2")
    wait_for(aws.running)
    controller.kill()
    controller.wait()
    # As if trial 0's request had arrived unanswered, and trial 1's had not left.
    (first,) = project.path.glob("outputs/sweeps/*/trials/0000/jobs.json")
    text = first.read_text().replace('"submitted"', '"submitting"')
    first.write_text(text)
    (first.parents[1] / "0001/jobs.json").write_text(text.replace("-0000-", "-0001-"))
    aws.running()[0].fault = None
    project.run("resume")
    assert [name[-6:] for name in aws.jobs] == ["0000-0", "0001-0"]


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("sagemaker.role=Nobody", "cannot find Nobody"),
        ("sagemaker.role=null", "Add sagemaker.role"),
        ("sagemaker.bucket=no-such-bucket", "Cannot use the bucket no-such-bucket"),
        ("sagemaker.bucket=bucket-XXXXXXXX", "is a placeholder"),
    ],
)
def test_what_would_fail_is_refused_before_any_upload(project, aws, override, said):
    refused = project.run(*SWEEP, override, code=2).stderr
    assert said in refused and "Uploading" not in refused
    assert not aws.jobs and not list(project.path.glob("outputs/sweeps/*"))
