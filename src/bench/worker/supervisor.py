"""Watches a trial's process from outside it, and is the only writer of its journal.

Being outside, it samples the system without taking the trial's GIL, and is still there to record
the cause and clean up when the trial crashes or hangs.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from bench.core.channel import Channel
from bench.core.events import (
    PAUSED,
    Alive,
    End,
    Environment,
    Event,
    GpusInUse,
    MeasuringEnded,
    Metrics,
    Outcome,
    Phase,
    SetPaused,
    SystemSample,
    TakeTurn,
    Turns,
    TurnsChecked,
    Warned,
)
from bench.core.journal import JournalWriter
from bench.core.sections import cost_metrics
from bench.core.spec import LONG_LOG_BYTES, TrialFolder, TrialSpec, TurnOffer
from bench.host.environment import describe_machine
from bench.host.folders import Neighbours, check_writable, clear_trial, guard_folder
from bench.host.memory import MB, oom_kills
from bench.host.packages import Packages
from bench.host.processes import adopt_orphans, describe_exit, kill_descendants
from bench.measure.sampler import SAMPLE_SECONDS, Sampler
from bench.workload.availability import skip_reason
from bench.workload.import_log import ImportLog
from bench.workload.seeding import process_environment

# For the trial's own exit handlers, once it has reported its outcome.
_EXIT_GRACE_SECONDS = 2.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_NOT_RUNNING = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
_STOPPED = "The sweep was stopped."


@dataclass
class ForkedTrial:
    """A trial's process from a fork server. It waits for a byte on `start_pipe`."""

    pid: int
    events_pipe: int
    start_pipe: int
    # What its imports took in the fork server.
    import_sec: float
    returncode: int | None = None

    @staticmethod
    def from_arguments(pid: str, events: str, start: str, import_sec: str) -> "ForkedTrial":
        return ForkedTrial(int(pid), int(events), int(start), float(import_sec))

    def poll(self) -> int | None:
        if self.returncode is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode


@dataclass(frozen=True)
class Options:
    # Whether standard input is a channel from the controller. The trial stops when it closes.
    lifeline: bool = False
    # The trial also stops when this file appears.
    until: Path | None = None
    # How many trials share the machine, and so its price.
    among: int = 1
    forked: ForkedTrial | None = None
    turns: TurnOffer = field(default_factory=TurnOffer)


def supervise(folder: TrialFolder, options: Options) -> None:
    spec = folder.read_spec()
    began = time.perf_counter()
    adopt_orphans()
    sys.path += [*spec.config.env.paths, spec.workdir]
    with JournalWriter(folder.journal, spec) as journal:
        if reason := skip_reason(spec.config):
            kill_descendants()
            journal.write(End("skipped", reason))
            return
        machine = describe_machine(Path(spec.workdir), spec.config.env.paths)
        packages, import_log = Packages(spec.config.env.paths), ImportLog.of(spec)
        machine |= {"forked": bool(options.forked), "installed": packages.versions()}
        journal.write(Environment(machine))
        import_log.clear()
        neighbours = Neighbours(spec.sweep_key)
        try:
            monitor = _TrialMonitor(folder, spec, journal, options)
            end = monitor.run()
            imports = import_log.read()
        finally:
            kill_descendants()
            of_guard = _put_files_away(folder, spec)
            clear_trial(spec)
            with contextlib.suppress(OSError):
                spec.hider().rewrite(folder.log)
        if end.status == "failed":
            check_writable(folder.path)  # a full disk is not its fault, so it is left to be resumed
        for event in (*of_guard, *_warnings(folder, neighbours)):
            journal.write(event)
        # Only the provider of a rented machine can say what it billed.
        if (price := spec.config.cost.usd_per_hour) and not spec.config.machine.is_rented:
            paid_sec = (monitor.measured_until or monitor.now()) - began - monitor.unpaid_sec
            paid_sec += monitor.metrics.get("earlier_sec", 0.0)
            if options.forked:
                paid_sec += options.forked.import_sec
            price *= spec.config.parallel.hosts / options.among
            journal.write(Metrics(cost_metrics(price, paid_sec, monitor.metrics)))
        if imports:
            journal.write(Environment(import_log.facts(imports, packages)))
        log_tail = folder.log_tail() if end.status == "failed" else None
        journal.write(End(end.status, end.reason, end.digest, log_tail))


def _put_files_away(folder: TrialFolder, spec: TrialSpec) -> list[Event]:
    if not spec.config.runs_script:
        return []
    from bench.scenarios.script.guard import put_away

    return put_away(guard_folder(spec), folder.written)


def _warnings(folder: TrialFolder, neighbours: Neighbours) -> Iterator[Warned]:
    if neighbours.were_there():
        yield Warned(
            "shared_machine",
            "The trial shared the machine with another sweep, and each may have slowed the "
            "other. Measure again, one sweep at a time.",
        )
    if folder.log.exists() and (size := folder.log.stat().st_size) > LONG_LOG_BYTES:
        yield Warned(
            "noisy_log",
            f"The trial printed {size / MB:.0f} MB, and whatever of that fell in the window counts "
            "against its throughput. Print less.",
        )


def _start_trial(
    folder: TrialFolder, spec: TrialSpec, forked: ForkedTrial | None
) -> tuple[ForkedTrial | subprocess.Popen[bytes], Channel]:
    if forked:
        with contextlib.suppress(BrokenPipeError):  # its death will be noticed
            os.write(forked.start_pipe, b"!")
        return forked, Channel(forked.events_pipe)
    reader, writer = os.pipe()
    with folder.log.open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", "bench.worker.process", str(folder.path), str(writer)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[writer],
            env=os.environ | process_environment(spec.config),
        )
    os.close(writer)
    return process, Channel(reader)


def _suspend_descendants() -> list[psutil.Process]:
    """Return them, parents first. One may fork before its signal arrives, so this looks again."""
    suspended: list[psutil.Process] = []
    while found := [p for p in psutil.Process().children(recursive=True) if p not in suspended]:
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.suspend()
        # A process inside a system call, such as a slow read, stops only when that returns.
        deadline = time.monotonic() + 1
        for process in found:
            with contextlib.suppress(psutil.Error):
                while process.status() not in _NOT_RUNNING and time.monotonic() < deadline:
                    time.sleep(0.001)
        suspended += found
    return suspended


class _TrialMonitor:
    def __init__(
        self, folder: TrialFolder, spec: TrialSpec, journal: JournalWriter, options: Options
    ) -> None:
        self.metrics: dict[str, float] = {}
        # If a profile followed the measuring: when that ended, and the sampler's summary then.
        self.measured_until: float | None = None
        self._summary: dict[str, float] = {}
        self._journal, self._config, self._stop_file = journal, spec.config, options.until
        self._lifeline = Channel(sys.stdin.fileno()) if options.lifeline else None
        self._stop_reason: str | None = None
        self._outcome: End | None = None
        self._phase = "setup"
        self._paused_at: float | None = None
        self._suspended: list[psutil.Process] = []
        self._was_paused = False
        for number in _STOP_SIGNALS:
            signal.signal(number, self._on_signal)
        self._oom_kills = oom_kills()
        fork_server = os.getppid() if options.forked else None
        self._sampler = Sampler(fork_server, spec.config.may_use_gpu)
        self._turns = None
        if options.turns.is_made:
            from bench.worker.turns import TurnTaker

            self._turns = TurnTaker(spec, options.turns)
        elif options.turns.why_not:
            journal.write(Turns(0, 0.0, options.turns.why_not))
        self._process, self._channel = _start_trial(folder, spec, options.forked)
        if self._turns:
            self._turns.watch(self._process.pid, self._sampler)
        self._last_progress = self.now()

    def now(self) -> float:
        """It stands still while other cells have their turns."""
        return self._turns.now() if self._turns else time.perf_counter()

    @property
    def unpaid_sec(self) -> float:
        """What the trial did that a real job would not."""
        return self._turns.check_sec if self._turns else 0.0

    def run(self) -> End:
        end = self._wait_for_end()
        if turns := self._turns:
            self._journal.write(turns.summary())
            if turns.was_held_up:
                self._journal.write(Warned("paused", PAUSED))
            if turns.rejection:
                end = End("interrupted", f"It must be measured again, since {turns.rejection}.")
        gpus = self._sampler.gpus
        values = self._summary or self._sampler.summary()
        # With several hosts, the samples are of them all, and the energy is of this one.
        if self._config.parallel.hosts == 1:
            values |= gpus.energy(self.metrics)
        self._journal.write(Metrics(values))
        if end.status == "finished" and (message := gpus.why_missing()):
            self._journal.write(Warned("gpu_metrics_missing", message))
        return end

    def _wait_for_end(self) -> End:
        due = self.now() + SAMPLE_SECONDS
        while True:
            self._listen(max(0.0, due - self.now()))
            self._end_turn_if_due()
            if self._process.poll() is not None:
                # Its last events may still be in the pipe, which its children can hold open.
                self._receive_the_rest()
                return self._outcome or End("failed", self._cause_of_death())
            now = self.now()
            silent_sec = (self._paused_at or now) - self._last_progress
            if self._outcome and (self._stop_reason or silent_sec > _EXIT_GRACE_SECONDS):
                return self._outcome
            if self._stop_reason:
                return End("interrupted", self._stop_reason)
            if not self._outcome and silent_sec > self._config.timeout:
                return End("failed", self._describe_hang())
            is_stopped = bool(self._turns and self._turns.is_stopped)
            if (now >= due or is_stopped) and self._stop_file and self._stop_file.exists():
                self._stop_reason = _STOPPED
            if now >= due and not is_stopped:
                due = now + SAMPLE_SECONDS
                if not self._outcome and not self._paused_at:
                    stopped_sec = self._turns.stopped_sec if self._turns else None
                    self._journal.write(SystemSample(self._sampler.sample(), stopped_sec))

    def _end_turn_if_due(self) -> None:
        if not (self._turns and self._lifeline and (message := self._turns.act())):
            return
        # Its window may have closed just before it was stopped.
        self._receive_the_rest()
        if self._phase not in ("warmup", "window"):
            self._turns.take_turn(TakeTurn(None))
            return
        message.memory_mb = self._sampler.summary().get("peak_rss_mb", 0.0)
        with contextlib.suppress(ConnectionError):
            self._lifeline.send(message)

    def _receive_the_rest(self) -> None:
        while not self._channel.is_closed and select.select([self._channel], [], [], 0)[0]:
            self._receive()

    def _listen(self, seconds: float) -> None:
        if self._turns and self._turns.is_stopped:
            seconds = SAMPLE_SECONDS
        elif self._turns and self._turns.due:
            seconds = min(seconds, max(0.0, self._turns.due - time.perf_counter()))
        if self._channel.is_closed and not self._paused_at:
            seconds = 0.01  # the exit is moments away
        channels = [c for c in (self._channel, self._lifeline) if c and not c.is_closed]
        ready = select.select(channels, [], [], seconds)[0]
        if self._channel in ready:
            self._receive()
        if self._lifeline and self._lifeline in ready:
            for request in self._lifeline.receive():
                if isinstance(request, SetPaused):
                    self._set_paused(request.is_paused)
                    with contextlib.suppress(ConnectionError):
                        self._lifeline.send(request)
                elif isinstance(request, TakeTurn) and self._turns:
                    self._turns.take_turn(request)
            if self._lifeline.is_closed:
                self._stop_reason = _STOPPED

    def _set_paused(self, is_paused: bool) -> None:
        """A trial that ends while paused needs no resuming: SIGKILL ends a stopped process too."""
        now = self.now()
        if is_paused and not self._paused_at:
            self._suspended = _suspend_descendants()
            self._paused_at = now
            if not self._was_paused and not self._outcome:
                self._journal.write(Warned("paused", PAUSED))
            self._was_paused = True
        elif not is_paused and self._paused_at:
            for process in reversed(self._suspended):
                with contextlib.suppress(psutil.Error):
                    process.resume()
            self._last_progress = min(now, self._last_progress + now - self._paused_at)
            self._paused_at = None

    def _receive(self) -> None:
        for event in self._channel.receive():
            self._last_progress = self.now()
            if self._turns:
                self._turns.note(event)
            if isinstance(event, Outcome):
                self._outcome = End(event.status, event.reason, event.digest)
                self._sampler.note_own_peak(event.peak_mb)
            elif isinstance(event, MeasuringEnded):
                self._sampler.note_own_peak(event.peak_mb)
                self.measured_until = self.now()
                self._summary = self._sampler.summary()
            elif isinstance(event, GpusInUse):
                self._sampler.gpus.watch(event.uuids)
            elif isinstance(event, Warned) and event.code == "paused" and self._was_paused:
                pass  # the journal has it already
            elif not isinstance(event, (Alive, TurnsChecked)):
                self._journal.write(event)
            if isinstance(event, Metrics):
                self.metrics |= event.values
            if isinstance(event, Phase):
                self._phase = event.name
                self._sampler.set_window(is_open=self._phase == "window")

    def _on_signal(self, number: int, _: object) -> None:
        self._stop_reason = f"The worker received {signal.Signals(number).name}."

    def _describe_hang(self) -> str:
        os.kill(self._process.pid, signal.SIGUSR1)  # asks for every thread's stack
        time.sleep(0.3)
        return (
            f"The trial hung: no progress for {self._config.timeout:g} s in its {self._phase} "
            "phase. Its log ends with where it was; if it is only slow, raise timeout."
        )

    def _cause_of_death(self) -> str:
        code = self._process.returncode or 0
        cause = f"The trial {describe_exit(code)} in its {self._phase} phase, without a result."
        if code == -signal.SIGKILL:
            proven = oom_kills() > self._oom_kills
            cause += " It ran out of memory" if proven else " That often means out of memory"
            if peak := self._sampler.summary().get("peak_rss_mb"):
                cause += f" (it last held up to {peak:.0f} MB)"
            cause += ": lower batch_size, loader.workers or loader.prefetch."
        return cause
