"""Samples out of any format: by number from files and arrays, in order from shards."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager

from bench.core.errors import InputError, WorkloadError
from bench.core.formats import UnreadableError, UnusableError
from bench.data.formats import shards
from bench.data.formats.codec import Sample, describe_problem
from bench.data.index import Damage, DatasetIndex, Split
from bench.data.labels import label_from
from bench.data.storage import Storage


class Reader:
    """One split, read through `storage`, which may hold a copy of the dataset's root."""

    def __init__(
        self, index: DatasetIndex, split: Split, storage: Storage, mapped: bool = False
    ) -> None:
        self.split = split
        self._root, self._layout = index.root, index.layout_of(split)
        self.ranges = index.ranges
        self._has_labels = index.has_labels(split)
        # For shards that hold the classes' names.
        self._numbers = None
        if index.text_labels:
            names = map(label_from, index.classes or ())
            self._numbers = {str(name): label for label, name in enumerate(names)}
        self._storage = storage
        self._arrays = None
        if index.layout.option.in_memory:
            self._arrays = index.layout.codec.load_split(storage, split, mapped)

    def sample(self, number: int) -> Sample:
        if self._arrays:
            return Sample(self._arrays[0][number], int(self._arrays[1][number]))
        name = self.split.files[number]
        try:
            return Sample(self._storage.read(name), int(self.split.labels[number]), name)
        except OSError as error:
            raise self._damaged(name, describe_problem(error, self._storage, name)) from None

    def label_of(self, stored: object) -> int:
        """The class's number, from a label as a shard holds it. Raises UnreadableError."""
        if not self._has_labels:
            return 0
        label = label_from(stored)
        if label is not None and self._numbers is not None:
            label = self._numbers.get(str(label), label)
        if not isinstance(label, int):
            problem = "it has no label" if label is None else f"its label {label!r} is no class"
            raise UnusableError(problem)
        return label

    def stream(
        self, order: Iterable[int], skip_damage: bool = False
    ) -> Generator[Sample, None, None]:
        """The records of the shards with these numbers."""
        chosen = [(self.split.files[shard], int(self.split.sizes[shard])) for shard in order]
        streams = self._storage.streams(self.split.name, chosen)
        try:
            for name, _ in chosen:
                for number, record in enumerate(shards.read(next(streams), self._layout)):
                    try:
                        if isinstance(record, UnreadableError):
                            raise record
                        sample = Sample(record.content, self.label_of(record.label), name, number)
                    except UnreadableError as error:
                        if skip_damage:
                            continue
                        is_sound = isinstance(error, UnusableError)
                        raise self._damaged(name, str(error), number, is_sound) from None
                    yield sample
        except OSError as error:
            raise self._damaged(name, describe_problem(error, self._storage, name)) from None
        except InputError as error:
            raise WorkloadError(f"{self._root}/{name}: {error}") from None
        finally:
            streams.close()

    def everything(self) -> Generator[Sample, None, None]:
        """Each sample once, in the order in which they are stored."""
        if self._layout.sharded:
            return self.stream(range(len(self.split.files)))
        return (self.sample(number) for number in range(len(self.split)))

    @contextmanager
    def naming(self, sample: Sample) -> Iterator[None]:
        """Add the sample's path to a decoder's error, since the decoder does not know it."""
        try:
            yield
        except UnreadableError as error:
            raise self._damaged(sample.file, str(error), sample.record) from None

    def _damaged(
        self, name: str, problem: str, record: int | None = None, is_sound: bool = False
    ) -> Exception:
        return Damage(self.split.name, name, problem, record, is_sound).error(self._root)
