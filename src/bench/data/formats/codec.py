"""What the code of every format does: examine a dataset's splits, scan them and write them."""

import array
import collections
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from bench.core.errors import InputError
from bench.core.formats import Ranges, widen
from bench.data.index import Damage, Integers, Layout, Split, describe
from bench.data.storage import Storage
from bench.data.work import Progress, Say

# A file's bytes, or what they decode to.
Stored = bytes | NDArray[Any]

DEFAULT_SHARD_SIZE = 1000
_LFS_POINTER = b"version https://git-lfs"


class NoSamplesError(InputError):
    """The files hold nothing that the built-in loaders read. The user's own code may."""


class Sample(NamedTuple):
    content: Stored
    # 0 if its split has no labels.
    label: int
    # Where it came from, for naming damage.
    file: str = ""
    record: int | None = None


@dataclass(frozen=True)
class Samples:
    count: int
    # Called from several threads.
    get: Callable[[int], Sample]
    labelled: bool = True


@dataclass(frozen=True)
class Target:
    """What to write. Its repr is hashed into caches' names, so it is fixed."""

    layout: Layout
    classes: list[str]
    # For decoded formats.
    channels: int = 3
    shard_size: int = DEFAULT_SHARD_SIZE
    # See `Loader.writer`.
    writer: str | None = field(default=None, repr=False)


@dataclass
class Findings:
    """What a scan found in a part of a split."""

    kinds: collections.Counter[str] = field(default_factory=collections.Counter)
    damaged: list[Damage] = field(default_factory=list)
    # The rows of `Split.records`, one after another.
    records: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    # The labels that occur, and the shard and the number of each record that has none.
    labels: set[int | str] = field(default_factory=set)
    unlabelled: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    # Each list of classes that a shard gives, with the name of one that does.
    class_names: dict[tuple[str, ...], str] = field(default_factory=dict)
    ranges: Ranges = field(default_factory=dict)
    size: int = 0

    def add(self, other: "Findings") -> None:
        self.kinds += other.kinds
        self.damaged += other.damaged
        self.records += other.records
        self.labels |= other.labels
        self.class_names = self.class_names | other.class_names
        self.unlabelled += other.unlabelled
        for kind, values in other.ranges.items():
            widen(self.ranges, kind, *values)


@dataclass
class Examined:
    """What the first records of the splits show."""

    layout: Layout
    # The names of the splits that have labels.
    labelled: set[str]
    has_text_labels: bool = False
    # If the files name them.
    classes: list[str] | None = None
    notes: list[str] = field(default_factory=list)


class Codec:
    # The `image_key` and `label_key` that are detected in what it writes.
    written_keys: tuple[str | None, str | None] = (None, None)

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def examine_splits(self, storage: Storage, splits: dict[str, Split]) -> Examined:
        """`self.layout` has only the keys that the user gave."""
        label_key = self.layout.label_key
        return Examined(Layout(self.layout.format, label_key=label_key), set(splits))

    def scan_split(self, storage: Storage, split: Split, thorough: bool) -> Iterator[Findings]:
        raise NotImplementedError

    def write_split(self, folder: Path, samples: Samples, target: Target) -> Iterator[int]:
        """Yield how many more samples have been written, as it goes."""
        raise NotImplementedError

    def load_split(
        self, storage: Storage, split: Split, mapped: bool = False
    ) -> tuple[NDArray[Any], Integers]:
        """For a format that is held in memory: all the samples, and their labels."""
        raise NotImplementedError


def write_dataset(root: Path, splits: dict[str, Samples], target: Target, say: Say) -> None:
    total = sum(samples.count for samples in splits.values())
    progress = Progress(say, f"Writing {total} samples as {target.layout.format}", total)
    for name, samples in splits.items():
        (root / name).mkdir()
        for written in target.layout.codec.write_split(root / name, samples, target):
            progress.add(written)
    describe(root, target.classes)


def describe_problem(error: Exception, storage: Storage, name: str) -> str:
    """Why a file cannot be read. A download that left a link or a pointer is a common cause."""
    if isinstance(error, OSError):
        if isinstance(error, FileNotFoundError) and (target := storage.link_target(name)):
            return f"it is a broken link to {target}"
        return f"it cannot be read ({error.strerror})"
    with contextlib.suppress(OSError, InputError):
        if storage.read(name, 0, len(_LFS_POINTER)) == _LFS_POINTER:
            return "it is a Git LFS pointer, and `git lfs pull` would fetch its content"
    return str(error)
