"""The user's cache, and each trial's scratch folder."""

import os
import shutil
import tempfile
from pathlib import Path

from bench.contract.spec import TrialSpec
from bench.host.mounts import mounts, unmount
from bench.host.temporary import temporary_root

_LEAST_ROOM = 1 << 17


def cache_root() -> Path:
    if chosen := os.environ.get("BENCH_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bench"


def check_writable(folder: Path) -> None:
    """Raises OSError if it is full, over its quota or read-only. It need not exist yet."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    with tempfile.TemporaryFile(dir=nearest) as probe:
        probe.write(bytes(_LEAST_ROOM))


def scratch_folder(spec: TrialSpec) -> Path:
    """For downloads, mounts and FIFOs. Whoever outlives the trial can work out where it is."""
    parent = Path(spec.config.data_source.scratch or cache_root() / "scratch")
    return parent.resolve() / f"bench-{spec.sweep_key}-{spec.index}"


def socket_folder(spec: TrialSpec) -> Path:
    """For multiprocessing, whose own is left behind by a kill. A socket's path must be short."""
    return temporary_root() / f"bench-{spec.sweep_key[:8]}-{spec.index}"


def clear_trial(spec: TrialSpec) -> None:
    clear_scratch(scratch_folder(spec))
    shutil.rmtree(socket_folder(spec), ignore_errors=True)


def clear_scratch(folder: Path) -> None:
    def mounted() -> list[Path]:
        return [point for point, _ in mounts() if folder in point.parents]

    for point in mounted():
        unmount(point)
    if not mounted():
        shutil.rmtree(folder, ignore_errors=True)
