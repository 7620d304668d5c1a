"""The user's cache: each trial's scratch folder, and the other sweeps that are running."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.core.spec import TrialSpec
from bench.host.disks import mounts, unmount
from bench.host.temporary import held_folder, host_mark, living, temporary_root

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


def guard_folder(spec: TrialSpec) -> Path:
    """For what the guard keeps of a script's writes, which the supervisor puts away."""
    return scratch_folder(spec) / "guard"


def turn_clock_file(spec: TrialSpec) -> Path:
    return scratch_folder(spec) / "turn-clock"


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


@contextlib.contextmanager
def present(sweep_key: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.enter_context(held_folder(_register(), sweep_key))
        yield


class Neighbours:
    def __init__(self, sweep_key: str) -> None:
        self.at_first = len(set(living(_register())) - {sweep_key})
        self._changed = _last_change()

    def were_there(self) -> bool:
        """At any time since this was made. One that came and went has changed the register."""
        return bool(self.at_first) or _last_change() != self._changed


def _register() -> Path:
    return cache_root() / "running" / host_mark()


def _last_change() -> int | None:
    try:
        return _register().stat().st_mtime_ns
    except OSError:
        return None
