"""Ends a sweep's jobs and its warm pools."""

import contextlib
import time
from datetime import datetime, timedelta, timezone
from typing import Any

from bench.executors.sagemaker.api import AwsError, call, pages
from bench.sweep.store.jobs import JobRecords, name_prefix
from bench.sweep.store.sweep_folder import SweepFolder

# Seconds to wait each time that botocore has given up on being throttled.
_DELAYS = (1, 4)


def stop_jobs(sweep: SweepFolder, records: JobRecords) -> tuple[list[str], list[str]]:
    """Return the jobs that were told to stop, and what to say of those that may run on."""
    stopped, problems = [], []
    for index, job in records.unsettled().items():
        if job.state == "stopping":
            continue
        try:
            was_running = stop_job(job.name, job.region)
        except AwsError as error:
            if not (error.is_not_found and job.state == "submitting"):
                problems.append(_may_run_on(f"the job {job.name}", job.region, error))
                continue
            was_running = False
            records.of_trial[index].pop()
        # If it got to its end first, a resume collects its result.
        job.state = "stopping"
        stopped += [job.name] * was_running
        # A full disk must not keep the next job running, and a resume asks SageMaker anyway.
        with contextlib.suppress(OSError):
            records.save(index)
            if was_running:
                sweep.conclude(index, "interrupted", f"The job {job.name} was stopped.")
    known = {job.name for job in records.all()}
    for region in _regions(sweep, records):
        try:
            # One whose request was answered with an error, and still went through.
            for name in _listed(sweep, region, StatusEquals="InProgress"):
                if name not in known and stop_job(name, region):
                    stopped.append(name)
        except AwsError as error:
            problems.append(f"Cannot check that no job is left in {region} ({error}).")
    return stopped, [*problems, *release_pools(sweep, records)]


def warm_pool_note(records: JobRecords) -> list[str]:
    if not any(job.keeps_warm and job.state == "stopping" for job in records.all()):
        return []
    return ["A job that is stopping may yet leave a warm pool. Run `bench stop` again in 5 min."]


def release_pools(sweep: SweepFolder, records: JobRecords) -> list[str]:
    """An idle instance is billed too. Return what to say of those that could not be let go."""
    problems = []
    for region in {job.region for job in records.all() if job.keeps_warm}:
        try:
            for name in _listed(sweep, region, WarmPoolStatusEquals="Available"):
                none = {"KeepAlivePeriodInSeconds": 0}
                _insist(region, "update_training_job", TrainingJobName=name, ResourceConfig=none)
        except AwsError as error:
            problems.append(_may_run_on("the warm pools", region, error))
    return problems


def _regions(sweep: SweepFolder, records: JobRecords) -> set[str]:
    return {str(sweep.trial(i).read_spec().config.sagemaker.region) for i in records.of_trial}


def stop_job(name: str, region: str) -> bool:
    """Return whether it was running."""
    try:
        _insist(region, "stop_training_job", TrainingJobName=name)
    except AwsError as error:
        # That is also the answer for a job that has ended.
        if error.code != "ValidationException" or error.is_not_found:
            raise
        if (
            _insist(region, "describe_training_job", TrainingJobName=name)["TrainingJobStatus"]
            == "InProgress"
        ):
            raise
        return False
    return True


def _insist(region: str, operation: str, **request: Any) -> Any:
    for delay in _DELAYS:
        try:
            return call("sagemaker", region, operation, **request)
        except AwsError as error:
            if "Throttling" not in error.code:
                raise
            time.sleep(delay)
    return call("sagemaker", region, operation, **request)


def _listed(sweep: SweepFolder, region: str, **filters: str) -> list[str]:
    # With room for a clock that is wrong.
    since = datetime.fromtimestamp(sweep.manifest.created, timezone.utc) - timedelta(hours=1)
    request: dict[str, Any] = {"NameContains": name_prefix(sweep.manifest.key), "MaxResults": 100}
    found = pages(
        "sagemaker", region, "list_training_jobs", CreationTimeAfter=since, **request, **filters
    )
    return [job["TrainingJobName"] for page in found for job in page["TrainingJobSummaries"]]


def _may_run_on(what: str, region: str, error: AwsError) -> str:
    return (
        f"Cannot stop {what} in {region} ({error}), so billing may go on. Run `bench stop` again, "
        "or use SageMaker's console."
    )
