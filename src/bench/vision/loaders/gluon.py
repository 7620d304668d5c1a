"""Gluon's DataLoader in worker processes. Pillow does the recipe, which Gluon's transforms cannot:
they resize without antialiasing, and rotate only bilinearly."""

import os
import random
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from mxnet.gluon.data import DataLoader

from bench.core.events import Reporting
from bench.data.formats.codec import Sample
from bench.data.index import Split
from bench.host.memory import lacks_shared_memory
from bench.host.processes import describe_exit
from bench.vision.images import open_image
from bench.vision.loaders.pillow_recipe import transform
from bench.vision.own_transform import OwnTransform
from bench.vision.recipe import recipe_for
from bench.workload.batches import Pair, Pairs, lost_worker
from bench.workload.job import Job
from bench.workload.prefetcher import Passes, open_order

# A sample's number, or the sample as read from a shard, and the seed of its draws.
Wanted = tuple[int | Sample, int]


class _Images:
    def __init__(self, job: Job, split: Split) -> None:
        self._reader, self._recipe = job.reader(split), recipe_for(job, split)
        self._channels_first = job.channels_first
        self._own_transform = OwnTransform(job, split) if job.config.transform.factory else None
        self._mean = np.array(self._recipe.byte_mean, np.float32)
        self._std = np.array(self._recipe.byte_std, np.float32)

    def __getitem__(self, wanted: Wanted) -> tuple[Any, int]:
        which, seed = wanted
        sample = which if isinstance(which, Sample) else self._reader.sample(which)
        with self._reader.naming(sample):
            if self._own_transform:
                random.seed(seed)
                np.random.seed(seed % 2**32)
                return self._own_transform(sample.content), sample.label
            image = open_image(sample.content, self._recipe.channels, self._reader.ranges)
        image = transform(image, self._recipe, random.Random(seed))
        pixels = (np.atleast_3d(np.array(image, np.float32)) - self._mean) / self._std
        return pixels.transpose(2, 0, 1) if self._channels_first else pixels, sample.label


@contextmanager
def batches(job: Job, split: Split, epochs: int | None) -> Iterator[Pairs]:
    rng = random.Random(job.data_seed)

    def one_pass() -> Iterator[list[Wanted]]:
        # With its own seed, a sample is the same whichever worker takes it.
        for batch in order.batches(None if epochs is None else 1):
            yield [(which, rng.getrandbits(64)) for which in batch]

    with open_order(job, split) as order:
        loader = DataLoader(
            _Images(job, split),
            batch_sampler=Passes(one_pass),
            num_workers=job.workers,
            prefetch=job.workers * job.config.loader.batches_ahead,
            timeout=job.config.timeout,
        )
        if job.workers:
            _fail_if_a_worker_dies(loader._worker_pool, job.report)
        # The workers stop when the loader's last reference goes, with this frame.
        passes = (_for_framework(job, batch) for _ in range(epochs or 1) for batch in loader)
        with closing(passes):
            yield passes


def _fail_if_a_worker_dies(pool: Any, report: Reporting) -> None:
    """Gluon's pool would replace a dead worker, and wait for its batch until the timeout.

    The trial must end before that fork, which can block every thread if MXNet is in a step.
    """
    replacer, workers = pool._worker_handler, list(pool._pool)

    def before_fork() -> None:
        if threading.current_thread() is replacer:
            code = next(filter(None, (worker.exitcode for worker in workers)), 0)
            is_bus_error = code == -signal.SIGBUS
            report.fail(lacks_shared_memory() if is_bus_error else lost_worker(describe_exit(code)))

    os.register_at_fork(before=before_fork)


def _for_framework(job: Job, batch: Any) -> Pair:
    images, labels = batch
    if job.config.has_model and job.config.framework.name != "mxnet":
        return images.asnumpy(), labels.asnumpy()
    return images, labels
