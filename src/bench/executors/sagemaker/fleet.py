"""Keeps a sweep's jobs in flight, until every trial has its result."""

import collections
import functools
import re
import time
from typing import Protocol

from bench.core.errors import CannotRunError, HaltedError, InputError, WorkloadError
from bench.core.events import Status
from bench.core.journal import read_end
from bench.executors.sagemaker.api import AwsError, call
from bench.executors.sagemaker.collect import fetched, write_result
from bench.executors.sagemaker.phases import Description, billed
from bench.executors.sagemaker.prices import worst_case
from bench.executors.sagemaker.stopping import release_pools, stop_job, stop_jobs, warm_pool_note
from bench.executors.sagemaker.submit import submit
from bench.executors.sagemaker.waiting import Backoff, Lane, Timing
from bench.host.processes import uninterrupted
from bench.sweep.store.jobs import JobRecords
from bench.sweep.store.runs import SHORT_ID
from bench.sweep.store.sweep_folder import SweepFolder

_ENDED = ("Completed", "Failed", "Stopped")
# A cell that has failed so often, and never finished, is not paid for again.
_MOST_FAILURES = 2


class Watching(Protocol):
    sweep: SweepFolder

    def say(self, message: str) -> None: ...
    def started(self, index: int) -> None: ...
    def ended(self, index: int) -> None: ...
    def check_stop(self) -> None: ...


class Fleet:
    def __init__(self, watch: Watching, timing: Timing) -> None:
        self._watch, self._sweep, self._timing = watch, watch.sweep, timing
        self._spec = functools.cache(lambda index: self._sweep.trial(index).read_spec())
        self._records = JobRecords(self._sweep)
        self._queue: list[int] = []
        self._flying: list[int] = []
        # Jobs of an earlier controller that have not been seen running since.
        self._inherited: set[int] = set()
        self._blocked: dict[Lane, Backoff] = {}
        self._unanswered: dict[int, Backoff] = {}
        self._pending: dict[int, Backoff] = {}
        self._halts: dict[str, None] = {}
        self._outcomes: dict[int, collections.Counter[Status]] = collections.defaultdict(
            collections.Counter
        )

    def run(self, indices: list[int]) -> None:
        try:
            self._attach(indices)
            while self._queue or self._flying:
                self._fill()
                self._nap()
                for index in list(self._flying):
                    self._watch.check_stop()
                    self._look_at(index)
        except KeyboardInterrupt:
            self._stop()
            raise
        except OSError as error:
            raise self._leaving(f"Cannot keep track of the jobs ({error}).") from None
        finally:
            with uninterrupted():
                for problem in release_pools(self._sweep, self._records):
                    self._watch.say(problem)
        if self._halts:
            raise HaltedError(" ".join(self._halts))

    def _leaving(self, cause: str) -> HaltedError:
        short = self._sweep.manifest.key[:SHORT_ID]
        return HaltedError(
            f"{cause} Jobs in flight run on and are billed: `bench resume {short}` reattaches to "
            f"them, and `bench stop {short}` ends them."
        )

    def _attach(self, indices: list[int]) -> None:
        unsettled = self._records.unsettled()
        self._queue = [index for index in indices if index not in unsettled]
        for index in set(self._sweep.indices) - set(indices):
            self._outcomes[self._spec(index).cell_index][self._sweep.status(index)] += 1
        for index in filter(unsettled.__contains__, indices):
            self._watch.say(f"Reattaching to {unsettled[index].name}.")
            self._inherited.add(index)
            self._take_off(index)

    def _take_off(self, index: int) -> None:
        self._flying.append(index)
        self._sweep.set_aside(index)
        self._watch.started(index)

    def _fill(self) -> None:
        for index in list(self._queue):
            if len(self._flying) >= self._sweep.manifest.parallelism:
                return
            self._watch.check_stop()
            lane, outcomes = self._lane(index), self._outcomes[self._spec(index).cell_index]
            blocked = self._blocked.get(lane)
            in_vain = outcomes["skipped"] or outcomes["failed"] >= _MOST_FAILURES
            if in_vain and not outcomes["finished"]:
                fate = "skipped" if outcomes["skipped"] else "failed twice"
                self._conclude(index, "skipped", f"Not submitted, since its cell's job had {fate}.")
            elif blocked and blocked.is_hopeless:
                # A job of the sweep's own that comes to its end gives an instance back.
                if not any(lane.competes_with(self._lane(other)) for other in self._flying):
                    cause = f"{lane.instance_type} ({blocked.cause})"
                    self._give_up(index, f"Gave up waiting for {cause}.")
            elif (not blocked or blocked.is_due) and self._is_affordable(index):
                self._submit(index)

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
        if not affordable and not self._flying:
            self._give_up(index, f"One more job could pass sagemaker.max_cost_usd={cap:g}.")
        return affordable

    def _submit(self, index: int) -> None:
        try:
            submit(self._sweep.trial(index), self._records)
        except CannotRunError as error:
            return self._conclude(index, "skipped", str(error))
        except WorkloadError as error:
            return self._conclude(index, "failed", str(error))
        except InputError as error:
            return self._give_up(index, str(error))
        except AwsError as error:
            if error.is_refusal and error.code != "ResourceLimitExceeded":
                return self._give_up(index, f"AWS refused a job ({error}).")
            self._block(index, str(error))
            if index not in self._records.unsettled():
                return None
        else:
            spec, name = self._spec(index), self._records.of_trial[index][-1].name
            self._watch.say(f"Submitted {name}: {spec.cell}, round {spec.round}")
        self._queue.remove(index)
        return self._take_off(index)

    def _lane(self, index: int) -> Lane:
        return Lane.of(self._spec(index).config.sagemaker)

    def _block(self, index: int, cause: str, for_good: bool = False) -> None:
        lane = self._lane(index)
        blocked = self._blocked.setdefault(lane, Backoff(self._timing))
        is_news = cause.partition(":")[0] != blocked.cause.partition(":")[0]
        blocked.setback(cause)
        # Waiting cannot help a quota of none.
        blocked.is_hopeless |= for_good or bool(re.search(r"\bis 0 Instances", cause))
        if is_news and not blocked.is_hopeless:
            self._watch.say(f"Waiting to submit on {lane.instance_type} ({cause}).")

    def _look_at(self, index: int) -> None:
        record, trouble = self._records.of_trial[index][-1], self._unanswered.get(index)
        if trouble and not trouble.is_due:
            return
        try:
            job = call(
                "sagemaker", record.region, "describe_training_job", TrainingJobName=record.name
            )
            if record.state == "submitting":
                record.state = "submitted"
                self._records.save(index)
            if job["TrainingJobStatus"] in _ENDED:
                self._land(index, job)
            elif job["TrainingJobStatus"] == "InProgress" and record.state != "stopping":
                self._inherited.discard(index)
                self._mind_pending(index, job)
        except AwsError as error:
            if error.is_not_found and record.state == "submitting":
                self._records.of_trial[index].pop()
                self._records.save(index)
                self._requeue(index)
            else:
                self._unheard(index, f"{record.name} ({error})")
        else:
            self._unanswered.pop(index, None)

    def _mind_pending(self, index: int, job: Description) -> None:
        """A lack of GPUs often comes as a job that stays Pending, and as no error."""
        if job.get("SecondaryStatus") != "Pending":
            self._pending.pop(index, None)
            return
        record = self._records.of_trial[index][-1]
        steps = job.get("SecondaryStatusTransitions") or [{}]
        said = steps[-1].get("StatusMessage", "Pending")
        waiting = self._pending.setdefault(index, Backoff(self._timing))
        if "capacity" in said.lower() and said != waiting.cause:
            self._watch.say(f"{record.name}: {said}")
        waiting.setback(said)
        if waiting.is_hopeless:
            stop_job(record.name, record.region)
            record.state = "stopping"
            self._records.save(index)

    def _unheard(self, index: int, cause: str) -> None:
        if not self._unanswered:
            self._watch.say(f"No news of {cause}. Trying again.")
        trouble = self._unanswered.setdefault(index, Backoff(self._timing))
        trouble.setback(cause)
        if trouble.is_hopeless:
            raise self._leaving(f"Gave up on news of {cause}. Check your credentials and network.")

    def _land(self, index: int, job: Description) -> None:
        spec, record = self._spec(index), self._records.of_trial[index][-1]
        reason = job.get("FailureReason", "")
        if job.get("SecondaryStatus") == "MaxWaitTimeExceeded":
            reason = "CapacityError: no spot instance within sagemaker.max_wait_sec"
        pending = self._pending.get(index)
        if starved := bool(pending and pending.is_hopeless):
            reason = "CapacityError: its job stayed Pending"
        no_capacity = reason.startswith("CapacityError")
        stopped_before = job.get("SecondaryStatus") == "Stopped" and index in self._inherited
        with fetched(spec, record.name) as sent:
            end = read_end(sent.journal)
            has_result = end is not None and end.status != "interrupted"
            again = (no_capacity or stopped_before) and not has_result
            if not again:
                write_result(self._sweep.trial(index), sent, job)
        record.state, record.cost_usd = "ended", billed(job, spec.config)
        self._records.save(index)
        self._inherited.discard(index)
        self._pending.pop(index, None)
        if no_capacity:
            self._block(index, reason.rstrip("."), for_good=starved)
        for lane in () if no_capacity else list(self._blocked):
            if lane.competes_with(self._lane(index)):
                del self._blocked[lane]
        if again:
            self._requeue(index)
        else:
            self._flying.remove(index)
            self._outcomes[spec.cell_index][self._sweep.status(index)] += 1
            self._watch.ended(index)

    def _requeue(self, index: int) -> None:
        self._flying.remove(index)
        self._inherited.discard(index)
        self._queue = sorted([*self._queue, index])

    def _conclude(self, index: int, status: Status, reason: str) -> None:
        self._queue.remove(index)
        self._sweep.conclude(index, status, reason)
        self._watch.ended(index)

    def _give_up(self, index: int, reason: str) -> None:
        """The trial stays for a resume."""
        self._queue.remove(index)
        self._halts[reason] = None

    def _nap(self) -> None:
        until = time.monotonic() + self._timing.poll_sec
        while (self._queue or self._flying) and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, 0.5))
            self._watch.check_stop()

    def _stop(self) -> None:
        with uninterrupted():
            self._watch.say("Stopping the jobs. This cannot be interrupted.")
            stopped, problems = stop_jobs(self._sweep, self._records)
            told = [f"Told SageMaker to stop {name}." for name in stopped]
            for line in (*told, *problems, *warm_pool_note(self._records)):
                self._watch.say(line)
