"""Forks templates from a process that has their framework loaded, which takes seconds each time.

Standard input is a socket, and it ends when that closes. Each message brings an order and the
socket that the new template is to serve.
"""

import contextlib
import importlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile


def key_of(modules, environment):
    """Each framework has its own, and so has whatever a library reads as it is loaded."""
    names = " ".join(modules)
    frameworks = [bool(re.search(sign, names)) for sign in ("torch|cached", "tensorflow|tf_data")]
    early = sorted(item for item in environment.items() if item[0].startswith("OMP_"))
    return repr((frameworks, early))


def start(environment):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
    with theirs:
        subprocess.Popen([sys.executable, "-u", __file__], stdin=theirs, env=environment, **quiet)
    return ours


def order(nursery, modules, environment, folder):
    ours, theirs = socket.socketpair()
    with theirs:
        message = json.dumps([modules, environment, str(folder)]).encode()
        socket.send_fds(nursery, [message], [theirs.fileno()])
    return ours


def become_template(requests, modules, environment, folder):
    from bench.worker.fork_server import serve

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with tempfile.TemporaryFile() as output:
        for number, descriptor in enumerate((requests, output.fileno(), output.fileno())):
            os.dup2(descriptor, number)
    os.close(requests)
    sys.path[0], tempfile.tempdir = folder, None
    serve(modules)


def main():
    from bench.workload.preloading import importing

    orders = socket.socket(fileno=os.dup(0))
    while (received := socket.recv_fds(orders, 1 << 18, 1))[1]:
        (requests,), (modules, environment, folder) = received[1], json.loads(received[0])
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        with importing(), contextlib.suppress(ImportError):
            for name in ("bench.worker.fork_server", "bench.worker.process", *modules):
                importlib.import_module(name)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        if not os.fork():
            orders.close()
            become_template(requests, modules, environment, folder)
            return
        os.close(requests)


if __name__ == "__main__":
    main()
    os._exit(0)
