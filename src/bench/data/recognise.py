"""From a listing to an index: the format, the splits and the classes, and what is left out."""

import collections
import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.core.errors import InputError
from bench.core.files import check_format
from bench.core.formats import ANY_FORMAT, DEFAULT_FORMAT, FORMATS
from bench.core.groups import DatasetConfig
from bench.data import splits
from bench.data.classes import Labeller
from bench.data.formats.codec import NoSamplesError
from bench.data.index import (
    COMPANIONS,
    DESCRIPTION,
    DESCRIPTION_FORMAT,
    DatasetIndex,
    Layout,
    Remarks,
    Split,
)
from bench.data.listing import LITTER, UNSELECTED, Folder, Listing, Mask
from bench.data.splits import FEW, Part, Parts, UnclearLayoutError, some_of
from bench.data.storage import Storage
from bench.host.memory import MB

_MOST_NAMED = 5
# Fewer pictures than this, beside other data, illustrate it.
_FEW_SAMPLES = 10
# More files than this are samples, in whose names such a word as `test` means nothing.
_MOST_DIVIDED_BY_NAME = 20_000
_AS_THEY_ARE = "A script or loader=custom can read any files, as dataset.format=any."


def recognise(storage: Storage, listing: Listing, config: DatasetConfig) -> DatasetIndex:
    """No file is scanned. Raises NoSamplesError if the files are of no format that bench reads."""
    _refuse_broken_links(listing, config)
    refusal = None
    for format in _formats(listing):
        try:
            if format == DEFAULT_FORMAT:
                return _of_files(storage, listing, config)
            return _of_shards(storage, listing, config, format)
        except NoSamplesError as error:
            refusal = refusal or error
            if not FORMATS[format].may_be_metadata:
                break
    raise refusal or (_no_text if config.option.is_text else _no_samples)(listing)


def as_they_are(listing: Listing, config: DatasetConfig, divides: bool) -> DatasetIndex:
    """Every file, with no guess at what it holds. Unless it `divides` them, all are one split."""
    _refuse_broken_links(listing, config, of_samples_too=True)
    mask = listing.data_files()
    mask[list(listing.broken_links)] = False
    if not mask.any():
        raise InputError(f"dataset.path: {listing.root} holds no files. Give the data's folder.")
    parts = {"train": Part([()], mask)}
    if config.splits:
        parts = splits.as_given(listing, mask, config.splits, "files")
    elif divides:
        parts = _splits_of_any_files(listing, mask) or parts
    found = {name: listing.split(name, part.folder, part.mask) for name, part in parts.items()}
    others = mask & ~splits.joined(parts)
    return DatasetIndex(
        listing.root,
        Layout(ANY_FORMAT),
        found,
        [],
        listing.fingerprint_of(mask),
        listing.stamp,
        subset=bool(listing.of_kind(UNSELECTED).any()),
        companions=listing.split(COMPANIONS, (), others) if others.any() else None,
    )


def _splits_of_any_files(listing: Listing, mask: Mask) -> Parts | None:
    """Folders such as train/ or files such as train.bin, if those are nearly all of the data."""
    candidates = []
    with contextlib.suppress(UnclearLayoutError):
        candidates.append(splits.by_folders(listing, mask))
    if mask.sum() <= _MOST_DIVIDED_BY_NAME:
        by_name = splits.by_file_names(listing, mask)
        candidates.append({name: Part([()], part.mask) for name, part in by_name.items()})
    for parts in (parts for parts in candidates if "train" in parts):
        train = parts["train"]
        is_named = "train" in splits.splits_named_in(listing.first(train.mask))
        is_divided = len(parts) > 1 or bool(train.folder)
        has_most = listing.bytes_of(splits.joined(parts)) >= 0.8 * listing.bytes_of(mask)
        if is_named and is_divided and has_most:
            return parts
    return None


def _refuse_broken_links(
    listing: Listing, config: DatasetConfig, of_samples_too: bool = False
) -> None:
    """One in place of a sample is damage, which the scan names. Another may be a whole split."""
    is_sample = listing.nothing() if of_samples_too else listing.of_kind(DEFAULT_FORMAT)
    broken = [number for number in listing.broken_links if not is_sample[number]]
    if broken and config.damaged != "skip":
        more = f" So are {len(broken) - 1} more." if len(broken) > 1 else ""
        raise InputError(
            f"{listing.root}/{listing.files[broken[0]]} is a broken link: it leads to "
            f"{listing.broken_links[broken[0]]}, which does not exist.{more} Mount or restore "
            "that, remove the link, or add dataset.damaged=skip."
        )


def _formats(listing: Listing) -> list[str]:
    """Those that the files' names suggest, the likeliest first."""
    kinds = set(listing.kind_names) - {ANY_FORMAT, LITTER, UNSELECTED}
    size = {kind: listing.bytes_of(listing.of_kind(kind)) for kind in sorted(kinds)}
    order = sorted(size, key=lambda kind: -size[kind])
    if DEFAULT_FORMAT in order and len(order) > 1:
        samples = listing.of_kind(DEFAULT_FORMAT)
        others = [kind for kind in order if kind != DEFAULT_FORMAT]
        shards = int(listing.of_kind(*others).sum())
        counts = listing.folder_counts(samples)
        in_folders = sum(counts[number] for number in counts if listing.folders[number])
        # Class folders often lie beside the archives that they came from.
        is_unpacked = 4 * size[DEFAULT_FORMAT] >= size[others[0]] or in_folders > 100 * shards
        if _are_few(listing, samples):
            return [*others, DEFAULT_FORMAT]
        if in_folders > shards and is_unpacked:
            return [DEFAULT_FORMAT, *others]
    return order


def _are_few(listing: Listing, samples: Mask) -> bool:
    counts = listing.folder_counts(samples)
    filled = [number for number in counts if counts[number] > 1 and listing.folders[number]]
    return bool(samples.sum() < _FEW_SAMPLES) and len(filled) < 2


def _no_samples(listing: Listing) -> NoSamplesError:
    content, others = Layout().content, listing.data_files()
    holds = "nothing"
    if others.any() or listing.of_kind(LITTER).any():
        shown = others if others.any() else listing.of_kind(LITTER)
        holds = f"only {shown.sum()} other files, such as {listing.first(shown)}"
    broken = ""
    for name in FORMATS.plugins:
        if FORMATS[name].unavailable:
            broken += f" The format {name} {FORMATS[name].unavailable}"
    of_images = (FORMATS[name] for name in FORMATS if not FORMATS[name].is_text)
    endings = dict.fromkeys(filter(None, (format.suffix for format in of_images)))
    if any(FORMATS["jsonl"].matches(name.lower()) for name in listing.files.keeping(others)):
        broken += " For text, write dataset=text."
    return NoSamplesError(
        f"dataset.path: {listing.root} has no {content.name} or shards: it holds {holds}. The "
        f"built-in loaders read {content.name}, and shards that end in {' '.join(endings)} or "
        f"-N-of-M. Unpack any archive. {_AS_THEY_ARE}{broken}"
    )


def _no_text(listing: Listing) -> NoSamplesError:
    files = listing.data_files()
    holds = f"only other files, such as {listing.first(files)}" if files.any() else "nothing"
    return NoSamplesError(
        f"dataset.path: {listing.root} has no JSONL, Parquet or Arrow file: it holds {holds}. "
        f'Write each document as a line {{"text": "..."}} of a .jsonl file. {_AS_THEY_ARE}'
    )


def _of_files(storage: Storage, listing: Listing, config: DatasetConfig) -> DatasetIndex:
    layout, remarks = Layout(), Remarks()
    what, samples = layout.content.name, listing.of_kind(DEFAULT_FORMAT)
    if config.splits:
        parts = splits.as_given(listing, samples, config.splits, what)
        masks = splits.annotations(listing, splits.joined(parts))
        parts = {name: Part(part.folders, part.mask & ~masks) for name, part in parts.items()}
        samples = splits.joined(parts)
    else:
        _refuse_illustrations(listing, samples, what)
        masks = splits.annotations(listing, samples)
        samples = samples & ~masks
        parts = splits.with_training(splits.by_folders(listing, samples))
    if masks.any():
        remarks.notes.append(
            f"{masks.sum()} {what} are taken for annotations and are not read, such as "
            f"{listing.first(masks)}."
        )
    labeller = Labeller(storage, listing, config, layout.content.suffixes, remarks)
    found, classes = labeller.label(parts, _described_classes(storage, listing))
    used = splits.joined(parts)
    lost = _warn_of_lost(listing, samples, used, what, remarks)
    explained = (
        (used & ~labeller.stray) | lost | masks | labeller.files.tables | labeller.files.sidecars
    )
    index = _index(listing, layout, found, classes, explained, remarks)
    if labeller.files.tables.any():
        companions = listing.split(COMPANIONS, (), labeller.files.tables)
        index = dataclasses.replace(index, companions=companions)
    shares_folder = len({split.folder for split in found.values()}) < len(found)
    return dataclasses.replace(
        index, label_source=labeller.source, subset=index.subset or shares_folder
    )


def _refuse_illustrations(listing: Listing, samples: Mask, what: str) -> None:
    """A README's picture, or each album's cover, is not the dataset."""
    others = listing.data_files() & ~samples
    count, size = int(samples.sum()), listing.bytes_of(samples)
    has_more_files, other_size = others.sum() > 4 * count, listing.bytes_of(others)
    if _are_few(listing, samples):
        is_other_data = other_size > 4 * size or others.sum() > FEW * count
    else:
        is_other_data = has_more_files and other_size > size
    if is_other_data and not listing.described:
        raise NoSamplesError(
            f"dataset.path: {listing.root} has few {what} ({count}, such as "
            f"{listing.first(samples)}) beside {_describe(listing, others)}, which the built-in "
            f"loaders cannot read. {_AS_THEY_ARE} If the {what} are the dataset, add "
            "dataset.splits.train=. or name their folder there."
        )


def _describe(listing: Listing, mask: Mask) -> str:
    sizes: collections.Counter[str] = collections.Counter()
    for number, name in listing.numbered(mask):
        sizes[os.path.splitext(name)[1].lower()] += int(listing.sizes[number])  # noqa: PTH122
    ending = sizes.most_common(1)[0][0]
    most = f", mostly {ending}" if ending else ""
    return f"{mask.sum()} other files of {sizes.total() / MB:.3g} MB{most}"


def _of_shards(
    storage: Storage, listing: Listing, config: DatasetConfig, format: str
) -> DatasetIndex:
    remarks, shards = Remarks(), listing.of_kind(format)
    shards[list(listing.broken_links)] = False
    if not shards.any():
        raise _no_samples(listing)
    if config.label_file or config.numeric_classes:
        key = "label_file" if config.label_file else "numeric_classes"
        raise InputError(f"dataset.{key} is for image files, and these are {format}. Leave it out.")
    if config.splits:
        parts = splits.as_given(listing, shards, config.splits, f"{format} files")
    else:
        parts = splits.with_training(splits.by_file_names(listing, shards))
        remarks.warnings += _gathered(listing, parts["train"])
    if not config.splits and not listing.of_kind(UNSELECTED).any():
        remarks.warnings += _missing_shards(listing, shards)
    found = {name: listing.split(name, _only(part), part.mask) for name, part in parts.items()}
    # An empty key turns the labels off.
    label_key = "" if config.labels is False else config.label_key
    content_key = config.text_key or config.image_key
    codec = Layout(format, False, content_key, label_key, shape=config.shape).codec
    seen = codec.examine_splits(storage, found)
    remarks.notes += seen.notes
    classes = _described_classes(storage, listing) or seen.classes
    if config.labels is False or not seen.labelled:
        classes = []
    found = {
        name: dataclasses.replace(split, labelled=name in seen.labelled)
        for name, split in found.items()
    }
    used = splits.joined(parts)
    if not config.splits:
        used |= _warn_of_lost(listing, shards, used, f"{format} files", remarks, least=1)
    wanted = {f"{split.folder}/{FORMATS[format].index_file}" for split in found.values()}
    indexes = listing.nothing()
    if FORMATS[format].index_file:
        indexes = np.fromiter((name in wanted for name in listing.files), bool)
    index = _index(listing, seen.layout, found, classes, used | shards | indexes, remarks)
    if indexes.any():
        index = dataclasses.replace(index, companions=listing.split(COMPANIONS, (), indexes))
    if FORMATS[format].may_be_metadata:
        index = dataclasses.replace(index, fingerprint=listing.fingerprint_of(shards))
    return dataclasses.replace(index, text_labels=seen.has_text_labels)


def _only(part: Part) -> Folder:
    return part.folders[0] if len(part.folders) == 1 else ()


def _missing_shards(listing: Listing, shards: Mask) -> Iterator[str]:
    """Names such as train-00003-of-00008 say how many there are to be."""
    if len(listing.sizes) == 1:  # the user has named one
        return
    counts: collections.Counter[tuple[str, int]] = collections.Counter()
    for name in listing.files.keeping(shards):
        if found := re.fullmatch(r"(.*)-\d+-of-(\d{1,9})\b[^/]*", name):
            counts[found[1], int(found[2])] += 1
    for (start, total), count in counts.items():
        if count < total:
            yield (
                f"Only {count} of the {total} shards of {start} are there, so this is a part of "
                "the dataset. If a download was cut short, finish it."
            )


def _gathered(listing: Listing, train: Part) -> Iterator[str]:
    """Of shards with the same names in several folders, as the versions of a dataset have."""
    places = collections.defaultdict(list)
    for _, name in listing.numbered(train.mask):
        folder, _, file = name.rpartition("/")
        places[file].append(folder or ".")
    if len(folders := max(places.values(), key=len)) > 1:
        yield (
            f"The training split is gathered from several folders ({some_of(folders)}). If they "
            "are versions or variants of one dataset, give one of them as dataset.path."
        )


def _warn_of_lost(
    listing: Listing, found: Mask, read: Mask, what: str, remarks: Remarks, least: int = FEW + 1
) -> Mask:
    """Of samples that were found and are in no split. Return those that are more than litter."""
    lost = found & ~read
    if not lost.any():
        return lost
    folders = [listing.folders[number] for number in listing.folder_counts(lost)]
    if lost.sum() < least and not any(splits.splits_named_in("/".join(f)) for f in folders):
        return listing.nothing()
    used = (listing.folders[number] for number in listing.folder_counts(read))
    in_use = {folder[:depth] for folder in used for depth in range(len(folder) + 1)}
    tops = sorted({_top(folder, in_use) for folder in folders})
    where = f" in {some_of(f'{top}/' for top in tops)}" if all(tops) else ""
    remarks.warnings.append(
        f"{lost.sum()} {what}{where} belong to no split and are not read, such as "
        f"{listing.first(lost)}. To read them, name the splits: dataset.splits.train=PATH "
        "dataset.splits.val=PATH dataset.splits.test=PATH."
    )
    return lost


def _top(folder: Folder, in_use: set[Folder]) -> str:
    """The start of its path, as far as the first folder that holds nothing that is read."""
    starts = (folder[:depth] for depth in range(len(folder) + 1))
    return "/".join(next((start for start in starts if start not in in_use), folder))


def _index(
    listing: Listing,
    layout: Layout,
    found: dict[str, Split],
    classes: list[str] | None,
    explained: Mask,
    remarks: Remarks,
) -> DatasetIndex:
    """`explained` are the files that are read, or that a remark is about."""
    ignored = ~explained & ~listing.of_kind(UNSELECTED)
    for number, target in listing.broken_links.items():
        if ignored[number] or layout.format != DEFAULT_FORMAT:
            name = listing.files[number]
            remarks.warnings.append(f"{name} is left out: it is a broken link to {target}.")
            break
    unread = ignored & listing.data_files() & ~listing.of_kind(layout.format)
    if listing.bytes_of(unread) > max(MB, 4 * sum(split.bytes for split in found.values())):
        remarks.warnings.append(
            f"Most of what the folder holds is not read: {_describe(listing, unread)}. If that is "
            "the dataset, unpack it or name its own files. For your own loader, "
            "dataset.format=any serves every file."
        )
    return DatasetIndex(
        listing.root,
        layout,
        found,
        classes,
        listing.fingerprint,
        listing.stamp,
        int(ignored.sum()),
        [listing.files[int(number)] for number in np.flatnonzero(ignored)[:_MOST_NAMED]],
        subset=bool(listing.of_kind(UNSELECTED).any()),
        remarks=remarks,
    )


def _described_classes(storage: Storage, listing: Listing) -> list[str] | None:
    if not listing.described:
        return None
    path = storage.path(DESCRIPTION)
    try:
        content = json.loads(storage.read(DESCRIPTION))
        check_format(content, DESCRIPTION_FORMAT, Path(path))
        return None if content["classes"] is None else [str(name) for name in content["classes"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore or remove it.") from None
