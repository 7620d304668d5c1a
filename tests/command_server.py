"""Runs commands in forks. Its argument is an empty store.

Standard input is a socket. Each message on it brings a command's line and its two outputs. On the
line comes the command; back go its process ID and, later, its exit code.
"""

import contextlib
import importlib
import json
import os
import runpy
import select
import socket
import sys
from pathlib import Path

import faults
from bench.workload.preloading import importing

LOADED = [
    *("hydra", "jinja2", "rich.console", "scipy.special", "boto3"),
    "bench.executors.local.fork_servers",
    *("matplotlib.backends.backend_svg", "bench.report.charts.panels", "bench.report.html"),
]


def load():
    for name in LOADED:
        importlib.import_module(name)
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    from bench.sweep.plan.hydra_app import composed

    store = SqlAlchemyStore(f"sqlite:///{sys.argv[1]}", str(Path.cwd()))
    store.search_experiments()
    store.engine.dispose()
    composed()


def run(outputs, arguments, cwd, environment, prelude):
    for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.environ.clear()
    os.environ.update(environment)
    exec(prelude, {"faults": faults})
    os.chdir(cwd)
    sys.argv[1:], sys.path[0] = arguments, cwd
    runpy.run_module("bench", run_name="__main__", alter_sys=True)


def tell(line, number):
    with contextlib.suppress(ConnectionError):
        line.sendall(b"%d\n" % number)


def serve():
    """It returns only in a fork, with what that is to run."""
    requests, lines = socket.socket(fileno=os.dup(0)), {}
    while True:
        asked = requests in select.select([requests], [], [], 0.02 if lines else None)[0]
        ended = [os.waitpid(pid, os.WNOHANG) for pid in lines]
        for pid, status in ended:
            if pid:
                with lines.pop(pid) as line:
                    tell(line, os.waitstatus_to_exitcode(status))
        if not asked:
            continue
        if not (descriptors := socket.recv_fds(requests, 1, 3)[1]):
            os._exit(0)
        line, outputs = socket.socket(fileno=descriptors[0]), descriptors[1:]
        with line.makefile() as incoming:
            request = json.loads(incoming.readline())
        if not (pid := os.fork()):
            for inherited in (requests, line, *lines.values()):
                inherited.close()
            return outputs, *request
        for descriptor in outputs:
            os.close(descriptor)
        lines[pid] = line
        tell(line, pid)


if __name__ == "__main__":
    with importing():
        load()
    run(*serve())
