"""How many cores this process may use, and their division among trials that run side by side."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from bench.host.gpus import list_gpus, why_no_gpu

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


@dataclass(frozen=True)
class Share:
    cores: list[int]
    # As CUDA_VISIBLE_DEVICES takes it.
    gpu: str | None
    # How many such shares the machine has.
    among: int


def divide(wanted: int) -> list[Share]:
    """Equal shares, and no more of them than there are cores, or GPUs if there are any."""
    gpus, cores = _visible_gpus(), _by_physical_core(allowed_cores())
    count = min(wanted, whole_cores(), len(gpus) or wanted)
    size = whole_cores() // count
    return [
        Share(cores[number * size : (number + 1) * size], gpus[number] if gpus else None, count)
        for number in range(count)
    ]


def _visible_gpus() -> list[str]:
    if why_no_gpu():
        return []
    if chosen := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return [name.strip() for name in chosen.split(",")]
    return [gpu.uuid for gpu in list_gpus()]


def _by_physical_core(cores: list[int]) -> list[int]:
    """Two trials on the two threads of one core would slow each other."""

    def place(core: int) -> list[int]:
        folder = Path(f"/sys/devices/system/cpu/cpu{core}/topology")
        try:
            return [int((folder / name).read_text()) for name in ("physical_package_id", "core_id")]
        except (OSError, ValueError):
            return []

    return sorted(cores, key=place)
