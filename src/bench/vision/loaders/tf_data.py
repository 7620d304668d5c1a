"""tf.data: read, cache, shuffle, decode and augment in parallel, batch, prefetch."""

import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import numpy as np
import tensorflow as tf

from bench.core.errors import CannotRunError, WorkloadError
from bench.data.index import Split
from bench.frameworks.tensorflow import runtime
from bench.vision.loaders import native, tf_readers, tf_recipe
from bench.vision.options import TfDataKeys
from bench.vision.recipe import recipe_for
from bench.workload.batches import Pair, Pairs
from bench.workload.job import Job
from bench.workload.prefetcher import Prefetcher, SampleBatches


@contextmanager
def batches(job: Job, split: Split, epochs: int | None) -> Iterator[Pairs]:
    settings = _keys(job)
    if job.config.restarts_loader and settings.cache in ("memory", "disk"):
        job.report.warn(
            "cache_unused",
            "Each epoch starts a new loader here, so loader.cache is filled and never read. "
            "Leave it out, or time plain epochs.",
        )
    if settings.prefetch_to_gpu and job.device.kind != "cuda":
        raise CannotRunError("loader.prefetch_to_gpu=true needs a GPU to step on. Use device=cuda.")
    runtime.start(job)
    stored = _Stored(job, split)
    with ExitStack() as stack:
        stack.callback(stored.close)
        with tf.device("/CPU:0"):
            dataset = _pipeline(job, split, stored.dataset(epochs is None), epochs)
        handed = _handed_over(job, dataset, stored)
        handed = native.naming_damage(job, split, handed, tf.errors.OpError)
        if job.pins_batches and not settings.prefetch_to_gpu:
            from bench.frameworks.pytorch.handover import pinned

            # A thread would prefetch, which prefetch_size=0 is to turn off.
            handed = pinned(handed, job.gpu_index, in_thread=settings.prefetch_size != 0)
        yield stack.enter_context(closing(handed))


class _Stored:
    """The pipeline up to the decoder."""

    def __init__(self, job: Job, split: Split) -> None:
        self._job, self._split = job, split
        self._feeds: list[SampleBatches] = []
        # TensorFlow would wrap it in a page of its own.
        self.error: WorkloadError | None = None

    def dataset(self, endless: bool) -> Any:
        job, split, settings = self._job, self._split, _keys(self._job)
        format, caches = job.dataset.layout.format, settings.cache in ("memory", "disk")
        reads, buffered = _threads(job, settings.parallel_reads), caches
        skip_reason = "TensorFlow has no reader for tar files" if format == "webdataset" else None
        if format == "memory":
            stored = tf_readers.from_arrays(job, split)
        elif not native.reads_natively(job, native.UPRIGHT, skip_reason):
            threads = job.workers if reads == tf.data.AUTOTUNE else reads or 1
            feed = Prefetcher(job, split, threads, native.converter(job, native.UPRIGHT))
            if job.dataset.layout.sharded and settings.parallel_reads is not None:
                message = "loader.parallel_reads has no effect: Python reads one shard at a time."
                job.report.warn("python_reader", message)
            epochs = None if endless and not caches else 1
            stored = tf_readers.from_feed(job, lambda: self._fed(feed, epochs))
        elif format == "files":
            stored = tf_readers.from_files(job, split, reads)
        else:
            stored, buffered = tf_readers.from_tfrecords(job, split, reads), True
        if caches:
            on_disk = settings.cache == "disk"
            stored = stored.cache(f"{tempfile.mkdtemp(dir=job.scratch)}/cache" if on_disk else "")
        if buffered and job.is_training(split):
            stored = stored.shuffle(job.config.loader.shuffle_buffer, job.data_seed)
        return stored.repeat() if endless else stored

    def _fed(self, feed: Prefetcher, epochs: int | None) -> SampleBatches:
        self._feeds[:] = [feed.batches(epochs)]
        try:
            yield from self._feeds[0]
        except WorkloadError as error:
            self.error = error
            raise

    def close(self) -> None:
        for feed in self._feeds:
            with suppress(ValueError):  # a thread of TensorFlow's is still in it
                feed.close()


def _pipeline(job: Job, split: Split, stored: Any, epochs: int | None) -> Any:
    prefetch = job.config.loader.prefetch
    settings, recipe, size = _keys(job), recipe_for(job, split), job.config.batch_size
    only_jpegs = job.dataset.only_has(frozenset({"jpeg", "jpeg+cmyk"}))

    def transform(sample: tuple[Any, Any], number: Any) -> tuple[Any, Any]:
        # Stateless draws are the same whichever thread makes them.
        return tf_recipe.transform(sample[0], [number, job.data_seed], recipe, only_jpegs), sample[
            1
        ]

    if settings.prefetch_first:
        stored = stored.prefetch(size * prefetch)
    numbers = tf.data.Dataset.random(job.data_seed, rerandomize_each_iteration=True)
    dataset = tf.data.Dataset.zip(stored, numbers)
    dataset = dataset.map(transform, _threads(job, settings.parallel_calls)).batch(size)
    if epochs:
        dataset = dataset.repeat(epochs)
    if depth := prefetch if settings.prefetch_size is None else settings.prefetch_size:
        dataset = dataset.prefetch(depth)
    options = tf.data.Options()
    # Or it would add a prefetch that was not asked for.
    options.experimental_optimization.inject_prefetch = False
    if settings.private_threads:
        options.threading.private_threadpool_size = settings.private_threads
    dataset = dataset.with_options(options)
    if settings.prefetch_to_gpu:
        return dataset.apply(tf.data.experimental.prefetch_to_device(runtime.GPU, depth or 1))
    return dataset


def _keys(job: Job) -> TfDataKeys:
    return job.config.loader.keys_as(TfDataKeys)


def _threads(job: Job, setting: int | None) -> int | None:
    return (job.workers if setting is None else setting) or None


def _handed_over(job: Job, dataset: Any, stored: _Stored) -> Generator[Pair, None, None]:
    on_gpu = _keys(job).prefetch_to_gpu
    try:
        for images, labels in dataset:
            if not job.channels_first:
                yield images, labels
            elif on_gpu:
                from bench.frameworks.pytorch.handover import borrowed

                yield borrowed(images).permute(0, 3, 1, 2), borrowed(labels)
            else:
                # A view: the memory stays channels-last, as PyTorch's convolutions like it.
                yield np.from_dlpack(images).transpose(0, 3, 1, 2), labels.numpy()
    except tf.errors.OpError as error:
        raise stored.error or error from None
