"""Keeps a sweep's training jobs in flight, until every trial has its result."""

import collections
import contextlib
import functools
import random
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bench.core.config import TrialConfig
from bench.core.errors import CannotRunError, HaltedError, InputError, WorkloadError
from bench.core.events import Status
from bench.core.journal import read_end
from bench.core.sections import SageMakerConfig
from bench.core.spec import TrialFolder
from bench.executors.base import Handle, Observer, QueueExecutor, QueueHandle
from bench.executors.sagemaker import preflight
from bench.executors.sagemaker.aws import AwsError, describe_job
from bench.executors.sagemaker.budget import worst_case
from bench.executors.sagemaker.collect import Description, billed, downloaded_results, write_result
from bench.executors.sagemaker.instances import skip_reason
from bench.executors.sagemaker.jobs import create_job, release_pools, stop_job, stop_jobs
from bench.host.processes import uninterrupted
from bench.sweep.plan.planner import DryRun, Plan
from bench.sweep.store.jobs import JobRecords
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
        self._in_flight: list[int] = []
        # Jobs of an earlier controller that have not been seen running since.
        self._inherited = set(self._records.unsettled())
        # Submissions that wait for quota or capacity, jobs that cannot be described, and jobs
        # that are Pending.
        self._blocked: dict[Capacity, Backoff] = {}
        self._unanswered: dict[int, Backoff] = {}
        self._pending: dict[int, Backoff] = {}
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
                for problem in release_pools(self.sweep, self._records):
                    self.observer.say(problem)
        if self._halts:
            raise HaltedError(" ".join(dict.fromkeys(self._halts)))

    def submit(self, trial: TrialFolder) -> Handle:
        if trial.index in self._inherited:
            self.observer.say(f"Reattaching to {self._records.latest(trial.index).name}.")
            self._note_start(trial.index)
        else:
            self._queue.append(trial.index)
        return QueueHandle(self, trial.index)

    def is_active(self, index: int) -> bool:
        return index in self._in_flight or index in self._queue

    def advance(self) -> None:
        """Create the jobs that there is room for, sleep, and poll each job once."""
        for index in list(self._queue):
            if len(self._in_flight) >= self.sweep.manifest.parallelism:
                break
            self.check_stop()
            self._consider(index)
        until = time.monotonic() + self._timing.poll_sec
        while (self._queue or self._in_flight) and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, 0.5))
            self.check_stop()
        for index in list(self._in_flight):
            self.check_stop()
            self._poll(index)

    def cancel(self, index: int) -> None:
        if index in self._queue:
            self._queue.remove(index)
        else:
            self._inherited.discard(index)
            self._stop_job(index)

    def _halt(self, cause: str) -> HaltedError:
        short = self.sweep.manifest.key[:SHORT_ID]
        return HaltedError(
            f"{cause} Jobs in flight run on and are billed: `bench resume {short}` reattaches to "
            f"them, and `bench stop {short}` ends them."
        )

    def _note_start(self, index: int) -> None:
        self._in_flight.append(index)
        self.sweep.archive_attempt(index)
        self.observer.started(index)

    def _consider(self, index: int) -> None:
        """Create a queued trial's job, leave it in the queue, or give it up."""
        capacity = self._capacity(index)
        blocked = self._blocked.get(capacity)
        outcomes = self._outcomes[self._spec(index).cell_index]
        in_vain = "skipped" in outcomes or outcomes.count("failed") >= _MOST_FAILURES
        if in_vain and "finished" not in outcomes:
            fate = "skipped" if "skipped" in outcomes else "failed twice"
            self._end_unrun(index, "skipped", f"Not submitted, since its cell's job had {fate}.")
        elif blocked and blocked.has_timed_out:
            # When one of the sweep's own jobs ends, it frees an instance.
            if not any(capacity.competes_with(self._capacity(i)) for i in self._in_flight):
                cause = f"{capacity.instance_type} ({blocked.cause})"
                self._give_up(index, f"Gave up waiting for {cause}.")
        elif (not blocked or blocked.is_due) and self._is_affordable(index):
            self._create_job(index)

    def _is_affordable(self, index: int) -> bool:
        """The plan's worst case was under the cap, but a job that is run again is paid again."""
        config = self._spec(index).config
        if not (cap := config.sagemaker.max_cost_usd):
            return True
        committed = sum(
            worst_case(self._spec(other).config, job.cost_usd) or 0
            for other, jobs in self._records.of_trial.items()
            for job in jobs
        )
        affordable = committed + (worst_case(config) or 0) <= cap * (1 + 1e-9)
        if not affordable and not self._in_flight:
            self._give_up(index, f"One more job could pass sagemaker.max_cost_usd={cap:g}.")
        return affordable

    def _create_job(self, index: int) -> None:
        try:
            create_job(self.sweep.trial(index), self._records)
        except CannotRunError as error:
            return self._end_unrun(index, "skipped", str(error))
        except WorkloadError as error:
            return self._end_unrun(index, "failed", str(error))
        except InputError as error:
            return self._give_up(index, str(error))
        except AwsError as error:
            if error.is_refusal and error.code != "ResourceLimitExceeded":
                return self._give_up(index, f"AWS refused a job ({error}).")
            self._block(index, str(error))
            if index not in self._records.unsettled():
                return None
        else:
            spec = self._spec(index)
            name = self._records.latest(index).name
            self.observer.say(f"Submitted {name}: {spec.cell}, round {spec.round_number}")
        self._queue.remove(index)
        return self._note_start(index)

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

    def _poll(self, index: int) -> None:
        record = self._records.latest(index)
        if index in self._unanswered and not self._unanswered[index].is_due:
            return
        try:
            job = describe_job(record.name, record.region)
            if record.state == "submitting":
                self._records.set_state(index, "submitted")
            if job["TrainingJobStatus"] in _ENDED:
                self._collect(index, job)
            elif job["TrainingJobStatus"] == "InProgress" and record.state != "stopping":
                self._inherited.discard(index)
                self._check_pending(index, job)
        except AwsError as error:
            if error.is_not_found and record.state == "submitting":
                self._records.drop_latest(index)
                self._requeue(index)
            else:
                self._note_no_answer(index, f"{record.name} ({error})")
        else:
            self._unanswered.pop(index, None)

    def _check_pending(self, index: int, job: Description) -> None:
        """A lack of GPUs often comes as a job that stays Pending, and as no error."""
        if job.get("SecondaryStatus") != "Pending":
            self._pending.pop(index, None)
            return
        steps = job.get("SecondaryStatusTransitions") or [{}]
        said = steps[-1].get("StatusMessage", "Pending")
        waiting = self._pending.setdefault(index, Backoff(self._timing))
        if "capacity" in said.lower() and said != waiting.cause:
            self.observer.say(f"{job['TrainingJobName']}: {said}")
        waiting.note_failure(said)
        if waiting.has_timed_out:
            self._stop_job(index)

    def _note_no_answer(self, index: int, cause: str) -> None:
        if not self._unanswered:
            self.observer.say(f"No news of {cause}. Trying again.")
        backoff = self._unanswered.setdefault(index, Backoff(self._timing))
        backoff.note_failure(cause)
        if backoff.has_timed_out:
            raise self._halt(f"Gave up on news of {cause}. Check your credentials and network.")

    def _collect(self, index: int, job: Description) -> None:
        spec = self._spec(index)
        record = self._records.latest(index)
        reason = job.get("FailureReason", "")
        if job.get("SecondaryStatus") == "MaxWaitTimeExceeded":
            reason = "CapacityError: no spot instance within sagemaker.max_wait_sec"
        pending = self._pending.get(index)
        if starved := bool(pending and pending.has_timed_out):
            reason = "CapacityError: its job stayed Pending"
        no_capacity = reason.startswith("CapacityError")
        stopped_before = job.get("SecondaryStatus") == "Stopped" and index in self._inherited
        with downloaded_results(spec, record.name) as sent:
            end = read_end(sent.journal)
            has_result = end is not None and end.status != "interrupted"
            again = (no_capacity or stopped_before) and not has_result
            if not again:
                write_result(self.sweep.trial(index), sent, job)
        record.cost_usd = billed(job, spec.config)
        self._records.set_state(index, "ended")
        self._inherited.discard(index)
        self._pending.pop(index, None)
        if no_capacity:
            self._block(index, reason.rstrip("."), for_good=starved)
        else:
            for capacity in list(self._blocked):
                if capacity.competes_with(self._capacity(index)):
                    del self._blocked[capacity]
        if again:
            self._requeue(index)
        else:
            self._in_flight.remove(index)
            self._outcomes[spec.cell_index].append(self.sweep.status(index))
            self.observer.ended(index)

    def _requeue(self, index: int) -> None:
        self._in_flight.remove(index)
        self._inherited.discard(index)
        self._queue = sorted([*self._queue, index])

    def _end_unrun(self, index: int, status: Status, reason: str) -> None:
        self._queue.remove(index)
        self.sweep.write_end(index, status, reason)
        self.observer.ended(index)

    def _give_up(self, index: int, reason: str) -> None:
        """The trial is left for a resume."""
        self._queue.remove(index)
        self._halts.append(reason)

    def _stop_job(self, index: int) -> None:
        record = self._records.latest(index)
        stop_job(record.name, record.region)
        self._records.set_state(index, "stopping")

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
