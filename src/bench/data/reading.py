"""Samples out of any format: by number from files and arrays, in order from shards."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager

from bench.core.formats import UnreadableError
from bench.data.formats import shards
from bench.data.formats.codec import Sample, describe_problem
from bench.data.index import Damage, DatasetIndex, Split
from bench.data.storage import Storage


class Reader:
    """One split, read through `storage`, which may hold a copy of the dataset's root."""

    def __init__(
        self, index: DatasetIndex, split: Split, storage: Storage, mapped: bool = False
    ) -> None:
        self.split = split
        self._root, self._layout = index.root, index.layout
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
            raise self._damaged(name, describe_problem(error)) from None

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
                        yield Sample(record.content, record.label or 0, name, number)
                    elif not skip_damage:
                        raise self._damaged(name, str(record), number)
        except OSError as error:
            raise self._damaged(name, describe_problem(error)) from None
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

    def _damaged(self, name: str, problem: str, record: int | None = None) -> Exception:
        return Damage(self.split.name, name, problem, record).error(self._root)
