"""Forking safely, and making sure that no process outlives the one that started it."""

import contextlib
import ctypes
import mmap
import os
import re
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


def kill_session(leader: int) -> None:
    """Kill every process group of the session that `leader` started."""
    for pid in psutil.pids():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == leader:
                os.killpg(os.getpgid(pid), signal.SIGKILL)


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


# pyarrow's allocator has it, and copes with a fork.
_HARMLESS_THREADS = {"jemalloc_bg_thd"}
_MADV_POPULATE_READ = 22
_FILE_MAPPING = re.compile(rb"^(\w+)-(\w+) r\S+ \S+ \S+ [1-9]\d* ", re.MULTILINE)

# An address, and a number of bytes.
Span = tuple[int, int]


def why_unsafe() -> str | None:
    # Libraries that can live through a fork stop their threads for it.
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    others = (task for task in Path("/proc/self/task").iterdir() if task.name != str(os.getpid()))
    names = set()
    for task in others:
        with contextlib.suppress(OSError):
            names.add((task / "comm").read_text().strip())
    if names := names - _HARMLESS_THREADS:
        return f"the imports started threads ({', '.join(sorted(names))})"
    if any(
        str(link.resolve()).startswith("/dev/nvidia") for link in Path("/proc/self/fd").iterdir()
    ):
        return "the imports opened the GPU"
    return None


def resident_files() -> list[Span]:
    """The pages of libraries that this process has touched. A fork starts without them."""
    import numpy as np  # it counts the cores, which the process may not have chosen yet

    spans: list[Span] = []
    with contextlib.suppress(OSError), Path("/proc/self/pagemap").open("rb", buffering=0) as pages:
        for bounds in _FILE_MAPPING.findall(Path("/proc/self/maps").read_bytes()):
            first, last = (int(bound, 16) // mmap.PAGESIZE for bound in bounds)
            entries = np.frombuffer(os.pread(pages.fileno(), 8 * (last - first), 8 * first), "<i8")
            # The sign is the bit that says "present".
            edges = np.flatnonzero(np.diff(entries < 0, prepend=False, append=False))
            addresses = ((first + edges) * mmap.PAGESIZE).reshape(-1, 2).tolist()
            spans += [(start, end - start) for start, end in addresses]
    return spans


def touch(spans: list[Span]) -> None:
    """Before Linux 5.14 this does nothing."""
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    for address, size in spans:
        madvise(address, size, _MADV_POPULATE_READ)
