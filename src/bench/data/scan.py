"""A look inside every file, made once: kinds of image, damage, and where records lie."""

import array
import collections
import dataclasses
import io
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from bench.core.errors import InputError
from bench.data.formats import shards
from bench.data.formats.record import MOST_CLASSES
from bench.data.index import Damage, DatasetIndex, Layout, Split
from bench.data.reading import load_arrays
from bench.data.storage import Storage
from bench.data.work import Say, Tally, ahead, spans
from bench.host.cores import whole_cores
from bench.vision.images import UnreadableError, examine, kind_of_raw

_FILES_A_TASK = 64
_THREADS_WHEN_WAITING = 16
# More than this is not a dataset with some damage, and would not fit in memory.
_MOST_DAMAGED = 100_000


@dataclass
class _Findings:
    kinds: collections.Counter[str] = field(default_factory=collections.Counter)
    damaged: list[Damage] = field(default_factory=list)
    records: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    top_label: int = 0
    size: int = 0


def survey(index: DatasetIndex, storage: Storage, thorough: bool, say: Say) -> DatasetIndex:
    """A thorough survey decodes every image. Otherwise headers and endings decide."""
    total = _Findings()
    tally = Tally(say, f"Checking {index.root}", index.bytes)
    splits = {}
    for name, split in index.splits.items():
        records = array.array("q")
        look = _images if index.layout.format == "files" else _shards
        look = _arrays if index.layout.format == "memory" else look
        count = 0
        for found in look(storage, split, index.layout, thorough):
            total.kinds += found.kinds
            total.damaged += found.damaged
            total.top_label = max(total.top_label, found.top_label)
            records += found.records
            count += found.kinds.total()
            tally.add(found.size)
            if len(total.damaged) > _MOST_DAMAGED:
                raise InputError(
                    f"More than {_MOST_DAMAGED} samples cannot be read, so this is not a dataset "
                    f"of images. The first: {total.damaged[0].describe(index.root)}"
                )
        places = np.frombuffer(records, np.int64).reshape(-1, 5)
        count = count if split.count is None else split.count
        splits[name] = dataclasses.replace(split, count=count, records=places)
    classes = index.classes
    if classes is None or (classes and len(classes) <= total.top_label):
        classes = [f"{label:0{len(str(total.top_label))}d}" for label in range(total.top_label + 1)]
    return dataclasses.replace(
        index, splits=splits, classes=classes, kinds=dict(total.kinds), damaged=total.damaged
    )


def _images(storage: Storage, split: Split, _: Layout, thorough: bool) -> Iterator[_Findings]:
    remote = not storage.is_folder

    def look(span: range) -> _Findings:
        found = _Findings(size=int(split.sizes[span.start : span.stop].sum()))
        for name in map(split.files.__getitem__, span):
            try:
                with io.BytesIO(storage.read(name)) if remote else storage.open(name, 4096) as file:
                    found.kinds[examine(file, thorough)] += 1
            except (UnreadableError, OSError) as error:
                found.damaged.append(Damage(split.name, name, _problem(error)))
        return found

    # Threads hide a disk's or a network's waits, but on cached files only fight over the GIL.
    tasks = iter(spans(len(split), 4 if remote else _FILES_A_TASK))
    if thorough or remote:
        yield from ahead(look, tasks, _THREADS_WHEN_WAITING if remote else whole_cores())
    waits = 0
    for span in tasks:
        began, used = time.perf_counter(), time.thread_time()
        found = look(span)
        waits = waits + 1 if time.perf_counter() - began > 4 * (time.thread_time() - used) else 0
        yield found
        if waits == 3:
            yield from ahead(look, tasks, _THREADS_WHEN_WAITING)


def _shards(storage: Storage, split: Split, layout: Layout, thorough: bool) -> Iterator[_Findings]:
    def look(shard: int) -> _Findings:
        found, name = _Findings(size=int(split.sizes[shard])), split.files[shard]
        try:
            with storage.open(name) as stream:
                for number, record in enumerate(shards.read(stream, layout)):
                    try:
                        if isinstance(record, UnreadableError):
                            raise record
                        if isinstance(record.image, bytes):
                            found.kinds[examine(io.BytesIO(record.image), thorough)] += 1
                        else:
                            found.kinds[kind_of_raw(record.image)] += 1
                        found.records.extend((shard, *record.place))
                        found.top_label = max(found.top_label, record.label)
                    except UnreadableError as error:
                        found.damaged.append(Damage(split.name, name, str(error), number))
        except OSError as error:
            found.damaged.append(Damage(split.name, name, _problem(error)))
        return found

    return ahead(look, range(len(split.files)), whole_cores())


def _arrays(storage: Storage, split: Split, _: Layout, thorough: bool) -> Iterator[_Findings]:
    images, labels = load_arrays(storage, split, mapped=True)
    if labels.min() < 0 or labels.max() >= MOST_CLASSES:
        raise InputError(f"{storage.path(split.files[1])} has labels outside 0 to {MOST_CLASSES}.")
    kinds = collections.Counter({kind_of_raw(images[0]): len(images)})
    yield _Findings(kinds, top_label=int(labels.max()), size=split.bytes)


def _problem(error: Exception) -> str:
    return f"it cannot be read ({error.strerror})" if isinstance(error, OSError) else str(error)
