"""From the names in a tree to a dataset's format, splits and classes."""

import array
import collections
import re
from collections.abc import Iterable

import numpy as np

from bench.core.errors import InputError
from bench.data.description import read_classes
from bench.data.formats import shards
from bench.data.index import DatasetIndex, Layout, Split
from bench.data.listing import Files, Listing
from bench.data.storage import Storage
from bench.vision.images import IMAGE_SUFFIXES

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
# If so many shards in a row have no sound first record, they are not shards.
_MOST_TRIED = 8


def recognise(storage: Storage, listing: Listing, wanted: Layout) -> DatasetIndex:
    format = _main_format(storage, listing)
    for other in (files for name, files in listing.files.items() if name != format):
        for name in other.names:
            listing.ignore(name)
    files, layout = listing.files[format], Layout(format)
    classes = read_classes(storage) if listing.described else None
    if format == "files":
        splits, classes = _image_splits(storage.root, files, classes, listing)
    else:
        splits = _named_splits(files, listing)
    if "train" not in splits:  # the one split that there is serves for training
        only = splits.pop(next(iter(splits)))
        splits = {"train": Split(**{**vars(only), "name": "train"}), **splits}
    if layout.sharded:
        wanted = Layout(format, False, wanted.image_key, wanted.label_key, shape=wanted.shape)
        layout = _shard_layout(storage, splits["train"], wanted)
        classes = classes if layout.label_key else []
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


def _main_format(storage: Storage, listing: Listing) -> str:
    found = listing.files
    if not found:
        example = f", such as {listing.ignored_names[0]}" if listing.ignored else ""
        holds = f"only {listing.ignored} other files{example}" if example else "nothing"
        raise InputError(
            f"dataset.path: {storage.root} has no images or shards: it holds {holds}. bench reads "
            f"files that end in {' '.join(IMAGE_SUFFIXES)} .tfrecord .tfrec .tar or -N-of-M."
        )
    # Class folders often lie beside the archive that they came from.
    if "files" in found:
        in_folders = sum("/" in name for name in found["files"].names)
        if in_folders > sum(len(found[name].names) for name in found if name != "files"):
            return "files"
    return max(found, key=lambda name: int(found[name].sizes.sum()))


def _image_splits(
    root: str, files: Files, classes: list[str] | None, listing: Listing
) -> tuple[dict[str, Split], list[str]]:
    # Each file's first two folders, by number: all that decides its split and class.
    numbers: dict[tuple[str, ...], int] = collections.defaultdict(lambda: len(numbers))
    of_file = np.array(
        array.array("i", (numbers[tuple(n.split("/")[:-1][:2])] for n in files.names))
    )
    tops = _split_folders(numbers)
    below = {
        split: {key[bool(top) :][:1]: None for key in numbers if not top or key[:1] == (top,)}
        for split, top in tops.items()
    }
    if classes is None:
        classes = sorted(key[0] for key in below["train"] if key)
    label_of = {name: label for label, name in enumerate(classes)}
    splits, used = {}, np.zeros(len(of_file), bool)
    for split, top in tops.items():
        labels = np.full(len(numbers), -1, np.int64)
        for key, number in numbers.items():
            if top and key[:1] != (top,):
                continue
            inner = key[bool(top) :]
            if classes and inner and inner[0] not in label_of:
                raise InputError(
                    f"dataset.path: the class {inner[0]!r} is in {root}/{top} but not among the "
                    "training classes. Add it there, or remove it."
                )
            if inner or not classes:
                labels[number] = label_of[inner[0]] if classes else 0
        mask = labels[of_file] >= 0
        if mask.any():
            whole = Split(split, top, files.names, files.sizes, None, labels[of_file])
            splits[split], used = whole.keeping(mask), used | mask
    for name in files.names.keeping(~used):
        listing.ignore(name)
    if not splits:
        raise InputError(f"dataset.path: {root} has no images in its class folders.")
    return splits, classes


def _split_folders(keys: Iterable[tuple[str, ...]]) -> dict[str, str]:
    """The folder of each split. It is "" if the root holds the classes itself."""
    tops = sorted({key[0] for key in keys if key})
    named = {_SPLITS[top.lower()]: top for top in tops if top.lower() in _SPLITS}
    if "train" not in named:
        return {"train": ""}
    # "train" may be a class, as among vehicles: then it has no folders, and its peers are classes.
    has_classes = any(len(key) == 2 and key[0] == named["train"] for key in keys)
    if not has_classes and len(tops) > len(named):
        return {"train": ""}
    return {split: named[split] for split in ("train", "val", "test") if split in named}


def _named_splits(files: Files, listing: Listing) -> dict[str, Split]:
    """A shard's split is the first word of its path that names one."""
    words = (re.findall("[a-z]+", name.lower()) for name in files.names)
    found = [next((_SPLITS[word] for word in path if word in _SPLITS), "") for path in words]
    # Beside shards that are named for training, such a one as `eval` is not for it.
    named = np.array(found if "train" in found else [split or "train" for split in found])
    for name in files.names.keeping(named == ""):
        listing.ignore(name)
    splits = {}
    for split in ("train", "val", "test"):
        if (mask := named == split).any():
            names = files.names.keeping(mask)
            folders = {name.rpartition("/")[0] for name in names}
            folder = folders.pop() if len(folders) == 1 else ""
            splits[split] = Split(split, folder, names, files.sizes[mask], None)
    return splits


def _shard_layout(storage: Storage, split: Split, wanted: Layout) -> Layout:
    for name in list(split.files.keeping(split.sizes > 0))[:_MOST_TRIED]:
        try:
            with storage.open(name) as stream:
                if layout := shards.detect(stream, wanted):
                    return layout
        except OSError as error:
            raise InputError(f"Cannot read {storage.path(name)} ({error.strerror}).") from None
        except InputError as error:
            raise InputError(f"{storage.path(name)}: {error}") from None
    raise InputError(
        f"dataset.path: {storage.path(split.files[0])} is empty, damaged or not in the "
        f"{wanted.format} format, and so are its neighbours. Check how they were written."
    )
