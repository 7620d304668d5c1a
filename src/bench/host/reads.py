"""How many bytes this process and its descendants have read, by the kernel's count."""

import contextlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path


def bytes_read(leaving_out: Collection[int] = ()) -> int | None:
    """A running total, less what the processes passed to each other. None where it is not kept."""
    read = written = stored = 0
    for pid in _family(os.getpid(), leaving_out):
        with contextlib.suppress(OSError):
            words = Path(f"/proc/{pid}/io").read_text().split()
            counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            read += counts["rchar:"]
            written += counts["wchar:"]
            stored += counts["write_bytes:"]
    # What was written, but not to a disk, went down a pipe and was counted as read at its end.
    return read - max(0, written - stored) if read else None


def _family(pid: int, leaving_out: Collection[int]) -> Iterator[int]:
    # psutil would read every process on the machine, with the window about to open.
    yield pid
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                children += map(int, (thread / "children").read_text().split())
    for child in children:
        if child not in leaving_out:
            yield from _family(child, leaving_out)
