"""torchdata.nodes, as its guide to migrating from a DataLoader has it."""

import gc
import os
import random
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from torch.utils.data import default_collate
from torchdata import nodes

from bench.data.index import Split
from bench.vision.loaders.libraries.shared import PairGenerator, warn_of_threads
from bench.vision.loaders.preprocess import in_one_thread
from bench.vision.loaders.pytorch_cpu import Images
from bench.vision.options import TorchDataKeys
from bench.workload.batches import Pairs
from bench.workload.job import Job
from bench.workload.prefetcher import Passes, SampleOrder
from bench.workload.seeding import seed_generators


@contextmanager
def batches(job: Job, split: Split, epochs: int | None) -> Iterator[Pairs]:
    try:
        with closing(_batches(job, split, epochs)) as made:
            yield made
    finally:
        gc.collect()  # its nodes stop their workers only when they are collected


def _batches(job: Job, split: Split, epochs: int | None) -> PairGenerator:
    keys, images = job.config.loader.keys_as(TorchDataKeys), Images(job, split)
    order, seeds, parent = SampleOrder(job, split), random.Random(job.data_seed), os.getpid()

    def load(task: tuple[list[int], int]) -> Any:
        numbers, seed = task
        if os.getpid() == parent:
            in_one_thread()
        else:  # forked workers would all draw the same numbers
            seed_generators(seed)
        return default_collate([images[number] for number in numbers])

    if keys.method == "thread":
        warn_of_threads(job)
    tasks = Passes(
        lambda: ((batch, seeds.getrandbits(31)) for batch in order.batches(epochs and 1))
    )
    node = nodes.ParallelMapper(
        nodes.IterableWrapper(tasks),
        load,
        job.workers,
        in_order=keys.in_order,
        method=keys.method,
        multiprocessing_context="fork",
    )
    if job.pins_batches:
        node = nodes.PinMemory(node)
    if job.workers:
        node = nodes.Prefetcher(node, job.config.loader.batches_ahead)
    loader = nodes.Loader(node)
    for _ in range(epochs or 1):
        yield from map(tuple, loader)
