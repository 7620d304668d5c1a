"""Where a timed window may open and close.

W workers tend to deliver W batches at once and then nothing for a while. A window that opens at
the start of one burst and closes at the end of another gets W-1 batches for free. So both edges
are put at the same point of the cycle: the moment when a long wait for the loader ends. If
the workers are out of step a cycle has several waits, so a window also holds whole turns of them.
"""

import math
from dataclasses import dataclass, field
from time import perf_counter

from bench.core.config import MeasureConfig
from bench.core.errors import WorkloadError
from bench.measure.recorder import MOST_PENDING, Recorder
from bench.measure.reporter import Reporter
from bench.workload.batches import Batch, Batches
from bench.workload.stepper import Stepper

# A wait shorter than this share of the window cannot move the result.
NEGLIGIBLE_SHARE = 0.003


class Edge:
    """Finds the first end of a stall after a deadline, or the deadline if stalls do not recur."""

    def __init__(
        self,
        start: float,
        seconds: float,
        negligible: float,
        usual_stall: float = math.inf,
        workers: int = 1,
    ) -> None:
        self._deadline = start + seconds
        self._give_up = start + 2 * seconds
        self._negligible = negligible
        # One freak wait must not make the ordinary stalls look small.
        self._ceiling = usual_stall
        self._stall = 0.0
        self._stalled_at = start
        self._period = 0.0
        self._workers = max(1, workers)
        self._stalls = 0

    def reached(self, now: float, waited: float, batches: int) -> bool:
        """Ask as each batch arrives. Before the deadline, negligible waits may be left out."""
        if waited > self._negligible and waited >= self._stall / 2:
            self._stall = min(self._ceiling, max(self._stall, waited))
            self._period = max(self._period, now - self._stalled_at)
            self._stalled_at = now
            self._stalls += 1
            steady = self._stalls > batches / 2
            in_turn = steady or not batches % self._workers
            return now >= (self._deadline if in_turn else self._give_up)
        if now < self._deadline:
            return False
        return now - self._stalled_at > 1.5 * self._period or now >= self._give_up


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


@dataclass
class Tally:
    """Of this rank."""

    seconds: float = 0.0
    steps: int = 0
    samples: int = 0
    longest_wait: float = 0.0
    closing_wait: float = 0.0
    # The host's time within the steps, if the device works on its own.
    host_seconds: float = 0.0
    bytes_read: int | None = None
    # The batches that the loader gave before the window.
    spent: int = 0
    # The evaluations during which the loader ran on.
    breaks: int = 0
    # Whole epochs, and what they held. One that a hook cut short is not among them.
    epochs: int = 0
    epoch_seconds: float = 0.0
    epoch_samples: int = 0
    # Further metrics that are sums.
    sums: dict[str, float] = field(default_factory=dict)

    def add(self, window: Window) -> None:
        self.seconds += window.seconds
        self.host_seconds += window.host_seconds
        self.steps += window.steps
        self.samples += window.samples
        self.longest_wait = max(self.longest_wait, window.longest_wait)
        self.closing_wait = window.closing_wait

    def end_epochs(self, count: int) -> None:
        self.epochs += count
        self.epoch_seconds, self.epoch_samples = self.seconds, self.samples

    def count(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self.sums[name] = self.sums.get(name, 0) + amount
