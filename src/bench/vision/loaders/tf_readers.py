"""Stored samples as a tf.data.Dataset: one epoch, in a new order at each pass."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from bench.data.index import Split
from bench.data.reading import load_arrays
from bench.vision.images import pixels_of
from bench.vision.loaders import native
from bench.workload.job import Job
from bench.workload.prefetcher import SampleBatches

Dataset = tf.data.Dataset


def from_arrays(job: Job, split: Split) -> Any:
    images, labels = load_arrays(job.source, split)
    if images.shape[3] != job.config.dataset.channels:
        images = np.stack([pixels_of(image, job.config.dataset.channels) for image in images])
    return _shuffled(job, split, Dataset.from_tensor_slices((images, labels.astype(np.int64))))


def from_files(job: Job, split: Split, reads: int | None) -> Any:
    names = Dataset.from_tensor_slices((_paths(job, split), split.labels))
    return _shuffled(job, split, names).map(lambda path, y: (tf.io.read_file(path), y), reads)


def from_tfrecords(job: Job, split: Split, reads: int | None) -> Any:
    layout = job.dataset.layout
    numbers = layout.number_keys
    features = {key: tf.io.FixedLenFeature((), tf.int64) for key in numbers}
    features[str(layout.image_key)] = tf.io.FixedLenFeature((), tf.string)

    def parse(record: Any) -> tuple[Any, Any]:
        found = tf.io.parse_single_example(record, features)
        image = found[layout.image_key]
        if layout.format == "tfrecord-raw":
            sides = layout.shape[1:] if layout.shape else [found[key] for key in numbers[:2]]
            shape = [*sides, job.config.dataset.channels]
            image = tf.reshape(tf.io.decode_raw(image, tf.uint8), shape)
        return image, found[layout.label_key] if layout.label_key else tf.zeros((), tf.int64)

    shards = _shuffled(job, split, Dataset.from_tensor_slices(_paths(job, split)))
    compression = "GZIP" if layout.gzip else ""
    return tf.data.TFRecordDataset(shards, compression, num_parallel_reads=reads).map(parse)


def from_feed(job: Job, batches: Callable[[], SampleBatches]) -> Any:
    """Python is called once for a batch's worth."""
    pixels, channels = native.holds_pixels(job), job.config.dataset.channels

    def columns() -> Iterator[tuple[Any, ...]]:
        for samples in batches():
            images: list[Any] = [sample.image for sample in samples]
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


def _paths(job: Job, split: Split) -> Any:
    return tf.constant([os.fsencode(job.source.path(name)) for name in split.files])


def _shuffled(job: Job, split: Split, items: Any) -> Any:
    return items.shuffle(len(items), job.data_seed) if job.is_training(split) else items
