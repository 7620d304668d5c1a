"""Sends the trial's events to its supervisor. A thread keeps writes out of the timed loop."""

import os
import signal
import sys
import threading
from typing import Any, NoReturn

from bench.core import events
from bench.core.channel import Channel
from bench.host.memory import own_peak_mb
from bench.measure.recorder import Recorder
from bench.measure.turn_clock import TurnClock

_REPORT_SECONDS = 0.5


class Reporter:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._channel = Channel(descriptor)
        self._lock = threading.RLock()
        self._stopped = threading.Event()
        self._warned: set[tuple[str, str]] = set()
        self.reported: dict[str, float] = {}
        # Counts what is done outside the window; a plain number, so that raising it costs nothing.
        self._progress = 0
        self.recorder: Recorder | None = None
        self.turns: TurnClock | None = None
        # A process cannot notice that it is stopped, only that it is continued.
        self.times_continued = 0
        signal.signal(signal.SIGCONT, self._on_continue)
        signal.siginterrupt(signal.SIGCONT, False)
        threading.Thread(target=self._run, name="bench-reporter", daemon=True).start()

    def send(self, event: events.Event) -> None:
        with self._lock:
            self._channel.send(event)

    def phase(self, name: str) -> None:
        self.send(events.Phase(name))

    def end_measuring(self) -> None:
        """What the trial uses from now on is not part of its result."""
        self.send(events.MeasuringEnded(own_peak_mb()))

    def metrics(self, **values: float) -> None:
        self.reported |= values
        self.send(events.Metrics(values))

    def params(self, values: dict[str, Any]) -> None:
        self.send(events.Resolved(values))

    def warn(self, code: str, message: str) -> None:
        """Once, though a loader may be built several times."""
        if (code, message) not in self._warned:
            self._warned.add((code, message))
            self.send(events.Warned(code, message))

    def tick(self) -> None:
        self._progress += 1

    def fail(self, reason: str) -> NoReturn:
        self.send(events.Outcome("failed", reason, peak_mb=own_peak_mb()))
        os._exit(0)

    def send_steps(self, final: bool = False) -> None:
        with self._lock:
            if self.recorder and (points := self.recorder.take_points(final)):
                self.send(events.Steps(points))

    def stop(self) -> None:
        self._stopped.set()
        self.recorder = None

    def _on_continue(self, number: int, frame: object) -> None:
        # In turns, the supervisor tells its own stops from any others.
        if not (self.turns and self.turns.stops):
            self.times_continued += 1

    def _run(self) -> None:
        last = None
        while not self._stopped.wait(_REPORT_SECONDS):
            self.send_steps()
            # Importing a framework takes seconds, and is progress too.
            recorder = self.recorder
            state = (self._progress, recorder.steps if recorder else 0, len(sys.modules))
            if state != last:
                self.send(events.Alive())
                last = state
