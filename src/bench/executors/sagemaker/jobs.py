"""Creates and stops training jobs, and releases their warm pools."""

import contextlib
import functools
import time
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from bench.core.errors import WorkloadError
from bench.core.job_order import STOP
from bench.core.spec import TrialFolder, TrialSpec
from bench.data.index import DatasetIndex, Split
from bench.executors.sagemaker.aws import AwsError, call, pages
from bench.executors.sagemaker.instances import check_dataset
from bench.executors.sagemaker.request import breaches, build_request, data_of, job_uri
from bench.executors.sagemaker.shipping import put, ship
from bench.host.processes import uninterrupted
from bench.sweep.store.jobs import JobRecord, JobRecords, job_name, name_prefix
from bench.sweep.store.sweep_folder import SweepFolder
from bench.workload.job import splits_read

# Seconds to wait each time that botocore has given up on being throttled.
_THROTTLED_DELAYS = (1, 4)


def splits_of(trial: TrialFolder) -> list[Split]:
    """Those that it reads. Raises CannotRunError or WorkloadError if it cannot run on them."""
    spec = trial.read_spec()
    dataset = _dataset((trial.path / spec.dataset_index).resolve())
    splits = splits_read(spec.config, dataset)
    check_dataset(spec.config, dataset, splits)
    return splits


def create_job(trials: list[TrialFolder], records: JobRecords, poll_sec: float) -> None:
    """If this raises and the trials have an unsettled record, the job may exist all the same."""
    specs = [trial.read_spec() for trial in trials]
    spec, config = specs[0], specs[0].config
    dataset = _dataset((trials[0].path / spec.dataset_index).resolve())
    splits = list({split.name: split for trial in trials for split in splits_of(trial)}.values())
    name = job_name(spec.sweep_key, spec.index, len(records.of_trial.get(spec.index, ())))
    data = data_of(config, dataset.root, splits)
    request = build_request(specs, name, data)
    if problems := [text for _, text in breaches(request)]:
        raise WorkloadError(" ".join(problems))
    ship(trials, name, dataset, splits, data, poll_sec)
    region = str(config.sagemaker.region)
    # Or a job could be created just after the sweep had stopped all that it could find.
    with uninterrupted():
        record = JobRecord(name, region, keeps_warm=bool(config.sagemaker.warm_pool_sec))
        records.add([trial.index for trial in trials], record)
        try:
            call("sagemaker", region, "create_training_job", **request)
        except AwsError as error:
            # The name is in use if an earlier try went through and its answer was lost.
            if error.code != "ResourceInUse":
                if error.is_refusal or "Throttling" in error.code:
                    records.drop(name)
                raise
        records.update(name, state="submitted")


@functools.lru_cache(maxsize=4)
def _dataset(path: Path) -> DatasetIndex:
    return DatasetIndex.read(path)


def stop_jobs(sweep: SweepFolder, records: JobRecords) -> tuple[list[str], list[str]]:
    """Return the jobs that were told to stop, and what to say of those that may run on."""
    stopped, problems = [], []
    unsettled = records.unsettled()
    for job in {job.name: job for job in unsettled.values()}.values():
        if job.state == "stopping":
            continue
        indices = [index for index in unsettled if unsettled[index].name == job.name]
        # A full disk must not keep the next job running, and a resume asks SageMaker anyway.
        with contextlib.suppress(OSError):
            try:
                was_running = stop_job(sweep.trial(indices[0]).read_spec(), job.name)
            except AwsError as error:
                if error.is_not_found and job.state == "submitting":
                    records.drop(job.name)
                else:
                    problems.append(_cannot_stop(f"the job {job.name}", job.region, error))
                continue
            if was_running:
                stopped.append(job.name)
            # A resume collects whatever it had finished.
            records.update(job.name, state="stopping")
            for index in indices if was_running else ():
                sweep.write_end(index, "interrupted", f"The job {job.name} was stopped.")
    known = {job.name for job in records.all()}
    regions = {str(sweep.trial(i).read_spec().config.sagemaker.region) for i in records.of_trial}
    for region in regions:
        try:
            # One whose request was answered with an error, and still went through.
            for name in _list_jobs(sweep, region, StatusEquals="InProgress"):
                if name not in known and stop_job(_first_spec(sweep, name), name):
                    stopped.append(name)
        except AwsError as error:
            problems.append(f"Cannot check that no job is left in {region} ({error}).")
    return stopped, [*problems, *release_pools(sweep, records)]


def _first_spec(sweep: SweepFolder, name: str) -> TrialSpec:
    """Of the trial that a job is named after."""
    return sweep.trial(int(name.split("-")[-2])).read_spec()


def release_pools(
    sweep: SweepFolder, records: JobRecords, wanted: Callable[[TrialSpec], bool] | None = None
) -> list[str]:
    """An idle instance is billed too. Return what to say of those that could not be released.

    A pool is kept if its job's first trial is `wanted`.
    """
    problems = []
    for region in {job.region for job in records.all() if job.keeps_warm}:
        try:
            for name in _list_jobs(sweep, region, WarmPoolStatusEquals="Available"):
                if wanted and wanted(_first_spec(sweep, name)):
                    continue
                none = {"KeepAlivePeriodInSeconds": 0}
                _retrying(region, "update_training_job", TrainingJobName=name, ResourceConfig=none)
        except AwsError as error:
            problems.append(_cannot_stop("the warm pools", region, error))
    return problems


def stop_job(spec: TrialSpec, name: str) -> bool:
    """Return whether it was running. `spec` is that of any of its trials."""
    region = str(spec.config.sagemaker.region)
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
    # Or it would be billed for two more minutes, and then be killed with nothing sent.
    with contextlib.suppress(AwsError):
        put(spec, f"{job_uri(spec, name)}/{STOP}", b"")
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
