"""The meter, which any loop tells of its batches and steps, and which decides when the window ends.

W workers tend to deliver W batches at once and then nothing for a while. A window that opens at
the start of one burst and closes at the end of another gets W-1 batches for free. So both edges
are put at the same point of the cycle: the moment when a long wait for the loader ends. If
the workers are out of step a cycle has several waits, so a window also holds whole turns of them.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Protocol, SupportsFloat

from bench.core.config import MeasureConfig
from bench.core.errors import WorkloadError
from bench.core.events import PAUSED
from bench.host.disks import bytes_read
from bench.measure.clock import Clock
from bench.measure.recorder import MOST_PENDING, Recorder
from bench.measure.stalls import Stalls

# A wait shorter than this share of the window cannot move the result.
NEGLIGIBLE_SHARE = 0.003
# In batches.
LONGEST_BURST = 64
EMPTY_WINDOW = (
    "The timed window is empty: the loader gave no samples. Check the loader and its data."
)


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
        # The batches at which stalls ended.
        self._stalls: list[int] = []

    def reached(self, now: float, waited: float, batches: int) -> bool:
        """Ask as each batch arrives. Before the deadline, negligible waits may be left out."""
        if waited > self._negligible and waited >= self._stall / 2:
            self._stall = min(self._ceiling, max(self._stall, waited))
            self._period = max(self._period, now - self._stalled_at)
            self._stalled_at = now
            self._stalls.append(batches)
            if now < self._deadline:
                return False
            steady = len(self._stalls) > batches / 2
            return steady or not batches % self._turn() or now >= self._give_up
        if now < self._deadline:
            return False
        return now - self._stalled_at > 1.5 * self._period or now >= self._give_up

    def _turn(self) -> int:
        """The batches after which the stalls repeat, since a loader may choose its own workers."""
        stalls, last = set(self._stalls), self._stalls[-1]
        for turn in range(2, min(LONGEST_BURST, last // 3) + 1):
            if {n - turn for n in stalls if n > turn} == {n for n in stalls if n <= last - turn}:
                return turn
        return self._workers


@dataclass
class Totals:
    """What this rank's windows add up to. Checkpoints hold it under these names."""

    seconds: float = 0.0
    steps: int = 0
    samples: int = 0
    tokens: int = 0
    padding: int = 0
    longest_wait: float = 0.0
    # The wait at the end that matches the stall with which the window began.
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

    def end_epochs(self, count: int) -> None:
        self.epochs += count
        self.epoch_seconds, self.epoch_samples = self.seconds, self.samples

    def count(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self.sums[name] = self.sums.get(name, 0) + amount


class MeterReporting(Protocol):
    """What the meter needs of a `Reporter`."""

    recorder: Recorder | None
    times_continued: int

    def phase(self, name: str) -> None: ...

    def warn(self, code: str, message: str) -> None: ...

    def send_steps(self, final: bool = False) -> None: ...


class Unreported:
    """For a meter whose window is no part of the result, or not yet."""

    recorder: Recorder | None = None
    times_continued = 0

    def phase(self, name: str) -> None:
        pass

    def warn(self, code: str, message: str) -> None:
        pass

    def send_steps(self, final: bool = False) -> None:
        pass


class Meter:
    """A loop reports to it like this:

        meter.open(length)
        for batch in loader:
            if meter.batch_ready():
                break
            loss = step(batch)
            meter.step_done(samples, tokens, loss)
        meter.close()

    A window that opens with a batch in hand closes with one, and so has as many waits as steps.
    It may be opened again, and then adds to its totals.
    """

    def __init__(
        self,
        clock: Clock,
        reporter: MeterReporting,
        latencies: bool = False,
        helpers: Collection[int] = (),
    ) -> None:
        """What the processes in `helpers` read is not counted as the trial's."""
        self.totals, self.recorder = Totals(), Recorder(clock, latencies)
        self.stalls = Stalls()
        self._clock, self._reporter, self._helpers = clock, reporter, helpers
        # After a step's sleep or wait the processor's caches are cold, and each call counts.
        self._on_host, self._mark = clock.is_host, clock.mark
        self._now = clock.played_time or perf_counter
        self._add = self.recorder.pending.append
        # The step that has yet to be recorded, since its turn ends only with the next batch.
        self._step: tuple[Any, SupportsFloat | None] | None = None

    def open(
        self,
        length: MeasureConfig,
        stall: float = 0.0,
        workers: int = 1,
        stalls: Stalls | None = None,
        together: int = 1,
    ) -> None:
        """`stall` is how long the batch in hand was waited for, if the loop has one.

        A window of seconds holds a multiple of `together` steps.
        """
        self._together = together
        self.stalls, self._most_seconds = stalls or Stalls(workers), length.most_seconds
        self._continued = self._reporter.times_continued
        self._steps, self._last_step = 0, None if length.epochs else length.steps
        self._waited = self._waited_before = 0.0
        self._negligible = NEGLIGIBLE_SHARE * length.seconds
        self._bytes_before = bytes_read(self._helpers)
        self._clock.synchronize()
        # This reads the time of day. In turns, the trial may be stopped once the phase is known.
        self._is_first = not self.recorder.open()
        self._reporter.phase("window")
        self._reporter.recorder = self.recorder
        self._opened = self._last_ready = self._now()
        self._deadline = self._opened + length.seconds
        self._edge = None
        if not length.fixed_work:
            self._edge = Edge(self._opened, length.seconds, self._negligible, stall, workers)
        self._turn_began = self._mark()

    def batch_ready(self) -> bool:
        """The loop has its next batch. Return whether the window is complete without it."""
        turn_ended = now = self._now()
        if self._step is None:
            self._step_began, self._host_began = self._mark(), self._now()
            return False
        if not self._on_host:
            turn_ended = self._mark()
            self.totals.host_seconds += self._asked - self._host_began
            self._host_began = self._now()
        step_ended, loss = self._step
        self._add((self._turn_began, self._step_began, step_ended, turn_ended, loss))
        self._step, self._turn_began, self._step_began = None, turn_ended, turn_ended
        steps = self._steps = self._steps + 1
        if not steps % MOST_PENDING:
            self.recorder.catch_up()

        waited = now - self._asked
        self._waited_before, self._waited = self._waited, waited
        if waited > self.totals.longest_wait:
            self.totals.longest_wait = waited
        turn, self._last_ready = now - self._last_ready, now
        if turn > self._negligible:
            self.stalls.note(steps, turn, now - self._opened)
        if self._edge and (waited > self._negligible or now >= self._deadline):
            at_edge = self._edge.reached(now, waited, steps)
            may_end = now >= self._deadline and not steps % self._together
            return may_end and self.stalls.is_complete(
                steps, now - self._opened, at_edge, self._most_seconds
            )
        return steps == self._last_step

    def step_done(
        self, samples: int, tokens: int = 0, loss: SupportsFloat | None = None, padding: int = 0
    ) -> None:
        """The step has been started. Its loss is read only once the device has finished it."""
        totals = self.totals
        totals.samples += samples
        totals.tokens += tokens
        totals.padding += padding
        self._asked: float = self._now()
        self._step = (self._asked if self._on_host else self._mark(), loss)

    def close(self) -> tuple[int, float]:
        """Return the steps and the seconds since `open`."""
        if self._step is not None:  # the loader has ended
            self.batch_ready()
        self._clock.synchronize()
        seconds, totals = self._now() - self._opened, self.totals
        if self._is_first and not totals.samples:
            raise WorkloadError(EMPTY_WINDOW)
        before, after = self._bytes_before, bytes_read(self._helpers)
        self._reporter.phase("pause")
        if self._reporter.times_continued != self._continued:
            self._reporter.warn("paused", PAUSED)
        totals.seconds += seconds
        totals.steps += self._steps
        # A window of steps opens one step after a stall, the wait for the loader's first batch.
        totals.closing_wait = self._waited if self._edge else self._waited_before
        if before and after:
            totals.bytes_read = (totals.bytes_read or 0) + max(0, after - before)
        return self._steps, seconds

    def step_metrics(self) -> dict[str, float]:
        """Send the rest of the series, and return what it adds up to."""
        self._reporter.recorder = self.recorder
        self._reporter.send_steps(final=True)
        return self.recorder.metrics(self.totals.seconds)


def throughput_metrics(ranks: list[Totals]) -> dict[str, float]:
    """Of all ranks together."""
    seconds, samples = max(t.seconds for t in ranks), sum(t.samples for t in ranks)
    values = {
        "samples_per_sec": samples / seconds,
        "samples": samples,
        "steps": ranks[0].steps,
        "window_sec": seconds,
    }
    if tokens := sum(t.tokens for t in ranks):
        values |= {"tokens": tokens, "tokens_per_sec": tokens / seconds}
    if host_seconds := max(t.host_seconds for t in ranks):
        values["host_step_ms"] = 1000 * host_seconds / ranks[0].steps
    return values
