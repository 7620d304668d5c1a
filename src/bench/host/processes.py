"""Making sure that no process outlives the one that started it."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from bench.host.system import is_linux

# Set for a command that is to stop when the program that started it ends.
WITH_CALLER = "_BENCH_WITH_CALLER"
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    if is_linux():
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def adopt_orphans() -> None:
    """Keep descendants that detach themselves within reach of `kill_descendants`."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent(by: int = signal.SIGKILL) -> None:
    _prctl(_PR_SET_PDEATHSIG, by)


class Descendants:
    """Finding them reads every process on the machine, so that is done only after a change."""

    def __init__(self) -> None:
        self._newest: bytes | None = None
        self._found: list[psutil.Process] = []

    def members(self) -> list[psutil.Process]:
        try:
            newest = Path("/proc/loadavg").read_bytes().split()[-1]
        except OSError:
            newest = None
        have_ended = (not os.access(f"/proc/{each.pid}", os.F_OK) for each in self._found)
        # Some sandboxes give 0 for the newest process.
        if newest in (None, b"0") or newest != self._newest or any(have_ended):
            self._newest, self._found = newest, psutil.Process().children(recursive=True)
        return self._found


def kill_descendants(patience: float = 5.0) -> None:
    """Kill and reap every descendant, again and again, since they may fork meanwhile."""
    deadline = time.monotonic() + patience
    while (family := psutil.Process().children(recursive=True)) and time.monotonic() < deadline:
        for process in family:
            with contextlib.suppress(psutil.Error):
                process.kill()
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        time.sleep(0.005)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put Ctrl-C and its kin off until the block is over."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


def describe_exit(code: int) -> str:
    """Put a `subprocess` return code into words."""
    if code >= 0:
        return f"exited with code {code}"
    try:
        name = signal.Signals(-code).name
    except ValueError:
        name = f"signal {-code}"
    return f"was killed by {name} ({signal.strsignal(-code)})"
