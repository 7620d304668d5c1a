"""Keeps a sweep's training jobs in flight, until every trial has its result."""

import collections
import contextlib
import functools
import json
import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bench.core.config import TrialConfig
from bench.core.errors import CannotRunError, HaltedError, InputError, WorkloadError
from bench.core.events import Status
from bench.core.job_order import DEADLINE
from bench.core.sections import SageMakerConfig
from bench.core.spec import TrialFolder, TrialSpec
from bench.executors.base import Handle, Observer, QueueExecutor, QueueHandle
from bench.executors.sagemaker import preflight
from bench.executors.sagemaker.aws import AwsError, describe_job
from bench.executors.sagemaker.budget import worst_case
from bench.executors.sagemaker.collect import downloaded, write_result
from bench.executors.sagemaker.instances import skip_reason
from bench.executors.sagemaker.jobs import create_job, release_pools, splits_of, stop_job, stop_jobs
from bench.executors.sagemaker.packing import into_jobs
from bench.executors.sagemaker.phases import Description, billed, deadline_of, image_pull_began
from bench.executors.sagemaker.request import job_uri, vpc_of
from bench.executors.sagemaker.shipping import put
from bench.host.processes import uninterrupted
from bench.sweep.plan.planner import DryRun, Plan
from bench.sweep.store.jobs import JobRecord, JobRecords
from bench.sweep.store.runs import SHORT_ID
from bench.sweep.store.sweep_folder import SweepFolder

_LONGEST_DELAY = 300.0
_ENDED = ("Completed", "Failed", "Stopped")
# A cell that has failed so often, and never finished, is not paid for again.
_MOST_FAILURES = 2


@dataclass(frozen=True)
class Timing:
    poll_sec: float
    patience_sec: float

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if type(value) not in (int, float) or not 0 < value < 1e9:
                raise InputError(
                    f"hydra.launcher.{key}={value} is not possible. Give seconds above 0."
                )


@dataclass
class Backoff:
    """Exponential backoff, over one unbroken run of failures."""

    timing: Timing
    cause: str = ""
    # Only a new failure sets it, since time also passes while nothing is tried.
    has_timed_out: bool = False
    _since: float = field(default_factory=time.monotonic)
    _delay: float = 0.0
    _retry_at: float = 0.0

    def note_failure(self, cause: str) -> None:
        self.cause = cause
        self.has_timed_out = time.monotonic() - self._since > self.timing.patience_sec
        self._delay = min(2 * self._delay or self.timing.poll_sec, _LONGEST_DELAY)
        self._retry_at = time.monotonic() + self._delay * random.uniform(0.75, 1)

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._retry_at


class Capacity(NamedTuple):
    """What a job asks for. One lack of quota or capacity holds up all jobs that ask the same."""

    region: str | None
    instance_type: str | None
    instance_count: int
    spot: bool
    keeps_warm: bool

    @staticmethod
    def of(job: SageMakerConfig) -> "Capacity":
        warm = bool(job.warm_pool_sec)
        return Capacity(job.region, job.instance_type, job.instance_count, job.spot, warm)

    def competes_with(self, other: "Capacity") -> bool:
        return (self.region, self.instance_type) == (other.region, other.instance_type)


def _pool_of(spec: TrialSpec) -> object:
    """What a job must have in common with another to take over its warm pool."""
    job = spec.config.sagemaker
    return Capacity.of(job), job.volume_size_gb, job.role, vpc_of(spec.config)


@dataclass(eq=False)
class _Job:
    """A job in flight."""

    name: str
    # Those of its trials that wait for its end.
    trials: list[int]
    # Whether an earlier controller made it, and it has not been seen running since.
    is_inherited: bool = False
    unanswered: Backoff | None = None
    pending: Backoff | None = None
    # What it was last told of its deadline.
    deadline: dict[str, float] | None = None


class SageMakerExecutor(QueueExecutor):
    rents_machines = True

    def skip_reason(self, config: TrialConfig) -> str | None:
        return skip_reason(config)

    def dry_run(self, plan: Plan, skip_reasons: list[str | None]) -> DryRun:
        return preflight.dry_run(plan, skip_reasons)

    def preflight(self, plan: Plan, skip_reasons: Sequence[str | None]) -> None:
        preflight.prepare(plan, skip_reasons, self.say)

    def prepare_environment(self, config: TrialConfig) -> None:
        """Each job builds its own."""

    def runs_in_turn(self, sweep: SweepFolder) -> bool:
        return False

    def stop_jobs(self, sweep: SweepFolder, records: JobRecords) -> tuple[list[str], list[str]]:
        return stop_jobs(sweep, records)

    @contextlib.contextmanager
    def attach(self, sweep: SweepFolder, observer: Observer) -> Iterator[None]:
        self._timing = Timing(self.settings["poll_sec"], self.settings["patience_sec"])
        self._spec = functools.cache(lambda index: sweep.trial(index).read_spec())
        self._records = JobRecords(sweep)
        self._queue: list[int] = []
        self._in_flight: list[_Job] = []
        # By trial, the job that an earlier controller left.
        self._inherited = {index: job.name for index, job in self._records.unsettled().items()}
        # Submissions that wait for quota or capacity.
        self._blocked: dict[Capacity, Backoff] = {}
        # Why trials were left for a resume.
        self._halts: list[str] = []
        # By cell, how its trials have ended.
        self._outcomes: dict[int, list[Status]] = collections.defaultdict(list)
        for index in sweep.indices:
            self._outcomes[self._spec(index).cell_index].append(sweep.status(index))
        with super().attach(sweep, observer):
            yield

    def run(self, trials: Sequence[TrialFolder], more_to_come: bool = False) -> None:
        try:
            super().run(trials)
        except KeyboardInterrupt:
            self._stop_all()
            raise
        except OSError as error:
            raise self._halt(f"Cannot keep track of the jobs ({error}).") from None
        finally:
            with uninterrupted():
                self._release_pools()
        if self._halts:
            raise HaltedError(" ".join(dict.fromkeys(self._halts)))

    def submit(self, trial: TrialFolder) -> Handle:
        if (name := self._inherited.pop(trial.index, None)) is None:
            self._queue.append(trial.index)
            return QueueHandle(self, trial.index)
        if (job := next((job for job in self._in_flight if job.name == name), None)) is None:
            self.observer.say(f"Reattaching to {name}.")
            self._in_flight.append(job := _Job(name, [], is_inherited=True))
        self._note_start(job, trial.index)
        return QueueHandle(self, trial.index)

    def is_active(self, index: int) -> bool:
        return index in self._queue or any(index in job.trials for job in self._in_flight)

    def advance(self) -> None:
        """Create the jobs that there is room for, sleep, and poll each job once."""
        has_room = len(self._in_flight) < self.sweep.manifest.parallelism
        for specs in into_jobs(map(self._spec, list(self._queue))) if has_room else ():
            if len(self._in_flight) >= self.sweep.manifest.parallelism:
                break
            self.check_stop()
            self._consider([spec.index for spec in specs])
        until = time.monotonic() + self._timing.poll_sec
        while (self._queue or self._in_flight) and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, 0.5))
            self.check_stop()
        for job in list(self._in_flight):
            self.check_stop()
            self._poll(job)

    def cancel(self, index: int) -> None:
        """It also ends the other trials of its job."""
        if index in self._queue:
            self._queue.remove(index)
        for job in (job for job in self._in_flight if index in job.trials):
            job.is_inherited = False
            self._stop_job(job)

    def _halt(self, cause: str) -> HaltedError:
        short = self.sweep.manifest.key[:SHORT_ID]
        return HaltedError(
            f"{cause} Jobs in flight run on and are billed: `bench resume {short}` reattaches to "
            f"them, and `bench stop {short}` ends them."
        )

    def _note_start(self, job: _Job, index: int) -> None:
        job.trials.append(index)
        self.sweep.archive_attempt(index)
        self.observer.started(index)

    def _record(self, job: _Job) -> JobRecord:
        return self._records.latest(job.trials[0])

    def _consider(self, indices: list[int]) -> None:
        """Create the job of these queued trials, leave them in the queue, or give them up."""
        if not (indices := [index for index in indices if not self._ends_unrun(index)]):
            return
        capacity = self._capacity(indices[0])
        blocked = self._blocked.get(capacity)
        if blocked and blocked.has_timed_out:
            # When one of the sweep's own jobs ends, it frees an instance.
            others = (self._capacity(job.trials[0]) for job in self._in_flight)
            if not any(map(capacity.competes_with, others)):
                cause = f"{capacity.instance_type} ({blocked.cause})"
                self._give_up(indices, f"Gave up waiting for {cause}.")
        elif (not blocked or blocked.is_due) and self._is_affordable(indices):
            self._create_job(indices)

    def _ends_unrun(self, index: int) -> bool:
        """End a trial whose cell is not worth paying for again."""
        outcomes = self._outcomes[self._spec(index).cell_index]
        in_vain = "skipped" in outcomes or outcomes.count("failed") >= _MOST_FAILURES
        if in_vain and "finished" not in outcomes:
            fate = "skipped" if "skipped" in outcomes else "failed twice"
            self._end_unrun(index, "skipped", f"Not submitted, since its cell's job had {fate}.")
        return index not in self._queue

    def _is_affordable(self, indices: list[int]) -> bool:
        """The plan's worst case was under the cap, but a job that is run again is paid again."""
        config = self._spec(indices[0]).config
        if not (cap := config.sagemaker.max_cost_usd):
            return True
        committed = 0.0
        for job in self._records.all():
            of_job = self._spec(self._records.trials_of(job.name)[0]).config
            committed += worst_case(of_job, job.cost_usd) or 0
        affordable = committed + (worst_case(config) or 0) <= cap * (1 + 1e-9)
        if not affordable and not self._in_flight:
            self._give_up(indices, f"One more job could pass sagemaker.max_cost_usd={cap:g}.")
        return affordable

    def _fits_its_dataset(self, index: int) -> bool:
        try:
            splits_of(self.sweep.trial(index))
        except CannotRunError as error:
            self._end_unrun(index, "skipped", str(error))
        except WorkloadError as error:
            self._end_unrun(index, "failed", str(error))
        except InputError as error:
            self._give_up([index], str(error))
        return index in self._queue

    def _create_job(self, indices: list[int]) -> None:
        if not (indices := list(filter(self._fits_its_dataset, indices))):
            return
        first = self._spec(indices[0])
        try:
            create_job(list(map(self.sweep.trial, indices)), self._records, self._timing.poll_sec)
        except WorkloadError as error:
            for index in indices:
                self._end_unrun(index, "failed", str(error))
            return
        except InputError as error:
            self._give_up(indices, str(error))
            return
        except AwsError as error:
            if error.code == "ResourceLimitExceeded":
                # An idle warm pool counts against the quota, for as long as it is kept.
                capacity = self._capacity(first.index)
                self._release_pools(
                    lambda spec: not capacity.competes_with(self._capacity(spec.index))
                )
            elif error.is_refusal:
                self._give_up(indices, f"AWS refused a job ({error}).")
                return
            self._block(first.index, str(error))
            if first.index not in self._records.unsettled():
                return
        else:
            what = first.cell if len(indices) == 1 else f"{len(indices)} trials"
            name = self._records.latest(first.index).name
            self.observer.say(f"Submitted {name}: {what}, round {first.round_number}")
        self._in_flight.append(job := _Job(self._records.latest(first.index).name, []))
        for index in indices:
            self._queue.remove(index)
            self._note_start(job, index)

    def _release_pools(self, wanted: Callable[[TrialSpec], bool] | None = None) -> None:
        for problem in release_pools(self.sweep, self._records, wanted):
            self.observer.say(problem)

    def _capacity(self, index: int) -> Capacity:
        return Capacity.of(self._spec(index).config.sagemaker)

    def _block(self, index: int, cause: str, for_good: bool = False) -> None:
        capacity = self._capacity(index)
        blocked = self._blocked.setdefault(capacity, Backoff(self._timing))
        is_new_cause = cause.partition(":")[0] != blocked.cause.partition(":")[0]
        blocked.note_failure(cause)
        # Waiting cannot help a quota of none.
        blocked.has_timed_out |= for_good or bool(re.search(r"\bis 0 Instances", cause))
        if is_new_cause and not blocked.has_timed_out:
            self.observer.say(f"Waiting to submit on {capacity.instance_type} ({cause}).")

    def _poll(self, job: _Job) -> None:
        record = self._record(job)
        if job.unanswered and not job.unanswered.is_due:
            return
        try:
            described = describe_job(job.name, record.region)
            if record.state == "submitting":
                self._records.update(job.name, state="submitted")
            if described["TrainingJobStatus"] in _ENDED:
                self._collect(job, described)
            elif described["TrainingJobStatus"] == "InProgress" and record.state != "stopping":
                job.is_inherited = False
                self._follow_start(job, described)
                self._check_pending(job, described)
        except AwsError as error:
            if error.is_not_found and record.state == "submitting":
                self._records.drop(job.name)
                self._in_flight.remove(job)
                self._requeue(job.trials)
            else:
                self._note_no_answer(job, f"{job.name} ({error})")
        else:
            job.unanswered = None

    def _follow_start(self, job: _Job, described: Description) -> None:
        """Note when the data has arrived, and tell the job how much of its time is left."""
        pulls, spec = self._record(job).image_pulls, self._spec(job.trials[0])
        if began := image_pull_began(described, pulls):
            self._records.update(job.name, image_pulls=[*pulls, began])
        deadline = deadline_of(described, spec.config.sagemaker.max_run_sec)
        if deadline and deadline != job.deadline:
            put(spec, f"{job_uri(spec, job.name)}/{DEADLINE}", json.dumps(deadline).encode())
            job.deadline = deadline

    def _check_pending(self, job: _Job, described: Description) -> None:
        """A lack of GPUs often comes as a job that stays Pending, and as no error."""
        if described.get("SecondaryStatus") != "Pending":
            job.pending = None
            return
        steps = described.get("SecondaryStatusTransitions") or [{}]
        said = steps[-1].get("StatusMessage", "Pending")
        job.pending = job.pending or Backoff(self._timing)
        if "capacity" in said.lower() and said != job.pending.cause:
            self.observer.say(f"{job.name}: {said}")
        job.pending.note_failure(said)
        if job.pending.has_timed_out:
            self._stop_job(job)

    def _note_no_answer(self, job: _Job, cause: str) -> None:
        if not any(other.unanswered for other in self._in_flight):
            self.observer.say(f"No news of {cause}. Trying again.")
        job.unanswered = job.unanswered or Backoff(self._timing)
        job.unanswered.note_failure(cause)
        if job.unanswered.has_timed_out:
            raise self._halt(f"Gave up on news of {cause}. Check your credentials and network.")

    def _collect(self, job: _Job, described: Description) -> None:
        specs = list(map(self._spec, self._records.trials_of(job.name)))
        reason = described.get("FailureReason", "")
        if described.get("SecondaryStatus") == "MaxWaitTimeExceeded":
            reason = "CapacityError: no spot instance within sagemaker.max_wait_sec"
        if starved := bool(job.pending and job.pending.has_timed_out):
            reason = "CapacityError: its job stayed Pending"
        no_capacity = reason.startswith("CapacityError")
        with downloaded(specs, described, self._record(job).image_pulls) as ended:
            again = ended.spared()
            if no_capacity or (ended.was_stopped and job.is_inherited):
                again = [index for index in ended.sent if not ended.has_result(index)]
            paying = [index for index in ended.sent if index not in again]
            done = [index for index in job.trials if index in paying]
            for index in done:
                write_result(self.sweep.trial(index), ended, paying)
        self._records.update(job.name, state="ended", cost_usd=billed(described, specs[0].config))
        self._in_flight.remove(job)
        self._requeue([index for index in job.trials if index in again])
        if no_capacity:
            self._block(specs[0].index, reason.rstrip("."), for_good=starved)
        else:
            for capacity in list(self._blocked):
                if capacity.competes_with(self._capacity(specs[0].index)):
                    del self._blocked[capacity]
        for index in done:
            self._outcomes[self._spec(index).cell_index].append(self.sweep.status(index))
            self.observer.ended(index)
        if specs[0].config.sagemaker.warm_pool_sec:
            queued = [_pool_of(self._spec(index)) for index in self._queue]
            if _pool_of(specs[0]) not in queued:
                self._release_pools(lambda spec: _pool_of(spec) in queued)

    def _requeue(self, indices: list[int]) -> None:
        self._queue = sorted([*self._queue, *indices])

    def _end_unrun(self, index: int, status: Status, reason: str) -> None:
        self._queue.remove(index)
        self.sweep.write_end(index, status, reason)
        self.observer.ended(index)

    def _give_up(self, indices: list[int], reason: str) -> None:
        """The trials are left for a resume."""
        self._queue = [index for index in self._queue if index not in indices]
        self._halts.append(reason)

    def _stop_job(self, job: _Job) -> None:
        stop_job(self._spec(job.trials[0]), job.name)
        self._records.update(job.name, state="stopping")

    def _stop_all(self) -> None:
        with uninterrupted():
            self.observer.say("Stopping the jobs. This cannot be interrupted.")
            stopped, problems = stop_jobs(self.sweep, self._records)
            for name in stopped:
                self.observer.say(f"Told SageMaker to stop {name}.")
            for problem in problems:
                self.observer.say(problem)
            if note := self._records.warm_pool_note():
                self.observer.say(note)
