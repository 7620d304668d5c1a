"""The supervisor's part in paired turns: it stops and continues its trial for the controller.

While the trial warms up, its threads are sampled. If it waits for nothing outside itself, it is
stopped as its window opens, and from then on runs only in the turns that it is given. Once the
window has closed, it runs to its end. A trial that is not admitted is never stopped in its window.
One that has started together with others is also stopped at its first step, to warm up alone.
"""

import contextlib
import os
import signal
import time
from collections.abc import Iterable

from bench.core.events import (
    Event,
    GpusInUse,
    Phase,
    Steps,
    TakeTurn,
    TurnEnded,
    Turns,
    TurnsChecked,
)
from bench.core.spec import TrialSpec, TurnOffer
from bench.host.activity import threads_of
from bench.host.folders import guard_folder, turn_clock_file
from bench.measure.sampler import Sampler
from bench.measure.turn_clock import TurnClock
from bench.watcher.write_log import WriteLog
from bench.worker.waits import USES_GPU, WaitWatcher

_SAMPLED_PHASES = ("warmup", "lead_in")
_SAMPLE_SECONDS, _RETRY_SECONDS = 0.01, 0.002
# For each second spent on reading a trial's threads, this many pass before the next reading.
_REST = 10
# A turn that ends so late has been held up from outside, as by a scheduler.
_HELD_UP_SECONDS = 1.0
# In other work, as a share of the cores that the trial uses.
_NOTABLE_CHANGE = 0.05
# A larger ratio of two speeds is not put down to that.
_MOST_FROM_OTHER_WORK = 2.0


class TurnTaker:
    def __init__(self, spec: TrialSpec, offer: TurnOffer) -> None:
        """Make it before the trial starts, which then finds its clock."""
        self._spec = spec
        self._stops_at_first_step = offer.starts_with_others
        self._clock = TurnClock.create(
            turn_clock_file(spec), offer.wants_check, offer.most_unsettled
        )
        self._turns = Turns(0, 0.0)
        self._phase = "setup"
        # When there is next something to do: to sample, or to end the turn.
        self.due: float | None = None
        self._stopped_at: float | None = None
        self._groups: set[int] = set()
        self._write_log: WriteLog | None = None
        self.was_held_up = False
        # Why the trial's result cannot be used, and how long it took to check that.
        self.rejection: str | None = None
        self.check_sec = 0.0

    def watch(self, trial: int, sampler: Sampler) -> None:
        self._sampler = sampler
        runs_script = self._spec.config.runs_script
        self._waits = WaitWatcher(self._clock, trial, runs_script, self._has_written)

    @property
    def is_stopped(self) -> bool:
        return self._stopped_at is not None

    @property
    def stopped_sec(self) -> float | None:
        """For a sample taken while the trial runs. None before its first stop."""
        return round(self._clock.stopped_sec, 3) or None

    def now(self) -> float:
        """On the trial's clock."""
        return (self._stopped_at or time.perf_counter()) - self._clock.stopped_sec

    def summary(self) -> Turns:
        still = time.perf_counter() - self._stopped_at if self._stopped_at else 0.0
        self._turns.stopped_sec = round(self._clock.stopped_sec + still, 3)
        return self._turns

    def note(self, event: Event) -> None:
        """Of the trial's events, before they are written."""
        epoch = time.time() - time.perf_counter()
        if isinstance(event, Steps):
            # The trial gives a point's time of day as if it had never been stopped.
            for point in event.points:
                stopped = self._clock.stopped_before(point["time"] - epoch)
                point["time"] = round(point["time"] + stopped, 4)
        elif isinstance(event, GpusInUse):
            self._leave(USES_GPU)
        elif isinstance(event, TurnsChecked):
            self._on_check(event)
        elif isinstance(event, Phase):
            # The trial may have been stopped after it made the event, and before it sent it.
            moment = event.time - epoch
            event.stopped_sec = round(moment - self._clock.at(moment), 3) or None
            if event.name != self._phase:
                self._on_phase(event.name)

    def take_turn(self, request: TakeTurn) -> None:
        self._turns.reason = self._turns.reason or request.reason
        self._continue()
        if request.seconds is not None and self._phase == "window":
            self._turns.count += 1
            self.due = time.perf_counter() + request.seconds
        elif self._phase in _SAMPLED_PHASES:
            self._clock.begin_warmup()
            self.due = time.perf_counter()

    def act(self) -> TurnEnded | None:
        """Do what is due. Return a message for the controller if the trial has been stopped."""
        now, began = time.perf_counter(), time.process_time()
        if self.due is None or now < self.due:
            return None
        if self._stops_at_first_step:
            self._stops_at_first_step = False
            self._groups = _groups_of(self._waits.find_processes())
            self._stop()
            return TurnEnded()
        if self._phase != "window":
            self._waits.sample()
            self._rest(began, _SAMPLE_SECONDS)
            return None
        self.was_held_up |= now - self.due > _HELD_UP_SECONDS
        may_stop = self._waits.may_stop_now()
        self.was_held_up |= self._waits.saw_stopped_thread
        if not may_stop:
            self._waits.find_processes()
            self._rest(began, _RETRY_SECONDS)
            return None
        self._stop()
        # Whatever can wait is done now, when it takes no time from the trial.
        if reason := self._waits.uses_something_shared():
            self._leave(reason)
            self._continue()
            return None
        return TurnEnded()

    def _on_check(self, check: TurnsChecked) -> None:
        self.check_sec = check.seconds
        is_large = max(check.ratio, 1 / check.ratio) > _MOST_FROM_OTHER_WORK
        if not (check.agrees or check.is_steady or is_large):
            # If other work came or went meanwhile, the check shows nothing, and is made again.
            change = self._sampler.change_in_other_work()
            if (change if check.ratio > 1 else -change) > _NOTABLE_CHANGE:
                return
        self._turns.unbroken_ratio = check.ratio
        if not check.agrees:
            self._turns.rejected = True
            self.rejection = self._turns.reason = (
                f"in turns it ran at {check.ratio:.2f}× its speed in an unbroken stretch"
            )

    def _on_phase(self, name: str) -> None:
        self._phase, self.due = name, None
        if self._turns.reason:
            return
        if name in _SAMPLED_PHASES:
            self.due = time.perf_counter()
        elif name == "window":
            self._turns.reason = self._waits.why_not_admitted()
            if not self._turns.reason:
                self._groups = _groups_of(self._waits.find_processes())
                self.due = time.perf_counter()

    def _leave(self, reason: str) -> None:
        self._turns.reason, self.due = self._turns.reason or reason, None

    def _rest(self, began: float, least: float) -> None:
        """`began` is this process's CPU time before it read the trial's threads."""
        rest = _REST * (time.process_time() - began)
        self.due = time.perf_counter() + min(10 * least, max(least, rest))

    def _stop(self) -> None:
        """Whole process groups are signalled, so that none gets ahead of the others."""
        self._stopped_at, self.due = time.perf_counter(), None
        _signal(self._groups, signal.SIGSTOP)
        self._sampler.set_stopped(True)
        # A thread inside a system call stops only when that returns.
        deadline = self._stopped_at + 1
        while time.perf_counter() < deadline:
            time.sleep(0.0005)
            threads = threads_of(self._waits.find_processes())
            if not (late := {thread.process for thread in threads if thread.activity != "stopped"}):
                break
            new_groups = _groups_of(late) - self._groups
            self._groups |= new_groups
            _signal(new_groups, signal.SIGSTOP)
        self._groups = _groups_of(self._waits.find_processes())

    def _continue(self) -> None:
        if self._stopped_at is None:
            return
        self._sampler.set_stopped(False)
        self._clock.add_stop(self._stopped_at, time.perf_counter())
        self._stopped_at = None
        _signal(self._groups, signal.SIGCONT)

    def _has_written(self) -> bool:
        """Whether a script has made or changed any but temporary files."""
        folder = guard_folder(self._spec)
        if not self._write_log and self._spec.config.runs_script and (folder / "log").exists():
            self._write_log = WriteLog(str(folder))
        if not (log := self._write_log):
            return False
        log.catch_up()
        return bool(log.replaced) or not all(log.created.values())


def _groups_of(processes: Iterable[int]) -> set[int]:
    groups = set()
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            groups.add(os.getpgid(process))
    return groups - {os.getpgrp()}


def _signal(groups: Iterable[int], number: int) -> None:
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
