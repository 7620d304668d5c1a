"""Runs commands in forks. Its argument is an empty store.

Standard input is a socket. Each message on it brings a command's line and its two outputs. On the
line comes the command; back go its process ID and, later, its exit code.

A command's templates may come from a nursery, which is kept for later commands.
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
import nursery
from bench.workload.preloading import importing

LOADED = [
    *(
        "hydra",
        "jinja2",
        "rich.console",
        "scipy.special",
        "boto3",
        "bench.executors.local.fork_servers",
    ),
    *("matplotlib.backends.backend_svg", "bench.report.charts.panels", "bench.report.html"),
]
# By what they have imported.
nurseries = {}
collects, hands_over = socket.socketpair(type=socket.SOCK_DGRAM)


def load():
    for name in LOADED:
        importlib.import_module(name)
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    from bench.sweep.plan.hydra_app import composed

    store = SqlAlchemyStore(f"sqlite:///{sys.argv[1]}", str(Path.cwd()))
    store.search_experiments()
    store.engine.dispose()
    composed()


def share_templates():
    from bench.executors.local import fork_servers as templates

    start = templates.start_template

    def from_nursery(kind, python, environment, cores, folder):
        if cores or kind.python != ("",):
            return start(kind, python, environment, cores, folder)
        environment = environment | dict(kind.variables)
        if (key := nursery.key_of(kind.modules, environment)) not in nurseries:
            nurseries[key] = nursery.start(environment)
            socket.send_fds(hands_over, [key.encode()], [nurseries[key].fileno()])
        return templates.Template(nursery.order(nurseries[key], kind.modules, environment, folder))

    templates.start_template = from_nursery


def collect_nurseries():
    collects.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            key, (descriptor,), *_ = socket.recv_fds(collects, 4096, 1)
            nurseries.setdefault(key.decode(), socket.socket(fileno=descriptor))


def run(outputs, arguments, cwd, environment, shares, prelude):
    for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.environ.clear()
    os.environ.update(environment)
    exec(prelude, {"faults": faults})
    os.chdir(cwd)
    sys.argv[1:], sys.path[0] = arguments, cwd
    if shares:
        share_templates()
    runpy.run_module("bench", run_name="__main__", alter_sys=True)


def tell(line, number):
    with contextlib.suppress(ConnectionError):
        line.sendall(b"%d\n" % number)


def serve():
    """It returns only in a fork, with what that is to run."""
    requests, lines = socket.socket(fileno=os.dup(0)), {}
    while True:
        asked = requests in select.select([requests, collects], [], [], 0.02 if lines else None)[0]
        ended = [os.waitpid(pid, os.WNOHANG) for pid in lines]
        collect_nurseries()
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
