"""Files that are read where they lie: on this machine's disks, or on a shared file system."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.core.events import Reporting
from bench.data.sources.source import Request, Source
from bench.host.disks import mount_of

_ON_ONE_MACHINE = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "vfat", "exfat", "ntfs3"}
_ON_ONE_MACHINE |= {"overlay", "tmpfs", "ramfs"}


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
