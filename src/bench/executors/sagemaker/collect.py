"""Makes an ended job into its trial's journal and log, with the job's phases and cost."""

import contextlib
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.analysis.trial import TrialResult, reduce_trial
from bench.core.config import TrialConfig
from bench.core.events import End, Environment, Event, Header, Metrics, SageMakerJob, Warned
from bench.core.files import replacing
from bench.core.job_order import ARTIFACTS
from bench.core.journal import JOURNAL_FORMAT, JournalReader, Seals
from bench.core.sections import cost_metrics
from bench.core.spec import TrialFolder, TrialSpec
from bench.executors.sagemaker.aws import AwsError, call, pages
from bench.executors.sagemaker.instances import has_gpu
from bench.executors.sagemaker.shipping import results_uri, s3_address
from bench.host.environment import git_state

_LOG_GROUP = "/aws/sagemaker/TrainingJobs"
_LOG_LINES = 100
_MOST_LOG_PAGES = 20
Description = Mapping[str, Any]

_PHASES = {
    "Pending": "starting",
    "Starting": "starting",
    "LaunchingMLInstances": "starting",
    "PreparingTrainingStack": "starting",
    "Downloading": "downloading",
    "DownloadingTrainingImage": "downloading",
    "Training": "training",
    "Uploading": "uploading",
}


@contextlib.contextmanager
def downloaded_results(spec: TrialSpec, name: str) -> Iterator[TrialFolder]:
    """Whichever of its journal, log and artifacts the job sent."""
    with tempfile.TemporaryDirectory() as folder:
        sent = TrialFolder(Path(folder))
        files = [sent.journal, sent.log]
        if spec.config.factories():
            files.append(sent.path / ARTIFACTS)
        region = str(spec.config.sagemaker.region)
        for file in files:
            address = s3_address(f"{results_uri(spec, name)}/{file.name}")
            try:
                call("s3", region, "download_file", Filename=str(file), **address)
            except AwsError as error:
                if not error.is_not_found:
                    raise
        yield sent


def write_result(trial: TrialFolder, sent: TrialFolder, job: Description) -> None:
    """The journal appears whole, so that a crash here loses nothing."""
    spec, name = trial.read_spec(), job["TrainingJobName"]
    result = reduce_trial(spec, JournalReader(sent.journal).events())
    if sent.log.exists():
        shutil.copyfile(sent.log, trial.log)
    else:
        trial.log.write_text(_cloud_log(name, str(spec.config.sagemaker.region)), encoding="utf-8")
        spec.hider().rewrite(trial.log)
    with contextlib.suppress(FileNotFoundError), zipfile.ZipFile(sent.path / ARTIFACTS) as archive:
        archive.extractall(trial.artifacts)
    end = End(result.status, result.reason, result.digest)
    if result.is_damaged:
        reason = "The job sent a damaged journal, so its figures are not used. Use `rerun`."
        end = End("failed", reason)
    elif not result.has_end or result.status == "interrupted":
        end = _ending(job, spec)
    if end.status == "failed":
        end = replace(end, log_tail=trial.log_tail())

    seals = Seals()
    header = Header(JOURNAL_FORMAT, spec.as_dict(), time=job["CreationTime"].timestamp())
    with replacing(trial.journal) as partial, partial.open("wb") as file:
        file.write(seals.line(header.as_dict()))
        if not result.is_damaged:
            for line in JournalReader(sent.journal).lines():
                if line["event"] not in (Header.kind, End.kind):
                    file.write(seals.line(line))
        when = (job.get("TrainingEndTime") or job["LastModifiedTime"]).timestamp()
        for event in (*_job_events(job, result), end):
            file.write(seals.line(replace(event, time=when).as_dict()))


def _job_events(job: Description, result: TrialResult) -> Iterator[Event]:
    spec = result.spec
    measured = result.metrics if result.status == "finished" else {}
    name = job["TrainingJobName"]
    steps = transitions(job)
    # Every job calls its host algo-1, and none shares it with another.
    yield Environment({"host": name, "git": git_state(Path(spec.workdir))})
    arn, status = job["TrainingJobArn"], job["TrainingJobStatus"]
    yield SageMakerJob(name, arn, status, job.get("FailureReason"), steps)
    yield Metrics(job_metrics(job, spec.config, measured))
    if lost := sum(step["status"] == "Interrupted" for step in steps):
        how = "went on from a checkpoint" if "resumed_epoch" in measured else "started again"
        times = "1 time" if lost == 1 else f"{lost} times"
        message = (
            f"Spot capacity was taken back {times}, and the trial {how}. "
            "Its phases, cost and overhead include the work that was lost."
        )
        yield Warned("spot_interrupted", message)
    instance_type = spec.config.sagemaker.instance_type
    fell_back = result.params.get("device.kind") == "cpu" and spec.config.device.index is not None
    if fell_back and spec.config.builds_model and has_gpu(str(instance_type)):
        message = (
            f"The job saw no GPU on {instance_type}, so the model ran on the CPU. Check "
            "that the image is one for GPUs, and add device=cuda to have such a trial skipped."
        )
        yield Warned("gpu_unseen", message)


def _ending(job: Description, spec: TrialSpec) -> End:
    """For a job whose worker did not come to an end of its own."""
    name, status = job["TrainingJobName"], job["TrainingJobStatus"]
    if job.get("SecondaryStatus") == "MaxRuntimeExceeded":
        limit = f"sagemaker.max_run_sec={spec.config.sagemaker.max_run_sec}"
        return End("failed", f"The job reached {limit}. Raise it, or measure less.")
    if status == "Stopped":
        return End("interrupted", f"The job {name} was stopped.")
    if status == "Failed":
        reason = " ".join(job.get("FailureReason", "SageMaker gave no reason.").split())
        return End("failed", f"The job failed: {reason}")
    reason = "The job ended and sent no journal. Its image must run SageMaker's training toolkit."
    return End("failed", reason)


def _cloud_log(name: str, region: str) -> str:
    """The end of the first host's log in CloudWatch."""
    request: dict[str, Any] = {"logGroupName": _LOG_GROUP}
    search = request | {"logStreamNamePrefix": f"{name}/"}
    try:
        listed = pages("logs", region, "describe_log_streams", "nextToken", **search)
        streams = [stream["logStreamName"] for page in listed for stream in page["logStreams"]]
        if not streams:
            return ""
        lines: list[str] = []
        request |= {"logStreamName": min(streams), "limit": _LOG_LINES}
        # A page may be short or empty. The log's start gives back the token that was sent.
        for _ in range(_MOST_LOG_PAGES):
            page = call("logs", region, "get_log_events", startFromHead=False, **request)
            lines[:0] = [event["message"] for event in page["events"]]
            if len(lines) >= _LOG_LINES or page["nextBackwardToken"] == request.get("nextToken"):
                break
            request["nextToken"] = page["nextBackwardToken"]
    except AwsError as error:
        return "" if error.is_not_found else f"Cannot read the job's log in CloudWatch ({error}).\n"
    return "".join(f"{line}\n" for line in lines)


def transitions(job: Description) -> list[dict[str, Any]]:
    """Each status with its start and, if anything tells when it ended, its seconds."""
    steps = job.get("SecondaryStatusTransitions", [])
    next_starts = [*(step["StartTime"] for step in steps[1:]), job.get("TrainingEndTime")]
    found = []
    for step, next_start in zip(steps, next_starts, strict=False):
        start, end = step["StartTime"], step.get("EndTime") or next_start
        seconds = max(0.0, (end - start).total_seconds()) if end else None
        found.append({"status": step["Status"], "start": start.timestamp(), "seconds": seconds})
    return found


def job_metrics(
    job: Description, config: TrialConfig, measured: Mapping[str, float]
) -> dict[str, float]:
    values: dict[str, float] = {}
    for step in transitions(job):
        if step["status"] in _PHASES and step["seconds"] is not None:
            name = f"job_{_PHASES[step['status']]}_sec"
            values[name] = values.get(name, 0.0) + step["seconds"]
    if "total_sec" in measured:
        values["total_sec"] = measured["total_sec"] + values.get("job_downloading_sec", 0.0)
    if (billable := job.get("BillableTimeInSeconds")) is None:
        return values
    values["billable_sec"] = billable * config.sagemaker.instance_count
    if price := config.cost.usd_per_hour:
        # Spot's discount comes as fewer billable seconds, at the price on demand.
        lasted = job.get("TrainingTimeInSeconds") or billable or 1
        values |= cost_metrics(price * values["billable_sec"] / lasted, lasted, measured)
    return values


def billed(job: Description, config: TrialConfig) -> float | None:
    """None if there is no price, or SageMaker did not say."""
    never_began = config.cost.usd_per_hour and not job.get("TrainingStartTime")
    return job_metrics(job, config, {}).get("cost_usd", 0.0 if never_began else None)
