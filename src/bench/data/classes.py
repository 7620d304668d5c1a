"""The classes of samples that are files: found from their folders, and numbered."""

import collections
import dataclasses
import os
import re

import numpy as np

from bench.core.errors import InputError
from bench.core.groups import DatasetConfig
from bench.data.index import Remarks, Split
from bench.data.label_files import ClassNames, LabelFiles
from bench.data.labels import (
    label_from,
    mixed_labels,
    named_classes,
    numbered_classes,
)
from bench.data.listing import Folder, Listing, Mask
from bench.data.splits import (
    FEW,
    Part,
    Parts,
    UnclearLayoutError,
    how_to_name,
    joined,
    some_of,
    split_called,
)
from bench.data.storage import Storage, is_litter

_FOLDERS = "a class folder"
_PART = re.compile(r"(.*[^a-z])?(images|imgs|part|batch|shard|chunk)[^a-z\d]?\d+")
_WITHOUT = "To read every sample, without labels, add dataset.labels=false."


def folder_of_class(classes: list[str], label: int) -> str:
    """A label from a table may be any text, which need not be fit for a folder's name."""
    name = classes[label]
    is_fit = name and not is_litter(name) and not re.search("[/\0]", name)
    is_fit = is_fit and len(os.fsencode(name)) <= 255
    return name if is_fit else f"class-{label}"


class Labeller:
    """Finds each file's class by name, and then numbers the classes."""

    def __init__(
        self,
        storage: Storage,
        listing: Listing,
        config: DatasetConfig,
        endings: tuple[str, ...],
        remarks: Remarks,
    ) -> None:
        self._listing, self._config, self._remarks = listing, config, remarks
        self._names = ClassNames(listing)
        self.files = LabelFiles(storage, listing, config, endings, self._names, remarks)
        # By split that has class folders, the folder that holds them.
        self._in_folders: dict[str, Folder] = {}
        # A few samples beside the class folders, which are left out as litter is.
        self.stray = listing.nothing()

    def label(self, parts: Parts, known: list[str] | None) -> tuple[dict[str, Split], list[str]]:
        """`known` are the classes of a copy that bench wrote. It may change `parts`."""
        config = self._config
        if config.labels is not False:
            self._find_names(parts, known)
        classes = known if known is not None and not config.label_file else self._classes(parts)
        if config.labels is False:
            classes = []
        return {name: self._split(name, part, classes) for name, part in parts.items()}, classes

    def _find_names(self, parts: Parts, known: list[str] | None) -> None:
        config = self._config
        key = "label_file" if config.label_file else "label_key"
        is_named = bool(getattr(config, key))
        if is_named:  # a table that the user has asked for comes before any folders
            self.files.from_tables(parts)
            self.files.from_sidecars(parts)
        elif known is not None:
            self._from_folders(parts, known)
            return
        has_named = bool(self._names.sources)
        if not config.label_file:
            self._from_folders(parts, known)
        if not is_named:
            self.files.from_tables(parts)
            self.files.from_sidecars(parts)
            for split in parts:  # tables may have divided the class folders
                if split not in self._in_folders and self._names.sources.get(split) == _FOLDERS:
                    self._in_folders[split] = self._in_folders["train"]
        elif not has_named and self._in_folders:
            self._remarks.warnings.append(
                f"dataset.label_key={config.label_key} is in no table of these samples, so their "
                "folders are their classes. Check the name, or leave it out."
            )
        elif not has_named:
            why = " ".join(self._remarks.warnings) or (
                f"No table or JSON file has them for the samples in {self._listing.root}, such as "
                f"{self._listing.first(parts['train'].mask)}. Check the name, or leave it out."
            )
            raise InputError(f"dataset.{key}={getattr(config, key)} gives no labels. {why}")

    @property
    def source(self) -> str | None:
        """Where the labels come from, if not from class folders alone."""
        others = [
            self._names.sources[split]
            for split in self._names.sources
            if split not in self._in_folders
        ]
        return ", ".join(dict.fromkeys(others)) or None

    def _from_folders(self, parts: Parts, known: list[str] | None) -> None:
        classes = {folder_of_class(known, n): name for n, name in enumerate(known or ()) if known}
        classes |= {name: name for name in known or ()}
        for split, part in parts.items():
            if split in self._names.sources:
                continue
            above, names = self._class_folders(part, classes)
            if known == [] or not names:
                continue
            of_folder = np.full(len(self._listing.folders), -1, np.int64)
            for number, name in names.items():
                of_folder[number] = self._names.numbers[classes.get(name, name)]
            self._names.of_file[part.mask] = of_folder[self._listing.folder_numbers[part.mask]]
            self._in_folders[split] = part.folder + above if len(part.folders) == 1 else part.folder
            self._names.sources[split] = _FOLDERS
            classes = classes or {name: name for name in names.values()}

    def _class_folders(self, part: Part, classes: dict[str, str]) -> tuple[Folder, dict[int, str]]:
        """The path from the split down to its class folders, and each folder's class.

        A folder that is alone is no class, unless another split has it. Samples that lie off the
        path are taken out of `part`.
        """
        listing, counts = self._listing, self._listing.folder_counts(part.mask)
        tops, lengths = set(part.folders), sorted({len(top) for top in part.folders})
        paths = {}
        for number in counts:
            folder = listing.folders[number]
            paths[number] = folder[next(n for n in lengths if folder[:n] in tops) :]
        if len(tops) > 1:  # the classes may lie above the split, as in cat/train and dog/train
            upper = {n: listing.folders[n][len(part.folder) :][:1] for n in counts}
            are_known = all(path and path[0] in classes for path in upper.values())
            if are_known or (not classes and len({path[:1] for path in paths.values()}) == 1):
                paths = upper
        above: Folder = ()
        while (name := _only_folder(paths, counts)) is not None and name not in classes:
            if name:
                paths = {n: path[1:] for n, path in paths.items() if path[:1] == (name,)}
                above += (name,)
            else:
                paths = {n: path for n, path in paths.items() if not path}
                break
        part.mask = part.mask & np.isin(listing.folder_numbers, list(paths))
        names = {number: path[0] for number, path in paths.items() if path}
        if names and not classes and self._are_parts(part.folder + above, set(names.values())):
            return above, {}
        if not classes and not self._config.splits:
            self._check_inner_folders(part.folder + above, paths)
        return above, names

    def _check_inner_folders(self, parent: Folder, paths: dict[int, Folder]) -> None:
        inner: dict[str, set[str]] = collections.defaultdict(set)
        for path in filter(None, paths.values()):
            inner[path[0]].update(path[1:2])
        for name, below in inner.items():
            if len(below) > 1 and below == inner.keys() - {name}:
                raise UnclearLayoutError(
                    f"dataset.path: in {'/'.join((self._listing.root, *parent))}, {name} holds the "
                    "same folders as lie beside it, like a second copy of the dataset. To read "
                    f"that one alone, add {how_to_name(train='/'.join((*parent, name)))}."
                )
        if inner and all(len(below) > 1 for below in inner.values()):
            example = "/".join(next(path for path in paths.values() if len(path) > 1)[:2])
            self._remarks.notes.append(
                f"Each class folder holds several folders, such as {example}. If those are the "
                f"classes, add {how_to_name(train='/'.join((*parent, '*')))}, and any other splits."
            )

    def _are_parts(self, parent: Folder, names: set[str]) -> bool:
        """Such as images_part_1, or img2dataset's numbered folders beside their Parquet files."""
        if all(_PART.fullmatch(name.lower()) for name in names):
            return True
        if not all(name.isdigit() for name in names):
            return False
        tables = set(self._listing.files.keeping(self._listing.of_kind("parquet")))
        return all("/".join((*parent, f"{name}.parquet")) in tables for name in names)

    def _classes(self, parts: Parts) -> list[str]:
        labelled = [split for split in parts if self._names.among(parts[split].mask)]
        if not labelled:
            return []
        if labelled[0] in self._in_folders:
            # Splits that a table has made of one folder have all of its classes.
            folders = parts[labelled[0]].folders
            together = {split: part for split, part in parts.items() if part.folders == folders}
            return self._of_folders(self._names.among(joined(together)))
        names = {name for split in labelled for name in self._names.among(parts[split].mask)}
        if len(names) == 1:
            self._remarks.notes.append(
                f"Every sample has the label {names.pop()!r}, so it is not used."
            )
            self._names.sources.clear()
            return []
        self._remarks.warnings += mixed_labels(names)
        return _as_numbers(names) or named_classes(names)

    def _of_folders(self, names: list[str]) -> list[str]:
        classes, numbered = sorted(names), _as_numbers(names)
        if self._config.numeric_classes:
            if not numbered:
                raise InputError(
                    "dataset.numeric_classes=true needs class folders that are named by different "
                    f"numbers, and these are {some_of(classes)}. Leave it out."
                )
            return numbered
        moved = [name for n, name in enumerate(classes) if numbered and int(name) != n]
        if moved:
            self._remarks.notes.append(
                "Class folders are numbered in the order of their names as text, as torchvision "
                f"does, so the folder {moved[0]} has the label {classes.index(moved[0])}. If your "
                "model expects each folder's own number, add dataset.numeric_classes=true."
            )
        for name in filter(split_called, classes):
            if not self._config.splits:
                self._remarks.notes.append(
                    f"The folder {name} is read as a class, like those beside it. If it is a "
                    f"split, name it with dataset.splits.{split_called(name)}=FOLDER."
                )
        return classes

    def _split(self, name: str, part: Part, classes: list[str]) -> Split:
        listing, mask = self._listing, part.mask
        label_of = {class_name: label for label, class_name in enumerate(classes)}
        if name not in self._in_folders:  # a table writes 7 for the class 07
            label_of = {str(label_from(key)): n for key, n in label_of.items()} | label_of
        own = self._names.among(mask) if classes else []
        unknown = [class_name for class_name in own if class_name not in label_of]
        if unknown and len(unknown) < len(own):
            raise UnclearLayoutError(
                f"dataset.path: the class {unknown[0]!r} is in the split {name} of {listing.root} "
                f"but not among the training classes. Add it there, or remove it. {_WITHOUT}"
            )
        if unknown:
            self._remarks.warnings.append(
                f"The split {name} is read without labels, since none of its classes "
                f"({some_of(unknown)}) is among the training classes ({some_of(classes)}). To "
                "evaluate on it, give them the same names."
            )
        if unknown or not own:
            split = listing.split(name, part.folder, mask)
            zeros = np.zeros(len(split.files), np.int64)
            return dataclasses.replace(split, count=len(zeros), labels=zeros, labelled=False)
        labelled = mask & (self._names.of_file >= 0)
        lost = mask & ~labelled
        if name not in self._in_folders or lost.sum() > FEW:
            self._warn_of_unlabelled(name, lost, int(mask.sum()))
        else:
            self.stray |= lost
        by_number = np.array([label_of.get(key, 0) for key in self._names.numbers], np.int64)
        labels = by_number[self._names.of_file[labelled]]
        split = listing.split(name, self._in_folders.get(name, part.folder), labelled)
        return dataclasses.replace(split, count=len(labels), labels=labels)

    def _warn_of_unlabelled(self, split: str, lost: Mask, total: int) -> None:
        if lost.any():
            source = self._names.sources[split]
            self._remarks.warnings.append(
                f"{lost.sum()} of the {total} samples of {split} are left out, since they have no "
                f"label from {source}. One is {self._listing.first(lost)}. {_WITHOUT}"
            )


def _only_folder(paths: dict[int, Folder], counts: dict[int, int]) -> str | None:
    """The folder at the paths' first level that has nearly all samples, or "" for no folder."""
    totals: collections.Counter[str] = collections.Counter()
    for number, path in paths.items():
        totals[path[0] if path else ""] += counts[number]
    main, most = totals.most_common(1)[0]
    if len(totals.keys() - {""}) <= 1:
        return main
    below = {path[1] for path in paths.values() if len(path) > 1 and path[0] == main}
    rest = totals.total() - most
    return main if rest <= FEW and most >= 10 * rest and (not main or len(below) > 1) else None


def _as_numbers(names: set[str] | list[str]) -> list[str] | None:
    """Classes whose labels are their own numbers, if they all have one."""
    if not all(name.isascii() and name.isdigit() and len(name) < 20 for name in names):
        return None
    by_number = {int(name): name for name in names}
    # Far larger numbers are IDs, and a model would have an output for each in between.
    if len(by_number) < len(names) or max(by_number) >= max(1001, 10 * len(names)):
        return None
    return [by_number.get(n, name) for n, name in enumerate(numbered_classes(max(by_number)))]
