"""What a dataset holds, found out once so that every trial and loader sees the same."""

import dataclasses
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.core.errors import InputError, WorkloadError
from bench.core.files import read_json, replacing, write_json
from bench.core.groups import SHARD_FORMATS
from bench.data.names import Names

INDEX_FORMAT = 1

Integers = NDArray[np.int64]


def _none() -> Integers:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class Layout:
    """How samples are stored."""

    format: str = "files"
    gzip: bool = False
    # A TFRecord's features, or the endings of a tar's members. Unlabelled shards have no label.
    image_key: str | None = None
    label_key: str | None = None
    # Raw pixels have the features for their height, width and depth, or else one shape (C, H, W).
    shape_keys: list[str] | None = None
    shape: list[int] | None = None

    @property
    def sharded(self) -> bool:
        return self.format in SHARD_FORMATS

    @property
    def is_read_as_it_goes(self) -> bool:
        return self.format not in ("memory", "none")

    @property
    def number_keys(self) -> list[str]:
        """A TFRecord's whole-number features: any for its shape, then any for its label."""
        return [*(self.shape_keys or ()), *filter(None, [self.label_key])]


@dataclass(frozen=True)
class Damage:
    split: str
    # Relative to the dataset's root.
    file: str
    problem: str
    record: int | None = None

    def describe(self, root: str) -> str:
        record = "" if self.record is None else f", record {self.record},"
        return f"{root}/{self.file}{record} is damaged: {self.problem}."

    def error(self, root: str, others: int = 0) -> WorkloadError:
        more = (
            f" So are {others} more; `python -m bench data inspect` lists them." if others else ""
        )
        return WorkloadError(
            f"{self.describe(root)}{more} Mend or remove it, or add dataset.damaged=skip."
        )


@dataclass(frozen=True, eq=False)
class Split:
    name: str
    # Both relative to the dataset's root. The files are images, shards or arrays.
    folder: str
    files: Names
    sizes: Integers
    # None for shards that have not been surveyed.
    count: int | None
    # Of each image file.
    labels: Integers = field(default_factory=_none)
    # Of each record of surveyed shards: its shard, its offset and size, and its label's.
    records: Integers = field(default_factory=_none)
    # Of a split that is held in memory: the samples that count, if not all. Never stored.
    rows: Integers | None = None

    def __len__(self) -> int:
        assert self.count is not None
        return self.count

    @property
    def bytes(self) -> int:
        return int(self.sizes.sum())

    def keeping(self, mask: NDArray[np.bool_], name: str | None = None) -> "Split":
        """Some of a split of image files."""
        files, sizes, labels = self.files.keeping(mask), self.sizes[mask], self.labels[mask]
        return Split(name or self.name, self.folder, files, sizes, len(files), labels)


@dataclass(frozen=True, eq=False)
class DatasetIndex:
    # A folder, or s3://bucket/prefix.
    root: str
    layout: Layout
    splits: dict[str, Split]
    # By label. Empty for unlabelled data, and None for shards that have not been surveyed.
    classes: list[str] | None
    # A hash of every file's name and size; and one of their times or ETags too.
    fingerprint: str
    stamp: str
    # Files that are no part of the dataset: how many, and the first few.
    ignored: int = 0
    ignored_names: list[str] = field(default_factory=list)
    # How many images there are of each kind (see `images.kind_of`). None without a survey.
    kinds: dict[str, int] | None = None
    damaged: list[Damage] = field(default_factory=list)
    # Damaged images, records or ends of shards that the splits no longer hold.
    left_out: int = 0
    # Whether the splits' folders hold images that the splits do not.
    subset: bool = False

    @property
    def bytes(self) -> int:
        return sum(split.bytes for split in self.splits.values())

    @property
    def unlabelled(self) -> bool:
        return self.classes == []

    @property
    def held_out(self) -> Split | None:
        return self.splits.get("val", self.splits.get("test"))

    @staticmethod
    def of_nothing() -> "DatasetIndex":
        """For a loader that brings its own data, and may have any of the splits."""
        splits = {
            name: Split(name, "", Names(), _none(), None) for name in ("train", "val", "test")
        }
        return DatasetIndex(".", Layout("none"), splits, [], "", "")

    def only_has(self, kinds: frozenset[str]) -> bool:
        return self.kinds is not None and self.kinds.keys() <= kinds

    def write(self, path: Path) -> None:
        """The long lists go in an .npz beside it."""
        with (
            replacing(path.with_suffix(".npz")) as partial,
            zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            for name, split in self.splits.items():
                lists = {key: getattr(split, key) for key in _LISTS}
                lists["files"] = np.frombuffer(split.files.buffer, np.uint8)
                for key, values in lists.items():
                    with archive.open(f"{name}.{key}.npy", "w", force_zip64=True) as member:
                        np.save(member, values, allow_pickle=False)
        content = dataclasses.asdict(dataclasses.replace(self, splits={}))
        for name, split in self.splits.items():
            content["splits"][name] = {"folder": split.folder, "count": split.count}
        write_json(path, content, INDEX_FORMAT)

    @staticmethod
    def read(path: Path) -> "DatasetIndex":
        content = read_json(path, INDEX_FORMAT)
        try:
            with np.load(path.with_suffix(".npz")) as arrays:
                for name, split in content["splits"].items():
                    files = Names(arrays[f"{name}.files"].tobytes())
                    lists = {key: arrays[f"{name}.{key}"] for key in _LISTS}
                    content["splits"][name] = Split(name, files=files, **split, **lists)
            content["layout"] = Layout(**content["layout"])
            content["damaged"] = [Damage(**damage) for damage in content["damaged"]]
            return DatasetIndex(**content)
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path} or the .npz beside it is damaged ({error}). Restore them from a copy."
            ) from None


_LISTS = ("sizes", "labels", "records")
