"""One trial's way to SageMaker."""

import functools
from pathlib import Path

from bench.core.errors import WorkloadError
from bench.core.spec import TrialFolder
from bench.data.index import DatasetIndex
from bench.executors.sagemaker.api import AwsError, call
from bench.executors.sagemaker.limits import breaches
from bench.executors.sagemaker.needs import check_dataset
from bench.executors.sagemaker.request import build_request, data_of
from bench.executors.sagemaker.shipping import ship
from bench.host.processes import uninterrupted
from bench.sweep.store.jobs import JobRecord, JobRecords, job_name
from bench.workload.splits import splits_read


def submit(trial: TrialFolder, records: JobRecords) -> None:
    """If this raises and the trial has an unsettled record, the job may exist all the same."""
    spec, jobs = trial.read_spec(), records.of_trial.setdefault(trial.index, [])
    config, dataset = spec.config, _dataset((trial.path / spec.dataset_index).resolve())
    splits = splits_read(config, dataset)
    check_dataset(config, dataset, splits)
    name, data = (
        job_name(spec.sweep_key, spec.index, len(jobs)),
        data_of(config, dataset.root, splits),
    )
    request = build_request(spec, name, data)
    if problems := [text for _, text in breaches(request)]:
        raise WorkloadError(" ".join(problems))
    ship(trial, name, dataset, splits, data)
    job = JobRecord(
        name, str(config.sagemaker.region), keeps_warm=bool(config.sagemaker.warm_pool_sec)
    )
    # Or a job could come to be just after the sweep had stopped all that it could find.
    with uninterrupted():
        jobs.append(job)
        records.save(trial.index)
        try:
            call("sagemaker", job.region, "create_training_job", **request)
        except AwsError as error:
            # The name is in use if an earlier try went through and its answer was lost.
            if error.code != "ResourceInUse":
                if error.is_refusal or "Throttling" in error.code:
                    jobs.pop()
                    records.save(trial.index)
                raise
        job.state = "submitted"
        records.save(trial.index)


@functools.lru_cache(maxsize=4)
def _dataset(path: Path) -> DatasetIndex:
    return DatasetIndex.read(path)
