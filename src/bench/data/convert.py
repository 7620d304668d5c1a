"""Writes a dataset again in another format, or several times over."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.core.errors import InputError, WorkloadError
from bench.core.groups import DatasetConfig
from bench.core.options import Loader
from bench.data.cache import need_room
from bench.data.formats.codec import DEFAULT_SHARD_SIZE, Sample, Samples, Target, write_dataset
from bench.data.formats.files import write_file
from bench.data.index import DatasetIndex, Layout, Split, describe
from bench.data.reading import Reader
from bench.data.storage import Storage
from bench.data.work import Progress, Say, ahead
from bench.host.cores import whole_cores

# Part of the cache's names: raise it whenever what is written changes.
_VERSION = 1
_SHARDS_TOGETHER = 16


class Conversion(NamedTuple):
    name: str
    # All that the result depends on.
    key: list[object]
    # Fills an empty folder.
    build: Callable[[Path], None]


def to_format(
    index: DatasetIndex,
    storage: Storage,
    layout: Layout,
    config: DatasetConfig,
    say: Say,
    loader: Loader | None = None,
) -> Conversion:
    """From files or arrays. Only the training split is copied.

    `loader` is the one that it is for, if that reads only some formats.
    """
    channels = layout.content.channels_to_store(set(index.kinds or ()), config.channels)
    count = len(index.splits["train"]) * config.copies
    size = shard_size(config, count, loader) if layout.sharded else 0
    writer = loader.writer if loader and not layout.gzip else None
    target = Target(layout, index.classes or [], channels, size, writer)

    def build(root: Path) -> None:
        copies = f", {config.copies} times over" if config.copies > 1 else ""
        say(f"Converting the dataset to {layout.format}{copies}; later runs reuse it.")
        splits = {
            name: _samples(index, split, storage, target, config)
            for name, split in index.splits.items()
        }
        try:
            need_room(root, sum(_estimated_bytes(samples) for samples in splits.values()))
            write_dataset(root, splits, target, say)
        except WorkloadError as error:
            raise InputError(str(error)) from None

    key = [_VERSION, index.stamp, target, config.copies, config.seed]
    if layout.option.decoded and index.ranges:
        key.append(index.ranges)
    if writer:
        key.append(writer)
    return Conversion(layout.format, key, build)


def shard_size(config: DatasetConfig, count: int, loader: Loader | None) -> int:
    if config.shard_size or not loader:
        return config.shard_size or DEFAULT_SHARD_SIZE
    # A library gives each worker whole shards, so their number should divide evenly.
    shards = _SHARDS_TOGETHER * math.ceil(count / DEFAULT_SHARD_SIZE / _SHARDS_TOGETHER)
    return math.ceil(count / shards)


def to_files(index: DatasetIndex, storage: Storage, say: Say) -> Conversion:
    """A scanned dataset as files, which can be read in any order. Damage is left out."""
    if not index.layout.sharded:
        return to_format(index, storage, Layout(), DatasetConfig(), say)
    classes = index.classes or []
    damaged = {(damage.file, damage.record) for damage in index.damaged}

    def build(root: Path) -> None:
        say("Unpacking the shards; later runs reuse them.")
        need_room(root, index.bytes)
        progress = Progress(say, "Unpacking", index.bytes)

        def write(task: tuple[Split, int]) -> int:
            split, shard = task
            names = classes if split.labelled else []
            if (split.files[shard], None) not in damaged:
                for sample in Reader(index, split, storage).stream([shard], skip_damage=True):
                    if (sample.file, sample.record) not in damaged:
                        stem = f"{shard:06d}-{sample.record:07d}"
                        write_file(root / split.name, names, stem, sample, index.layout.content)
            return int(split.sizes[shard])

        tasks = ((split, n) for split in index.splits.values() for n in range(len(split.files)))
        for written in ahead(write, tasks, whole_cores()):
            progress.add(written)
        describe(root, classes)

    key = [_VERSION, index.stamp, dataclasses.astuple(index.layout), len(damaged)]
    return Conversion("unpacked", key, build)


def _samples(
    index: DatasetIndex, split: Split, storage: Storage, target: Target, config: DatasetConfig
) -> Samples:
    reader = Reader(index, split, storage, mapped=True)
    count = len(split)
    training = split.name == "train"
    # Folders are sorted by class, and a shard of one class could not be shuffled when it is read.
    shuffled = training and target.layout.sharded
    order = np.random.default_rng(config.seed).permutation(count) if shuffled else range(count)
    decode = target.layout.content.decode

    def get(number: int) -> Sample:
        sample = reader.sample(int(order[number % count]))
        if not target.layout.option.decoded:
            return sample
        with reader.naming(sample):
            return sample._replace(content=decode(sample.content, target.channels, index.ranges))

    return Samples(count * (config.copies if training else 1), get, split.labelled)


def _estimated_bytes(samples: Samples) -> float:
    probes = np.linspace(0, samples.count - 1, min(16, samples.count), dtype=int)
    sizes = [memoryview(samples.get(int(number)).content).nbytes for number in probes]  # type: ignore[arg-type]
    return samples.count * float(np.median(sizes))
