"""The user's cache, each trial's scratch folder, and the other sweeps that are running."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.core.spec import TrialSpec
from bench.host.disks import mount_of, mounts, unmount
from bench.host.temporary import held_folder, host_mark, is_locked, living, temporary_root

_LEAST_ROOM = 1 << 17
_ON_A_DISK = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "vfat", "exfat", "ntfs3"}
_ON_A_DISK |= {"overlay"}
# Where clusters name a node's own disk, and where it usually is.
_NODE_VARIABLES = ("SLURM_TMPDIR", "LOCAL_SCRATCH", "TMPDIR")
_NODE_FOLDERS = ("/tmp", "/var/tmp")
# How a job tells the trial's processes which folder it has chosen.
_NODE_SCRATCH = "_BENCH_NODE_SCRATCH"
_NODE_LABEL = "scratch"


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
    chosen = spec.config.data_source.scratch or os.environ.get(_NODE_SCRATCH)
    parent = Path(chosen or cache_root() / "scratch")
    return parent.resolve() / f"bench-{spec.sweep_key}-{spec.index}"


@contextlib.contextmanager
def scratch_on_node(spec: TrialSpec) -> Iterator[None]:
    """Put the scratch folder on this node's disk, if it has one: a cluster's cache is shared.

    What a killed job leaves there is removed by the node's next trial.
    """
    disk = None if spec.config.data_source.scratch else _node_disk(spec.config.runs_script)
    if disk is None:
        yield
        return
    _unmount_abandoned(disk)
    with held_folder(disk, _NODE_LABEL) as folder:
        os.environ[_NODE_SCRATCH] = str(folder)
        try:
            yield
        finally:
            del os.environ[_NODE_SCRATCH]  # Ray's worker goes on to other tasks


def is_local_disk(file_system: str) -> bool:
    return file_system in _ON_A_DISK


def _node_disk(runs_programs: bool) -> Path | None:
    """The guard of a script keeps programs in the scratch folder."""
    named = [os.environ[name] for name in _NODE_VARIABLES if os.environ.get(name)]
    for folder in map(Path, (*named, *_NODE_FOLDERS)):
        with contextlib.suppress(OSError):
            mount = mount_of(folder)
            if not (folder.is_dir() and mount and is_local_disk(mount[1])):
                continue
            if runs_programs and os.statvfs(folder).f_flag & os.ST_NOEXEC:
                continue
            check_writable(folder)
            return folder.resolve()
    return None


def _unmount_abandoned(disk: Path) -> None:
    """A folder with a killed job's mount in it could not be removed."""
    for folder in disk.glob(f".bench-{host_mark()}-{_NODE_LABEL}-*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, descriptor := os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW))
            if not is_locked(descriptor):
                clear_scratch(folder)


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
