"""This machine's mounted file systems."""

import os
import re
import subprocess
from pathlib import Path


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
