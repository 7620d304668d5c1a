"""Files that are read where they lie: on a disk, a shared file system, or a SageMaker mount."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.core.errors import WorkloadError
from bench.core.events import Reporting
from bench.data.sources.source import Request, Source
from bench.host.disks import mount_of

_ON_ONE_MACHINE = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "vfat", "exfat", "ntfs3"}
_ON_ONE_MACHINE |= {"overlay", "tmpfs", "ramfs"}
_PROBED = 20


@contextmanager
def local(request: Request) -> Iterator[Source]:
    # The split's own folder may be a link to another disk.
    note_file_system(f"{request.dataset.root}/{request.splits[0].folder}", request.report)
    yield Source(request.dataset.root)


@contextmanager
def shared(request: Request) -> Iterator[Source]:
    kind = note_file_system(request.dataset.root, request.report)
    if kind in _ON_ONE_MACHINE:
        request.report.warn(
            "not_shared",
            f"{request.dataset.root} is on {kind}, which is no shared file system, so this is not "
            "the speed of one. Mount it, and name the mount point with data_source.path.",
        )
    yield Source(request.dataset.root)


def note_file_system(folder: str, report: Reporting) -> str | None:
    if (mount := mount_of(Path(folder))) is None:
        return None
    report.params({"data_source.mount": str(mount[0]), "data_source.file_system": mount[1]})
    return mount[1]


@contextmanager
def fastfile_channel(request: Request) -> Iterator[Source]:
    source = Source(request.dataset.root)
    # SageMaker manages the mount's cache, and probing it would read ahead of the trial.
    source.cached = False
    yield source


@contextmanager
def file_system_channel(request: Request) -> Iterator[Source]:
    """It should mirror the bucket. Only sizes are checked, so that its cache stays cold."""
    config = request.config
    source = Source(request.dataset.root)
    for split in request.splits:
        last = len(split.files) - 1
        for number in sorted({last * step // _PROBED for step in range(_PROBED + 1)}):
            path = Path(source.path(split.files[number]))
            if not path.is_file() or path.stat().st_size != split.sizes[number]:
                raise WorkloadError(
                    f"{config.file_system_id} lacks the dataset's {split.files[number]}. "
                    f"data_source.directory={config.directory} must mirror the root of the bucket "
                    "that holds the dataset: link FSx to it, or copy the dataset to EFS."
                )
    note_file_system(source.path(request.splits[0].folder), request.report)
    yield source
