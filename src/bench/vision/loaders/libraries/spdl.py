"""An SPDL pipeline, with threads for reading and threads for decoding.

Its items are batches, as in SPDL's own image benchmark. Single samples would halve its speed.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from typing import Any

from spdl.pipeline import PipelineBuilder
from torch.utils.data import default_collate

from bench.data.formats.codec import Sample
from bench.data.index import Split
from bench.vision.loaders.libraries.shared import PairGenerator, handed_over, warn_of_threads
from bench.vision.loaders.preprocess import in_one_thread
from bench.vision.loaders.pytorch_cpu import Images
from bench.vision.options import SpdlKeys
from bench.workload.batches import Pairs
from bench.workload.job import Job
from bench.workload.prefetcher import SampleOrder


def batches(job: Job, split: Split, epochs: int | None) -> AbstractContextManager[Pairs]:
    warn_of_threads(job)
    return closing(handed_over(job, _batches(job, split, epochs)))


def _batches(job: Job, split: Split, epochs: int | None) -> PairGenerator:
    keys, images = job.config.loader.keys_as(SpdlKeys), Images(job, split)
    order, reader, threads = SampleOrder(job, split), job.reader(split), max(1, job.workers)
    output_order = "input" if keys.in_order else "completion"
    errors: list[Exception] = []

    def read(numbers: list[int]) -> list[Sample]:
        return [reader.sample(number) for number in numbers]

    def decode(samples: list[Sample]) -> Any:
        return default_collate([images[sample] for sample in samples])

    def stage(work: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """SPDL would log an error and go on without the batch."""

        def noting_errors(item: Any) -> Any:
            in_one_thread()
            try:
                return work(item)
            except Exception as error:
                errors.append(error)
                raise

        return noting_errors

    with ThreadPoolExecutor(keys.read_threads) as readers:
        reading = {"concurrency": keys.read_threads, "executor": readers}
        for _ in range(epochs or 1):
            pipeline = (
                PipelineBuilder()
                .add_source(order.batches(epochs and 1))
                .pipe(stage(read), output_order=output_order, **reading)
                .pipe(stage(decode), concurrency=threads, output_order=output_order)
                .add_sink(max(2, job.queue_depth))
                .build(num_threads=threads, max_failures=0)
            )
            try:
                with pipeline.auto_stop():
                    yield from map(tuple, pipeline)
            finally:
                if errors:
                    raise errors[0]
