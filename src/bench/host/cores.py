"""How many cores this process may really use."""

import math
import os
from pathlib import Path

MOST_DEFAULT_WORKERS = 8


def allowed_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores() -> float:
    """The cores allowed by affinity, or the cgroup's quota if that is less."""
    return min(float(len(allowed_cores())), cgroup_quota() or math.inf)


def whole_cores() -> int:
    return max(1, math.floor(usable_cores()))


def cores_each(ranks: int) -> int:
    return max(1, whole_cores() // ranks)


def default_workers(ranks: int = 1) -> int:
    return min(cores_each(ranks), MOST_DEFAULT_WORKERS)


def cgroup_quota(
    membership: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")
) -> float | None:
    """The tightest CPU quota on this process's cgroup or any above it, in cores."""
    quotas = []
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        relative = Path(group.lstrip("/"))
        for level in (relative, *relative.parents):
            folder = mount / controllers / level
            # The first name is cgroup v2's, the others are v1's.
            names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
            words = " ".join(_read(folder / name) for name in names).split()
            if len(words) == 2 and words[0].isdigit():
                quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
