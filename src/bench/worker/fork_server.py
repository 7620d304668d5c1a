"""Imports once what several trials need, and forks each of them. It runs no trial itself.

Standard input is a socket. Each message on it brings a trial's line and log. On the line come the
supervisor's command, folder and environment; back go its process ID and, later, its exit code.

The fork forks the trial and then becomes a new supervisor, which so inherits a child and no more.
"""

import argparse
import importlib
import json
import os
import socket
import sys
import time
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from bench.core.spec import TrialFolder
from bench.host.processes import Span, resident_files, touch, why_unsafe
from bench.workload.preloading import importing


def serve(modules: list[str]) -> None:
    requests = socket.socket(fileno=sys.stdin.fileno())
    refusal, seconds = _import(modules)
    spans = resident_files()
    while descriptors := socket.recv_fds(requests, 1, 2)[1]:
        with socket.socket(fileno=descriptors[0]) as line, os.fdopen(descriptors[1], "ab") as log:
            try:
                with line.makefile("rb") as incoming:
                    request = json.loads(incoming.readline())
                if refusal:
                    _answer(line, refused=refusal)
                    return
                # What the imports printed belongs in every log.
                log.write(os.pread(sys.stdout.fileno(), 65536, 0))
                log.flush()
                if not (supervisor := os.fork()):
                    requests.detach()
                    _split(request, line, log, seconds, spans)
                _answer(line, pid=supervisor)
                _answer(line, code=os.waitstatus_to_exitcode(os.waitpid(supervisor, 0)[1]))
            except (ConnectionError, ValueError):  # whoever asked has gone
                continue


def _import(modules: list[str]) -> tuple[str | None, float]:
    """Return why no trial can be forked, if so, and how long the modules took."""
    with importing():
        importlib.import_module("bench.worker.process")
        began = time.perf_counter()
        try:
            for name in modules:
                importlib.import_module(name)
        except Exception as error:
            return f"an import failed ({type(error).__name__})", 0.0
        seconds = time.perf_counter() - began
    return why_unsafe(), seconds


def _answer(line: socket.socket, **fields: Any) -> None:
    line.sendall(json.dumps(fields).encode() + b"\n")


def _split(
    request: dict[str, Any], line: socket.socket, log: BinaryIO, seconds: float, spans: list[Span]
) -> NoReturn:
    os.setsid()
    os.chdir(request["folder"])
    with line, log:
        for number, descriptor in enumerate((line.fileno(), log.fileno(), log.fileno())):
            os.dup2(descriptor, number)
    (events, reports), (waits, starts) = os.pipe(), os.pipe()
    if not (trial := os.fork()):
        os.close(events)
        os.close(starts)
        _be_trial(TrialFolder(Path(request["folder"])), waits, reports, seconds, spans)
    for descriptor in (events, starts):
        os.set_inheritable(descriptor, True)
    command = [*request["command"], "--forked", *map(str, (trial, events, starts, seconds))]
    os.execve(command[0], command, request["environment"])


def _be_trial(
    folder: TrialFolder, waits: int, reports: int, seconds: float, spans: list[Span]
) -> NoReturn:
    from bench.worker.process import main

    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
    touch(spans)
    if not os.read(waits, 1):  # the supervisor has skipped it, or has died
        os._exit(0)
    os.close(waits)
    main(folder, str(reports), import_sec=seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.worker.fork_server")
    parser.add_argument("modules", nargs="*")
    parser.add_argument("--core", type=int, action="append", help="keep the trials to these")
    arguments = parser.parse_args()
    if arguments.core:
        os.sched_setaffinity(0, arguments.core)
    serve(arguments.modules)
    os._exit(0)
