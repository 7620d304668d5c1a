"""Which samples make up each batch."""

import itertools
import random
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from bench.data.index import Split
from bench.workload.job import Job

T = TypeVar("T")


def batch_sizes(job: Job, split: Split, epochs: int | None) -> Iterator[int]:
    """Whole epochs end in a short batch; an endless stream has only full ones."""
    full = job.config.batch_size
    if epochs is None:
        return itertools.repeat(full)
    sizes = [min(full, len(split) - start) for start in range(0, len(split), full)]
    return itertools.chain.from_iterable(itertools.repeat(sizes, epochs))


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    items = iter(items)
    while batch := list(itertools.islice(items, size)):
        yield batch


class SampleOrder:
    """Batches of sample numbers. Each call goes on to new epochs.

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
