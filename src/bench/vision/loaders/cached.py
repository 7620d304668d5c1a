"""One real batch, kept on the device and reused: the speed with a free input pipeline."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from torch.utils.data import default_collate

from bench.core.errors import CannotRunError
from bench.data.index import Split
from bench.vision.loaders.pytorch_cpu import Images
from bench.workload.batches import Pairs
from bench.workload.job import Job
from bench.workload.order import batch_sizes
from bench.workload.prefetcher import Prefetcher


@contextmanager
def batches(job: Job, split: Split, epochs: int | None) -> Iterator[Pairs]:
    if epochs and split.count is None:
        raise CannotRunError(
            "loader=cached does not know how long an epoch is. Add dataset.survey=true."
        )
    with closing(Prefetcher(job, split).batches(None)) as feed:
        samples, images = next(feed), Images(job, split)
    inputs, labels = (
        x.to(job.device.target) for x in default_collate([images[sample] for sample in samples])
    )
    whole = len(samples)
    yield (
        (inputs, labels) if size == whole else (inputs[:size], labels[:size])
        for size in batch_sizes(job, split, epochs)
    )
