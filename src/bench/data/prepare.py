"""From a cell's `dataset` settings to an index of files that are ready to be read."""

import contextlib
import dataclasses

import numpy as np

from bench.core.code import load_function
from bench.core.errors import InputError
from bench.core.groups import DatasetConfig
from bench.data.cache import hash_of, locked
from bench.data.convert import convert, unpack
from bench.data.index import INDEX_FORMAT, DatasetIndex, Layout
from bench.data.listing import list_files
from bench.data.recognise import recognise
from bench.data.scan import survey
from bench.data.storage import Storage, open_storage
from bench.data.work import Say
from bench.host.folders import cache_root

# A survey of S3 is a download, so by default only a small dataset gets one.
_SMALL_BYTES, _SMALL_FILES = 10**9, 5000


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
        found, format = index.layout, config.format or index.layout.format
        layout = Layout(format, found.gzip if config.gzip is None else config.gzip)
        if not layout.sharded:
            _refuse_shard_settings(config, format)
            layout = Layout(format)
        skipping = config.damaged == "skip" and bool(index.damaged)
        changed = (format, layout.gzip) != (found.format, found.gzip)
        rewrite = changed or config.copies > 1 or config.shard_size is not None
        # Only a list of files can leave some out without being written again.
        rewrite |= found.format != "files" and (skipping or config.val_fraction > 0)
        if rewrite and index.kinds is None:
            index, storage = self.original(dataclasses.replace(config, survey=True), endpoint)
        if rewrite and index.damaged and not skipping:
            raise InputError(str(index.damaged[0].error(index.root, len(index.damaged) - 1)))
        kept = {"ignored": index.ignored, "ignored_names": index.ignored_names}
        left_out = len(index.damaged) if skipping else 0
        if rewrite and (found.sharded or (config.val_fraction and found.format == "memory")):
            root = (
                unpack(index, storage, self._say)
                if found.sharded
                else convert(index, storage, Layout(), DatasetConfig(), self._say)
            )
            index, storage = self._index(str(root))
            rewrite = layout.format != "files" or config.copies > 1
        elif skipping:
            index = _without_damage(index)
        if config.val_fraction:
            index = _with_validation(index, config)
        if rewrite:
            index, _ = self._index(str(convert(index, storage, layout, config, self._say)))
        return dataclasses.replace(index, left_out=left_out, **kept)  # type: ignore[arg-type]

    def _index(
        self,
        root: str,
        endpoint: str | None = None,
        wanted: Layout | None = None,
        surveyed: bool | None = True,
        thorough: bool = False,
    ) -> tuple[DatasetIndex, Storage]:
        key = hash_of(root, endpoint, wanted, surveyed, thorough)
        if key not in self._seen:
            storage = open_storage(root, endpoint)
            index = _index_of(storage, wanted or Layout(), surveyed, thorough, self._say)
            self._seen[key] = index, storage
        return self._seen[key]


def _index_of(
    storage: Storage, wanted: Layout, surveyed: bool | None, thorough: bool, say: Say
) -> DatasetIndex:
    """The tree is listed every time, to notice a change. Its files are opened only after one."""
    listing = list_files(storage, say)
    keys = (wanted.image_key, wanted.label_key, wanted.shape)
    path = cache_root() / "indexes" / f"{hash_of(INDEX_FORMAT, storage.root, keys, thorough)}.json"
    with locked(path):
        with contextlib.suppress(InputError):
            if (known := DatasetIndex.read(path)).stamp == listing.stamp:
                return known
        index = recognise(storage, listing, wanted)
        del listing
        if surveyed is None:
            files = sum(len(split.files) for split in index.splits.values())
            surveyed = storage.is_folder or (index.bytes <= _SMALL_BYTES and files <= _SMALL_FILES)
        if surveyed or index.layout.format == "memory":
            index = survey(index, storage, thorough, say)
            empty = [name for name, split in index.splits.items() if split.count == 0]
            index = _without_splits(index, empty)
            # A survey would not come out the same once the permissions were mended.
            if not any("cannot be read (" in damage.problem for damage in index.damaged):
                index.write(path)
    return index


def _refuse_shard_settings(config: DatasetConfig, format: str) -> None:
    for key in ("shard_size", "gzip"):
        if getattr(config, key):
            raise InputError(
                f"dataset.{key} is for shards, and the dataset's format is {format}. "
                "Add dataset.format=tfrecord or dataset.format=webdataset."
            )


def _without_damage(index: DatasetIndex) -> DatasetIndex:
    damaged = {damage.file for damage in index.damaged}
    splits = {
        name: split.keeping(np.fromiter((file not in damaged for file in split.files), bool))
        for name, split in index.splits.items()
    }
    index = _without_splits(
        dataclasses.replace(index, splits=splits), [n for n, s in splits.items() if not len(s)]
    )
    return _subset(dataclasses.replace(index, damaged=[]), sorted(damaged))


def _without_splits(index: DatasetIndex, empty: list[str]) -> DatasetIndex:
    if "train" in empty:
        why = f" {index.damaged[0].describe(index.root)}" if index.damaged else ""
        raise InputError(f"{index.root} has no training sample that can be read.{why}")
    splits = {name: split for name, split in index.splits.items() if name not in empty}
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
    damaged = [
        dataclasses.replace(
            d, split=split_of.get(d.file, "train" if d.split == "train" else "test")
        )
        for d in index.damaged
    ]
    index = dataclasses.replace(index, splits=splits, damaged=damaged)
    return _subset(index, config.val_fraction, config.seed)


def _subset(index: DatasetIndex, *why: object) -> DatasetIndex:
    hashes = hash_of(index.fingerprint, why), hash_of(index.stamp, why)
    return dataclasses.replace(index, fingerprint=hashes[0], stamp=hashes[1], subset=True)
