"""A dataset in another format, or copied several times over. Each is made once."""

import dataclasses
from pathlib import Path

import numpy as np

from bench.core.errors import InputError, WorkloadError
from bench.core.groups import PIXEL_FORMATS, DatasetConfig
from bench.data.cache import built_once, hash_of, need_room
from bench.data.formats.record import Sample
from bench.data.index import DatasetIndex, Layout, Split
from bench.data.reading import Reader
from bench.data.storage import Storage
from bench.data.work import Say, Tally, ahead
from bench.data.writing import (
    DEFAULT_SHARD_SIZE,
    Samples,
    Target,
    describe,
    write_dataset,
    write_file,
)
from bench.host.cores import whole_cores
from bench.vision.images import pixels_of

# Part of the cache's names: raise it whenever what is written changes.
_VERSION = 1


def convert(
    index: DatasetIndex, storage: Storage, layout: Layout, config: DatasetConfig, say: Say
) -> Path:
    """From image files or arrays. Only the training split is copied."""
    channels = 1 if index.only_has(frozenset({"raw+grey"})) else config.channels
    shard_size = (config.shard_size or DEFAULT_SHARD_SIZE) if layout.sharded else 0
    target = Target(layout, index.classes or [], channels, shard_size)

    def build(root: Path) -> None:
        copies = f", {config.copies} times over" if config.copies > 1 else ""
        say(f"Converting the dataset to {layout.format}{copies}; later runs reuse it.")
        splits = {
            name: _samples(index, split, storage, target, config)
            for name, split in index.splits.items()
        }
        try:
            need_room(root, sum(_estimate(samples) for samples in splits.values()))
            write_dataset(root, splits, target, say)
        except WorkloadError as error:
            raise InputError(str(error)) from None

    key = hash_of(_VERSION, index.stamp, target, config.copies, config.seed)
    return built_once(f"converted/{layout.format}-{key}", build)


def unpack(index: DatasetIndex, storage: Storage, say: Say) -> Path:
    """Surveyed shards as image files, which can be read in any order. Damage is left out."""
    classes, damaged = index.classes or [], {(d.file, d.record) for d in index.damaged}

    def build(root: Path) -> None:
        say("Unpacking the shards; later runs reuse them.")
        size = index.bytes
        need_room(root, size)
        tally = Tally(say, "Unpacking", size)

        def write(task: tuple[Split, int]) -> int:
            split, shard = task
            if (split.files[shard], None) not in damaged:
                for sample in Reader(index, split, storage).stream([shard], skip_damage=True):
                    if (sample.file, sample.record) not in damaged:
                        stem = f"{shard:06d}-{sample.record:07d}"
                        write_file(root / split.name, classes, stem, sample)
            return int(split.sizes[shard])

        tasks = ((split, n) for split in index.splits.values() for n in range(len(split.files)))
        for written in ahead(write, tasks, whole_cores()):
            tally.add(written)
        describe(root, classes)

    key = hash_of(_VERSION, index.stamp, dataclasses.astuple(index.layout), len(damaged))
    return built_once(f"converted/unpacked-{key}", build)


def _samples(
    index: DatasetIndex, split: Split, storage: Storage, target: Target, config: DatasetConfig
) -> Samples:
    reader, count = Reader(index, split, storage, mapped=True), len(split)
    training = split.name == "train"
    # Folders are sorted by class, and a shard of one class could not be shuffled when it is read.
    shuffled = training and target.layout.sharded
    order = np.random.default_rng(config.seed).permutation(count) if shuffled else range(count)

    def get(number: int) -> Sample:
        sample = reader.sample(int(order[number % count]))
        if target.layout.format not in PIXEL_FORMATS:
            return sample
        with reader.naming(sample):
            return sample._replace(image=pixels_of(sample.image, target.channels))

    return Samples(count * (config.copies if training else 1), get)


def _estimate(samples: Samples) -> float:
    probes = np.linspace(0, samples.count - 1, min(16, samples.count), dtype=int)
    sizes = [memoryview(samples.get(int(number)).image).nbytes for number in probes]  # type: ignore[arg-type]
    return samples.count * float(np.median(sizes))
