"""From a cell's `dataset` settings to an index of files that are ready to be read.

A conversion to another format, or to several copies, is made once and kept in the cache.
"""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np

from bench.core.code import load_function
from bench.core.config import TrialConfig
from bench.core.errors import InputError, WorkloadError
from bench.core.files import S3
from bench.core.formats import usable_format
from bench.core.groups import DatasetConfig
from bench.data.cache import Origin, built_once, hash_of, locked, need_room, use, use_if_cached
from bench.data.formats.codec import DEFAULT_SHARD_SIZE, Sample, Samples, Target, write_dataset
from bench.data.formats.files import write_file
from bench.data.index import INDEX_FORMAT, DatasetIndex, Layout, Split, describe
from bench.data.reading import Reader
from bench.data.scan import list_files, recognise, scan
from bench.data.storage import Storage, open_storage
from bench.data.work import Progress, Say, ahead
from bench.host.cores import whole_cores
from bench.host.folders import cache_root

# A scan of S3 is a download, so by default only a small dataset gets one.
_SMALL_BYTES, _SMALL_FILES = 10**9, 5000
# Part of the cache's names: raise it whenever what is written changes.
_VERSION = 1


class Preparer:
    """Lists each tree once, however many cells read it."""

    def __init__(self, say: Say) -> None:
        self._say = say
        self._seen: dict[str, tuple[DatasetIndex, Storage]] = {}

    def original(
        self, config: DatasetConfig, endpoint: str | None = None, thorough: bool = False
    ) -> tuple[DatasetIndex, Storage]:
        """The dataset as it comes."""
        root = str(load_function(config.option.entry)(config, self._say))
        wanted = Layout("", False, config.image_key, config.label_key, shape=config.shape)
        thorough = thorough or config.damaged == "skip"
        return self._index(root, endpoint, wanted, thorough or config.survey, thorough)

    def prepare(self, config: DatasetConfig, endpoint: str | None = None) -> DatasetIndex:
        if config.is_absent:
            return DatasetIndex.of_nothing()
        index, storage = self.original(config, endpoint)
        found = index.layout
        layout = _wanted_layout(config, found)
        skipping = config.damaged == "skip" and bool(index.damaged)
        changed = (layout.format, layout.gzip) != (found.format, found.gzip)
        rewrite = changed or config.copies > 1 or config.shard_size is not None
        # Only a list of files can leave some out without being written again.
        if (skipping or config.val_fraction) and not found.has_a_file_per_sample:
            rewrite = True
        if rewrite and index.kinds is None:
            index, storage = self.original(dataclasses.replace(config, survey=True), endpoint)
        if rewrite and not skipping:
            index.refuse_damage()
        original, origin = index, Origin(index.root, index.stamp)
        if rewrite and (found.sharded or (config.val_fraction and found.option.in_memory)):
            index, storage = self._index(str(_as_files(index, storage, origin, self._say)))
            rewrite = not layout.has_a_file_per_sample or config.copies > 1
        elif skipping:
            index = _without_damage(index)
        if config.val_fraction:
            index = _with_validation(index, config)
        if rewrite:
            converted = _convert(index, storage, layout, config, origin, self._say)
            index, _ = self._index(str(converted))
        return dataclasses.replace(
            index,
            left_out=len(original.damaged) if skipping else 0,
            ignored=original.ignored,
            ignored_names=original.ignored_names,
        )

    def _index(
        self,
        root: str,
        endpoint: str | None = None,
        wanted: Layout | None = None,
        scanned: bool | None = True,
        thorough: bool = False,
    ) -> tuple[DatasetIndex, Storage]:
        key = hash_of(root, endpoint, wanted, scanned, thorough)
        if key not in self._seen:
            storage = open_storage(root, endpoint)
            index = _index_of(storage, wanted or Layout(), scanned, thorough, self._say)
            self._seen[key] = index, storage
        return self._seen[key]


def _index_of(
    storage: Storage, wanted: Layout, scanned: bool | None, thorough: bool, say: Say
) -> DatasetIndex:
    """The tree is listed every time, to notice a change. Its files are opened only after one."""
    listing = list_files(storage, wanted.content, say)
    keys = (wanted.image_key, wanted.label_key, wanted.shape)
    path = cache_root() / "indexes" / f"{hash_of(INDEX_FORMAT, storage.root, keys, thorough)}.json"
    use(path, Origin(storage.root, None))
    with locked(path):
        with contextlib.suppress(InputError):
            known = DatasetIndex.read(path)
            # A format that was installed since may claim more files, and so change the fingerprint.
            if (known.stamp, known.fingerprint) == (listing.stamp, listing.fingerprint):
                return known
        index = recognise(storage, listing, wanted)
        del listing
        if scanned is None:
            files = sum(len(split.files) for split in index.splits.values())
            scanned = storage.is_folder or (index.bytes <= _SMALL_BYTES and files <= _SMALL_FILES)
        if scanned or index.layout.option.in_memory:
            index = scan(index, storage, thorough, say)
            index = _without_empty_splits(index)
            # A scan would not come out the same once the permissions were mended.
            if not any("cannot be read (" in damage.problem for damage in index.damaged):
                index.write(path)
    return index


def _wanted_layout(config: DatasetConfig, found: Layout) -> Layout:
    layout = Layout(config.format or found.format)
    if usable_format(layout.format).sharded:
        return Layout(layout.format, found.gzip if config.gzip is None else config.gzip)
    for key in ("shard_size", "gzip"):
        if getattr(config, key):
            raise InputError(
                f"dataset.{key} is for shards, and the dataset's format is {layout.format}. "
                "Add dataset.format=tfrecord or dataset.format=webdataset."
            )
    return layout


def _without_damage(index: DatasetIndex) -> DatasetIndex:
    damaged = {damage.file for damage in index.damaged}
    splits = {
        name: split.keeping(np.fromiter((file not in damaged for file in split.files), bool))
        for name, split in index.splits.items()
    }
    index = _without_empty_splits(dataclasses.replace(index, splits=splits))
    return _subset(dataclasses.replace(index, damaged=[]), sorted(damaged))


def _without_empty_splits(index: DatasetIndex) -> DatasetIndex:
    splits = {name: split for name, split in index.splits.items() if split.count != 0}
    if "train" not in splits:
        why = f" {index.damaged[0].describe(index.root)}" if index.damaged else ""
        raise InputError(f"{index.root} has no training sample that can be read.{why}")
    return dataclasses.replace(index, splits=splits)


def _with_validation(index: DatasetIndex, config: DatasetConfig) -> DatasetIndex:
    """Samples that were held out already become the test split."""
    train = index.splits["train"]
    size = round(len(train) * config.val_fraction)
    if not 0 < size < len(train):
        raise InputError(
            f"dataset.val_fraction={config.val_fraction} of {len(train)} samples leaves "
            f"{'training' if size else 'validation'} with none. Choose another fraction."
        )
    held = np.random.default_rng(config.seed).permutation(len(train)) < size
    splits = {"train": train.keeping(~held), "val": train.keeping(held, "val")}
    if (test := index.splits.get("test", index.splits.get("val"))) is not None:
        splits["test"] = dataclasses.replace(test, name="test")
    split_of = dict.fromkeys(splits["val"].files, "val") if index.damaged else {}
    damaged = []
    for damage in index.damaged:
        otherwise = "train" if damage.split == "train" else "test"
        damaged.append(dataclasses.replace(damage, split=split_of.get(damage.file, otherwise)))
    index = dataclasses.replace(index, splits=splits, damaged=damaged)
    return _subset(index, config.val_fraction, config.seed)


def _subset(index: DatasetIndex, *why: object) -> DatasetIndex:
    fingerprint, stamp = hash_of(index.fingerprint, why), hash_of(index.stamp, why)
    return dataclasses.replace(index, fingerprint=fingerprint, stamp=stamp, subset=True)


def _convert(
    index: DatasetIndex,
    storage: Storage,
    layout: Layout,
    config: DatasetConfig,
    origin: Origin,
    say: Say,
) -> Path:
    """From files or arrays. Only the training split is copied."""
    channels = layout.content.channels_to_store(set(index.kinds or ()), config.channels)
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
            need_room(root, sum(_estimated_bytes(samples) for samples in splits.values()))
            write_dataset(root, splits, target, say)
        except WorkloadError as error:
            raise InputError(str(error)) from None

    key = hash_of(_VERSION, index.stamp, target, config.copies, config.seed)
    return built_once(f"converted/{layout.format}-{key}", build, origin=origin)


def _as_files(index: DatasetIndex, storage: Storage, origin: Origin, say: Say) -> Path:
    """A scanned dataset as files, which can be read in any order. Damage is left out."""
    if not index.layout.sharded:
        return _convert(index, storage, Layout(), DatasetConfig(), origin, say)
    classes = index.classes or []
    damaged = {(damage.file, damage.record) for damage in index.damaged}

    def build(root: Path) -> None:
        say("Unpacking the shards; later runs reuse them.")
        need_room(root, index.bytes)
        progress = Progress(say, "Unpacking", index.bytes)

        def write(task: tuple[Split, int]) -> int:
            split, shard = task
            if (split.files[shard], None) not in damaged:
                for sample in Reader(index, split, storage).stream([shard], skip_damage=True):
                    if (sample.file, sample.record) not in damaged:
                        stem = f"{shard:06d}-{sample.record:07d}"
                        write_file(root / split.name, classes, stem, sample, index.layout.content)
            return int(split.sizes[shard])

        tasks = ((split, n) for split in index.splits.values() for n in range(len(split.files)))
        for written in ahead(write, tasks, whole_cores()):
            progress.add(written)
        describe(root, classes)

    key = hash_of(_VERSION, index.stamp, dataclasses.astuple(index.layout), len(damaged))
    return built_once(f"converted/unpacked-{key}", build, origin=origin)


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
            return sample._replace(content=decode(sample.content, target.channels))

    return Samples(count * (config.copies if training else 1), get)


def _estimated_bytes(samples: Samples) -> float:
    probes = np.linspace(0, samples.count - 1, min(16, samples.count), dtype=int)
    sizes = [memoryview(samples.get(int(number)).content).nbytes for number in probes]  # type: ignore[arg-type]
    return samples.count * float(np.median(sizes))


def check_folder(config: TrialConfig) -> None:
    path, source = str(config.dataset.path), config.data_source
    if path.startswith(S3):
        if "uri" not in source.option.reads and not source.path:
            raise InputError(
                f"data_source={source.name} reads local files, and dataset.path is in S3. "
                "Add data_source=file, data_source=fastfile or data_source=pipe."
            )
    else:
        locate_folder(config.dataset, print)


def locate_folder(config: DatasetConfig, say: Say) -> str:
    path = str(config.path)
    if not path.startswith(S3) and not Path(path).exists():
        raise InputError(f"dataset.path: {path} does not exist. Give the folder with the data.")
    use_if_cached(path)
    return path
