"""tf.data: read, cache, shuffle, decode and augment in parallel, batch, prefetch."""

import os
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import numpy as np
import tensorflow as tf

from bench.core.errors import CannotRunError, WorkloadError
from bench.data.index import Split
from bench.frameworks.tensorflow import runtime
from bench.vision.images import pixels_of
from bench.vision.loaders import native, tf_recipe
from bench.vision.options import TfDataKeys
from bench.vision.recipe import recipe_for
from bench.workload.batches import Pair, Pairs
from bench.workload.job import Job
from bench.workload.prefetcher import Prefetcher, SampleBatches

Dataset = tf.data.Dataset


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
        made = _delivered(job, dataset, stored)
        made = native.naming_damage(job, split, made, tf.errors.OpError)
        if job.pins_batches and not settings.prefetch_to_gpu:
            from bench.frameworks.pytorch.handover import pinned

            # A thread would prefetch, which prefetch_size=0 is to turn off.
            made = pinned(made, job.gpu_index, in_thread=settings.prefetch_size != 0)
        yield stack.enter_context(closing(made))


class _Stored:
    """The pipeline up to the decoder."""

    def __init__(self, job: Job, split: Split) -> None:
        self._job, self._split = job, split
        self._running: list[SampleBatches] = []
        # TensorFlow would wrap it in a page of its own.
        self.error: WorkloadError | None = None

    def dataset(self, endless: bool) -> Any:
        job, split = self._job, self._split
        layout, settings = job.dataset.layout, _keys(job)
        buffered = caches = settings.cache in ("memory", "disk")
        reads = _threads(job, settings.parallel_reads)
        skip_reason = native.why_not_its_labels(job, split)
        if layout.format not in _NATIVE_READERS:
            skip_reason = native.no_reader("TensorFlow", layout)
        if layout.option.in_memory:
            stored = _from_arrays(job, split)
        elif native.reads_natively(job, native.UPRIGHT, skip_reason):
            stored = _NATIVE_READERS[layout.format](job, split, reads)
            buffered = caches or layout.sharded
        else:
            threads = job.workers if reads == tf.data.AUTOTUNE else reads or 1
            prefetcher = Prefetcher(job, split, threads, native.converter(job, native.UPRIGHT))
            if layout.sharded and settings.parallel_reads is not None:
                message = "loader.parallel_reads has no effect: Python reads one shard at a time."
                job.report.warn("python_reader", message)
            epochs = None if endless and not caches else 1
            stored = _from_python(job, lambda: self._read_in_python(prefetcher, epochs))
        if caches:
            on_disk = settings.cache == "disk"
            stored = stored.cache(f"{tempfile.mkdtemp(dir=job.scratch)}/cache" if on_disk else "")
        if buffered and job.is_training(split):
            stored = stored.shuffle(job.config.loader.shuffle_buffer, job.data_seed)
        return stored.repeat() if endless else stored

    def _read_in_python(self, prefetcher: Prefetcher, epochs: int | None) -> SampleBatches:
        self._running[:] = [prefetcher.batches(epochs)]
        try:
            yield from self._running[0]
        except WorkloadError as error:
            self.error = error
            raise

    def close(self) -> None:
        for batches in self._running:
            with suppress(ValueError):  # a thread of TensorFlow's is still in it
                batches.close()


def _pipeline(job: Job, split: Split, stored: Any, epochs: int | None) -> Any:
    prefetch = job.config.loader.batches_ahead
    settings = _keys(job)
    recipe = recipe_for(job, split)
    size = job.config.batch_size
    only_jpegs = job.dataset.only_has(frozenset({"jpeg", "jpeg+cmyk"}))

    def transform(sample: tuple[Any, Any], number: Any) -> tuple[Any, Any]:
        # Stateless draws are the same whichever thread makes them.
        image, label = sample
        return tf_recipe.transform(image, [number, job.data_seed], recipe, only_jpegs), label

    if settings.prefetch_first:
        stored = stored.prefetch(size * prefetch)
    numbers = tf.data.Dataset.random(job.data_seed, rerandomize_each_iteration=True)
    dataset = tf.data.Dataset.zip(stored, numbers)
    dataset = dataset.map(transform, _threads(job, settings.parallel_calls)).batch(size)
    if epochs:
        dataset = dataset.repeat(epochs)
    depth = prefetch if settings.prefetch_size is None else settings.prefetch_size
    if depth:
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


def _delivered(job: Job, dataset: Any, stored: _Stored) -> Generator[Pair, None, None]:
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


def _from_arrays(job: Job, split: Split) -> Any:
    images, labels = job.dataset.layout.codec.load_split(job.source, split)
    if images.shape[3] != job.config.dataset.channels:
        images = np.stack([pixels_of(image, job.config.dataset.channels) for image in images])
    return _shuffled(job, split, Dataset.from_tensor_slices((images, labels.astype(np.int64))))


def _from_files(job: Job, split: Split, reads: int | None) -> Any:
    names = Dataset.from_tensor_slices((_paths(job, split), split.labels))
    return _shuffled(job, split, names).map(lambda path, y: (tf.io.read_file(path), y), reads)


def _from_tfrecords(job: Job, split: Split, reads: int | None) -> Any:
    layout = job.dataset.layout_of(split)
    numbers = layout.number_keys
    features = {key: tf.io.FixedLenFeature((), tf.int64) for key in numbers}
    features[str(layout.image_key)] = tf.io.FixedLenFeature((), tf.string)

    def parse(record: Any) -> tuple[Any, Any]:
        found = tf.io.parse_single_example(record, features)
        image = found[layout.image_key]
        if layout.option.decoded:
            sides = layout.shape[1:] if layout.shape else [found[key] for key in numbers[:2]]
            shape = [*sides, job.config.dataset.channels]
            image = tf.reshape(tf.io.decode_raw(image, tf.uint8), shape)
        return image, found[layout.label_key] if layout.label_key else tf.zeros((), tf.int64)

    shards = _shuffled(job, split, Dataset.from_tensor_slices(_paths(job, split)))
    compression = "GZIP" if layout.gzip else ""
    return tf.data.TFRecordDataset(shards, compression, num_parallel_reads=reads).map(parse)


def _from_python(job: Job, batches: Callable[[], SampleBatches]) -> Any:
    """Python is called once for a batch's worth."""
    pixels = job.dataset.layout.option.decoded
    channels = job.config.dataset.channels

    def columns() -> Iterator[tuple[Any, ...]]:
        for samples in batches():
            images: list[Any] = [sample.content for sample in samples]
            labels = [sample.label for sample in samples]
            shapes = [image.shape if pixels else (0, 0, 0) for image in images]
            yield np.array([bytes(image) for image in images], object), shapes, labels

    def sample(image: Any, shape: Any, label: Any) -> tuple[Any, Any]:
        if pixels:
            image = tf.reshape(tf.io.decode_raw(image, tf.uint8), [shape[0], shape[1], channels])
        return image, label

    kinds = [((None,), tf.string), ((None, 3), tf.int32), ((None,), tf.int64)]
    signature = tuple(tf.TensorSpec(*kind) for kind in kinds)
    return Dataset.from_generator(columns, output_signature=signature).unbatch().map(sample)


# By format. Each gives one epoch of stored samples, in a new order at each pass.
_NATIVE_READERS = {
    "files": _from_files,
    "tfrecord": _from_tfrecords,
    "tfrecord-raw": _from_tfrecords,
}


def _paths(job: Job, split: Split) -> Any:
    return tf.constant([os.fsencode(job.source.path(name)) for name in split.files])


def _shuffled(job: Job, split: Split, items: Any) -> Any:
    return items.shuffle(len(items), job.data_seed) if job.is_training(split) else items
