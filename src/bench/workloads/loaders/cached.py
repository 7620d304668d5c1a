"""One real batch, kept on the device and reused: the speed with a free input pipeline."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch.utils.data import default_collate

from bench.data.index import Split
from bench.workloads.job import Batches, Job
from bench.workloads.loaders.order import SampleOrder, batch_sizes
from bench.workloads.loaders.pytorch_cpu import Images


@contextmanager
def batches(job: Job, split: Split, epochs: int | None) -> Iterator[Batches]:
    images = Images(split, job.recipe(split))
    samples = next(iter(SampleOrder(job, split, endless=True)))
    inputs, labels = (
        x.to(job.device.target) for x in default_collate([images[i] for i in samples])
    )
    whole = len(samples)
    yield (
        (inputs, labels) if size == whole else (inputs[:size], labels[:size])
        for size in batch_sizes(job, split, epochs)
    )
