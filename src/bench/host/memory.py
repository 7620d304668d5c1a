"""Memory as the kernel accounts for it."""

import contextlib
import re
import resource
import shutil
import sys
from pathlib import Path

import psutil

MB = 1e6


def own_peak_mb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / MB


def available_mb(cgroup: Path = Path("/sys/fs/cgroup")) -> float:
    """On the machine, or within a container's limit if that is less."""
    found = [psutil.virtual_memory().available]
    # The first names are cgroup v2's, the others v1's.
    for folder, limit, used in (
        (cgroup, "memory.max", "anon|shmem"),
        (cgroup / "memory", "memory.limit_in_bytes", "total_rss|total_shmem"),
    ):
        with contextlib.suppress(OSError, ValueError):  # no limit is written as "max"
            counts = re.findall(rf"(?m)^(?:{used}) (\d+)", (folder / "memory.stat").read_text())
            found.append(int((folder / limit).read_text()) - sum(map(int, counts)))
    return float(min(found)) / MB


def oom_kills() -> int:
    """How many processes the kernel has killed for memory since it started."""
    with contextlib.suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(found[1])
    return 0


def volunteer_for_oom_kill() -> None:
    """If memory runs out, let the kernel take this process rather than its controller."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def shared_memory_mb() -> float | None:
    """The size of the file system through which loader workers pass their batches."""
    with contextlib.suppress(OSError):
        return shutil.disk_usage("/dev/shm").total / MB
    return None


def lacks_shared_memory() -> str:
    size = f", of {megabytes:.0f} MB," if (megabytes := shared_memory_mb()) else ""
    return (
        f"Shared memory (/dev/shm){size} is too small for the loader's batches. Enlarge it, in "
        "Docker with --shm-size=2g, or lower loader.workers, loader.prefetch or batch_size."
    )
