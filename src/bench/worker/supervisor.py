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
from dataclasses import dataclass
from pathlib import Path

from bench.core.channel import Channel
from bench.core.events import (
    Alive,
    End,
    Environment,
    GpusInUse,
    MeasuringEnded,
    Metrics,
    Outcome,
    Phase,
    SystemSample,
    Warned,
)
from bench.core.journal import JournalWriter
from bench.core.secrets import Hider
from bench.core.sections import cost_metrics
from bench.core.spec import LONG_LOG_BYTES, TrialFolder, TrialSpec
from bench.host.environment import describe_machine, installed_versions
from bench.host.folders import Neighbours, check_writable, clear_trial
from bench.host.memory import MB, oom_kills
from bench.host.processes import adopt_orphans, describe_exit, kill_descendants
from bench.measure.sampler import SAMPLE_SECONDS, Sampler
from bench.workload.availability import skip_reason
from bench.workload.seeding import process_environment


@dataclass
class ForkedChild:
    """It waits to be started, and has the shape of a `subprocess.Popen`."""

    pid: int
    events: int
    starts: int
    # What its imports took in the template.
    import_sec: float
    returncode: int | None = None

    @staticmethod
    def named_by(words: list[str]) -> "ForkedChild":
        return ForkedChild(int(words[0]), int(words[1]), int(words[2]), float(words[3]))

    def poll(self) -> int | None:
        if self.returncode is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode


Child = ForkedChild | subprocess.Popen[bytes]


def start(folder: TrialFolder, spec: TrialSpec, forked: ForkedChild | None) -> tuple[Child, int]:
    """Return it with the descriptor that its events come on."""
    if forked:
        with contextlib.suppress(BrokenPipeError):  # its death will be noticed
            os.write(forked.starts, b"!")
        return forked, forked.events
    events, reports = os.pipe()
    with folder.log.open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", "bench.worker.process", str(folder.path), str(reports)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[reports],
            env=os.environ | process_environment(spec.config),
        )
    os.close(reports)
    return process, events


# For the trial's own exit handlers, once it has reported its outcome.
_EXIT_GRACE_SECONDS = 2.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_STOPPED = "The sweep was stopped."


@dataclass(frozen=True)
class Terms:
    # The trial is stopped when standard input closes, or when this file appears.
    lifeline: bool = False
    until: Path | None = None
    # How many trials share the machine, and so its price.
    among: int = 1
    forked: ForkedChild | None = None


def supervise(folder: TrialFolder, terms: Terms) -> None:
    spec, began = folder.read_spec(), time.monotonic()
    adopt_orphans()
    sys.path.append(spec.workdir)
    with JournalWriter(folder.journal, spec) as journal:
        if reason := skip_reason(spec.config):
            kill_descendants()
            journal.write(End("skipped", reason))
            return
        machine = describe_machine(Path(spec.workdir))
        journal.write(Environment(machine | {"forked": bool(terms.forked)}))
        if any(key.startswith("env.") for key in spec.axes):
            journal.write(Environment({"installed": installed_versions()}))
        neighbours = Neighbours(spec.sweep_key)
        try:
            watch = _Watch(folder, spec, journal, terms)
            outcome = watch.run()
        finally:
            kill_descendants()
            clear_trial(spec)
            with contextlib.suppress(OSError):
                Hider(spec.secrets).rewrite(folder.log)
        if outcome.status == "failed":
            check_writable(folder.path)  # a full disk is not its fault, so it is left to be resumed
        for code, message in _warnings(folder, neighbours):
            journal.write(Warned(code, message))
        # Only SageMaker can say what it billed.
        if (price := spec.config.cost.usd_per_hour) and not spec.config.machine.is_rented:
            paid = (
                (watch.closed_at or time.monotonic())
                - began
                + watch.metrics.get("earlier_sec", 0.0)
            )
            paid += terms.forked.import_sec if terms.forked else 0.0
            price *= spec.config.parallel.hosts / terms.among
            journal.write(Metrics(cost_metrics(price, paid, watch.metrics)))
        log_tail = folder.log_tail() if outcome.status == "failed" else None
        journal.write(End(outcome.status, outcome.reason, outcome.digest, log_tail))


def _warnings(folder: TrialFolder, neighbours: Neighbours) -> Iterator[tuple[str, str]]:
    if neighbours.were_there():
        message = (
            "The trial shared the machine with another sweep, and each may have slowed the "
            "other. Measure again, one sweep at a time."
        )
        yield "shared_machine", message
    if folder.log.exists() and (size := folder.log.stat().st_size) > LONG_LOG_BYTES:
        message = (
            f"The trial printed {size / MB:.0f} MB, and whatever of that fell in the window counts "
            "against its throughput. Print less."
        )
        yield "noisy_log", message


class _Watch:
    def __init__(
        self, folder: TrialFolder, spec: TrialSpec, journal: JournalWriter, terms: Terms
    ) -> None:
        self.metrics: dict[str, float] = {}
        # When the trial's own work ended, if a profile followed it, and the figures at the time.
        self.closed_at: float | None = None
        self._summary: dict[str, float] = {}
        self._journal, self._timeout, self._until = journal, spec.config.timeout, terms.until
        self._lifeline = [sys.stdin.fileno()] if terms.lifeline else []
        self._stopped: str | None = None
        self._outcome: End | None = None
        self._phase = "setup"
        for number in _STOP_SIGNALS:
            signal.signal(number, self._on_signal)
        self._oom_kills = oom_kills()
        self._hosts = spec.config.parallel.hosts
        template = os.getppid() if terms.forked else None
        self._sampler = Sampler(template, spec.config.may_use_gpu)
        self._process, descriptor = start(folder, spec, terms.forked)
        self._channel = Channel(descriptor)
        self._heard = time.monotonic()

    def run(self) -> End:
        outcome = self._until_it_ends()
        gpus, values = self._sampler.gpus, self._summary or self._sampler.summary()
        if self._hosts == 1:  # else the samples are of all hosts, and the energy is of this one
            values |= gpus.energy(self.metrics)
        self._journal.write(Metrics(values))
        if outcome.status == "finished" and (message := gpus.why_missing()):
            self._journal.write(Warned("gpu_metrics_missing", message))
        return outcome

    def _until_it_ends(self) -> End:
        due = time.monotonic() + SAMPLE_SECONDS
        while True:
            self._listen(max(0.0, due - time.monotonic()))
            if self._process.poll() is not None:
                # Its last words may still be in the pipe, which its children can hold open.
                while not self._channel.is_closed and select.select([self._channel], [], [], 0)[0]:
                    self._receive()
                return self._outcome or End("failed", self._cause_of_death())
            now = time.monotonic()
            if self._outcome and (self._stopped or now - self._heard > _EXIT_GRACE_SECONDS):
                return self._outcome
            if self._stopped:
                return End("interrupted", self._stopped)
            if not self._outcome and now - self._heard > self._timeout:
                return End("failed", self._hung())
            if now >= due:
                due = now + SAMPLE_SECONDS
                if self._until and self._until.exists():
                    self._stopped = _STOPPED
                if not self._outcome:
                    self._journal.write(SystemSample(self._sampler.sample()))

    def _listen(self, seconds: float) -> None:
        sources = [*self._lifeline]
        if self._channel.is_closed:
            seconds = 0.01  # the exit is moments away
        else:
            sources.append(self._channel.fileno())
        ready = select.select(sources, [], [], seconds)[0]
        if self._channel.fileno() in ready:
            self._receive()
        if any(source in ready and not os.read(source, 4096) for source in self._lifeline):
            self._stopped = _STOPPED

    def _receive(self) -> None:
        for event in self._channel.receive():
            self._heard = time.monotonic()
            if isinstance(event, Outcome):
                self._outcome = End(event.status, event.reason, event.digest)
                self._sampler.note_own_peak(event.peak_mb)
            elif isinstance(event, MeasuringEnded):
                self._sampler.note_own_peak(event.peak_mb)
                self.closed_at, self._summary = time.monotonic(), self._sampler.summary()
            elif isinstance(event, GpusInUse):
                self._sampler.gpus.watch(event.uuids)
            elif not isinstance(event, Alive):
                self._journal.write(event)
            if isinstance(event, Metrics):
                self.metrics |= event.values
            if isinstance(event, Phase):
                self._phase = event.name
                self._sampler.set_window(is_open=self._phase == "window")

    def _on_signal(self, number: int, _: object) -> None:
        self._stopped = f"The worker received {signal.Signals(number).name}."

    def _hung(self) -> str:
        os.kill(self._process.pid, signal.SIGUSR1)  # asks for every thread's stack
        time.sleep(0.3)
        return (
            f"The trial hung: no progress for {self._timeout:g} s in its {self._phase} phase. "
            "Its log ends with where it was; if it is only slow, raise timeout."
        )

    def _cause_of_death(self) -> str:
        code = self._process.returncode or 0
        cause = f"The trial {describe_exit(code)} in its {self._phase} phase, without a result."
        if code == -signal.SIGKILL:
            proven = oom_kills() > self._oom_kills
            peak = self._sampler.summary().get("peak_rss_mb")
            cause += " It ran out of memory" if proven else " That often means out of memory"
            cause += f" (it last held up to {peak:.0f} MB)" if peak else ""
            cause += ": lower batch_size, loader.workers or loader.prefetch."
        return cause
