"""Files that are read where they are: on a local disk, on a shared file system, or in RAM."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from bench.core.errors import CannotRunError, WorkloadError
from bench.core.events import Reporting
from bench.data.index import DatasetIndex, Split, files_of
from bench.data.sharding import with_shards
from bench.data.sources.source import Request, Source
from bench.data.storage import fetch, open_storage
from bench.host.disks import mount_of
from bench.host.folders import is_local_disk
from bench.host.memory import MB

_PROBED = 20


@contextmanager
def local(request: Request) -> Iterator[Source]:
    # The split's own folder may be a link to another disk.
    note_file_system(f"{request.dataset.root}/{request.splits[0].folder}", request.report)
    yield Source(request.dataset.root)


@contextmanager
def shared(request: Request) -> Iterator[Source]:
    kind = note_file_system(request.dataset.root, request.report)
    if kind in ("tmpfs", "ramfs") or is_local_disk(kind or ""):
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


MOST_BYTES, _MOST_FILES = 500_000_000, 20_000
# Of a split that cannot be cut. It may also take no more than half of the free memory.
MOST_BYTES_UNCUT, _MOST_FILES_UNCUT = 4_000_000_000, 200_000
_ALL_IN_RAM = 0.995
_CONNECTIONS = 16


def in_ram(
    request: Request, readers: int, is_mount: bool, may_cut: bool = True
) -> tuple[DatasetIndex, Source]:
    """The index is cut to what fits. A mount's files are copied, as it may not cache them.

    A user's loader is never given a part, which it might keep in a cache of its own as the whole.
    """
    dataset = request.dataset
    split = request.splits[0]
    if not dataset.layout.is_read_as_it_goes:
        return dataset, Source(dataset.root)
    if is_mount and request.config.option.channel.kind == "Pipe":
        raise CannotRunError("A job's pipe cannot be read into RAM first. Use data_source=file.")
    root, part = dataset.root, split
    storage = open_storage(root, request.config.endpoint)
    is_local = storage.is_folder and not is_mount
    if may_cut:
        part = _part_of(split, dataset.layout.sharded, readers)
    elif is_local and (Source(root).set_cache(split, None, request.report) or 0) >= _ALL_IN_RAM:
        return dataset, Source(root)
    else:
        _check_fits_whole(split)
    if not is_local or part is not split:
        folder = request.scratch / "ram"
        wanted = [part, *(s for s in request.splits if s is dataset.companions)]
        fetch(storage, files_of(wanted), folder, _CONNECTIONS, lambda _: request.report.tick())
        root = str(folder)
    source = Source(root)
    source.set_cache(part, "warm", request.report)
    splits = dataset.splits | {split.name: part}
    return dataclasses.replace(dataset, root=root, splits=splits), source


def _check_fits_whole(split: Split) -> None:
    most = min(MOST_BYTES_UNCUT, psutil.virtual_memory().available // 2)
    if split.bytes > most or len(split.files) > _MOST_FILES_UNCUT:
        raise CannotRunError(
            f"The split's {len(split.files)} files of {split.bytes / MB:.0f} MB are too many to "
            "bring into RAM, and your own loader is not given a part, which it might cache as "
            "the whole. To time it from RAM, name a smaller dataset."
        )


def _part_of(split: Split, sharded: bool, readers: int) -> Split:
    order = np.random.default_rng(0).permutation(len(split.files))
    count = int(np.searchsorted(np.cumsum(split.sizes[order]), MOST_BYTES, "right"))
    count = min(max(count, readers if sharded else 1), _MOST_FILES)
    if count >= len(order):
        return split
    if sharded:
        return with_shards(split, sorted(map(int, order[:count])))
    return split.keeping(np.isin(np.arange(len(order)), order[:count]))
