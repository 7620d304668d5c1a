"""Faults that are set up inside a command's own process, and file systems for it to run on."""

import contextlib
import ctypes
import itertools
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil

_DEEDS = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "subprocess.Popen", "socket.sendmsg"}


def die_at(point, delay):
    """`kill -9` at the point-th change to a file, process or database, or `delay` s after it."""
    import sqlalchemy

    count, pid = itertools.count(1), os.getpid()

    def note(*_):
        if next(count) == point:
            killer = threading.Timer(delay, os.kill, (pid, signal.SIGKILL))
            killer.start() if delay else killer.run()

    def audit(event, arguments):
        if event in _DEEDS or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            note()

    sqlalchemy.event.listen(sqlalchemy.engine.Engine, "commit", note)
    sys.addaudithook(audit)


def use_temporary(folder):
    os.environ["TMPDIR"], tempfile.tempdir = folder, None


def enter(pid):
    for kind in ("user", "mnt"):
        with Path(f"/proc/{pid}/ns/{kind}").open() as space:
            assert ctypes.CDLL(None).setns(space.fileno(), 0) == 0


@contextlib.contextmanager
def mounted(*arguments):
    """A mount that needs no root. Gives the prelude of a command that sees it, and that one's /."""
    command = ["unshare", "-rm", "sh", "-c", 'mount "$@" && echo && read end', "sh", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline(), "These tests need `unshare -rm`: user namespaces."
        yield f"faults.enter({holder.pid})", f"/proc/{holder.pid}/root"


def cap(more_mb, cpu_seconds):
    size = psutil.Process().memory_info().vms + more_mb * 10**6
    resource.setrlimit(resource.RLIMIT_AS, (size, size))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
