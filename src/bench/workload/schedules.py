"""Learning-rate schedules. An entry returns a function from ticks done to a factor."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from bench.core.code import load_function
from bench.core.errors import WorkloadError
from bench.workload.job import Job
from bench.workload.stepper import ModelStepper

Curve = Callable[[int], float]


def constant(job: Job, stepper: ModelStepper, total: int | None) -> Curve:
    return _warmed(job, lambda _: 1.0)


def stepwise(job: Job, stepper: ModelStepper, total: int | None) -> Curve:
    period, gamma = job.config.schedule.period or 1, job.config.schedule.gamma or 0.0
    return _warmed(job, lambda tick: gamma ** (tick // period))


def cosine(job: Job, stepper: ModelStepper, total: int | None) -> Curve:
    if total is None:
        raise WorkloadError(
            "schedule=cosine cannot know how many steps these epochs have. "
            "Use schedule.interval=epoch, or measure.steps."
        )
    warmup = job.config.schedule.warmup or 0
    length = max(1, total - warmup)
    return _warmed(job, lambda tick: (1 + math.cos(math.pi * min(1, (tick - warmup) / length))) / 2)


def custom(job: Job, stepper: ModelStepper, total: int | None) -> Any:
    """It may also be one of PyTorch's schedulers."""
    settings = job.config.schedule
    made = job.make(settings.factory, settings.options, stepper.model, stepper.optimizer)
    is_scheduler = job.config.framework.option.has_schedulers and hasattr(made, "state_dict")
    if not callable(made) and not is_scheduler:
        raise WorkloadError(
            f"schedule.factory returned {type(made).__name__}. It must return a function from the "
            "steps or epochs done to a factor on the rate, or in PyTorch a scheduler."
        )
    return made


def _warmed(job: Job, curve: Curve) -> Curve:
    warmup = job.config.schedule.warmup or 0
    return lambda tick: (tick + 1) / (warmup + 1) if tick < warmup else curve(tick)


class Schedule:
    def __init__(self, job: Job, stepper: ModelStepper, epochs_before: int) -> None:
        length, settings = job.config.measure, job.config.schedule
        self.by_step = (settings.interval or ("epoch" if length.epochs else "step")) == "step"
        total = length.steps
        if length.epochs:
            ticks = _steps_an_epoch(job) if self.by_step else 1
            total = ticks and ticks * (epochs_before + length.epochs)
        made = load_function(settings.option.entry)(job, stepper, total)
        self._stepper, self._curve = stepper, made if callable(made) else None
        self.scheduler = None if callable(made) else made
        # As ReduceLROnPlateau does.
        self._takes_metric = (
            not self._curve and "metrics" in inspect.signature(made.step).parameters
        )
        if self._takes_metric and not job.config.eval.is_periodic:
            raise WorkloadError(
                f"{type(made).__name__} follows evaluations, and there are none. Add "
                "eval.every_epochs or eval.every_steps."
            )
        self.go_to(0)

    def go_to(self, ticks: int) -> None:
        """A scheduler knows for itself where it stands."""
        if self._curve:
            self._stepper.scale_learning_rate(self._curve(ticks))

    def advance(self, ticks: int) -> None:
        if self.scheduler is None:
            self.go_to(ticks)
        elif not self._takes_metric:
            self.scheduler.step()

    def follow_metric(self, metric: float) -> None:
        """Give an evaluation's result to a scheduler that depends on it."""
        if self.scheduler and self._takes_metric:
            self.scheduler.step(metric)


def _steps_an_epoch(job: Job) -> int | None:
    count = None if job.config.loader.is_opaque else job.timed_split.count
    return max(job.peers.gather(math.ceil((count or 0) / job.config.batch_size))) or None
