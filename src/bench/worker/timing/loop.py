"""The one timed loop, which every framework, device and loader goes through."""

from dataclasses import dataclass
from time import perf_counter

from bench.contract.config import MeasureConfig
from bench.contract.errors import WorkloadError
from bench.worker.reporter import Reporter
from bench.worker.timing.edges import NEGLIGIBLE_SHARE, Edge
from bench.worker.timing.recorder import MOST_PENDING, Recorder
from bench.workloads.batches import Batch, Batches
from bench.workloads.stepper import Stepper

_EMPTY = "The timed window is empty: the loader gave no samples. Check the loader and its data."


@dataclass(frozen=True)
class Start:
    batches: Batches
    # The batch in hand as the window opens, and how long it was waited for. A window of epochs
    # has none: it opens before the loader starts.
    batch: Batch | None = None
    stall: float = 0.0
    # The batches that this loader gave before that one.
    spent: int = 0
    workers: int = 1


@dataclass(frozen=True)
class Window:
    seconds: float
    steps: int
    samples: int
    longest_wait: float
    # The wait at the end that matches the stall with which the window began.
    closing_wait: float
    recorder: Recorder
    # The batch in hand as it closed. None if the loader had ended.
    left: Batch | None
    # The host's time within the steps, if the device works on its own. Else 0.
    host_seconds: float


def measure(
    start: Start,
    stepper: Stepper,
    length: MeasureConfig,
    reporter: Reporter,
    recorder: Recorder | None = None,
) -> Window:
    """A window that opens with a batch in hand closes with one: as many waits as steps.

    Given a recorder, it goes on from the windows that are in it.
    """
    batches = start.batches
    last_step = None if length.epochs else length.steps
    clock, step, mark = stepper.clock, stepper.step, stepper.clock.mark
    steps = samples = 0
    longest_wait = waited = waited_before = host_seconds = 0.0

    clock.synchronize()
    reporter.phase("window")
    recorder = reporter.recorder = recorder or Recorder(clock)
    is_first = not recorder.open()
    opened = perf_counter()
    negligible = NEGLIGIBLE_SHARE * length.seconds
    edge = None
    if not length.fixed_work:
        edge = Edge(opened, length.seconds, negligible, start.stall, start.workers)
    began = mark()
    batch: Batch | None = next_batch(batches) if start.batch is None else start.batch
    started, step_began = mark(), perf_counter()
    # After a step's sleep or wait, the processor's caches are cold, and each call here counts.
    on_host, add, deadline = clock.is_host, recorder.pending.append, opened + length.seconds
    while batch is not None:
        loss = step(batch)
        steps += 1
        samples += len(batch[0])
        ended = asked = perf_counter()
        if not on_host:
            ended = mark()
        batch = next(batches, None)
        over = now = perf_counter()
        if not on_host:
            over = mark()
            host_seconds += asked - step_began
            step_began = perf_counter()
        add((began, started, ended, over, loss))
        if not steps % MOST_PENDING:
            recorder.catch_up()
        began = started = over
        waited_before, waited = waited, now - asked
        if waited > longest_wait:
            longest_wait = waited
        if steps == last_step:
            break
        if (waited > negligible or now >= deadline) and edge and edge.reached(now, waited, steps):
            break
    clock.synchronize()
    seconds = perf_counter() - opened

    if not samples and is_first:
        raise WorkloadError(_EMPTY)
    # A window of steps opens one step after a stall, the wait for the loader's first batch.
    closing_wait = waited if edge else waited_before
    return Window(
        seconds, steps, samples, longest_wait, closing_wait, recorder, batch, host_seconds
    )


def next_batch(batches: Batches) -> Batch:
    batch = next(batches, None)
    if batch is None:
        raise WorkloadError(_EMPTY)
    return batch
