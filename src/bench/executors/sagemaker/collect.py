"""Makes an ended job into its trial's journal and log."""

import contextlib
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench.analysis.trial import TrialResult, reduce_trial
from bench.core.events import End, Environment, Event, Header, Metrics, SageMakerJob, Warned
from bench.core.files import replacing
from bench.core.job_order import ARTIFACTS
from bench.core.journal import JOURNAL_FORMAT, JournalReader, Seals
from bench.core.spec import TrialFolder, TrialSpec
from bench.executors.sagemaker.api import AwsError, call, pages
from bench.executors.sagemaker.instances import has_gpu
from bench.executors.sagemaker.phases import Description, job_metrics, transitions
from bench.executors.sagemaker.shipping import results_uri, s3_address
from bench.host.environment import git_state

_LOG_GROUP = "/aws/sagemaker/TrainingJobs"
_LOG_LINES, _MOST_LOG_PAGES = 100, 20


@contextlib.contextmanager
def fetched(spec: TrialSpec, name: str) -> Iterator[TrialFolder]:
    """Whichever of its journal, log and artifacts the job sent."""
    with tempfile.TemporaryDirectory() as folder:
        sent = TrialFolder(Path(folder))
        own_files = [sent.path / ARTIFACTS] if spec.config.factories() else []
        for file in (sent.journal, sent.log, *own_files):
            address = s3_address(f"{results_uri(spec, name)}/{file.name}")
            try:
                call(
                    "s3",
                    str(spec.config.sagemaker.region),
                    "download_file",
                    Filename=str(file),
                    **address,
                )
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
        for line in () if result.is_damaged else JournalReader(sent.journal).lines():
            if line["event"] not in (Header.kind, End.kind):
                file.write(seals.line(line))
        when = (job.get("TrainingEndTime") or job["LastModifiedTime"]).timestamp()
        for event in (*_job_events(job, result), end):
            file.write(seals.line(replace(event, time=when).as_dict()))


def _job_events(job: Description, result: TrialResult) -> Iterator[Event]:
    spec, measured = result.spec, result.metrics if result.status == "finished" else {}
    name, steps, settings = job["TrainingJobName"], transitions(job), spec.config.sagemaker
    # Every job calls its host algo-1, and none shares it with another.
    yield Environment({"host": name, "git": git_state(Path(spec.workdir))})
    arn, status = job["TrainingJobArn"], job["TrainingJobStatus"]
    yield SageMakerJob(name, arn, status, job.get("FailureReason"), steps)
    yield Metrics(job_metrics(job, spec.config, measured))
    if lost := sum(step["status"] == "Interrupted" for step in steps):
        how = "went on from a checkpoint" if "resumed_epoch" in measured else "started again"
        message = (
            f"Spot capacity was taken back {lost} time{'s' * (lost != 1)}, and the trial {how}. "
            "Its phases, cost and overhead include the work that was lost."
        )
        yield Warned("spot_interrupted", message)
    fell_back = result.params.get("device.kind") == "cpu" and spec.config.device.index is not None
    if fell_back and spec.config.builds_model and has_gpu(str(settings.instance_type)):
        message = (
            f"The job saw no GPU on {settings.instance_type}, so the model ran on the CPU. Check "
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
    group = {"logGroupName": _LOG_GROUP}
    try:
        listed = pages(
            "logs",
            region,
            "describe_log_streams",
            "nextToken",
            logStreamNamePrefix=f"{name}/",
            **group,
        )
        streams = [stream["logStreamName"] for page in listed for stream in page["logStreams"]]
        lines: list[str] = []
        request = {"logStreamName": min(streams, default=""), "limit": _LOG_LINES, **group}
        # A page may be short or empty. The log's start gives back the token that was sent.
        for _ in range(_MOST_LOG_PAGES if streams else 0):
            page = call("logs", region, "get_log_events", startFromHead=False, **request)
            lines[:0] = [event["message"] for event in page["events"]]
            if len(lines) >= _LOG_LINES or page["nextBackwardToken"] == request.get("nextToken"):
                break
            request["nextToken"] = page["nextBackwardToken"]
    except AwsError as error:
        return "" if error.is_not_found else f"Cannot read the job's log in CloudWatch ({error}).\n"
    return "".join(f"{line}\n" for line in lines)
