"""Passes over the held-out splits, and what they say of the best so far and of the target."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from time import perf_counter

from bench.core.errors import WorkloadError, choices_hint
from bench.core.sections import BUILT_IN_METERS
from bench.data.index import Split
from bench.measure.recorder import Histogram
from bench.workload.batches import Batches, map_arrays
from bench.workload.custom_loader import NoSuchSplitError
from bench.workload.job import Job, OpenLoader, evaluated_splits
from bench.workload.meters import Meters
from bench.workload.seeding import generator_states, restore_generators
from bench.workload.stepper import ModelStepper, Result


@dataclass(frozen=True)
class Pass:
    split: str
    # By meter.
    values: dict[str, float]
    seconds: float
    latencies: dict[str, float]

    @property
    def series(self) -> dict[str, float]:
        return {f"{self.split}_{name}": value for name, value in self.values.items()}


@dataclass
class BestSoFar:
    """The best evaluation, and the first that reached the target."""

    best: dict[str, float] = field(default_factory=dict)
    best_step: int | None = None
    target: dict[str, float] = field(default_factory=dict)


class Evaluator:
    def __init__(self, job: Job, loader: OpenLoader, stepper: ModelStepper) -> None:
        self._job, self._loader, self._stepper = job, loader, stepper
        entries = job.config.meters.eval
        self._meters = Meters(job, BUILT_IN_METERS if entries is None else entries, stepper.model)
        self.splits = evaluated_splits(job.config, job.dataset)
        self.so_far = BestSoFar()
        # The value of the meter that evaluations are judged by.
        self.latest: float | None = None

    def has(self, split: Split) -> bool:
        """Only by calling a user's factory can one tell."""
        if self._job.config.loader.is_opaque:
            try:
                with _keeping_random_state(), self._loader(self._job, split, 1):
                    pass
            except NoSuchSplitError:
                return False
        return True

    def evaluate_split(self, split: Split) -> Pass:
        meters, peers, latencies = self._meters, self._job.peers, Histogram()
        meters.reset()
        with _keeping_random_state(), self._stepper.evaluating(), self._batches(split) as batches:
            began, size = perf_counter(), None
            while True:
                own = None
                if (batch := next(batches, None)) is not None:
                    started = perf_counter()
                    own = self._stepper.evaluate(batch), batch.samples
                    # The first pays for tuning and tracing, and a short one is other work.
                    if own[1] == size:
                        latencies.add(perf_counter() - started)
                    size = size or own[1]
                results = self._of_all_ranks(own)
                if not results:
                    break
                for result, samples in results:
                    meters.update(result, samples)
                self._job.report.tick()
            seconds = perf_counter() - began
        latencies = Histogram.of_all(peers.gather(latencies))
        return Pass(split.name, peers.share(meters.compute()), seconds, latencies.latencies())

    def judge(self, done: Pass, step: int, train_sec: float) -> None:
        settings, so_far = self._job.config.eval, self.so_far
        name = settings.metric or next((n for n in ("top1", "loss") if n in done.values), None)
        self.latest = value = done.values.get(name or "")
        # A value that is not finite is left out, and later is no mistake in the settings.
        if value is None and settings.metric and not so_far.best:
            raise WorkloadError(
                f"eval.metric={name} was not measured, or was not finite, so there is nothing to "
                f"judge by. {choices_hint(str(name), done.values)}"
            )
        if value is None or name is None:
            return
        key, sign = f"best_{done.split}_{name}", self._meters.direction(name)
        if key not in so_far.best or sign * value > sign * so_far.best[key]:
            so_far.best, so_far.best_step = {key: value}, step
        if settings.target is not None and sign * value >= sign * settings.target:
            reached = {"time_to_target_sec": train_sec, "steps_to_target": step}
            so_far.target = so_far.target or reached

    def _batches(self, split: Split) -> contextlib.AbstractContextManager[Batches]:
        if split.count == 0:  # other ranks have it all
            return contextlib.nullcontext(iter(()))
        return self._loader(self._job, split, 1)

    def _of_all_ranks(self, own: tuple[Result, int] | None) -> list[tuple[Result, int]]:
        """Every rank's meters see every batch, so they need not know how to be merged."""
        if self._job.peers.size == 1:
            return [own] if own else []
        if own:
            own = map_arrays(lambda x: x.cpu().clone() if hasattr(x, "cpu") else x, own)
        target = self._job.device.target
        gathered = filter(None, self._job.peers.gather(own))
        return [map_arrays(lambda x: x.to(target) if hasattr(x, "to") else x, g) for g in gathered]


@contextlib.contextmanager
def _keeping_random_state() -> Iterator[None]:
    """So that training draws the same numbers, however often it is evaluated."""
    states = generator_states()
    try:
        yield
    finally:
        restore_generators(states)
