"""Which samples make up each batch."""

import itertools
from collections.abc import Iterator

import numpy as np

from bench.data.index import Split
from bench.workloads.job import Job


def epoch_sizes(samples: int, batch_size: int) -> list[int]:
    return [min(batch_size, samples - start) for start in range(0, samples, batch_size)]


def batch_sizes(job: Job, split: Split, epochs: int | None) -> Iterator[int]:
    """Whole epochs end in a short batch; an endless stream has only full ones."""
    if epochs is None:
        return itertools.repeat(job.config.batch_size)
    sizes = epoch_sizes(len(split), job.config.batch_size)
    return itertools.chain.from_iterable(itertools.repeat(sizes, epochs))


class SampleOrder:
    """A batch sampler. Each pass is the next epoch, unless it is endless.

    An endless pass runs on from one epoch into the next, so that a small dataset does not drain
    the pipeline every few batches, as a dataset of real size would not.
    """

    def __init__(self, job: Job, split: Split, endless: bool) -> None:
        self._job, self._split, self._endless = job, split, endless
        self._samples = self._all_epochs()

    def __iter__(self) -> Iterator[list[int]]:
        for size in batch_sizes(self._job, self._split, None if self._endless else 1):
            yield list(itertools.islice(self._samples, size))

    def _all_epochs(self) -> Iterator[int]:
        rng, count = np.random.default_rng(self._job.seed), len(self._split)
        shuffled = self._job.is_training(self._split)
        while True:
            yield from map(int, rng.permutation(count)) if shuffled else range(count)
