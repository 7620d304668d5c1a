"""One file for each sample, in a folder for each class."""

import array
import collections
import io
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from bench.core.errors import InputError
from bench.core.formats import Content, UnreadableError
from bench.data.formats.codec import (
    SPLIT_NAMES,
    Codec,
    Findings,
    Sample,
    Samples,
    Target,
    describe_problem,
)
from bench.data.index import Damage, Split
from bench.data.storage import Storage
from bench.data.work import ahead, spans
from bench.host.cores import whole_cores

_SCANNED_PER_TASK, _WRITTEN_PER_TASK = 64, 256
_THREADS_WHEN_WAITING = 16


class Files(Codec):
    def find_splits(
        self, root: str, found: Split, classes: list[str] | None, ignore: Callable[[str], None]
    ) -> tuple[dict[str, Split], list[str]]:
        # A file's first two folders decide its split and class. Each such pair gets a number.
        numbers: dict[tuple[str, ...], int] = collections.defaultdict(lambda: len(numbers))
        of_file = np.array(
            array.array("i", (numbers[tuple(n.split("/")[:-1][:2])] for n in found.files))
        )
        tops = _split_folders(numbers)
        if classes is None:
            classes = sorted(set(_class_folders(numbers, tops["train"]).values()) - {""})
        label_of = {name: label for label, name in enumerate(classes)}
        splits = {}
        used = np.zeros(len(of_file), bool)
        for split, top in tops.items():
            labels = np.full(len(numbers), -1, np.int64)
            for number, name in _class_folders(numbers, top).items():
                if not classes:
                    labels[number] = 0
                elif name in label_of:
                    labels[number] = label_of[name]
                elif name:
                    raise InputError(
                        f"dataset.path: the class {name!r} is in {root}/{top} but not among the "
                        "training classes. Add it there, or remove it."
                    )
            mask = labels[of_file] >= 0
            if mask.any():
                whole = Split(split, top, found.files, found.sizes, None, labels[of_file])
                splits[split] = whole.keeping(mask)
                used |= mask
        for name in found.files.keeping(~used):
            ignore(name)
        if not splits:
            samples = self.layout.content.name
            raise InputError(f"dataset.path: {root} has no {samples} in its class folders.")
        return splits, classes

    def scan_split(self, storage: Storage, split: Split, thorough: bool) -> Iterator[Findings]:
        remote = not storage.is_folder
        examine = self.layout.content.examine

        def scan(span: range) -> Findings:
            found = Findings(size=int(split.sizes[span.start : span.stop].sum()))
            for name in map(split.files.__getitem__, span):
                try:
                    file = io.BytesIO(storage.read(name)) if remote else storage.open(name, 4096)
                    with file:
                        found.kinds[examine(file, thorough)] += 1
                except (UnreadableError, OSError) as error:
                    found.damaged.append(Damage(split.name, name, describe_problem(error)))
            return found

        # Threads hide a disk's or a network's waits, but on cached files only fight over the GIL.
        tasks = iter(spans(len(split), 4 if remote else _SCANNED_PER_TASK))
        if thorough or remote:
            yield from ahead(scan, tasks, _THREADS_WHEN_WAITING if remote else whole_cores())
        waits = 0
        for span in tasks:
            began, used = time.perf_counter(), time.thread_time()
            found = scan(span)
            mostly_waited = time.perf_counter() - began > 4 * (time.thread_time() - used)
            waits = waits + 1 if mostly_waited else 0
            yield found
            if waits == 3:
                yield from ahead(scan, tasks, _THREADS_WHEN_WAITING)

    def write_split(self, folder: Path, samples: Samples, target: Target) -> Iterator[int]:
        content = self.layout.content

        def write(span: range) -> int:
            for number in span:
                write_file(folder, target.classes, f"{number:08d}", samples.get(number), content)
            return len(span)

        return ahead(write, spans(samples.count, _WRITTEN_PER_TASK), whole_cores())


def write_file(
    folder: Path, classes: list[str], stem: str, sample: Sample, content: Content
) -> None:
    encoded, ending = content.as_file(sample.content)
    if classes:
        folder = folder / classes[sample.label]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{stem}.{ending}").write_bytes(encoded)


def _split_folders(keys: Iterable[tuple[str, ...]]) -> dict[str, str]:
    """The folder of each split. It is "" if the root holds the classes itself."""
    tops = sorted({key[0] for key in keys if key})
    named = {SPLIT_NAMES[top.lower()]: top for top in tops if top.lower() in SPLIT_NAMES}
    if "train" not in named:
        return {"train": ""}
    # "train" may be a class, as among vehicles: then it has no folders, and its peers are classes.
    has_classes = any(len(key) == 2 and key[0] == named["train"] for key in keys)
    if not has_classes and len(tops) > len(named):
        return {"train": ""}
    return {split: named[split] for split in ("train", "val", "test") if split in named}


def _class_folders(numbers: dict[tuple[str, ...], int], top: str) -> dict[int, str]:
    """Of the paths within `top`, by number: the folder just below it, or "" if there is none."""
    if not top:
        return {number: "".join(key[:1]) for key, number in numbers.items()}
    return {number: "".join(key[1:]) for key, number in numbers.items() if key[:1] == (top,)}
