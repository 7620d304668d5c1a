"""From a tree of files to its index: list it, recognise its format, and scan every file."""

import array
import dataclasses
import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bench.core.errors import InputError
from bench.core.files import check_format
from bench.core.formats import DEFAULT_FORMAT, FORMATS, Content
from bench.data.formats.codec import Findings
from bench.data.index import (
    DESCRIPTION,
    DESCRIPTION_FORMAT,
    UPLOADING,
    DatasetIndex,
    Layout,
    Names,
    Split,
)
from bench.data.storage import Storage
from bench.data.work import Progress, Say

_MOST_NAMED = 5
# More than this is not a dataset with some damage, and would not fit in memory.
_MOST_DAMAGED = 100_000


@dataclass
class Listing:
    # By the format that their names suggest, and not yet divided into splits.
    found: dict[str, Split] = field(default_factory=dict)
    fingerprint: str = ""
    stamp: str = ""
    ignored: int = 0
    ignored_names: list[str] = field(default_factory=list)
    described: bool = False

    def ignore(self, name: str) -> None:
        self.ignored += 1
        if len(self.ignored_names) < _MOST_NAMED:
            self.ignored_names.append(name)


def all_files(storage: Storage, say: Say) -> DatasetIndex:
    """Every file as one sample of one split, with no guess at what it is."""
    listing = list_files(storage, None, say)
    if not listing.found:
        raise InputError(f"dataset.path: {storage.root} holds no files. Give the data's folder.")
    found = listing.found[DEFAULT_FORMAT]
    labels = np.zeros(len(found.files), np.int64)
    split = dataclasses.replace(found, name="train", count=len(labels), labels=labels)
    splits = {"train": split}
    return DatasetIndex(storage.root, Layout(), splits, [], listing.fingerprint, listing.stamp)


def list_files(storage: Storage, content: Content | None, say: Say) -> Listing:
    """One pass over the tree, which opens no file. With no `content`, any file is a sample."""
    listing = Listing()
    progress = Progress(say, f"Listing {storage.root}", None)
    found: dict[str, tuple[bytearray, array.array[int]]] = {}
    fingerprint, stamp = hashlib.sha256(), hashlib.sha256()
    for name, size, version, litter in storage.entries():
        progress.add(1)
        encoded = os.fsencode(name) + b"\0"
        stamp.update(encoded + f"{size} {version}\0".encode())
        if name == DESCRIPTION:
            listing.described = True
        elif name == UPLOADING:
            raise InputError(
                f"The upload to {storage.root} has not finished. Wait for it, or run it again."
            )
        elif not litter and (format := _format_by_name(name.lower(), content)):
            if format not in found:
                found[format] = bytearray(), array.array("q")
            found[format][0].extend(encoded)
            found[format][1].append(size)
            fingerprint.update(encoded + b"%d\0" % size)
        else:
            listing.ignore(name)
    for format, (names, sizes) in found.items():
        listing.found[format] = Split("", "", Names(bytes(names)), np.array(sizes, np.int64), None)
    listing.fingerprint, listing.stamp = fingerprint.hexdigest(), stamp.hexdigest()
    return listing


def _format_by_name(name: str, content: Content | None) -> str | None:
    if content is None or name.endswith(content.suffixes):
        return DEFAULT_FORMAT
    return next((format for format in FORMATS if FORMATS[format].matches(name)), None)


def recognise(storage: Storage, listing: Listing, wanted: Layout) -> DatasetIndex:
    """The format, splits and classes. `wanted` has the keys and the shape that the user gave."""
    format = _main_format(storage, listing, wanted.content)
    for other in (found for name, found in listing.found.items() if name != format):
        for name in other.files:
            listing.ignore(name)
    codec = dataclasses.replace(wanted, format=format).codec
    classes = _read_classes(storage) if listing.described else None
    splits, classes = codec.find_splits(
        storage.root, listing.found[format], classes, listing.ignore
    )
    if "train" not in splits:  # the one split that there is serves for training
        only = splits.pop(next(iter(splits)))
        splits = {"train": dataclasses.replace(only, name="train"), **splits}
    layout = codec.find_layout(storage, splits["train"])
    if layout.sharded and not layout.label_key:
        classes = []
    return DatasetIndex(
        storage.root,
        layout,
        splits,
        classes,
        listing.fingerprint,
        listing.stamp,
        listing.ignored,
        listing.ignored_names,
    )


def _main_format(storage: Storage, listing: Listing, content: Content) -> str:
    found = listing.found
    if not found:
        holds = "nothing"
        if listing.ignored:
            holds = f"only {listing.ignored} other files, such as {listing.ignored_names[0]}"
        suffixes = list(content.suffixes)
        broken = ""
        for name in FORMATS.plugins:
            suffixes.append(FORMATS[name].suffix)
            if FORMATS[name].unavailable:
                broken += f" The format {name} {FORMATS[name].unavailable}"
        raise InputError(
            f"dataset.path: {storage.root} has no {content.name} or shards: it holds {holds}. "
            f"bench reads files that end in {' '.join(filter(None, suffixes))} .tfrecord .tfrec "
            f".tar or -N-of-M.{broken}"
        )
    # Class folders often lie beside the archive that they came from.
    if DEFAULT_FORMAT in found:
        in_folders = sum("/" in name for name in found[DEFAULT_FORMAT].files)
        if in_folders > sum(len(found[name].files) for name in found if name != DEFAULT_FORMAT):
            return DEFAULT_FORMAT
    return max(found, key=lambda name: found[name].bytes)


def _read_classes(storage: Storage) -> list[str] | None:
    path = storage.path(DESCRIPTION)
    try:
        content = json.loads(storage.read(DESCRIPTION))
        check_format(content, DESCRIPTION_FORMAT, Path(path))
        return None if content["classes"] is None else [str(name) for name in content["classes"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore or remove it.") from None


def scan(index: DatasetIndex, storage: Storage, thorough: bool, say: Say) -> DatasetIndex:
    """Open every file, for the samples' kinds, any damage, and where records lie.

    A thorough scan decodes every sample. Otherwise headers and endings decide.
    """
    total = Findings()
    progress = Progress(say, f"Checking {index.root}", index.bytes)
    splits = {}
    for name, split in index.splits.items():
        records = array.array("q")
        count = 0
        for found in index.layout.codec.scan_split(storage, split, thorough):
            total.kinds += found.kinds
            total.damaged += found.damaged
            total.top_label = max(total.top_label, found.top_label)
            records += found.records
            count += found.kinds.total()
            progress.add(found.size)
            if len(total.damaged) > _MOST_DAMAGED:
                raise InputError(
                    f"More than {_MOST_DAMAGED} samples cannot be read, so this is not a dataset "
                    f"of {index.layout.content.name}. "
                    f"The first: {total.damaged[0].describe(index.root)}"
                )
        places = np.frombuffer(records, np.int64).reshape(-1, 5)
        count = count if split.count is None else split.count
        splits[name] = dataclasses.replace(split, count=count, records=places)
    classes = index.classes
    if classes is None or (classes and len(classes) <= total.top_label):
        digits = len(str(total.top_label))
        classes = [f"{label:0{digits}d}" for label in range(total.top_label + 1)]
    return dataclasses.replace(
        index, splits=splits, classes=classes, kinds=dict(total.kinds), damaged=total.damaged
    )
