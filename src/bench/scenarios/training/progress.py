"""Where a run stands: its records, and the callbacks around each step."""

import math
from dataclasses import dataclass, field
from typing import Any, SupportsFloat

from bench.core.events import Record
from bench.measure.meter import Meter, Totals
from bench.measure.reporter import Reporter
from bench.measure.stalls import LoaderLog
from bench.scenarios.training.evaluation import Evaluator
from bench.workload.batches import Batch
from bench.workload.custom_parts import output_of
from bench.workload.hooks import Hooks, Run, take_logged
from bench.workload.job import Job
from bench.workload.meters import Meters
from bench.workload.schedules import Schedule
from bench.workload.stepper import Stepper


class Records:
    def __init__(self, job: Job, run: Run, reporter: Reporter) -> None:
        self._job, self._run, self._reporter = job, run, reporter
        self._output = None if job.peers.rank else output_of(job)
        self._pending: dict[str, float] = {}
        self.sent: list[Record] = []

    def note(self, values: dict[str, float], all_of: str | None = None) -> None:
        """Hooks see them at once. A series of the split `all_of` that is not among them is lost."""
        known = (name for name in self._run.metrics if all_of and name.startswith(f"{all_of}_"))
        values = dict.fromkeys(known, math.nan) | values
        self._pending |= values
        self._run.metrics |= values

    def note_training(self, meters: Meters) -> None:
        """Each rank has its own meters, so this is their mean."""
        ranks = self._job.peers.gather((meters.compute(), meters.samples))
        meters.reset()
        means = {}
        for name in dict.fromkeys(name for values, _ in ranks for name in values):
            having = [(values[name], samples) for values, samples in ranks if name in values]
            total = sum(samples for _, samples in having)
            means[f"train_{name}"] = sum(value * n / total for value, n in having)
        self.note(means, all_of="train")

    def send(self, train_sec: float, ends_epoch: bool) -> None:
        self.send_at(self._run.step, train_sec, self._run.epoch if ends_epoch else None)

    def send_at(self, step: int, train_sec: float, epoch: int | None) -> None:
        self.note(take_logged(self._run))
        noted, self._pending = self._pending, {}
        if not noted:
            return
        values = {name: value for name, value in noted.items() if not math.isnan(value)}
        lost = sorted(noted.keys() - values.keys()) or None
        record = Record(step, train_sec, values, epoch, lost)
        self.sent.append(record)
        self._reporter.send(record)
        if self._output:
            self._output.write(record.row)

    def state(self) -> list[dict[str, Any]]:
        return [{"time": record.time, **record.content()} for record in self.sent]

    def restore(self, state: list[dict[str, Any]]) -> None:
        """The output has had them already."""
        self.sent = [Record(**content) for content in state]
        for record in self.sent:
            self._reporter.send(record)
            self._run.metrics |= record.values | dict.fromkeys(record.lost or (), math.nan)

    def close(self) -> None:
        if close := getattr(self._output, "close", None):
            close()


@dataclass
class Progress:
    run: Run
    hooks: Hooks
    records: Records
    meter: Meter
    schedule: Schedule | None
    evaluator: Evaluator | None
    last_epoch: int
    # Of all attempts, also those on another device.
    train_sec: float = 0.0
    first_digest: str | None = None
    is_between_epochs: bool = False
    # Of the user's loader, each time that it was built, up to the first that was timed.
    loader_logs: list[LoaderLog] = field(default_factory=list)

    @property
    def totals(self) -> Totals:
        return self.meter.totals

    def count_hooks(self) -> None:
        """Move their seconds so far into the totals."""
        seconds = self.hooks.seconds
        if any(seconds.values()):
            in_window = seconds["before_step"] + seconds["after_step"]
            self.totals.count(hook_sec=sum(seconds.values()), step_hook_sec=in_window)
            seconds.update(dict.fromkeys(seconds, 0.0))


class WithCallbacks(Stepper):
    def __init__(
        self,
        stepper: Stepper,
        timed: Stepper,
        run: Run,
        hooks: Hooks,
        meters: Meters | None,
        schedule: Schedule | None,
    ) -> None:
        """`timed` is the stepper itself, or a wrapper of it."""
        self.clock, self._stepper, self._step = stepper.clock, stepper, timed.step
        self._run, self._meters = run, meters
        self._hooks = hooks if hooks.has("before_step", "after_step") else None
        self._schedule = schedule if schedule and schedule.by_step else None
        stepper.keeps_results = True

    def step(self, batch: Batch) -> SupportsFloat | None:
        run, hooks, stepper = self._run, self._hooks, self._stepper
        if hooks:
            run.batch = batch.content
            hooks.fire("before_step")
        loss = self._step(batch)
        run.step += 1
        if result := stepper.last:
            run.loss, stepper.last = result.loss, None
            if self._meters and (samples := batch.samples):
                self._meters.update(result, samples)
        if self._schedule:
            self._schedule.advance(run.step)
        if hooks:
            hooks.fire("after_step")
            run.batch = None
        return loss
