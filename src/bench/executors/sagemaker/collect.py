"""Makes an ended job into its trials' journals and logs, with the job's phases and cost."""

import contextlib
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bench.analysis.trial import TrialResult, reduce_trial
from bench.core.events import End, Environment, Event, Header, Metrics, SageMakerJob, Warned
from bench.core.files import replacing
from bench.core.job_order import ARTIFACTS, DEADLINE, ENDED_BY, SECONDS, STOP, results_of
from bench.core.journal import JOURNAL_FORMAT, JournalReader, Seals, read_end
from bench.core.spec import TrialFolder, TrialSpec
from bench.executors.sagemaker.aws import AwsError, call, pages
from bench.executors.sagemaker.instances import has_gpu
from bench.executors.sagemaker.phases import Description, cost_share, phase_metrics, transitions
from bench.executors.sagemaker.request import job_uri
from bench.executors.sagemaker.shipping import s3_address
from bench.host.environment import git_state

_LOG_GROUP = "/aws/sagemaker/TrainingJobs"
_LOG_LINES = 100
_MOST_LOG_PAGES = 20


@dataclass(frozen=True)
class EndedJob:
    description: Description
    # By trial, in running order: whichever of its journal, log and artifacts the job sent.
    sent: dict[int, TrialFolder]
    # DEADLINE or STOP, if the job ended itself early.
    ended_by: str | None = None
    image_pulls: list[float] = field(default_factory=list)

    @property
    def was_stopped(self) -> bool:
        return self.description.get("SecondaryStatus") == "Stopped" or (
            self.ended_by == STOP and not self.ran_out_of_time
        )

    @property
    def ran_out_of_time(self) -> bool:
        status = self.description.get("SecondaryStatus")
        return status == "MaxRuntimeExceeded" or self.ended_by == DEADLINE

    def has_result(self, index: int) -> bool:
        end = read_end(self.sent[index].journal)
        return end is not None and end.status != "interrupted"

    def spared(self) -> list[int]:
        """The trials that have no result through no fault of their own, and need another job.

        If the job ran none, the next would fail alike. A trial that was running when the job died
        may be the cause. One that ran out of time is, only if it had all the time to itself.
        """
        started = [index for index, sent in self.sent.items() if sent.log.exists()]
        if not started or self.was_stopped:
            return []
        blamed = started[:1] if self.ran_out_of_time else started
        return [index for index in self.sent if index not in blamed and not self.has_result(index)]

    def seconds_of(self, index: int) -> float:
        with contextlib.suppress(OSError, ValueError):
            return float((self.sent[index].path / SECONDS).read_text())
        return 0.0


@contextlib.contextmanager
def downloaded(
    specs: list[TrialSpec], job: Description, image_pulls: list[float]
) -> Iterator[EndedJob]:
    prefix, indices = job_uri(specs[0], job["TrainingJobName"]), [spec.index for spec in specs]

    def download(uri: str, file: Path) -> None:
        try:
            region, address = (
                str(specs[0].config.sagemaker.region),
                s3_address(f"{uri}/{file.name}"),
            )
            call("s3", region, "download_file", Filename=str(file), **address)
        except AwsError as error:
            if not error.is_not_found:
                raise

    with tempfile.TemporaryDirectory() as folder:
        sent = {index: TrialFolder(Path(folder, str(index))) for index in indices}
        for spec, trial in zip(specs, sent.values(), strict=True):
            trial.path.mkdir()
            files = [trial.journal, trial.log, trial.path / SECONDS]
            if spec.config.factories():
                files.append(trial.path / ARTIFACTS)
            for file in files:
                download(results_of(prefix, spec.index, indices), file)
        download(prefix, cause := Path(folder, ENDED_BY))
        yield EndedJob(job, sent, cause.read_text() if cause.exists() else None, image_pulls)


def write_result(trial: TrialFolder, ended: EndedJob, paying: list[int]) -> None:
    """`paying` are the trials that share the job's cost. The journal appears whole."""
    spec, job = trial.read_spec(), ended.description
    sent = ended.sent[spec.index]
    result = reduce_trial(spec, JournalReader(sent.journal).events())
    if sent.journal.exists() and sent.log.exists():
        shutil.copyfile(sent.log, trial.log)
    else:
        log = _cloud_log(job["TrainingJobName"], str(spec.config.sagemaker.region))
        trial.log.write_text(log, encoding="utf-8")
        spec.hider().rewrite(trial.log)
    with contextlib.suppress(FileNotFoundError), zipfile.ZipFile(sent.path / ARTIFACTS) as archive:
        archive.extractall(trial.artifacts)
    end = End(result.status, result.reason, result.digest)
    if result.is_damaged:
        reason = "The job sent a damaged journal, so its figures are not used. Use `rerun`."
        end = End("failed", reason)
    elif not result.has_end or result.status == "interrupted":
        end = _ending(ended, spec)
    if end.status == "failed":
        end = replace(end, log_tail=trial.log_tail())

    seals = Seals()
    header = Header(JOURNAL_FORMAT, spec.as_dict(), time=job["CreationTime"].timestamp())
    with replacing(trial.journal) as partial, partial.open("wb") as file:
        file.write(seals.line(header.as_dict()))
        if not result.is_damaged:
            for line in JournalReader(sent.journal).lines():
                if line["event"] == Metrics.kind:  # the worker's total lacks the download
                    line["values"].pop("total_sec", None)
                if line["event"] not in (Header.kind, End.kind):
                    file.write(seals.line(line))
        when = (job.get("TrainingEndTime") or job["LastModifiedTime"]).timestamp()
        for event in (*_job_events(ended, result, paying), end):
            file.write(seals.line(replace(event, time=when).as_dict()))


def _job_events(ended: EndedJob, result: TrialResult, paying: list[int]) -> Iterator[Event]:
    spec, job = result.spec, ended.description
    measured = result.metrics if result.status == "finished" else {}
    name = job["TrainingJobName"]
    steps = transitions(job)
    # Every job calls its host algo-1, and none shares it with another.
    yield Environment({"host": name, "git": git_state(Path(spec.workdir))})
    arn, status = job["TrainingJobArn"], job["TrainingJobStatus"]
    yield SageMakerJob(name, arn, status, job.get("FailureReason"), steps)
    values, is_divided = phase_metrics(job, ended.image_pulls)
    if "total_sec" in measured and (is_divided or spec.config.dataset.is_absent):
        values["total_sec"] = measured["total_sec"] + values.get("job_downloading_sec", 0.0)
    elif measured:
        yield Warned(
            "download_unknown",
            "SageMaker reports the data's download and the image's as one phase, and bench did not "
            "see where one ended, so there is no download time or total_sec. Keep bench running "
            "while the jobs start, or lower hydra.launcher.poll_sec.",
        )
    others = [ended.seconds_of(index) for index in paying if index != spec.index]
    yield Metrics(
        values | cost_share(job, spec.config, measured, ended.seconds_of(spec.index), others)
    )
    source = spec.config.data_source
    is_first = spec.index == next(iter(ended.sent))
    if measured and not is_first and source.option.channel.kind != "File" and not source.cache:
        yield Warned(
            "channel_read_before",
            f"An earlier trial of the job had read the same data_source={source.name} channel, so "
            "some reads may have come from a cache. To measure the storage, use "
            "sagemaker.pack=trial.",
        )
    if lost := sum(step["status"] == "Interrupted" for step in steps):
        how = "went on from a checkpoint" if "resumed_epoch" in measured else "started again"
        times = "1 time" if lost == 1 else f"{lost} times"
        what = "any unfinished trial" if others else "the trial"
        message = (
            f"Spot capacity was taken back {times}, and {what} {how}. "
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


def _ending(ended: EndedJob, spec: TrialSpec) -> End:
    """For a trial whose worker did not come to an end of its own."""
    job = ended.description
    name, status = job["TrainingJobName"], job["TrainingJobStatus"]
    if ended.ran_out_of_time:
        limit = f"sagemaker.max_run_sec={spec.config.sagemaker.max_run_sec}"
        return End("failed", f"The job reached {limit}. Raise it, or measure less.")
    if status == "Stopped" or ended.was_stopped:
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
