"""What a tree of processes is doing at this moment, as Linux shows it in /proc."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

# A thread that is "blocked" waits for a lock, a pipe or a socket, usually for another thread.
Activity = Literal["running", "sleeping", "storage", "blocked", "stopped", "unknown"]

_BY_STATE: dict[bytes, Activity] = {
    b"R": "running",
    b"D": "storage",
    b"T": "stopped",
    b"t": "stopped",
}
_IN_FUSE = (b"request_wait_answer", b"fuse_")
_TCP_ESTABLISHED = "01"


class Thread(NamedTuple):
    process: int
    id: int
    activity: Activity


def threads_of(processes: Iterable[int]) -> Iterator[Thread]:
    """Those that have ended are left out."""
    for process in processes:
        for name in _names_in(f"/proc/{process}/task"):
            if activity := _activity(f"/proc/{process}/task/{name}"):
                yield Thread(process, int(name), activity)


def _activity(folder: str) -> Activity | None:
    state = _read(f"{folder}/stat").rpartition(b")")[2][1:2]
    if state != b"S":
        return _BY_STATE.get(state)
    # The kernel's function that it waits in. It is 0 if that is hidden, or it has just woken.
    function = _read(f"{folder}/wchan")
    if b"nanosleep" in function:
        return "sleeping"
    if function.startswith(_IN_FUSE):
        return "storage"
    return "unknown" if function in (b"", b"0") else "blocked"


def bytes_from_storage(processes: Iterable[int]) -> int:
    """A running total of what they have read that was not in the page cache."""
    counts = (_read(f"/proc/{process}/io").split() for process in processes)
    return sum(int(words[words.index(b"read_bytes:") + 1]) for words in counts if words)


def page_faults(processes: Iterable[int]) -> int:
    """A running total of those that needed no disk, with those of children that have ended."""
    rows = (_read(f"/proc/{process}/stat").rpartition(b")")[2].split() for process in processes)
    return sum(int(fields[7]) + int(fields[8]) for fields in rows if fields)


def open_files(processes: Iterable[int]) -> set[str]:
    """Of sockets, only those of TCP."""
    found = set()
    for process in processes:
        for name in _names_in(f"/proc/{process}/fd"):
            link = Path(f"/proc/{process}/fd/{name}")
            with contextlib.suppress(OSError):
                target = str(link.readlink())
                is_socket = target.startswith("socket:")
                if not is_socket or os.getxattr(link, "system.sockprotoname").startswith(b"TCP"):
                    found.add(target)
    return found


def has_connection(files: set[str]) -> bool:
    """Whether one of these open files is a TCP connection, and its other end is not among them."""
    if not any(name.startswith("socket:") for name in files):
        return False  # the kernel takes 10 ms to list its connections
    lines = (_read("/proc/net/tcp") + _read("/proc/net/tcp6")).decode().splitlines()
    rows = [row for row in map(str.split, lines) if f"socket:[{row[9]}]" in files]
    ends = {(_port(row[1]), _port(row[2])) for row in rows if row[3] == _TCP_ESTABLISHED}
    return any((remote, local) not in ends for local, remote in ends)


def _port(address: str) -> str:
    """The two ends may write the same host differently, as IPv4 and as IPv6."""
    return address.rpartition(":")[2]


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 - a trial's threads are read every 10 ms
    except OSError:
        return []


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - as above
            return file.read()
    except OSError:
        return b""
