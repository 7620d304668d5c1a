"""Opens every file of a dataset, for the samples' kinds and labels, damage, and records' places."""

import array
import dataclasses

import numpy as np

from bench.core.errors import InputError
from bench.data.formats.codec import Findings
from bench.data.index import Damage, DatasetIndex, Remarks, Split
from bench.data.labels import MOST_CLASSES, mixed_labels, named_classes, numbered_classes
from bench.data.splits import some_of
from bench.data.storage import Storage
from bench.data.work import Progress, Say

# More than this is not a dataset with some damage, and would not fit in memory.
_MOST_DAMAGED = 100_000


def scan(
    index: DatasetIndex, storage: Storage, thorough: bool, say: Say, skips: bool = False
) -> DatasetIndex:
    """A thorough scan decodes every sample. Otherwise headers and endings decide.

    If damage is to be skipped, that includes the samples of a labelled split that have no label.
    """
    total = Findings()
    remarks = Remarks(list(index.remarks.notes), list(index.remarks.warnings))
    progress = Progress(say, f"Checking {index.root}", index.bytes)
    splits = {}
    for name, split in index.splits.items():
        of_split = Findings()
        for found in index.layout.codec.scan_split(storage, split, thorough):
            of_split.add(found)
            progress.add(found.size)
            _refuse_too_many(index, of_split)
        splits[name] = _scanned(split, of_split, skips, remarks)
        if not splits[name].labelled:
            of_split.labels.clear()
        of_split.records, of_split.unlabelled = array.array("q"), array.array("q")
        total.add(of_split)
    if len(total.class_names) > 1:
        (first, one), (second, other) = list(total.class_names.items())[:2]
        raise InputError(
            f"In {index.root}, {one} has the classes {some_of(first)}, and {other} has "
            f"{some_of(second)}, so the same label would mean two things. Choose the files of one "
            "dataset with dataset.path or dataset.splits, or add dataset.labels=false."
        )
    if note := index.layout.content.describe_ranges(total.ranges):
        remarks.notes.append(note)
    index = dataclasses.replace(
        index,
        splits=splits,
        kinds=dict(total.kinds),
        ranges=total.ranges,
        damaged=total.damaged,
        remarks=remarks,
    )
    return index if index.layout.has_a_file_per_sample else _with_classes(index, total.labels)


def _refuse_too_many(index: DatasetIndex, found: Findings) -> None:
    if len(found.damaged) > _MOST_DAMAGED:
        raise InputError(
            f"More than {_MOST_DAMAGED} samples cannot be read, so this is not a dataset of "
            f"{index.layout.content.name}. The first: {found.damaged[0].describe(index.root)}"
        )
    if len(found.labels) > MOST_CLASSES:
        raise InputError(
            f"{index.root} has more than {MOST_CLASSES} different labels, so they are no classes. "
            "Choose another dataset.label_key, or add dataset.labels=false."
        )


def _scanned(split: Split, found: Findings, skips: bool, remarks: Remarks) -> Split:
    places = np.frombuffer(found.records, np.int64).reshape(-1, 5)
    if split.count is not None:  # each file is a sample, and has its label already
        return split
    count, labelled = found.kinds.total(), bool(found.labels)
    missing = np.frombuffer(found.unlabelled, np.int64).reshape(-1, 2)
    if labelled and len(missing) and skips and len(missing) <= _MOST_DAMAGED:
        for shard, record in missing.tolist():
            problem = "it has no label"
            found.damaged.append(Damage(split.name, split.files[shard], problem, record, True))
    elif labelled and len(missing):
        labelled = False
        remarks.warnings.append(
            f"The split {split.name} is read without labels, since {len(missing)} of its {count} "
            f"samples have none, such as record {missing[0, 1]} of {split.files[missing[0, 0]]}. "
            "To leave those out and keep the labels, add dataset.damaged=skip."
        )
    return dataclasses.replace(split, count=count, records=places, labelled=labelled)


def _with_classes(index: DatasetIndex, labels: set[int | str]) -> DatasetIndex:
    numbers = {label for label in labels if isinstance(label, int)}
    if not labels:
        return dataclasses.replace(index, classes=[], text_labels=False)
    if len(numbers) == len(labels):
        classes = index.classes
        if not classes or len(classes) <= max(numbers):
            classes = numbered_classes(max(numbers))
        return dataclasses.replace(index, classes=classes)
    index.remarks.warnings += mixed_labels(labels)
    return dataclasses.replace(index, classes=named_classes(labels), text_labels=True)
