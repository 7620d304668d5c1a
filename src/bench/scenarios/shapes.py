"""Keeps the one-time cost of a new batch shape out of the window, or says that it fell inside.

cuDNN picks its algorithms for each shape, and a compiler builds a graph for each. A short window
that paid for that would charge the modes that autotune, and not the deterministic ones.
"""

from collections.abc import Callable
from typing import Any, SupportsFloat

from bench.measure.reporter import Reporter
from bench.workload.batches import Batch, arrays_in, map_arrays
from bench.workload.job import Job
from bench.workload.stepper import Stepper

# A step is slow if it takes so many times the median.
_SLOW_FACTOR = 3.0
# Of the window.
_NOTABLE_SHARE = 0.03
_MOST_SHAPES = 10_000


def tunes_for_each_shape(job: Job) -> bool:
    config = job.config
    is_tuned = job.device.kind == "cuda" or config.compiles
    return is_tuned and config.builds_model and config.scenario.is_whole


def warm_up_short_batches(job: Job, stepper: Stepper, full: Batch, times: int) -> None:
    """Rehearse the last batch of an epoch, which is cut from a full one."""
    if not tunes_for_each_shape(job) or job.config.is_text or job.config.step.factory:
        return
    # Ranks rehearse together, as they step.
    own = _last_batch_sizes(job, full.samples)
    sizes = sorted(set().union(*job.peers.gather(own)) - {0, full.samples})
    if not sizes:
        return
    # Autotuning empties the allocator's cache, so a full batch comes last and fills it again.
    for size in (*sizes, full.samples):
        try:
            for _ in range(times):
                stepper.rehearse(_first_samples(full, size))
                job.report.tick()
        except Exception:
            # The user's batch may not be one that can be cut. If the fault is real, the window
            # will meet it too.
            if not job.config.loader.is_opaque:
                raise
    stepper.clock.synchronize()


def _last_batch_sizes(job: Job, full_size: int) -> set[int]:
    if job.last_batch_sizes or not full_size:
        return job.last_batch_sizes
    # Built-in loaders run on across epochs, unless the window is one of epochs.
    if job.config.measure.epochs or job.config.loader.is_opaque:
        return {(job.timed_split.count or 0) % full_size}
    return set()


def _first_samples(batch: Batch, count: int) -> Batch:
    def cut(values: Any) -> Any:
        has_samples = tuple(values.shape[:1]) == (batch.samples,)
        return values[:count] if has_samples else values

    return Batch(map_arrays(cut, batch.content), count, is_pair=batch.is_pair)


class ShapeWatcher(Stepper):
    """Times the first step of each shape, for those that could not be foreseen."""

    def __init__(self, stepper: Stepper, now: Callable[[], float]) -> None:
        self.clock, self._step, self._now = stepper.clock, stepper.step, now
        self._seconds: dict[tuple[Any, ...], float] = {}

    def step(self, batch: Batch) -> SupportsFloat | None:
        shape = tuple(tuple(values.shape) for values in arrays_in(batch.content))
        if shape in self._seconds or len(self._seconds) >= _MOST_SHAPES:
            return self._step(batch)
        began = self._now()
        loss = self._step(batch)
        self._seconds[shape] = self._now() - began
        return loss

    def warn_of_slow_ones(self, reporter: Reporter, window_sec: float) -> None:
        usual = reporter.reported.get("step_ms_p50", 0.0) / 1000
        # The first shape is the one that was warmed up.
        _, *later = self._seconds.values() or [0.0]
        excesses = [seconds - usual for seconds in later if seconds > _SLOW_FACTOR * usual]
        if sum(excesses) > _NOTABLE_SHARE * window_sec:
            reporter.warn(
                "new_shapes",
                f"Steps on batches of a new shape took {sum(excesses) / window_sec:.0%} of the "
                f"window ({len(excesses)} of them), probably to autotune or compile. A long run "
                "pays that only once for each shape. Pad the batches to one shape, or lengthen "
                "the window.",
            )
