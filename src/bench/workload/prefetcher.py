"""Batches of stored samples in any format, read in Python: what a loader's own readers cannot."""

import itertools
import random
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

from bench.core.errors import WorkloadError
from bench.data.formats.codec import Sample, Stored
from bench.data.index import Split
from bench.data.work import ahead, in_background
from bench.workload.job import Job
from bench.workload.order import SampleOrder, batched, buffer_shuffle

SampleBatches = Generator[list[Sample], None, None]


class ShardStream:
    """One of `readers` that together read a split's shards. Each call goes on to new epochs."""

    def __init__(
        self, job: Job, split: Split, shards: list[int], number: int = 0, readers: int = 1
    ) -> None:
        training = job.is_training(split)
        self._reader, self._shards, self._size = job.reader(split), shards, job.config.batch_size
        self._rng = random.Random(f"{job.data_seed} {number}")
        self._reorders = training and not job.source.sequential
        self._buffer = max(1, job.config.loader.shuffle_buffer // readers) if training else 1

    def batches(self, epochs: int | None) -> SampleBatches:
        with closing(self._epochs(epochs)) as streams:
            numbered = buffer_shuffle(streams, self._buffer, self._rng)
            for _, run in itertools.groupby(numbered, lambda pair: epochs and pair[0]):
                yield from batched((sample for _, sample in run), self._size)

    def _epochs(self, count: int | None) -> Generator[Iterator[Sample], None, None]:
        for _ in itertools.count() if count is None else range(count):
            shards = self._shards
            order = self._rng.sample(shards, len(shards)) if self._reorders else shards
            with closing(self._reader.stream(order)) as stream:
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
        self._threads, self._depth = max(1, threads), job.config.loader.prefetch
        self._order = SampleOrder(job, split)
        self._latest: SampleBatches | None = None
        shards = list(range(len(split.files))) if job.dataset.layout.sharded else None
        self._stream = ShardStream(job, split, shards) if shards else None

    def batches(self, epochs: int | None) -> SampleBatches:
        self._latest = self._batches(epochs)
        return self._latest

    def close(self) -> None:
        """For a library that drops what it was given. Left to the collector, the threads would
        be waited for after their source has gone, and for ever."""
        if self._latest is not None:
            self._latest.close()

    def _batches(self, epochs: int | None) -> SampleBatches:
        depth = max(self._threads, self._depth)
        if self._stream is None:
            yield from ahead(self._read, self._order.batches(epochs), self._threads, depth)
            return
        with closing(in_background(self._stream.batches(epochs), depth)) as read:
            yield from ahead(self._converted, read, self._threads, depth) if self._convert else read

    def _read(self, numbers: list[int]) -> list[Sample]:
        return self._converted([self._reader.sample(number) for number in numbers])

    def _converted(self, samples: list[Sample]) -> list[Sample]:
        if self._convert is None:
            return samples
        for place, sample in enumerate(samples):
            with self._reader.naming(sample):
                samples[place] = sample._replace(content=self._convert(sample.content))
        return samples
