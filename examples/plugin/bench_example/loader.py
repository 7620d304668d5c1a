"""`loader=echo`: data echoing, which delivers each batch several times to hide a slow pipeline."""

import io
import itertools
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from PIL import Image

from bench.plugins import Job, Split
from bench_example import EchoKeys

Pair = tuple[np.ndarray, np.ndarray]


@contextmanager
def batches(job: Job, split: Split, epochs: int | None) -> Iterator[Iterator[Pair]]:
    with closing(_batches(job, split, epochs)) as made:
        yield made


def _batches(job: Job, split: Split, epochs: int | None) -> Generator[Pair, None, None]:
    keys = job.config.loader.keys_as(EchoKeys)
    reader = job.reader(split)
    for _ in itertools.count() if epochs is None else range(epochs):
        with closing(reader.everything()) as samples:
            while batch := list(itertools.islice(samples, job.config.batch_size)):
                images = np.stack([_decode(sample.content, job, keys) for sample in batch])
                if job.channels_first:
                    images = images.transpose(0, 3, 1, 2)
                labels = np.array([sample.label for sample in batch])
                yield from itertools.repeat((images, labels), keys.echoes)


def _decode(content: Any, job: Job, keys: EchoKeys) -> np.ndarray:
    image: Image.Image
    if isinstance(content, bytes):
        image = Image.open(io.BytesIO(content))
    else:
        image = Image.fromarray(content[..., 0] if content.shape[2] == 1 else content)
    size = job.config.image_size
    image = image.convert("RGB").resize((size, size), Image.Resampling[keys.resample.upper()])
    return np.asarray(image, np.float32) / 255
