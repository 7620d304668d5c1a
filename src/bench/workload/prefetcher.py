"""Which samples make up each batch, and reading them ahead in Python, from any format."""

import itertools
import random
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar

import numpy as np

from bench.core.errors import WorkloadError
from bench.data.formats.codec import Sample, Stored
from bench.data.index import Split
from bench.data.work import ahead, batched, in_background
from bench.workload.job import Job

T = TypeVar("T")
SampleBatches = Generator[list[Sample], None, None]


def batch_sizes(job: Job, split: Split, epochs: int | None) -> Iterator[int]:
    """Whole epochs end in a short batch; an endless stream has only full ones."""
    full = job.config.batch_size
    if epochs is None:
        return itertools.repeat(full)
    sizes = [min(full, len(split) - start) for start in range(0, len(split), full)]
    return itertools.chain.from_iterable(itertools.repeat(sizes, epochs))


class SampleOrder:
    """Batches of sample numbers. Each call gives new epochs.

    An endless stream runs on from one epoch into the next, so that a small dataset does not drain
    the pipeline every few batches, as a dataset of real size would not.
    """

    def __init__(self, job: Job, split: Split) -> None:
        self._job, self._split = job, split
        self._rng = np.random.default_rng(job.data_seed)

    def batches(self, epochs: int | None) -> Iterator[list[int]]:
        numbers = self._all_epochs()
        for size in batch_sizes(self._job, self._split, epochs):
            yield list(itertools.islice(numbers, size))

    def _all_epochs(self) -> Iterator[int]:
        count, shuffled = len(self._split), self._job.is_training(self._split)
        while True:
            yield from map(int, self._rng.permutation(count)) if shuffled else range(count)


def buffer_shuffle(
    epochs: Iterable[Iterable[T]], size: int, rng: random.Random
) -> Iterator[tuple[int, T]]:
    """Items with their epoch's number. An epoch fills the buffer as the last one leaves it."""

    def take(pool: list[tuple[int, T]]) -> tuple[int, T]:
        chosen = rng.randrange(len(pool))
        pool[chosen], pool[-1] = pool[-1], pool[chosen]
        return pool.pop()

    old: list[tuple[int, T]] = []
    for number, epoch in enumerate(epochs):
        new = []
        for item in epoch:
            new.append((number, item))
            if old or len(new) >= size:
                yield take(old or new)
        while old:
            yield take(old)
        old = new
    while old:
        yield take(old)


class ShardStream:
    """One of `readers` that together read a split's shards. Each call gives new epochs."""

    def __init__(
        self, job: Job, split: Split, shards: list[int], number: int = 0, readers: int = 1
    ) -> None:
        training = job.is_training(split)
        self._reader = job.reader(split)
        self._shards = shards
        # Other shards have been written again without it.
        self._skips_damage = job.config.is_text and job.config.dataset.damaged == "skip"
        self._size = job.config.batch_size
        self._rng = random.Random(f"{job.data_seed} {number}")
        self._reorders = training and not job.source.sequential
        self._buffer = max(1, job.config.loader.shuffle_buffer // readers) if training else 1

    def batches(self, epochs: int | None) -> SampleBatches:
        with closing(self._epochs(epochs)) as streams:
            numbered = buffer_shuffle(streams, self._buffer, self._rng)
            # An endless stream is one group, so its batches run across epochs.
            for _, run in itertools.groupby(numbered, lambda pair: epochs and pair[0]):
                yield from batched((sample for _, sample in run), self._size)

    def _epochs(self, count: int | None) -> Generator[Iterator[Sample], None, None]:
        for _ in itertools.count() if count is None else range(count):
            shards = self._shards
            order = self._rng.sample(shards, len(shards)) if self._reorders else shards
            with closing(self._reader.stream(order, self._skips_damage)) as stream:
                if (first := next(stream, None)) is None:
                    name = self._reader.split.files[shards[0]]
                    raise WorkloadError(f"The shard {name} has no samples. Remove it.")
                yield itertools.chain([first], stream)


class Prefetcher:
    """Reads ahead in threads, which also `convert` each sample. Each call gives new epochs."""

    def __init__(
        self,
        job: Job,
        split: Split,
        threads: int = 1,
        convert: Callable[[Stored], Stored] | None = None,
    ) -> None:
        self._reader, self._convert = job.reader(split), convert
        self._threads, self._depth = max(1, threads), job.config.loader.batches_ahead
        self._order = SampleOrder(job, split)
        self._latest: SampleBatches | None = None
        self._stream = None
        if job.dataset.layout.sharded and len(split.files):
            self._stream = ShardStream(job, split, list(range(len(split.files))))

    def batches(self, epochs: int | None) -> SampleBatches:
        self._latest = self._batches(epochs)
        return self._latest

    def close(self) -> None:
        """Some libraries drop an iterator without closing it. The garbage collector would then
        join its threads after their source has closed, and hang."""
        if self._latest is not None:
            self._latest.close()

    def _batches(self, epochs: int | None) -> SampleBatches:
        depth = max(self._threads, self._depth)
        if self._stream is None:
            yield from ahead(self._read, self._order.batches(epochs), self._threads, depth)
            return
        with closing(in_background(self._stream.batches(epochs), depth)) as read:
            if self._convert:
                yield from ahead(self._converted, read, self._threads, depth)
            else:
                yield from read

    def _read(self, numbers: list[int]) -> list[Sample]:
        return self._converted([self._reader.sample(number) for number in numbers])

    def _converted(self, samples: list[Sample]) -> list[Sample]:
        if self._convert is None:
            return samples
        for place, sample in enumerate(samples):
            with self._reader.naming(sample):
                samples[place] = sample._replace(content=self._convert(sample.content))
        return samples


@contextmanager
def open_order(job: Job, split: Split) -> Iterator[SampleOrder | Prefetcher]:
    """Batches of sample numbers, or of samples if they can only be read in order from shards."""
    if job.dataset.layout.sharded:
        with closing(Prefetcher(job, split)) as prefetcher:
            yield prefetcher
    else:
        yield SampleOrder(job, split)


class Passes:
    """An iterable that calls a function for each pass over it."""

    def __init__(self, call: Callable[[], Iterator[Any]]) -> None:
        self._call = call

    def __iter__(self) -> Iterator[Any]:
        return self._call()
