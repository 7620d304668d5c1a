"""What is done around each step of a run: hooks, meters and the schedule."""

from typing import SupportsFloat

from bench.workloads.batches import Batch, content_of
from bench.workloads.parts.hooks import Hooks, Run
from bench.workloads.parts.meters import Meters
from bench.workloads.parts.schedules import Schedule
from bench.workloads.stepper import Stepper


class Attendant(Stepper):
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
            run.batch = content_of(batch)
            hooks.fire("before_step")
        loss = self._step(batch)
        run.step += 1
        if result := stepper.last:
            run.loss, stepper.last = result.loss, None
            if self._meters and (samples := len(batch[0])):
                self._meters.update(result, samples)
        if self._schedule:
            self._schedule.advance(run.step)
        if hooks:
            hooks.fire("after_step")
            run.batch = None
        return loss
