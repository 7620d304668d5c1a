"""The template processes of a sweep, from which its trials are forked."""

import collections
import contextlib
import json
import select
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from bench.core.spec import TrialFolder, TrialSpec
from bench.host.shares import Share
from bench.host.system import is_linux
from bench.workload.preloading import imported_first
from bench.workload.seeding import process_environment

# An idle one holds some hundreds of MB.
_MOST_IDLE = 4
_LEAST_PATIENCE = 120.0


@dataclass(frozen=True)
class Kind:
    """All that has its effect before a fork. Trials of one kind can share a template."""

    # Each round has its own, so that rounds differ in memory layout as new processes do.
    round: int
    python: tuple[str, ...]
    modules: tuple[str, ...]
    variables: tuple[tuple[str, str], ...]

    @staticmethod
    def of(spec: TrialSpec) -> "Kind | None":
        config = spec.config
        # Folders in env.paths may hold other versions of the libraries.
        if config.process == "fresh" or config.env.paths or not is_linux():
            return None
        python = (config.env.python or "", *config.requirements)
        variables = tuple(process_environment(config).items())
        return Kind(spec.round, python, tuple(imported_first(config)), variables)


@dataclass
class Template:
    requests: socket.socket
    process: "subprocess.Popen[bytes] | None" = None

    def close(self) -> None:
        self.requests.close()
        if self.process:
            self.process.kill()
            self.process.wait()


def start_template(
    kind: Kind, python: str, environment: dict[str, str], cores: Sequence[int], folder: Path
) -> Template:
    ours, theirs = socket.socketpair()
    command = [python, "-u", "-m", "bench.worker.fork_server", *kind.modules]
    with theirs, tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [*command, *(f"--core={core}" for core in cores)],
            stdin=theirs.fileno(),
            stdout=output,
            stderr=output,
            # Files in the user's folder must not stand in for the worker's own imports.
            cwd=folder,
            env=environment | dict(kind.variables),
            start_new_session=True,
        )
    return Template(ours, process)


@dataclass
class Forked:
    """A supervisor that a template has started, in the shape of a `subprocess.Popen`."""

    line: socket.socket
    pid: int = 0
    returncode: int | None = None
    _unread: bytes = field(default=b"", repr=False)

    def wait(self, timeout: float | None = None) -> None:
        if self.returncode is None:
            # If the template has died, the line closes with the supervisor, and the code is lost.
            self.returncode = self.hear(timeout).get("code", 1)
            self.line.close()

    def release(self) -> None:
        with contextlib.suppress(OSError):
            self.line.shutdown(socket.SHUT_WR)

    def hear(self, timeout: float | None) -> dict[str, Any]:
        while b"\n" not in self._unread:
            if not select.select([self.line], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired("the worker", timeout or 0)
            try:
                received = self.line.recv(4096)
            except ConnectionError:
                received = b""
            self._unread += received or b"{}\n"
        answer, _, self._unread = self._unread.partition(b"\n")
        return dict(json.loads(answer))


class Templates:
    """Each lives for as long as a trial that is still to come can use it."""

    def __init__(self) -> None:
        self._lingers = False
        self._kinds: dict[TrialFolder, Kind | None] = {}
        self._to_come: collections.Counter[Kind | None] = collections.Counter()
        self._idle: dict[tuple[Kind, str], Template] = {}
        self._refusals: dict[Kind, str] = {}
        self._lock = threading.Lock()

    def expect(self, trials: Iterable[TrialFolder], and_others: bool) -> None:
        """While it is not known which others will come, any template may be needed again."""
        self._lingers = and_others
        self._kinds = {trial: Kind.of(trial.read_spec()) for trial in trials}
        if self._lingers:
            self._kinds = {t: kind and replace(kind, round=0) for t, kind in self._kinds.items()}
        self._to_come = collections.Counter(self._kinds.values())

    @contextlib.contextmanager
    def fork(
        self,
        trial: TrialFolder,
        command: list[str],
        environment: dict[str, str],
        share: Share | None,
        log: IO[bytes],
    ) -> Iterator[Forked | None]:
        """None if the trial has to be started afresh."""
        if (kind := self._kinds[trial]) is None:
            yield None
            return
        key, forked = (kind, repr(share)), None
        with self._lock:
            self._to_come[kind] -= 1
            template = self._idle.pop(key, None)
        try:
            if kind not in self._refusals:
                cores = share.cores if share else ()
                template = template or start_template(
                    kind, command[0], environment, cores, trial.path.parent
                )
                request = {"command": command, "environment": environment}
                forked = self._ask(kind, template, trial, request, log)
            if not forked:
                log.write(f"Started afresh, since {self._refusals[kind]}.\n".encode())
                log.flush()
                if template:
                    template.close()
                    template = None
            yield forked
        except BaseException:
            if template:
                template.close()
            raise
        self._keep(key, template)

    def close(self) -> None:
        while self._idle:
            self._idle.popitem()[1].close()

    def _ask(
        self,
        kind: Kind,
        template: Template,
        trial: TrialFolder,
        request: dict[str, Any],
        log: IO[bytes],
    ) -> Forked | None:
        ours, theirs = socket.socketpair()
        forked, patience = Forked(ours), max(_LEAST_PATIENCE, trial.read_spec().config.timeout)
        try:
            with theirs:
                socket.send_fds(template.requests, [b"?"], [theirs.fileno(), log.fileno()])
            ours.settimeout(patience)
            ours.sendall(json.dumps(request | {"folder": str(trial.path)}).encode() + b"\n")
            answer = forked.hear(patience)
        except (OSError, subprocess.TimeoutExpired):
            answer = {}
        if "pid" not in answer:
            self._refusals[kind] = answer.get("refused", "its template did not answer")
            ours.close()
            return None
        forked.pid = answer["pid"]
        return forked

    def _keep(self, key: tuple[Kind, str], template: Template | None) -> None:
        with self._lock:
            if template:
                self._idle[key] = template
            for old in list(self._idle):
                if not (self._lingers or self._to_come[old[0]]) or len(self._idle) > _MOST_IDLE:
                    self._idle.pop(old).close()
