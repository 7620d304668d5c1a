"""This machine's mounted file systems, and how many bytes a process tree has read."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from collections.abc import Collection, Iterator
from pathlib import Path

_MOUNT_SECONDS = 60


def why_no_fuse() -> str | None:
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        return "/dev/fuse cannot be opened. In Docker, pass --device /dev/fuse --cap-add SYS_ADMIN."
    if not shutil.which("fusermount3"):
        return "fusermount3 is not installed. Get it with: apt install fuse3."
    return None


def await_mount(server: "subprocess.Popen[bytes]", point: Path) -> bool:
    """False if the process that is to serve it has ended, or takes too long."""
    deadline = time.monotonic() + _MOUNT_SECONDS
    while point not in dict(mounts()):
        if server.poll() is not None or time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def unmount(point: Path) -> None:
    # Lazily, since the process that served it may be dead or stuck.
    subprocess.run(["fusermount3", "-uz", str(point)], capture_output=True, check=False)


def mounts() -> list[tuple[Path, str]]:
    """Every mount point with its file system's type, in the order they were mounted."""
    try:
        rows = [line.split(b" ") for line in Path("/proc/self/mounts").read_bytes().splitlines()]
    except OSError:
        return []
    return [(Path(os.fsdecode(_unescaped(row[1]))), row[2].decode()) for row in rows]


def mount_of(path: Path) -> tuple[Path, str] | None:
    real = path.resolve()
    above = [mount for mount in reversed(mounts()) if real.is_relative_to(mount[0])]
    return max(above, key=lambda mount: len(mount[0].parts), default=None)


def _unescaped(field: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), field)


def bytes_read(leaving_out: Collection[int] = ()) -> int | None:
    """A running total, less what the processes passed to each other. None where it is not kept."""
    read = written = stored = 0
    for pid in process_tree(os.getpid(), leaving_out):
        with contextlib.suppress(OSError):
            words = Path(f"/proc/{pid}/io").read_text().split()
            counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            read += counts["rchar:"]
            written += counts["wchar:"]
            stored += counts["write_bytes:"]
    # What was written, but not to a disk, went down a pipe and was counted as read at its end.
    return read - max(0, written - stored) if read else None


def process_tree(pid: int, leaving_out: Collection[int] = ()) -> Iterator[int]:
    # psutil would read every process on the machine, with the window about to open.
    yield pid
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                children += map(int, (thread / "children").read_text().split())
    for child in children:
        if child not in leaving_out:
            yield from process_tree(child, leaving_out)
