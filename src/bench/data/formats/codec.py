"""What the code of every format does: find a dataset's splits, scan them and write them."""

import array
import collections
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.data.index import Damage, Integers, Layout, Split, describe
from bench.data.storage import Storage
from bench.data.work import Progress, Say

# A file's bytes, or what they decode to.
Stored = bytes | NDArray[Any]

MOST_CLASSES = 1_000_000
DEFAULT_SHARD_SIZE = 1000
# The words in a path that name a split.
SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(("val", "valid", "validation"), "val")


class Sample(NamedTuple):
    content: Stored
    # 0 if the dataset has no labels.
    label: int
    # Where it came from, for naming damage.
    file: str = ""
    record: int | None = None


@dataclass(frozen=True)
class Samples:
    count: int
    # Called from several threads.
    get: Callable[[int], Sample]


@dataclass(frozen=True)
class Target:
    """What to write. Its repr is hashed into caches' names, so it is fixed."""

    layout: Layout
    classes: list[str]
    # For decoded formats.
    channels: int = 3
    shard_size: int = DEFAULT_SHARD_SIZE


@dataclass
class Findings:
    """What a scan found in a part of a split."""

    kinds: collections.Counter[str] = field(default_factory=collections.Counter)
    damaged: list[Damage] = field(default_factory=list)
    # The rows of `Split.records`, one after another.
    records: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    top_label: int = 0
    size: int = 0


class Codec:
    # The `image_key` and `label_key` that are detected in what it writes.
    written_keys: tuple[str | None, str | None] = (None, None)

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def find_splits(
        self, root: str, found: Split, classes: list[str] | None, ignore: Callable[[str], None]
    ) -> tuple[dict[str, Split], list[str] | None]:
        """Divide the files that were found, and return the classes too if their paths tell.

        Here a file's split is the first word of its path that names one.
        """
        named = np.array([_split_named_in(name) for name in found.files], object)
        # Beside files that are named for training, such a one as `eval` is not for it.
        if "train" not in named:
            named[named == ""] = "train"
        for name in found.files.keeping(named == ""):
            ignore(name)
        splits = {}
        for split in ("train", "val", "test"):
            if (mask := named == split).any():
                names = found.files.keeping(mask)
                folders = {name.rpartition("/")[0] for name in names}
                folder = folders.pop() if len(folders) == 1 else ""
                splits[split] = Split(split, folder, names, found.sizes[mask], None)
        return splits, classes

    def find_layout(self, storage: Storage, split: Split) -> Layout:
        """What the files say. `self.layout` has only the keys that the user gave."""
        return Layout(self.layout.format)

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


def label_problem(label: int) -> str | None:
    if 0 <= label < MOST_CLASSES:
        return None
    return f"its label {label} is not 0 to {MOST_CLASSES - 1}"


def describe_problem(error: Exception) -> str:
    return f"it cannot be read ({error.strerror})" if isinstance(error, OSError) else str(error)


def _split_named_in(path: str) -> str:
    words = re.findall("[a-z]+", path.lower())
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "")
