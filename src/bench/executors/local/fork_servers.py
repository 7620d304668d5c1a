"""Starts a trial's supervisor, from a fork server or afresh, and holds the lifeline to it."""

import contextlib
import socket
import struct
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from bench.core.channel import Channel
from bench.core.events import Event, SetPaused, TurnEnded
from bench.core.spec import TrialFolder
from bench.host.cores import Share
from bench.host.processes import kill_session
from bench.host.system import is_linux
from bench.worker.fork_server import (
    ForkRefused,
    StartSupervisor,
    SupervisorExited,
    SupervisorStarted,
)
from bench.workload.preloading import imported_first
from bench.workload.seeding import process_environment

# How long a supervisor may take to stop its trial.
STOP_SECONDS = 10
# An idle server holds some hundreds of MB.
_MOST_IDLE = 4
_LEAST_IMPORT_TIMEOUT = 120.0


def _spawn(
    command: list[str], folder: str | Path, environment: Mapping[str, str], output: IO[bytes]
) -> tuple[socket.socket, subprocess.Popen[bytes]]:
    """Return a socket to the new process's standard input, and the process."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            command,
            stdin=theirs.fileno(),
            stdout=output,
            stderr=output,
            # Files in the user's folder must not stand in for the worker's own imports.
            cwd=folder,
            env=environment,
            start_new_session=True,
        )
    return ours, process


class Supervisor:
    """The controller's end of a supervisor's lifeline. The supervisor stops its trial when that
    closes, which happens even if the controller gets SIGKILL."""

    def __init__(self, lifeline: socket.socket, process: subprocess.Popen[bytes] | None) -> None:
        """One from a fork server has no `process`: the server sends its ID and its exit code."""
        self._lifeline, self._process = lifeline, process
        self.channel = Channel(lifeline.fileno())
        self.pid = process.pid if process else None
        self.exit_code: int | None = None

    @staticmethod
    def spawn(request: StartSupervisor, log: IO[bytes]) -> "Supervisor":
        return Supervisor(*_spawn(request.command, request.folder, request.environment, log))

    def wait(self, timeout: float | None) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired, TimeoutError):
            if self._process:
                self.exit_code = self._process.wait(timeout)
            while self.exit_code is None:
                self._receive(timeout)
        return self.exit_code is not None

    def set_paused(self, is_paused: bool) -> None:
        """Return once that has taken effect, or the supervisor has exited."""
        self.tell(SetPaused(is_paused))
        while self.exit_code is None and not isinstance(self._receive(None), SetPaused):
            pass

    def tell(self, request: Event) -> None:
        with contextlib.suppress(ConnectionError):
            self.channel.send(request)

    def wait_for_turn_end(self) -> TurnEnded | None:
        """None if the supervisor has exited instead."""
        while self.exit_code is None:
            if isinstance(message := self._receive(None), TurnEnded):
                return message
        return None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)
        try:
            self.wait(STOP_SECONDS)
        finally:
            self._lifeline.close()
            # Only a supervisor that was itself killed leaves anything behind.
            if self.pid and self.exit_code != 0:
                kill_session(self.pid)

    def _receive(self, timeout: float | None) -> Event | None:
        message = self.channel.receive_one(timeout)
        if isinstance(message, SupervisorExited):
            self.exit_code = message.code
        elif message is None:
            # If its fork server has died, the exit code is lost.
            self.exit_code = self._process.wait() if self._process else 1
        return message


@dataclass(frozen=True)
class _Imports:
    """All that has its effect before a fork. Trials that agree in it can share a server."""

    # Each round has its own server, so that rounds differ in memory layout as new processes do.
    round: int | None
    python: tuple[str, ...]
    modules: tuple[str, ...]
    variables: tuple[tuple[str, str], ...]


class _ForkServer:
    def __init__(self, imports: _Imports, request: StartSupervisor, share: Share | None) -> None:
        self.imports, self.share = imports, share
        # How many of its trials are alive.
        self.trials = 0
        command = [request.command[0], "-u", "-m", "bench.worker.fork_server", *imports.modules]
        if share:
            command += [f"--core={core}" for core in share.cores]
        environment = request.environment | dict(imports.variables)
        with tempfile.TemporaryFile() as output:
            folder = Path(request.folder).parent
            self._requests, self._process = _spawn(command, folder, environment, output)

    def fork(self, request: StartSupervisor, log: IO[bytes], timeout: float) -> Supervisor | str:
        """Return the new supervisor, or why there is none."""
        ours, theirs = socket.socketpair()
        # A large environment fills the socket, and a server that hangs never reads it.
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", int(timeout), 0))
        supervisor = Supervisor(ours, None)
        answer = None
        with contextlib.suppress(OSError):
            with theirs:
                socket.send_fds(self._requests, [b"?"], [theirs.fileno(), log.fileno()])
            supervisor.channel.send(request)
            answer = supervisor.channel.receive_one(timeout)
        if isinstance(answer, SupervisorStarted):
            supervisor.pid = answer.pid
            return supervisor
        ours.close()
        return (
            answer.reason if isinstance(answer, ForkRefused) else "its fork server did not answer"
        )

    def close(self) -> None:
        self._requests.close()
        self._process.kill()
        self._process.wait()


class ForkServers:
    """A server lives for as long as a trial that it forked does, or a trial to come can use it."""

    def __init__(self) -> None:
        self._rounds_share = False
        self._expected: dict[TrialFolder, _Imports | None] = {}
        # The one that was used last comes last.
        self._servers: list[_ForkServer] = []
        self._refusals: dict[_Imports, str] = {}
        self._lock = threading.Lock()

    def expect(self, trials: Sequence[TrialFolder], more_to_come: bool) -> None:
        """While unknown trials are still to come, rounds share their servers. They do not if the
        cells of a round need several, since the luck of their layouts would never average out."""
        self._rounds_share = more_to_come
        if more_to_come and len(set(map(self._imports_of, trials))) > 1:
            self._rounds_share = False
        self._expected = {trial: self._imports_of(trial) for trial in trials}

    @contextlib.contextmanager
    def fork(
        self, trial: TrialFolder, request: StartSupervisor, share: Share | None, log: IO[bytes]
    ) -> Iterator[Supervisor | None]:
        """None if the trial has to be started afresh. Leave the block once it has ended."""
        with self._lock:
            imports = self._expected.pop(trial, None) or self._imports_of(trial)
        if imports and imports not in self._refusals:
            with self._server(imports, request, share) as server:
                timeout = max(_LEAST_IMPORT_TIMEOUT, trial.read_spec().config.timeout)
                answer = server.fork(request, log, timeout)
                if isinstance(answer, Supervisor):
                    yield answer
                    return
                self._refusals[imports] = answer
        if imports:
            log.write(f"Started afresh, since {self._refusals[imports]}.\n".encode())
            log.flush()
        yield None

    def close(self) -> None:
        self._refusals.clear()
        while self._servers:
            self._servers.pop().close()

    @contextlib.contextmanager
    def _server(
        self, imports: _Imports, request: StartSupervisor, share: Share | None
    ) -> Iterator[_ForkServer]:
        with self._lock:
            fitting = (s for s in self._servers if (s.imports, s.share) == (imports, share))
            server = next(fitting, None) or _ForkServer(imports, request, share)
            self._servers = [*(other for other in self._servers if other is not server), server]
            server.trials += 1
        try:
            yield server
        finally:
            with self._lock:
                server.trials -= 1
                self._close_unneeded()

    def _imports_of(self, trial: TrialFolder) -> _Imports | None:
        spec = trial.read_spec()
        config = spec.config
        # Folders in env.paths may hold other versions of the libraries.
        if config.process == "fresh" or config.env.paths or config.runs_script or not is_linux():
            return None
        return _Imports(
            round=None if self._rounds_share else spec.round,
            python=(config.env.python or "", *config.requirements),
            modules=tuple(imported_first(config)),
            variables=tuple(process_environment(config).items()),
        )

    def _close_unneeded(self) -> None:
        idle = [server for server in self._servers if not server.trials]
        for number, server in enumerate(idle):
            imports = server.imports
            is_needed = imports.round is None or imports in self._expected.values()
            if not is_needed or imports in self._refusals or len(idle) - number > _MOST_IDLE:
                self._servers.remove(server)
                server.close()
