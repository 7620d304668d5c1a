"""What the loader libraries' adapters have in common."""

import dataclasses
from collections.abc import Generator
from typing import Any

import numpy as np
from torch import Tensor

from bench.core.errors import CannotRunError, WorkloadError
from bench.core.formats import UnreadableError
from bench.data.index import Split
from bench.data.reading import Reader
from bench.data.sources.throttled import cannot_slow
from bench.data.storage import Storage
from bench.frameworks.pytorch.handover import pinned
from bench.vision.images import Stored
from bench.vision.loaders.preprocess import in_one_thread, preprocess_for
from bench.workload.batches import Pair
from bench.workload.job import Job

PairGenerator = Generator[Pair, None, None]


class Prepare:
    """From a stored sample to a tensor and a class's number. It can be pickled."""

    def __init__(self, job: Job, split: Split) -> None:
        self._preprocess = preprocess_for(job, split)
        small = dataclasses.replace(split, records=np.zeros(0, np.int64))
        self._label_of = Reader(job.dataset, small, Storage("")).label_of

    def __call__(self, content: Stored, label: Any) -> tuple[Tensor, int]:
        in_one_thread()
        try:
            return self._preprocess(content), self._label_of(label)
        except UnreadableError as error:
            raise WorkloadError(
                f"A sample cannot be used: {error}. `python -m bench data inspect --decode` names "
                "it, and dataset.damaged=skip leaves it out."
            ) from None


def paths_of(job: Job, split: Split) -> list[str]:
    """For a library that can only open local files."""
    if job.source.why_partial:
        raise CannotRunError(cannot_slow(job.source.why_partial))
    return [job.source.path(name) for name in split.files]


def buffer_of_worker(job: Job) -> int:
    return max(1, job.config.loader.shuffle_buffer // max(1, job.workers))


def warn_of_idle_workers(job: Job, split: Split) -> None:
    """For a library that gives each worker whole shards."""
    shards, workers = len(split.files), max(1, job.workers)
    busy = shards / -(-shards // workers)
    if split is job.timed_split and busy < 0.8 * workers:
        job.report.warn(
            "few_shards",
            f"loader={job.config.loader.name} gives each worker whole shards, and {shards} do not "
            f"keep {workers} workers busy. Lower dataset.shard_size.",
        )


def warn_of_threads(job: Job) -> None:
    config = job.config
    if job.workers > 1 and config.trains and config.measure.fixed_work and config.rounds_share_seed:
        job.report.warn(
            "threads_share_seed",
            f"The threads of loader={config.loader.name} draw from one random generator in no "
            "fixed order, so a seed does not repeat the batches. Use a loader with processes.",
        )


def handed_over(job: Job, batches: PairGenerator) -> PairGenerator:
    """In pinned memory if the device wants that, as a DataLoader would give them."""
    return pinned(batches, job.gpu_index) if job.pins_batches else batches
