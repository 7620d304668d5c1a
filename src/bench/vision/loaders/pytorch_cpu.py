"""PyTorch's DataLoader with torchvision's transforms, in worker processes."""

import atexit
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate, get_worker_info
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from bench.core.errors import CannotRunError
from bench.data.formats.codec import Sample
from bench.data.index import Split
from bench.data.sharding import even_shares
from bench.vision.loaders.preprocess import preprocess_for
from bench.workload.batches import Pair, Pairs
from bench.workload.job import Job
from bench.workload.prefetcher import (
    Passes,
    Prefetcher,
    ShardStream,
    batch_sizes,
    open_order,
)


class Images(Dataset[tuple[Tensor, int]]):
    def __init__(self, job: Job, split: Split) -> None:
        self._reader, self._preprocess = job.reader(split), preprocess_for(job, split)

    def __getitem__(self, wanted: int | Sample) -> tuple[Tensor, int]:
        """By its number, or read already from a shard."""
        sample = wanted if isinstance(wanted, Sample) else self._reader.sample(wanted)
        with self._reader.naming(sample):
            return self._preprocess(sample.content), sample.label


class WorkerPasses(Passes, IterableDataset[Any]):
    """Each worker calls the function, and reads its own shards."""


@contextmanager
def batches(job: Job, split: Split, epochs: int | None) -> Iterator[Pairs]:
    with ExitStack() as stack:
        work = _divide_work(job, split, None if epochs is None else 1, stack)
        yield stack.enter_context(through_data_loader(job, epochs, work))


@contextmanager
def through_data_loader(
    job: Job, epochs: int | None, work: dict[str, Any], kind: Any = DataLoader
) -> Iterator[Pairs]:
    """`work` has the arguments that say what one pass holds."""
    passes = _passes(data_loader(job, work, kind), epochs or 1, job.config.batch_size)
    try:
        yield passes
    finally:
        passes.close()  # the workers stop when the loader's last reference goes
        _release_workers()


def _release_workers() -> None:
    """Older versions of PyTorch keep each persistent worker of a pinning loader for an exit
    handler, and its descriptors with it (pytorch 91252). A run may make a loader for each epoch."""
    if handler := getattr(_MultiProcessingDataLoaderIter, "_clean_up_worker", None):
        atexit.unregister(handler)


def data_loader(job: Job, work: dict[str, Any], kind: Any = DataLoader) -> Any:
    return kind(
        **work,
        num_workers=job.workers,
        prefetch_factor=job.config.loader.batches_ahead if job.workers else None,
        persistent_workers=job.workers > 0,
        pin_memory=job.pins_batches,
        # Gives each worker its own seed.
        generator=torch.Generator().manual_seed(job.data_seed),
        # The default from Python 3.14 on would have to pickle the job.
        multiprocessing_context="fork" if job.workers else None,
    )


def _divide_work(job: Job, split: Split, epochs: int | None, stack: ExitStack) -> dict[str, Any]:
    """The DataLoader's arguments that divide one pass among its workers."""
    images = Images(job, split)
    readers = max(1, job.workers)
    shares = None
    if job.dataset.layout.sharded and not job.source.sequential:
        shares = even_shares(split, readers)
    if shares is None:
        # Shards are then read in this process, so that no worker is idle for want of one.
        order = stack.enter_context(open_order(job, split))
        return {"dataset": images, "batch_sampler": Passes(lambda: order.batches(epochs))}
    streams = [ShardStream(job, split, share, n, readers) for n, share in enumerate(shares)]

    def own_batches() -> Iterator[Any]:
        worker = get_worker_info()
        for samples in streams[worker.id if worker else 0].batches(epochs):
            yield default_collate([images[sample] for sample in samples])

    return {"dataset": WorkerPasses(own_batches), "batch_size": None}


def _passes(loader: DataLoader[Any], count: int, size: int) -> Generator[Pair, None, None]:
    for _ in range(count):
        # Workers with shards of their own each end in a short batch, and an epoch has only one.
        short = []
        for inputs, labels in loader:
            if len(labels) == size:
                yield inputs, labels
            else:
                short.append((inputs, labels))
        if len(short) > 1:
            inputs, labels = (torch.cat(parts).split(size) for parts in zip(*short, strict=True))
            short = list(zip(inputs, labels, strict=True))
            if loader.pin_memory:
                short = [(inputs.pin_memory(), labels.pin_memory()) for inputs, labels in short]
        yield from short


@contextmanager
def cached(job: Job, split: Split, epochs: int | None) -> Iterator[Pairs]:
    """One real batch, kept on the device and reused: the speed with a free input pipeline."""
    if epochs and split.count is None:
        raise CannotRunError(
            "loader=cached does not know how long an epoch is. Add dataset.survey=true."
        )
    with closing(Prefetcher(job, split).batches(None)) as stored:
        samples = next(stored)
    images = Images(job, split)
    inputs, labels = (
        x.to(job.device.target) for x in default_collate([images[sample] for sample in samples])
    )
    whole = len(samples)
    yield (
        (inputs, labels) if size == whole else (inputs[:size], labels[:size])
        for size in batch_sizes(job, split, epochs)
    )
