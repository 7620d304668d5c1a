"""Samples out of any format: by number from files and arrays, in order from shards."""

import io
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from bench.core.errors import InputError
from bench.data.formats import shards
from bench.data.formats.record import Sample
from bench.data.index import Damage, DatasetIndex, Integers, Split
from bench.data.listing import ARRAYS
from bench.data.storage import Storage
from bench.vision.images import Pixels, UnreadableError


class Reader:
    """One split, read through `storage`, which may hold a copy of the dataset's root."""

    def __init__(
        self, index: DatasetIndex, split: Split, storage: Storage, mapped: bool = False
    ) -> None:
        self.split, self._root, self._layout = split, index.root, index.layout
        self._storage = storage
        in_memory = index.layout.format == "memory"
        self._arrays = load_arrays(storage, split, mapped) if in_memory else None

    def sample(self, number: int) -> Sample:
        if self._arrays:
            return Sample(self._arrays[0][number], int(self._arrays[1][number]))
        name = self.split.files[number]
        try:
            return Sample(self._storage.read(name), int(self.split.labels[number]), name)
        except OSError as error:
            raise self._damaged(name, f"it cannot be read ({error.strerror})") from None

    def stream(
        self, order: Iterable[int], skip_damage: bool = False
    ) -> Generator[Sample, None, None]:
        """The records of the shards with these numbers."""
        chosen = [(self.split.files[shard], int(self.split.sizes[shard])) for shard in order]
        streams = self._storage.streams(self.split.name, chosen)
        try:
            for name, _ in chosen:
                for number, record in enumerate(shards.read(next(streams), self._layout)):
                    if not isinstance(record, UnreadableError):
                        yield Sample(record.image, record.label, name, number)
                    elif not skip_damage:
                        raise self._damaged(name, str(record), number)
        except OSError as error:
            raise self._damaged(name, f"it cannot be read ({error.strerror})") from None
        finally:
            streams.close()

    def everything(self) -> Generator[Sample, None, None]:
        """Each sample once, in the order in which they are stored."""
        if self._layout.sharded:
            return self.stream(range(len(self.split.files)))
        return (self.sample(number) for number in range(len(self.split)))

    @contextmanager
    def naming(self, sample: Sample) -> Iterator[None]:
        """Decoders do not know which file they were given."""
        try:
            yield
        except UnreadableError as error:
            raise self._damaged(sample.file, str(error), sample.record) from None

    def _damaged(self, name: str, problem: str, record: int | None = None) -> Exception:
        return Damage(self.split.name, name, problem, record).error(self._root)


def load_arrays(storage: Storage, split: Split, mapped: bool = False) -> tuple[Pixels, Integers]:
    names = list(split.files)
    try:
        if [name.rpartition("/")[2] for name in names] != list(ARRAYS):
            raise ValueError(f"a split is one {ARRAYS[0]} and one {ARRAYS[1]}")
        if storage.is_folder:
            images, labels = (np.load(storage.path(n), "r" if mapped else None) for n in names)
        else:
            images, labels = (np.load(io.BytesIO(storage.read(name))) for name in names)
        if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] > 4 or not images.size:
            raise ValueError("the images are not bytes shaped samples × height × width × channels")
        if labels.dtype.kind not in "iu" or labels.shape != images.shape[:1]:
            raise ValueError("the labels are not one whole number a sample")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot use {storage.path(names[0])}: {error}.") from None
    return (images, labels) if split.rows is None else (images[split.rows], labels[split.rows])
