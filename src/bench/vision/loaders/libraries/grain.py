"""Grain, whose workers are spawned, so that all they are given must be pickled."""

import functools
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import grain
import numpy as np
import torch

from bench.data.formats.tfrecord import parse_example
from bench.data.index import Layout, Split
from bench.vision.loaders.libraries.shared import Prepare, handed_over, paths_of, warn_of_threads
from bench.vision.options import GrainKeys
from bench.workload.batches import Pair, Pairs
from bench.workload.job import Job
from bench.workload.seeding import seed_generators


@contextmanager
def batches(job: Job, split: Split, epochs: int | None) -> Iterator[Pairs]:
    keys, size = job.config.loader.keys_as(GrainKeys), job.config.batch_size
    ahead = job.config.loader.batches_ahead
    records = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(paths_of(job, split)))
    if job.is_training(split):
        records = records.shuffle(job.data_seed)
    if epochs:
        batched = records.batch(size, batch_fn=list).repeat(epochs)
    else:
        batched = records.repeat().batch(size, batch_fn=list)
    prepare = functools.partial(_prepare, Prepare(job, split), job.dataset.layout_of(split))
    if keys.processes:
        reading = grain.ReadOptions(keys.read_threads, keys.read_threads)
        workers = grain.MultiprocessingOptions(job.workers, ahead)
        start = functools.partial(_start_worker, job.data_seed) if job.workers else None
        dataset = batched.to_iter_dataset(reading).map(prepare).mp_prefetch(workers, start)
    else:
        warn_of_threads(job)
        threads = grain.ReadOptions(job.workers, job.workers * ahead)
        dataset = batched.map(prepare).to_iter_dataset(threads)
    with closing(iter(dataset)) as made:
        tensors = ((torch.from_numpy(inputs), torch.from_numpy(labels)) for inputs, labels in made)
        with closing(handed_over(job, tensors)) as handed:
            yield handed


def _start_worker(seed: int, number: int, count: int) -> None:
    torch.set_num_threads(1)
    seed_generators((seed + number) % 2**32)


def _prepare(prepare: Prepare, layout: Layout, records: list[Any]) -> Pair:
    """As arrays, which it passes between processes in shared memory."""
    images, labels = zip(*(prepare(*parse_example(r, layout)) for r in records), strict=True)
    return torch.stack(images).numpy(), np.array(labels, np.int64)
