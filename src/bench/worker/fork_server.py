"""Imports once what several trials need, and forks each of them. It runs no trial itself.

Standard input is a socket. Each message on it brings two descriptors: a trial's lifeline and its
log. StartSupervisor comes on the lifeline. Back go SupervisorStarted and, later, SupervisorExited.

The server's child forks the trial and then executes the supervisor, which is thus the trial's
parent and holds none of the framework's memory.
"""

import argparse
import contextlib
import importlib
import os
import select
import signal
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from bench.core.channel import Channel
from bench.core.events import Event
from bench.core.spec import TrialFolder
from bench.host.processes import Span, resident_files, touch, why_unsafe
from bench.workload.preloading import importing


# These are not in core.events, whose classes every supervisor has to build as it starts.
@dataclass
class StartSupervisor(Event):
    kind = "start_supervisor"
    folder: str
    command: list[str]
    environment: dict[str, str]


# What most trials import of bench itself. The registries would load some only after the fork.
_WORKER_MODULES = (
    *("bench.worker.process", "bench.scenarios.stages", "bench.vision.images"),
    *("bench.workload.options", "bench.vision.options", "bench.data.options"),
    *("bench.text.options", "bench.data.formats.files", "bench.data.sources.local"),
)


@dataclass
class ForkRefused(Event):
    kind = "fork_refused"
    reason: str


@dataclass
class SupervisorStarted(Event):
    kind = "supervisor_started"
    pid: int


@dataclass
class SupervisorExited(Event):
    kind = "supervisor_exited"
    code: int


def serve(modules: list[str]) -> None:
    requests = socket.socket(fileno=sys.stdin.fileno())
    refusal, import_sec = _import(modules)
    spans = resident_files()
    children = _Children()
    while descriptors := children.report_exits_until_request(requests):
        lifeline, log = descriptors
        channel, pid = Channel(lifeline), None
        with contextlib.suppress(ConnectionError):  # the controller has gone
            request = channel.receive_one()
            if refusal:
                channel.send(ForkRefused(refusal))
            elif isinstance(request, StartSupervisor):
                # What the imports printed belongs in every log.
                if printed := os.pread(sys.stdout.fileno(), 65536, 0):
                    os.write(log, printed)
                if not (pid := os.fork()):
                    requests.detach()
                    children.forget()
                    _become_supervisor(request, lifeline, log, import_sec, spans)
                channel.send(SupervisorStarted(pid))
        if pid:
            children.lifelines[pid] = lifeline
        else:
            os.close(lifeline)
        os.close(log)


class _Children:
    """The supervisors that are alive. A thread to wait for each would make forking unsafe."""

    def __init__(self) -> None:
        self.lifelines: dict[int, int] = {}
        self._signals, self._wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._handler = signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wakeup)

    def report_exits_until_request(self, requests: socket.socket) -> list[int]:
        """Return the request's descriptors, or none once the controller has gone."""
        while select.select([requests.fileno(), self._signals], [], [])[0] != [requests.fileno()]:
            os.read(self._signals, 4096)
            for pid in list(self.lifelines):
                has_exited, status = os.waitpid(pid, os.WNOHANG)
                if has_exited:
                    lifeline = self.lifelines.pop(pid)
                    with contextlib.suppress(ConnectionError):
                        Channel(lifeline).send(SupervisorExited(os.waitstatus_to_exitcode(status)))
                    os.close(lifeline)
        return socket.recv_fds(requests, 1, 2)[1]

    def forget(self) -> None:
        """In a new child, which must hold nothing of the other trials."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, self._handler)
        for descriptor in (self._signals, self._wakeup, *self.lifelines.values()):
            os.close(descriptor)


def _import(modules: list[str]) -> tuple[str | None, float]:
    """Return why no trial can be forked, if so, and how long the modules took."""
    with importing():
        for name in _WORKER_MODULES:
            importlib.import_module(name)
        began = time.perf_counter()
        try:
            for name in modules:
                importlib.import_module(name)
        except Exception as error:
            return f"an import failed ({type(error).__name__})", 0.0
        seconds = time.perf_counter() - began
    return why_unsafe(), seconds


def _become_supervisor(
    request: StartSupervisor, lifeline: int, log: int, import_sec: float, spans: list[Span]
) -> NoReturn:
    os.setsid()
    os.chdir(request.folder)
    for number, descriptor in enumerate((lifeline, log, log)):
        os.dup2(descriptor, number)
    os.close(lifeline)
    os.close(log)
    events_read, events_write = os.pipe()
    start_read, start_write = os.pipe()
    if not (pid := os.fork()):
        from bench.worker.process import main

        os.close(events_read)
        os.close(start_write)
        with Path(os.devnull).open() as nothing:
            os.dup2(nothing.fileno(), 0)
        touch(spans)
        if not os.read(start_read, 1):  # the supervisor has skipped the trial, or has died
            os._exit(0)
        os.close(start_read)
        main(TrialFolder(Path(request.folder)), str(events_write), import_sec)
    os.set_inheritable(events_read, True)
    os.set_inheritable(start_write, True)
    forked = map(str, (pid, events_read, start_write, import_sec))
    os.execve(request.command[0], [*request.command, "--forked", *forked], request.environment)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.worker.fork_server")
    parser.add_argument("modules", nargs="*")
    parser.add_argument("--core", type=int, action="append", help="keep the trials to these")
    arguments = parser.parse_args()
    if arguments.core:
        os.sched_setaffinity(0, arguments.core)
    serve(arguments.modules)
    os._exit(0)
