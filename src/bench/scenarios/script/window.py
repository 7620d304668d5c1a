"""A script's window: which steps it holds, and when it is complete.

The steps have been taken by the time that they are chosen, so they are played back to the meter on
a clock that skips all that is left out.
"""

import itertools
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bench.core.config import MeasureConfig, TrialConfig
from bench.core.events import WindowEvidence
from bench.measure.clock import Clock
from bench.measure.evidence import window_evidence
from bench.measure.meter import LONGEST_BURST, Meter, Unreported
from bench.measure.stalls import Stalls
from bench.measure.turn_clock import TurnClock
from bench.scenarios.script.steady import paused_steps, steady_steps, whole_epochs
from bench.scenarios.script.steps import Step

_FEWEST_STEPS = 5
# Of the steps that could have been timed. With fewer steady ones, whole epochs are timed instead.
_LEAST_STEADY_SHARE = 0.1
# In multiples of measure.max_seconds: how long a script may train, and run in all, for a window.
_MOST_TRAINING, _MOST_RUNNING = 1.5, 6.0


class _PlaybackClock(Clock):
    is_host = True

    def __init__(self) -> None:
        self.now, self.played_time = 0.0, self.mark

    def mark(self) -> float:
        return self.now


@dataclass
class Window:
    # "steady"; "epochs" for whole ones with their starts; or "all" for whatever steps there were.
    kind: str
    # All that the script has taken, and the numbers of those in the window.
    steps: Sequence[Step]
    numbers: list[int]
    meter: Meter
    is_complete: bool
    # The batches that a queue gave from before a pause, if nothing else could be timed.
    queued_batches: int = 0
    unsettled_steps: int | None = None

    @property
    def timed(self) -> list[Step]:
        return [self.steps[number] for number in self.numbers]

    def evidence(self, length: MeasureConfig) -> WindowEvidence:
        if self.kind != "steady":
            return replace(window_evidence(self.meter, MeasureConfig(epochs=1)), cycle_steps=1)
        found = window_evidence(self.meter, length)
        found.unsettled_steps = self.unsettled_steps
        if self.numbers[-1] - self.numbers[0] >= len(self.numbers):  # it has no one series
            found.marks = []
        return found

    def pause_metrics(self) -> dict[str, float]:
        """Of what the script did up to the window's end."""
        steps = self.steps[1 : self.numbers[-1] + 2]
        usual = statistics.median(step.seconds - step.paused_sec for step in self.timed)
        if self.kind == "steady":
            usual = self.meter.totals.seconds / len(self.numbers)
        values = {
            "eval_sec": sum(step.validation_sec for step in steps),
            "checkpoint_sec": sum(step.checkpoint_sec for step in steps),
        }
        values = {name: value for name, value in values.items() if value}
        starts = [step for step in steps if step.starts_epoch]
        if epochs := len({step.epoch for step in steps if step.epoch > 1}):
            extra = sum(step.seconds - step.paused_sec - usual for step in starts)
            values["epoch_start_sec"] = max(0.0, extra) / epochs
        return values


class WindowFinder:
    """It is asked again whenever more steps have come."""

    def __init__(self, config: TrialConfig, workers: int, turns: TurnClock | None = None) -> None:
        self._turns = turns
        self._length, self.workers = config.measure, workers
        self._with_starts = config.script.count_epoch_starts
        self.is_open = False

    def find(self, steps: Sequence[Step], has_ended: bool) -> Window | None:
        """None if the script is to go on, or has ended without a step that can be timed."""
        # Steps from before the turns began have met other noise than the other cells' steps.
        start = self._turns.first_stop() if self._turns and not has_ended else None
        length = self._length
        if length.epochs:
            self.is_open = True
            return self._first_epochs(steps, length.epochs, has_ended)
        # Choosing takes some of the script's processor time, so it waits until that may be of use.
        is_early = steps[-1].end - steps[0].end < length.seconds and not length.steps
        if self.is_open and is_early and not has_ended:
            return None
        is_over = has_ended or self._is_late(steps)
        most = self._turns.most_unsettled if self._turns and start else math.inf
        steady = steady_steps(steps, self.workers, length.warmup_steps, has_ended, start, most)
        numbers = list(itertools.chain(*steady.stretches))
        self.is_open = self.is_open or bool(numbers)
        window = self._play("steady", steps, numbers, length, steady.stall) if numbers else None
        if window:
            window.unsettled_steps = steady.unsettled
        if self._with_starts and steps[-1].epoch > 1:
            of_epochs = self._later_epochs(steps, has_ended)
            if of_epochs and (of_epochs.is_complete or is_over):
                return of_epochs
            if not is_over:
                return None
        if window and window.is_complete:
            return window
        if not is_over:
            return None
        fewest = max(min(_FEWEST_STEPS, len(steps) - 2), _LEAST_STEADY_SHARE * len(steps))
        if window and len(numbers) >= fewest:
            return window
        return self._instead(steps, steady.draining, has_ended) or window

    def stretch(self, steps: Sequence[Step], start: float, seconds: float) -> Window | None:
        """A further window of steady steps after `start`, once it is complete."""
        steady = steady_steps(steps, self.workers, None, False, start)
        if not (numbers := list(itertools.chain(*steady.stretches))):
            return None
        length = MeasureConfig(seconds, 2 * seconds)
        window = self._play("steady", steps, numbers, length, steady.stall)
        return window if window.is_complete else None

    def _is_late(self, steps: Sequence[Step]) -> bool:
        """The longest turn does not count, since it may be one that compiles."""
        if self._length.steps:
            return len(steps) > self._length.steps / _LEAST_STEADY_SHARE + LONGEST_BURST * 4
        turns = [step.seconds - step.paused_sec for step in steps[2:]]
        if len(turns) < 2:
            return False
        most = self._length.most_seconds
        has_trained_long = sum(turns) - max(turns) > _MOST_TRAINING * most
        has_run_long = steps[-1].end - steps[1].end > _MOST_RUNNING * most
        return has_trained_long or (has_run_long and len(turns) >= _FEWEST_STEPS)

    def _first_epochs(self, steps: Sequence[Step], count: int, has_ended: bool) -> Window | None:
        if not has_ended and steps[-1].epoch - steps[0].epoch < count:
            return None
        paused_steps(steps)
        epochs = whole_epochs(steps, 1, has_ended)[:count]
        window = self._play_all("epochs", steps, list(itertools.chain(*epochs)))
        window.is_complete = len(epochs) == count
        return window

    def _later_epochs(self, steps: Sequence[Step], has_ended: bool) -> Window | None:
        """The first holds the warm-up."""
        numbers: list[int] = []
        seconds = 0.0
        for epoch in whole_epochs(steps, 2, has_ended):
            if seconds < self._length.seconds:
                numbers += epoch
                seconds += sum(steps[n].seconds - steps[n].paused_sec for n in epoch)
        if not numbers:
            return None
        window = self._play_all("epochs", steps, numbers)
        window.is_complete = seconds >= self._length.seconds
        return window

    def _instead(
        self, steps: Sequence[Step], draining: list[range], has_ended: bool
    ) -> Window | None:
        """For a script that pauses too often to become steady."""
        if draining:
            window = self._play_all("steady", steps, list(itertools.chain(*draining)))
            for stretch in draining:
                ready = [count for n in stretch if (count := steps[n].ready) is not None]
                lost = max(ready) - ready[-1] if ready else len(stretch)
                window.queued_batches += max(1, lost)
            return window
        if of_epochs := self._later_epochs(steps, has_ended):
            return of_epochs
        numbers = [n for n, step in enumerate(steps) if n and not step.is_warmup]
        return self._play_all("all", steps, numbers) if numbers else None

    def _play_all(self, kind: str, steps: Sequence[Step], numbers: list[int]) -> Window:
        window = self._play(kind, steps, numbers, MeasureConfig(steps=len(numbers) + 1), 0.0)
        window.is_complete = False
        return window

    def _play(
        self,
        kind: str,
        steps: Sequence[Step],
        numbers: list[int],
        length: MeasureConfig,
        stall: float,
    ) -> Window:
        clock, workers = _PlaybackClock(), max(1, self.workers)
        # A window is played back again and again until it is complete, and only the last counts.
        meter = Meter(clock, Unreported())
        meter.open(length, stall, workers, Stalls(workers, None, numbers[0], self._turns))
        meter.recorder.opened_at(time.time() - time.perf_counter() + steps[numbers[0]].start)
        meter.batch_ready()
        # Where the step sets the pace, it may do so in cycles of accumulated batches.
        cycle = 1 if stall or length.steps else _accumulation(steps[n] for n in numbers)
        count, is_due = 0, False
        for count, step in enumerate((steps[number] for number in numbers), 1):
            seconds = step.seconds - step.paused_sec
            waited = min(seconds, step.waited or 0.0)
            clock.now += seconds - waited
            # The meter needs something to count, even where the samples are not known.
            meter.step_done(step.samples or 1, step.tokens)
            clock.now += waited
            is_due = meter.batch_ready() or is_due
            if is_due and not count % cycle:
                break
        else:
            is_due = False
        meter.close()
        is_enough = bool(length.steps) or count >= _FEWEST_STEPS or clock.now > length.most_seconds
        if is_due and not is_enough and count < len(numbers):
            fewest = numbers[:_FEWEST_STEPS]
            window = self._play_all(kind, steps, fewest)
            window.is_complete = len(fewest) == _FEWEST_STEPS
            return window
        return Window(kind, steps, numbers[:count], meter, is_due and is_enough)


def _accumulation(steps: Iterator[Step]) -> int:
    """The usual number of steps from one optimizer step to the next."""
    updates = [place for place, step in enumerate(steps) if step.optimizer_steps]
    gaps = [later - earlier for earlier, later in itertools.pairwise(updates)]
    return min(LONGEST_BURST, statistics.mode(gaps)) if gaps else 1
