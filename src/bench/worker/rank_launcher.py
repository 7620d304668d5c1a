"""Runs this host's ranks under torchrun, and forwards their events to the supervisor."""

import contextlib
import faulthandler
import os
import re
import select
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from bench.core.channel import Channel
from bench.core.events import Alive, Event, GpusInUse, Outcome, Phase, RankStarted, Warned
from bench.core.spec import TrialFolder, TrialSpec
from bench.host.folders import scratch_folder
from bench.host.processes import describe_exit
from bench.measure.reporter import Reporter

_POLL_SECONDS = 0.5
# When one rank goes, the others fail too. This is how long it may take to learn which was first.
_GRACE_SECONDS = 3.0
_STACK_LINES = 12
_IN_COLLECTIVE = re.compile(r'File ".*/torch/(distributed|autograd|nn/parallel)/')


def connect_rank(folder: Path, local_rank: int) -> int:
    """In a rank: return the descriptor to report on, and write its stack down when asked."""
    stack = os.open(folder / f"{local_rank}.stack", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.register(signal.SIGUSR1, stack)
    return os.open(folder / f"{local_rank}.events", os.O_WRONLY)


def first_to_die(dead: list[int], exit_codes: dict[int, int]) -> int:
    """When a rank dies, torchrun ends the others with SIGTERM, and may list them as failed too."""
    failed = [number for number in dead if number in exit_codes]
    by_itself = [number for number in failed if exit_codes[number] != -signal.SIGTERM]
    return (by_itself or failed or dead)[0]


@dataclass
class _Rank:
    number: int
    channel: Channel
    stack: Path
    pid: int | None = None
    outcome: Outcome | None = None
    gpus: list[str] = field(default_factory=list)

    def is_gone(self) -> bool:
        try:
            return bool(self.pid) and psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


class RankLauncher:
    """The host's first rank gives the figures. Any rank can give a warning, or the trial's end."""

    def __init__(self, folder: TrialFolder, spec: TrialSpec, reporter: Reporter) -> None:
        self._folder, self._config, self._reporter = folder, spec.config, reporter
        self._pipes = scratch_folder(spec) / "ranks"
        self._ranks: list[_Rank] = []
        self._exit_codes: dict[int, int] | None = None
        self._phase = "setup"
        # Counted in polls and not by the clock, which runs on while the trial is paused.
        self._silent_sec = 0.0

    def run(self) -> None:
        """It ends the process, unless torchrun cannot start."""
        count = self._config.device.count
        self._pipes.mkdir(parents=True, exist_ok=True)
        tempfile.tempdir = str(self._pipes)  # torchrun leaves a folder of logs there
        for local in range(count):
            (path := self._pipes / f"{local}.events").unlink(missing_ok=True)
            os.mkfifo(path)
            # Open for writing too, so that it never reads as closed.
            channel = Channel(os.open(path, os.O_RDWR))
            number = self._config.parallel.host_index * count + local
            self._ranks.append(_Rank(number, channel, path.with_suffix(".stack")))
        monitor = threading.Thread(target=self._monitor, daemon=True)
        monitor.start()
        program = ["--module", "bench.worker.process", str(self._folder.path), str(self._pipes)]
        self._exit_codes = self._config.rank_framework.launch_ranks(self._config, program)
        monitor.join()

    def _monitor(self) -> None:
        while not (outcome := self._outcome()):
            self._silent_sec += _POLL_SECONDS
            self._listen(_POLL_SECONDS)
        self._reporter.stop()
        if outcome.status == "finished":  # let their exit handlers run
            self._listen_until(lambda: self._exit_codes is not None)
        self._reporter.send(replace(outcome, peak_mb=0.0))
        os._exit(0)

    def _listen_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        while not condition() and time.monotonic() < deadline:
            self._listen(0.02)

    def _listen(self, seconds: float) -> None:
        self._reporter.tick()  # whether the ranks hang is judged here
        while ready := select.select([rank.channel for rank in self._ranks], [], [], seconds)[0]:
            self._silent_sec = seconds = 0
            for rank in (rank for rank in self._ranks if rank.channel in ready):
                for event in rank.channel.receive():
                    self._forward(rank, event)

    def _forward(self, rank: _Rank, event: Event) -> None:
        if isinstance(event, RankStarted):
            rank.pid = event.pid
        elif isinstance(event, Outcome):
            rank.outcome = event
        elif isinstance(event, GpusInUse):
            rank.gpus = event.uuids
            self._reporter.send(GpusInUse([gpu for each in self._ranks for gpu in each.gpus]))
        elif isinstance(event, Warned):
            self._reporter.warn(event.code, event.message)
        elif rank is self._ranks[0] and not isinstance(event, Alive):
            if isinstance(event, Phase):
                self._phase = event.name
            self._reporter.send(event)

    def _outcome(self) -> Outcome | None:
        if self._dead_ranks():
            return self._death_outcome()
        ended = [(rank.number, rank.outcome) for rank in self._ranks if rank.outcome]
        for number, outcome in sorted(ended, key=lambda pair: pair[1].time):
            if outcome.status == "skipped":
                return outcome
            if outcome.status == "failed":
                # A rank that was killed closes its sockets before it can be seen to be gone.
                time.sleep(0.2)
                if self._dead_ranks():
                    return self._death_outcome()
                return Outcome("failed", f"Rank {number} failed: {outcome.reason}")
        if len(ended) == len(self._ranks):
            return self._ranks[0].outcome
        if self._silent_sec > self._config.timeout:
            return Outcome("failed", self._describe_hang())
        return None

    def _dead_ranks(self) -> list[_Rank]:
        gone = [rank for rank in self._ranks if rank.is_gone() or self._exit_codes is not None]
        self._listen(0)  # an outcome may still be in the pipe
        return [rank for rank in gone if not rank.outcome]

    def _death_outcome(self) -> Outcome:
        dead = [rank.number for rank in self._dead_ranks()]
        stacks = self._stacks()
        self._listen_until(lambda: self._exit_codes is not None)
        self._print(stacks)
        codes = self._exit_codes or {}
        number = first_to_die(dead, codes)
        code = codes.get(number)
        how = "ended" if code is None else describe_exit(code)
        reason = f"Rank {number} {how} in the {self._phase} phase, without a result."
        if code == -signal.SIGKILL:
            reason += " That often means out of memory."
        return Outcome("failed", f"{reason} The log has where the others were.")

    def _describe_hang(self) -> str:
        timeout, parallel = f"{self._config.timeout:g} s", self._config.parallel
        if parallel.hosts > 1 and not any(rank.pid for rank in self._ranks):
            return (
                f"The {parallel.hosts} hosts did not all come to {parallel.rendezvous} within "
                f"{timeout}. Start each with its own parallel.host_index, check that they can "
                "reach that port, or raise timeout."
            )
        stacks = self._stacks()
        # A rank in a collective is only waiting for one that is not.
        suspects = [
            n for n, lines in stacks.items() if not (lines and _IN_COLLECTIVE.search(lines[0]))
        ]
        self._print(dict(sorted(stacks.items(), key=lambda item: item[0] in suspects)))
        who = f"Rank {', '.join(map(str, suspects))} hung" if suspects else "The ranks hung"
        if not suspects and parallel.hosts > 1:
            who += ", perhaps waiting for another host"
        return (
            f"{who}: no progress for {timeout} in the {self._phase} phase. The log ends "
            "with where each rank was; if it is only slow, raise timeout."
        )

    def _stacks(self) -> dict[int, list[str]]:
        """Each living rank's main stack, innermost first. It is empty for a frozen rank."""
        living = [r for r in self._ranks if r.pid and not r.outcome and not r.is_gone()]
        for rank in living:
            with contextlib.suppress(ProcessLookupError):
                os.kill(rank.pid or 0, signal.SIGUSR1)
        time.sleep(0.3)
        dumps = {rank.number: rank.stack.read_text(errors="replace") for rank in living}
        return {n: dump.strip().rpartition("\n\n")[2].splitlines()[1:] for n, dump in dumps.items()}

    def _print(self, stacks: dict[int, list[str]]) -> None:
        for number, lines in stacks.items():
            heading = f"Rank {number}, most recent call first:"
            print(heading, *lines[:_STACK_LINES] or ["  no answer"], sep="\n", file=sys.stderr)
