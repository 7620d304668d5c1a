"""Keeps MLflow up to date: from a thread while a sweep runs, or at once after it has ended."""

import collections
import contextlib
import threading
import time
from collections.abc import Callable, Iterable

from bench.core.secrets import redact
from bench.host.memory import MB
from bench.report.html import as_html
from bench.report.json_output import sweep_json
from bench.report.markdown import as_description
from bench.sweep.store.runs import SHORT_ID, Runs
from bench.sweep.store.sweep_folder import SweepFolder
from bench.tracking.artifacts import Refusal
from bench.tracking.client import LOCKED, describe_failure
from bench.tracking.export import Exporter
from bench.tracking.parent import Summary

# Older MLflow servers take no longer tag.
_LONGEST_DESCRIPTION = 5000
_MOST_NAMES = 5
# How often a running trial's series are uploaded, with some tens of milliseconds of work each time.
_LIVE_SECONDS = 15.0
_RETRY_SECONDS = 60.0
# Seconds to wait for the store: before a trial, after Ctrl-C, and at the end for each response.
_PATIENCE_BETWEEN, _PATIENCE_WHEN_STOPPED, _PATIENCE_AT_END = 3.0, 5.0, 40.0


def upload_sweep(sweep: SweepFolder, runs: Runs) -> dict[str, Refusal]:
    """Upload a sweep that nothing is running, and return the files that the store refused. Raises
    whatever else the store does."""
    exporter = Exporter(sweep, runs)
    for index in sweep.indices:
        exporter.update(index, is_over=True)
    close_runs(sweep, exporter)
    return exporter.left_out


def close_quietly(sweep: SweepFolder, say: Callable[[str], None]) -> None:
    """End the runs that a dead controller left open, if the store answers."""
    with sweep.locked():
        if not (runs := Runs.read(sweep)).uploaded:
            try:
                if left_out := upload_sweep(sweep, runs):
                    say(left_out_message(sweep, left_out))
            except Exception as error:
                say(failure_message(sweep, describe_failure(error)))


def close_runs(sweep: SweepFolder, exporter: Exporter) -> None:
    result = sweep.read(may_be_running=False)
    description = as_description(sweep, result, _LONGEST_DESCRIPTION)
    exporter.close(result, Summary(sweep_json(sweep, result), description, as_html(sweep, result)))


def failure_message(sweep: SweepFolder, cause: str) -> str:
    runs = Runs.read(sweep)
    return (
        f"Cannot upload to MLflow at {redact(runs.store_uri(sweep))} ({cause}). Nothing is lost: "
        f"`bench sync {runs.sweep_id(sweep)[:SHORT_ID]}` uploads the sweep later, and with --uri "
        "to another store."
    )


def left_out_message(sweep: SweepFolder, left_out: dict[str, Refusal]) -> str:
    large, forbidden = [], []
    for name, refusal in left_out.items():
        if refusal.is_too_large:
            large.append(f"{name} ({refusal.size / MB:.1f} MB)")
        else:
            forbidden.append(name)
    short = Runs.read(sweep).sweep_id(sweep)[:SHORT_ID]
    warnings = []
    for names, how, remedy in (
        (large, "as too large", "Raise the upload limit of the server or its proxy"),
        (forbidden, "with error 403", "Have the server or its proxy allow them"),
    ):
        if len(names) > _MOST_NAMES:
            names[_MOST_NAMES:] = [f"and {len(names) - _MOST_NAMES} more"]
        if names:
            warnings.append(
                f"Warning: left out of MLflow, which refused them {how}: {', '.join(names)}. The "
                f"sweep's folder has everything. {remedy}, then run: python -m bench sync {short}"
            )
    return "\n".join(warnings)


class Uploader:
    """The main thread reports starts and ends, and a background thread uploads them."""

    def __init__(
        self, sweep: SweepFolder, over: Iterable[int], say: Callable[[str], None], in_turn: bool
    ) -> None:
        """If trials run `in_turn`, all but live updates are uploaded between them."""
        self._sweep, self._say, self._in_turn = sweep, say, in_turn
        self._over = collections.deque(over)
        # When each started. It is replaced and never changed, since the thread reads it.
        self._running: dict[int, float] = {}
        self._closing = False
        self._requests: collections.deque[threading.Event] = collections.deque()
        self._last_request = threading.Event()
        self._wake, self._between_trials = threading.Event(), threading.Event()
        self._between_trials.set()
        # The rest belongs to the thread.
        self._exporter: Exporter | None = None
        self._is_live_update = self._has_requested = False
        self._responses = 0
        self._retry_at = 0.0
        self._stop_checked_at = time.monotonic()
        self._failure: str | None = None
        self._left_out: dict[str, Refusal] = {}
        threading.Thread(target=self._serve, name="bench-uploader", daemon=True).start()
        self._wake.set()  # MLflow is imported while the first fork server does its own imports

    def started(self, index: int) -> None:
        """Open the trial's run, then hold back everything but its live updates."""
        self._running = self._running | {index: time.monotonic()}
        # The first upload imports MLflow, which takes a core for seconds.
        if self._in_turn or self._exporter is None:
            self._between_trials.set()
            self._flush(_PATIENCE_BETWEEN)
        if self._in_turn:
            self._between_trials.clear()
        else:
            self._wake.set()

    def ended(self, index: int) -> None:
        self._running = {other: at for other, at in self._running.items() if other != index}
        self._over.append(index)
        if not (self._in_turn and self._running):  # others of its round may be taking turns
            self._between_trials.set()
            self._wake.set()

    def finish(self, was_stopped: bool) -> None:
        self._closing = True
        is_done = False
        with contextlib.suppress(KeyboardInterrupt):
            is_done = self._flush(_PATIENCE_WHEN_STOPPED)
            if not (is_done or was_stopped):
                self._say("Waiting for MLflow. Ctrl-C leaves the upload to `bench sync`.")
                is_done = self._wait(self._last_request, _PATIENCE_AT_END, per_response=True)
        if not is_done:
            self._between_trials.clear()
        if self._left_out:
            self._say(left_out_message(self._sweep, self._left_out))
        if self._failure or not is_done:
            self._say(failure_message(self._sweep, self._failure or "it does not answer"))

    def _flush(self, patience: float) -> bool:
        if self._requests and not self._closing:
            patience = 0  # it is still stuck on an earlier request
        self._last_request = threading.Event()
        self._requests.append(self._last_request)
        self._wake.set()
        return self._wait(self._last_request, patience)

    def _wait(self, done: threading.Event, patience: float, per_response: bool = False) -> bool:
        """Only time spent waiting on the store counts against `patience`. An upload that is
        computing would take a core from the trial, so it is waited for."""
        began, computed, responses = time.monotonic(), time.process_time(), self._responses
        while not done.wait(0.1):
            if per_response and responses != self._responses:
                began, computed, responses = time.monotonic(), time.process_time(), self._responses
            busy = time.process_time() - computed
            # On a loaded machine, computing takes several times its CPU time.
            if time.monotonic() - began - 3 * busy > patience:
                return False
        return True

    def _serve(self) -> None:
        while True:
            self._is_live_update = not self._wake.wait(_LIVE_SECONDS)
            self._wake.clear()
            requests, closing = list(self._requests), self._closing
            if self._is_due(closing):
                self._attempt(closing)
            if closing and self._failure == LOCKED:  # a locked database is worth a retry
                self._attempt(closing)
            for done in requests:
                self._requests.popleft()
                done.set()
            if closing and requests and not self._requests:
                return

    def _is_due(self, closing: bool) -> bool:
        if self._is_live_update:
            return self._exporter is not None and bool(self._running)
        return closing or time.monotonic() >= self._retry_at

    def _attempt(self, closing: bool) -> None:
        self._has_requested = False
        try:
            exporter = self._exporter = self._exporter or self._new_exporter()
            if not closing:
                self._heartbeat(exporter)
            while self._over and not self._is_live_update:
                exporter.update(self._over[0], is_over=True)
                self._over.popleft()
                self._left_out = self._left_out | exporter.left_out
            if closing:
                close_runs(self._sweep, exporter)
                self._left_out = self._left_out | exporter.left_out
            else:
                for index, began in sorted(self._running.items()):
                    # A short trial's series are uploaded at its end, after its throughput.
                    is_long = time.monotonic() - began > 1.5 * _LIVE_SECONDS
                    exporter.update(index, is_over=False, with_series=is_long)
            self._failure = None
        except Exception as error:
            first_time = self._failure is None
            self._failure = describe_failure(error)
            self._exporter = None
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            if first_time and not closing:
                self._say(f"Cannot upload to MLflow for now ({self._failure}). The sweep goes on.")

    def _new_exporter(self) -> Exporter:
        runs = Runs.read(self._sweep)
        asked = runs.experiment
        exporter = Exporter(self._sweep, runs, self._before_request)
        if runs.experiment != asked:
            self._say(f"Note: the runs go to the experiment {runs.experiment}.")
        return exporter

    def _heartbeat(self, exporter: Exporter) -> None:
        """Publish a heartbeat, and check MLflow for a stop request."""
        exporter.parent.open()
        if time.monotonic() - self._stop_checked_at >= _LIVE_SECONDS:
            self._stop_checked_at = time.monotonic()
            if exporter.parent.is_told_to_stop():
                self._sweep.stop_file.touch()

    def _before_request(self) -> None:
        """Count the previous request's response, and wait for a gap between trials."""
        if self._has_requested:
            self._responses += 1
        self._has_requested = True
        if not self._is_live_update:
            self._between_trials.wait()
