"""Creates and stops training jobs, and releases their warm pools."""

import contextlib
import functools
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from bench.core.errors import WorkloadError
from bench.core.spec import TrialFolder
from bench.data.index import DatasetIndex
from bench.executors.sagemaker.aws import AwsError, call, pages
from bench.executors.sagemaker.instances import check_dataset
from bench.executors.sagemaker.request import breaches, build_request, data_of
from bench.executors.sagemaker.shipping import ship
from bench.host.processes import uninterrupted
from bench.sweep.store.jobs import JobRecord, JobRecords, job_name, name_prefix
from bench.sweep.store.sweep_folder import SweepFolder
from bench.workload.job import splits_read

# Seconds to wait each time that botocore has given up on being throttled.
_THROTTLED_DELAYS = (1, 4)


def create_job(trial: TrialFolder, records: JobRecords) -> None:
    """If this raises and the trial has an unsettled record, the job may exist all the same."""
    spec = trial.read_spec()
    config = spec.config
    jobs = records.of_trial.setdefault(trial.index, [])
    dataset = _dataset((trial.path / spec.dataset_index).resolve())
    splits = splits_read(config, dataset)
    check_dataset(config, dataset, splits)
    name = job_name(spec.sweep_key, spec.index, len(jobs))
    data = data_of(config, dataset.root, splits)
    request = build_request(spec, name, data)
    if problems := [text for _, text in breaches(request)]:
        raise WorkloadError(" ".join(problems))
    ship(trial, name, dataset, splits, data)
    region = str(config.sagemaker.region)
    # Or a job could be created just after the sweep had stopped all that it could find.
    with uninterrupted():
        jobs.append(JobRecord(name, region, keeps_warm=bool(config.sagemaker.warm_pool_sec)))
        records.save(trial.index)
        try:
            call("sagemaker", region, "create_training_job", **request)
        except AwsError as error:
            # The name is in use if an earlier try went through and its answer was lost.
            if error.code != "ResourceInUse":
                if error.is_refusal or "Throttling" in error.code:
                    records.drop_latest(trial.index)
                raise
        records.set_state(trial.index, "submitted")


@functools.lru_cache(maxsize=4)
def _dataset(path: Path) -> DatasetIndex:
    return DatasetIndex.read(path)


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
                problems.append(_cannot_stop(f"the job {job.name}", job.region, error))
                continue
            was_running = False
            records.of_trial[index].pop()
        # If it got to its end first, a resume collects its result.
        job.state = "stopping"
        if was_running:
            stopped.append(job.name)
        # A full disk must not keep the next job running, and a resume asks SageMaker anyway.
        with contextlib.suppress(OSError):
            records.save(index)
            if was_running:
                sweep.write_end(index, "interrupted", f"The job {job.name} was stopped.")
    known = {job.name for job in records.all()}
    regions = {str(sweep.trial(i).read_spec().config.sagemaker.region) for i in records.of_trial}
    for region in regions:
        try:
            # One whose request was answered with an error, and still went through.
            for name in _list_jobs(sweep, region, StatusEquals="InProgress"):
                if name not in known and stop_job(name, region):
                    stopped.append(name)
        except AwsError as error:
            problems.append(f"Cannot check that no job is left in {region} ({error}).")
    return stopped, [*problems, *release_pools(sweep, records)]


def release_pools(sweep: SweepFolder, records: JobRecords) -> list[str]:
    """An idle instance is billed too. Return what to say of those that could not be released."""
    problems = []
    for region in {job.region for job in records.all() if job.keeps_warm}:
        try:
            for name in _list_jobs(sweep, region, WarmPoolStatusEquals="Available"):
                none = {"KeepAlivePeriodInSeconds": 0}
                _retrying(region, "update_training_job", TrainingJobName=name, ResourceConfig=none)
        except AwsError as error:
            problems.append(_cannot_stop("the warm pools", region, error))
    return problems


def stop_job(name: str, region: str) -> bool:
    """Return whether it was running."""
    try:
        _retrying(region, "stop_training_job", TrainingJobName=name)
    except AwsError as error:
        # That is also the answer for a job that has ended.
        if error.code != "ValidationException" or error.is_not_found:
            raise
        job = _retrying(region, "describe_training_job", TrainingJobName=name)
        if job["TrainingJobStatus"] == "InProgress":
            raise
        return False
    return True


def _retrying(region: str, operation: str, **request: Any) -> Any:
    for delay in _THROTTLED_DELAYS:
        try:
            return call("sagemaker", region, operation, **request)
        except AwsError as error:
            if "Throttling" not in error.code:
                raise
            time.sleep(delay)
    return call("sagemaker", region, operation, **request)


def _list_jobs(sweep: SweepFolder, region: str, **filters: str) -> list[str]:
    # With room for a clock that is wrong.
    since = datetime.fromtimestamp(sweep.manifest.created, timezone.utc) - timedelta(hours=1)
    request: dict[str, Any] = {"NameContains": name_prefix(sweep.manifest.key), "MaxResults": 100}
    found = pages(
        "sagemaker", region, "list_training_jobs", CreationTimeAfter=since, **request, **filters
    )
    return [job["TrainingJobName"] for page in found for job in page["TrainingJobSummaries"]]


def _cannot_stop(what: str, region: str, error: AwsError) -> str:
    return (
        f"Cannot stop {what} in {region} ({error}), so billing may go on. Run `bench stop` again, "
        "or use SageMaker's console."
    )
