"""What a dataset holds, found out once so that every trial and loader sees the same."""

import dataclasses
import json
import os
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from bench.core.code import load_function
from bench.core.errors import InputError, WorkloadError
from bench.core.files import read_json, replacing, write_json
from bench.core.formats import (
    ANY_FORMAT,
    DEFAULT_FORMAT,
    NO_FORMAT,
    Content,
    Format,
    Ranges,
    content_of,
    format_named,
    usable_format,
)


class Names:
    """Millions of file names in one buffer.

    A list of strings takes three times the memory, and every forked loader worker would copy it
    page by page as it touched their reference counts.
    """

    def __init__(self, buffer: bytes = b"") -> None:
        """Each name in `buffer` ends in a zero byte."""
        self.buffer = buffer
        self._ends = np.flatnonzero(np.frombuffer(buffer, np.uint8) == 0)

    @staticmethod
    def of(names: Iterable[str]) -> "Names":
        buffer = bytearray()
        for name in names:
            buffer += os.fsencode(name) + b"\0"
        return Names(bytes(buffer))

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, number: int) -> str:
        start = self._ends[number - 1] + 1 if number else 0
        return os.fsdecode(self.buffer[start : self._ends[number]])

    def __iter__(self) -> Iterator[str]:
        start = 0
        for first in range(0, len(self), 4096):
            end = self._ends[min(len(self), first + 4096) - 1]
            yield from os.fsdecode(self.buffer[start:end]).split("\0")
            start = end + 1

    def keeping(self, mask: "np.ndarray") -> "Names":
        if mask.all():
            return self
        of_bytes = np.repeat(mask, np.diff(self._ends, prepend=-1))
        return Names(np.frombuffer(self.buffer, np.uint8)[of_bytes].tobytes())


if TYPE_CHECKING:
    from bench.data.formats.codec import Codec

INDEX_FORMAT = 2
COMPANIONS = "companions"
# The small file in which a prepared or uploaded dataset names its classes.
DESCRIPTION, DESCRIPTION_FORMAT = "bench-dataset.json", 1
# Lies in a prefix for as long as an upload to it is unfinished.
UPLOADING = "bench-upload-unfinished"

_FIELDS = ("folder", "count", "labelled")
_LISTS = ("sizes", "labels", "records")

Integers = NDArray[np.int64]


def _no_integers() -> Integers:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class Layout:
    """How samples are stored. Its repr is hashed into caches' names, so it is fixed."""

    format: str = DEFAULT_FORMAT
    gzip: bool = False
    # A TFRecord's features, a table's columns, or the endings of a tar's members. The label's key
    # is None if none was found, and empty if labels are turned off. `json:KEY` is in a member.
    # In a format for text, `image_key` is that of the text.
    image_key: str | None = None
    label_key: str | None = None
    # Arrays have features for their height, width and depth, or else all have one shape (C, H, W).
    shape_keys: list[str] | None = None
    shape: list[int] | None = None

    @property
    def option(self) -> Format:
        return format_named(self.format)

    @property
    def codec(self) -> "Codec":
        codec: Codec = load_function(usable_format(self.format).entry)(self)
        return codec

    @property
    def content(self) -> Content:
        return content_of(self.option.is_text)

    @property
    def sharded(self) -> bool:
        return self.option.sharded

    @property
    def has_a_file_per_sample(self) -> bool:
        return self.format == DEFAULT_FORMAT

    @property
    def has_known_samples(self) -> bool:
        """Whether bench can tell its samples apart, and so count, read and convert them."""
        return self.format not in (NO_FORMAT, ANY_FORMAT)

    @property
    def is_read_as_it_goes(self) -> bool:
        return self.format != NO_FORMAT and not self.option.in_memory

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
    # Whether it is whole, and only stored in a way that cannot be used.
    is_sound: bool = False

    def describe(self, root: str) -> str:
        record = "" if self.record is None else f", record {self.record},"
        state = "cannot be used" if self.is_sound else "is damaged"
        return f"{root}/{self.file}{record} {state}: {self.problem}."

    def error(self, root: str, others: int = 0) -> WorkloadError:
        more = ""
        if others:
            more = f" {others} more cannot be read; `python -m bench data inspect` lists them."
        return WorkloadError(
            f"{self.describe(root)}{more} Mend or remove it, or add dataset.damaged=skip."
        )


@dataclass
class Remarks:
    """What users should know of the way their files were read."""

    notes: list[str] = field(default_factory=list)
    # Of samples or labels that are left out.
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Split:
    name: str
    # Both relative to the dataset's root. The files are samples, shards or arrays.
    folder: str
    files: Names
    sizes: Integers
    # None for shards that have not been scanned, and for files of any kind.
    count: int | None
    # Of each file, if it is one sample.
    labels: Integers = field(default_factory=_no_integers)
    # Of each record of scanned shards: its shard, its offset and size, and its label's.
    records: Integers = field(default_factory=_no_integers)
    # Of a split that is held in memory: the samples that count, if not all. Never stored.
    rows: Integers | None = None
    # False if it has no labels, though other splits may. Its samples then have the label 0.
    labelled: bool = True

    def __len__(self) -> int:
        assert self.count is not None
        return self.count

    @property
    def bytes(self) -> int:
        return int(self.sizes.sum())

    def keeping(self, mask: NDArray[np.bool_], name: str | None = None) -> "Split":
        """Some of a split whose files are one sample each."""
        files, sizes, labels = self.files.keeping(mask), self.sizes[mask], self.labels[mask]
        return dataclasses.replace(
            self, name=name or self.name, files=files, sizes=sizes, count=len(files), labels=labels
        )


@dataclass(frozen=True, eq=False)
class DatasetIndex:
    # A folder, or s3://bucket/prefix.
    root: str
    layout: Layout
    splits: dict[str, Split]
    # By label. Empty for unlabelled data, and None for shards that have not been scanned.
    classes: list[str] | None
    # A hash of every file's name and size; and one of their times or ETags too.
    fingerprint: str
    stamp: str
    # Files that are no part of the dataset: how many, and the first few.
    ignored: int = 0
    ignored_names: list[str] = field(default_factory=list)
    # How many samples there are of each kind (see `Content.examine`). None without a scan.
    kinds: dict[str, int] | None = None
    damaged: list[Damage] = field(default_factory=list)
    # Damaged files, records or ends of shards that the splits no longer hold.
    left_out: int = 0
    # Whether the splits' folders hold samples that the splits do not.
    subset: bool = False
    # Files that the user's code may need beside the splits, such as a table of labels.
    companions: Split | None = None
    # Where the labels of files come from, if not from class folders alone.
    label_source: str | None = None
    # Whether the shards hold the classes' names in place of their numbers.
    text_labels: bool = False
    ranges: Ranges = field(default_factory=dict)
    remarks: Remarks = field(default_factory=Remarks)

    @property
    def stored_splits(self) -> list[Split]:
        """With the companions: all that a copy of the dataset holds."""
        found = list(self.splits.values())
        return found if self.companions is None else [*found, self.companions]

    @property
    def bytes(self) -> int:
        return sum(split.bytes for split in self.stored_splits)

    @property
    def unlabelled(self) -> bool:
        return self.classes == []

    def has_labels(self, split: Split) -> bool:
        return split.labelled and not self.unlabelled

    def layout_of(self, split: Split) -> Layout:
        if split.labelled or not self.layout.label_key:
            return self.layout
        return dataclasses.replace(self.layout, label_key="")

    @property
    def held_out(self) -> Split | None:
        return self.splits.get("val", self.splits.get("test"))

    @staticmethod
    def of_nothing() -> "DatasetIndex":
        """For a loader that brings its own data, and may have any of the splits."""
        splits = {
            name: Split(name, "", Names(), _no_integers(), None)
            for name in ("train", "val", "test")
        }
        return DatasetIndex(".", Layout(NO_FORMAT), splits, [], "", "")

    def refuse_damage(self) -> None:
        if self.damaged:
            raise InputError(str(self.damaged[0].error(self.root, len(self.damaged) - 1)))

    def only_has(self, kinds: frozenset[str]) -> bool:
        return self.kinds is not None and self.kinds.keys() <= kinds

    def write(self, path: Path) -> None:
        """The long lists go in an .npz beside it."""
        stored = {split.name: split for split in self.stored_splits}
        with (
            replacing(path.with_suffix(".npz")) as partial,
            zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            for name, split in stored.items():
                lists = {key: getattr(split, key) for key in _LISTS}
                lists["files"] = np.frombuffer(split.files.buffer, np.uint8)
                for key, values in lists.items():
                    with archive.open(f"{name}.{key}.npy", "w", force_zip64=True) as member:
                        np.save(member, values, allow_pickle=False)
        content = dataclasses.asdict(dataclasses.replace(self, splits={}, companions=None))
        del content[COMPANIONS]
        for name, split in stored.items():
            content["splits"][name] = {key: getattr(split, key) for key in _FIELDS}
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
            content[COMPANIONS] = content["splits"].pop(COMPANIONS, None)
            content["remarks"] = Remarks(**content.get("remarks", {}))
            content["layout"] = Layout(**content["layout"])
            content["damaged"] = [Damage(**damage) for damage in content["damaged"]]
            return DatasetIndex(**content)
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path} or the .npz beside it is damaged ({error}). Restore them from a copy."
            ) from None


def files_of(splits: Iterable[Split]) -> Iterator[tuple[str, int]]:
    for split in splits:
        yield from zip(split.files, map(int, split.sizes), strict=True)


def description(classes: list[str] | None, **more: str) -> bytes:
    content = {"format": DESCRIPTION_FORMAT, "classes": classes, **more}
    return json.dumps(content, indent=1).encode() + b"\n"


def describe(root: Path, classes: list[str] | None) -> None:
    (root / DESCRIPTION).write_bytes(description(classes))
