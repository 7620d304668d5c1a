"""From a cell's `dataset` settings to an index of files that are ready to be read.

A conversion to another format, or to several copies, is made once and kept in the cache.
"""

import contextlib
import dataclasses
import math
from pathlib import Path

import numpy as np

from bench.core.code import load_function
from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.files import S3
from bench.core.formats import ANY_FORMAT, Content, content_of, usable_format
from bench.core.groups import DatasetConfig
from bench.core.options import Loader
from bench.data import convert
from bench.data.cache import Origin, built_once, hash_of, locked, use, use_if_cached
from bench.data.index import INDEX_FORMAT, DatasetIndex, Layout, Names
from bench.data.listing import Listing, list_files
from bench.data.patterns import Pattern, split_pattern
from bench.data.recognise import as_they_are, recognise
from bench.data.scan import scan
from bench.data.splits import SPLITS, checked_splits
from bench.data.storage import Storage, open_storage
from bench.data.work import Say
from bench.host.folders import cache_root

# A scan of S3 is a download, so by default only a small dataset gets one.
_SMALL_BYTES, _SMALL_FILES = 10**9, 5000


class Preparer:
    """Lists each tree once, however many cells read it."""

    def __init__(self, say: Say, is_dry_run: bool = False) -> None:
        """A dry run converts nothing, stores nothing, and scans only a small dataset."""
        self._say, self._is_dry_run = say, is_dry_run
        self._seen: dict[str, tuple[DatasetIndex, Storage]] = {}

    def original(
        self, config: DatasetConfig, endpoint: str | None = None, thorough: bool = False
    ) -> tuple[DatasetIndex, Storage]:
        """The dataset as it comes."""
        root = str(load_function(config.option.entry)(config, self._say))
        return self._index(root, config, endpoint, thorough or config.damaged == "skip")

    def as_they_are(
        self, config: DatasetConfig, endpoint: str | None = None, divides: bool = True
    ) -> DatasetIndex:
        """Whatever the files are. Unless it `divides` them, they are one split."""
        path = str(load_function(config.option.entry)(config, self._say))
        _, listing = self._list(path, endpoint, None)
        return _as_selected(as_they_are(listing, config, divides), config)

    def prepare(
        self,
        config: DatasetConfig,
        endpoint: str | None = None,
        for_copy: bool = False,
        loader: Loader | None = None,
    ) -> DatasetIndex:
        """`for_copy` lays it out so that a copy of its files needs no settings to be read alike.

        `loader` is the one that it is for, if that reads only some formats.
        """
        if config.is_absent:
            return DatasetIndex.of_nothing()
        if config.format == ANY_FORMAT:
            return self.as_they_are(config, endpoint)
        index, storage = self.original(config, endpoint)
        found = index.layout
        layout = _wanted_layout(config, found)
        skipping = config.damaged == "skip" and bool(index.damaged)
        if skipping and found.option.is_text:  # its loader passes over the damage
            index = dataclasses.replace(index, damaged=[], left_out=len(index.damaged))
            return _as_selected(index, config)
        changed = (layout.format, layout.gzip) != (found.format, found.gzip)
        rewrite = changed or config.copies > 1 or config.shard_size is not None
        # Only a list of files can leave some out without being written again.
        if (skipping or config.val_fraction) and not found.has_a_file_per_sample:
            rewrite = True
        if for_copy and (config.given_layout or config.val_fraction or _has_own_labels(index)):
            rewrite = True
        if rewrite and index.kinds is None and not self._is_dry_run:
            index, storage = self.original(dataclasses.replace(config, survey=True), endpoint)
        if rewrite and not skipping:
            index.refuse_damage()
        original, origin = index, Origin(index.root, index.stamp)
        index = _as_selected(index, config)
        if self._is_dry_run:
            return _previewed(index, layout, config, loader) if rewrite else _cut(index, config)
        if rewrite and (found.sharded or (config.val_fraction and found.option.in_memory)):
            unpacking = convert.to_files(index, storage, self._say)
            index, storage = self._converted(unpacking, origin, list(index.splits))
            rewrite = not layout.has_a_file_per_sample or config.copies > 1
        index = _cut(index, config)
        if rewrite:
            conversion = convert.to_format(index, storage, layout, config, self._say, loader)
            index, _ = self._converted(conversion, origin, list(index.splits))
        return dataclasses.replace(
            index,
            left_out=len(original.damaged) if skipping else 0,
            ignored=original.ignored,
            ignored_names=original.ignored_names,
            label_source=original.label_source,
            remarks=original.remarks,
        )

    def _converted(
        self, conversion: convert.Conversion, origin: Origin, splits: list[str]
    ) -> tuple[DatasetIndex, Storage]:
        def built(*key: object) -> tuple[DatasetIndex, Storage]:
            name = f"converted/{conversion.name}-{hash_of(*key)}"
            root = built_once(name, conversion.build, origin=origin)
            return self._index(str(root), DatasetConfig(survey=True))

        index, storage = built(*conversion.key)
        if list(index.splits) == splits:
            return index, storage
        # An earlier release made this copy, and found other splits in the same files.
        return built(*conversion.key, splits)

    def _list(
        self, path: str, endpoint: str | None, content: Content | None
    ) -> tuple[Storage, Listing]:
        root, selection = split_pattern(path)
        storage = open_storage(root, endpoint)
        pattern = Pattern("dataset.path", [selection]) if selection else None
        return storage, list_files(storage, content, self._say, pattern)

    def _index(
        self, path: str, config: DatasetConfig, endpoint: str | None = None, thorough: bool = False
    ) -> tuple[DatasetIndex, Storage]:
        settings = path, config.image_key, config.label_key, config.shape, _given(config)
        key = hash_of(INDEX_FORMAT, settings, config.damaged, thorough)
        if config.option.is_text:
            key = hash_of(key, "text", config.text_key)
        if (seen := hash_of(key, endpoint, config.survey)) not in self._seen:
            self._seen[seen] = self._listed_and_scanned(path, config, endpoint, thorough, key)
        return self._seen[seen]

    def _listed_and_scanned(
        self, path: str, config: DatasetConfig, endpoint: str | None, thorough: bool, key: str
    ) -> tuple[DatasetIndex, Storage]:
        """The tree is listed every time, to notice a change. Files are opened only after one."""
        storage, listing = self._list(path, endpoint, content_of(config.option.is_text))
        # A format that was installed since may claim more files.
        stored = cache_root() / "indexes" / f"{hash_of(key, sorted(listing.kind_names))}.json"
        if not self._is_dry_run:
            use(stored, Origin(storage.root, None))
        with contextlib.nullcontext() if self._is_dry_run else locked(stored):
            with contextlib.suppress(InputError):
                if (known := DatasetIndex.read(stored)).stamp == listing.stamp:
                    return known, storage
            index = recognise(storage, listing, config)
            del listing
            if not self._is_scanned(index, storage, config, thorough):
                return index, storage
            index = scan(index, storage, thorough, self._say, config.damaged == "skip")
            index = _without_empty_splits(index)
            # A scan would not come out the same once the permissions were mended.
            may_change = any("cannot be read (" in damage.problem for damage in index.damaged)
            if not may_change and not self._is_dry_run:
                index.write(stored)
        return index, storage

    def _is_scanned(
        self, index: DatasetIndex, storage: Storage, config: DatasetConfig, thorough: bool
    ) -> bool:
        files = sum(len(split.files) for split in index.splits.values())
        is_small = index.bytes <= _SMALL_BYTES and files <= _SMALL_FILES
        wanted = storage.is_folder or is_small if config.survey is None else config.survey
        if thorough or wanted or index.layout.option.in_memory:
            return is_small or not self._is_dry_run
        if index.text_labels and not index.classes:
            raise InputError(
                f"The labels in {index.root} are names, which can be numbered only once all are "
                "known. Add dataset.survey=true, which reads every shard, or dataset.labels=false."
            )
        return False


def _given(config: DatasetConfig) -> dict[str, object]:
    """The settings that choose splits and labels. A table outside the dataset may change too."""
    given = config.given_layout
    if config.label_file:
        status = Path(config.label_file).stat()
        given["label_file_state"] = status.st_size, status.st_mtime_ns
    return given


def _as_selected(index: DatasetIndex, config: DatasetConfig) -> DatasetIndex:
    """With other settings the same files are another dataset, whose copies are kept apart."""
    selection = config.path and split_pattern(config.path)[1]
    label_key = config.label_key if index.layout.has_a_file_per_sample else None
    if config.splits:
        index = dataclasses.replace(index, fingerprint=hash_of(index.fingerprint, config.splits))
    if selection or label_key or config.given_layout or index.layout.format == ANY_FORMAT:
        why = selection, label_key, _given(config), list(index.splits)
        return dataclasses.replace(index, stamp=hash_of(index.stamp, why))
    return index


def _has_own_labels(index: DatasetIndex) -> bool:
    """Whether other files give its labels or its splits."""
    return index.label_source is not None or (
        index.companions is not None and not index.layout.sharded
    )


def _cut(index: DatasetIndex, config: DatasetConfig) -> DatasetIndex:
    """A list of files, less any damage that is skipped, and with dataset.val_fraction held out."""
    if config.damaged == "skip" and index.damaged:
        index = _without_damage(index)
    return _with_validation(index, config) if config.val_fraction else index


def _previewed(
    index: DatasetIndex, layout: Layout, config: DatasetConfig, loader: Loader | None
) -> DatasetIndex:
    """For a dry run: the format and the splits that a conversion would give."""
    splits = dict(index.splits)
    train = splits["train"]
    if config.val_fraction:
        held = train.count and _held_out_count(train.count, config)
        if (test := splits.get("test", splits.get("val"))) is not None:
            splits["test"] = dataclasses.replace(test, name="test")
        splits["val"] = dataclasses.replace(train, name="val", count=held)
        train = dataclasses.replace(train, count=train.count and train.count - (held or 0))
    train = dataclasses.replace(train, count=train.count and train.count * config.copies)
    if layout.sharded and train.count:
        shards = math.ceil(train.count / convert.shard_size(config, train.count, loader))
        train = dataclasses.replace(train, files=Names.of(map(str, range(shards))))
    splits = {name: splits[name] for name in SPLITS if name in splits} | {"train": train}
    return dataclasses.replace(index, layout=layout, splits=splits, damaged=[])


def _wanted_layout(config: DatasetConfig, found: Layout) -> Layout:
    layout = Layout(config.format or found.format)
    option = usable_format(layout.format)
    if config.gzip and not option.can_gzip:
        raise InputError(f"{layout.format} files cannot be gzipped. Leave out dataset.gzip.")
    if option.sharded:
        gzip = found.gzip and option.can_gzip if config.gzip is None else config.gzip
        return Layout(layout.format, gzip)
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


def _held_out_count(count: int, config: DatasetConfig) -> int:
    size = round(count * config.val_fraction)
    if not 0 < size < count:
        raise InputError(
            f"dataset.val_fraction={config.val_fraction} of {count} samples leaves "
            f"{'training' if size else 'validation'} with none. Choose another fraction."
        )
    return size


def _with_validation(index: DatasetIndex, config: DatasetConfig) -> DatasetIndex:
    """Samples that were held out already become the test split."""
    train = index.splits["train"]
    size = _held_out_count(len(train), config)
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


def check_folder(config: TrialConfig) -> None:
    dataset = config.dataset
    dataset.splits = checked_splits(dataset.splits)
    if dataset.labels is False and (dataset.label_file or dataset.numeric_classes):
        key = "label_file" if dataset.label_file else "numeric_classes"
        raise InputError(f"dataset.labels=false contradicts dataset.{key}. Leave one out.")
    if dataset.label_file and not Path(dataset.label_file).is_file():
        raise InputError(
            f"dataset.label_file: there is no file {dataset.label_file}. Check the name."
        )
    path, source = str(dataset.path), config.data_source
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
    root = split_pattern(path)[0]
    if not root.startswith(S3) and not Path(root).exists():
        raise InputError(f"dataset.path: {root} does not exist. Give the folder with the data.")
    use_if_cached(root)
    return path
