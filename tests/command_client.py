"""Runs commands in forks of a process that has loaded MLflow and Hydra, which takes seconds."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import Future
from pathlib import Path
from threading import Thread

# Read as a process starts or as MLflow is imported, so a fork would miss a change in them.
READ_EARLY = ("PYTHON", "MLFLOW_DISABLE", "LD_", "LANG", "LC_", "TZ", "TMP", "HOME")


class CommandServer:
    def __init__(self, store):
        self.environment = dict(os.environ)
        self.requests, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, Path(__file__).with_name("command_server.py"), store],
                cwd=Path(store).parent,
                stdin=theirs,
                stdout=subprocess.DEVNULL,
            )

    def can_run(self, environment):
        changed = environment.items() ^ self.environment.items()
        return not any(name.startswith(READ_EARLY) for name, _ in changed)

    def start(self, arguments, cwd, environment, prelude):
        (line, theirs), pipes = socket.socketpair(), [os.pipe(), os.pipe()]
        with theirs, line:
            socket.send_fds(self.requests, [b"?"], [theirs.fileno(), *(end for _, end in pipes)])
            request = [arguments, cwd, environment, prelude]
            line.sendall(json.dumps(request, default=os.fspath).encode() + b"\n")
            answers = line.makefile()
        for _, end in pipes:
            os.close(end)
        return Fork(answers, *(os.fdopen(end) for end, _ in pipes))

    def stop(self):
        self.requests.close()
        self.process.wait()


class Fork:
    """What the tests use of a `subprocess.Popen`."""

    def __init__(self, answers, stdout, stderr):
        self.stdout, self.stderr = stdout, stderr
        self.pid = int(answers.readline())
        self._code, self._printed = _read(answers), None

    @property
    def returncode(self):
        return int(self._code.result()) if self._code.done() else None

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        return int(_within(self._code, timeout))

    def communicate(self, timeout=None):
        self._printed = self._printed or [_read(self.stdout), _read(self.stderr)]
        self.wait(timeout)
        return tuple(_within(text, timeout) for text in self._printed)

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):  # its exit code may be on its way
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _read(file):
    text = Future()

    def read():
        with file:
            content = file.read()
        text.set_result(content)

    if file.closed:
        text.set_result("")
    else:
        Thread(target=read, daemon=True).start()
    return text


def _within(future, timeout):
    try:
        return future.result(timeout)
    except TimeoutError:
        raise subprocess.TimeoutExpired("bench", timeout) from None
