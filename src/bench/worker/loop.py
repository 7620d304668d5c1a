"""The one timed loop, which every framework, device and loader goes through."""

from collections.abc import Iterator
from dataclasses import dataclass
from time import perf_counter

from bench.contract.config import MeasureConfig
from bench.contract.errors import WorkloadError
from bench.worker.edges import NEGLIGIBLE_SHARE, Edge
from bench.worker.recorder import Recorder
from bench.worker.reporter import Reporter
from bench.workloads.job import Batch, Stepper

_LONGEST_DRAIN_SECONDS = 1.0
_EMPTY = "The timed window is empty: the loader gave no samples. Check the loader and its data."


@dataclass(frozen=True)
class Window:
    seconds: float
    steps: int
    samples: int
    # The longest wait for a batch, and the wait that ended as the window closed.
    longest_wait: float
    last_wait: float
    recorder: Recorder


def measure(
    batches: Iterator[Batch], stepper: Stepper, length: MeasureConfig, reporter: Reporter
) -> Window:
    """Time a warm model on a loader that has not started yet.

    A window of seconds or steps opens with a batch in hand and closes with one in hand, so it
    holds as many waits as steps. A window of epochs opens before the loader starts.
    """
    batch, stall = None, 0.0
    if length.epochs is None:
        batch = first_batch(batches)
        reporter.progress += 1
    if not length.fixed_work:
        batch, stall = _drain(batches, length.seconds)
    last_step = None if length.epochs else length.steps
    clock, step = stepper.clock, stepper.step
    steps = samples = 0
    longest_wait = waited = 0.0

    clock.synchronize()
    reporter.phase("window")
    recorder = reporter.recorder = Recorder(clock)
    opened = perf_counter()
    negligible = NEGLIGIBLE_SHARE * length.seconds
    edge = None if length.fixed_work else Edge(opened, length.seconds, negligible, stall)
    began = clock.mark()
    batch = batch or first_batch(batches)
    started = clock.mark()
    while batch is not None:
        loss = step(batch)
        ended = clock.mark()
        steps += 1
        samples += len(batch[0])
        asked = perf_counter()
        batch = next(batches, None)
        now = perf_counter()
        over = clock.mark()
        recorder.add((began, started, ended, over, loss))
        began = started = over
        waited = now - asked
        if waited > longest_wait:
            longest_wait = waited
        if steps == last_step or (edge and edge.reached(now, waited)):
            break
    clock.synchronize()
    seconds = perf_counter() - opened

    if not samples:
        raise WorkloadError(_EMPTY)
    return Window(seconds, steps, samples, longest_wait, waited, recorder)


def first_batch(batches: Iterator[Batch]) -> Batch:
    batch = next(batches, None)
    if batch is None:
        raise WorkloadError(_EMPTY)
    return batch


def _drain(batches: Iterator[Batch], window_seconds: float) -> tuple[Batch, float]:
    """Empty the loader's queue by taking batches flat out; return one that it was waited for.

    Fixed work does without this, since the batches that it sees must not depend on timing.
    """
    now = perf_counter()
    seconds = min(_LONGEST_DRAIN_SECONDS, window_seconds / 4)
    edge = Edge(now, seconds, NEGLIGIBLE_SHARE * window_seconds)
    while True:
        asked = now
        batch = first_batch(batches)
        now = perf_counter()
        if edge.reached(now, now - asked):
            return batch, now - asked
