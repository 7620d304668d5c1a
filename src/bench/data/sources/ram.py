"""A dataset, or as much of it as is needed, in RAM: a loader's speed with free storage."""

import dataclasses

import numpy as np

from bench.core.errors import CannotRunError
from bench.data.index import DatasetIndex, Split, files_of
from bench.data.sharding import with_shards
from bench.data.sources.source import Request, Source
from bench.data.storage import fetch, open_storage

MOST_BYTES, _MOST_FILES = 500_000_000, 20_000
_CONNECTIONS = 16


def in_ram(request: Request, readers: int, is_mount: bool) -> tuple[DatasetIndex, Source]:
    """The index is cut to what fits. A mount's files are copied, as it may not cache them."""
    dataset = request.dataset
    split = request.splits[0]
    if not dataset.layout.is_read_as_it_goes:
        return dataset, Source(dataset.root)
    if is_mount and request.config.option.channel.kind == "Pipe":
        raise CannotRunError("A job's pipe cannot be read into RAM first. Use data_source=file.")
    part = _part_of(split, dataset.layout.sharded, readers)
    root = dataset.root
    storage = open_storage(root, request.config.endpoint)
    # A user's loader lists the folder itself, so that must hold no more than the part.
    if is_mount or not storage.is_folder or part is not split:
        folder = request.scratch / "ram"
        fetch(storage, files_of([part]), folder, _CONNECTIONS, lambda _: request.report.tick())
        root = str(folder)
    source = Source(root)
    source.set_cache(part, "warm", request.report)
    splits = dataset.splits | {split.name: part}
    return dataclasses.replace(dataset, root=root, splits=splits), source


def _part_of(split: Split, sharded: bool, readers: int) -> Split:
    order = np.random.default_rng(0).permutation(len(split.files))
    count = int(np.searchsorted(np.cumsum(split.sizes[order]), MOST_BYTES, "right"))
    count = min(max(count, readers if sharded else 1), _MOST_FILES)
    if count >= len(order):
        return split
    if sharded:
        return with_shards(split, sorted(map(int, order[:count])))
    return split.keeping(np.isin(np.arange(len(order)), order[:count]))
