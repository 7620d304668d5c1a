"""Threads fill each batch in place, a few samples at a time."""

import math
import random
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple

import cv2
import numpy as np

from bench.data.formats.codec import Sample
from bench.data.index import Split
from bench.data.work import ahead, spans
from bench.vision.loaders.fast.buffer_pool import Lender
from bench.vision.loaders.fast.decoding import Picture
from bench.vision.loaders.fast.warp import transform
from bench.vision.recipe import recipe_for
from bench.workload.batches import Pair, Pairs, Unfinished
from bench.workload.job import Job
from bench.workload.order import SampleOrder
from bench.workload.prefetcher import Prefetcher

# It does not depend on the workers, so neither do the draws.
_SAMPLES_A_TASK = 4


class _Task(NamedTuple):
    # Of the whole batch: each sample's number, or the sample as read from a shard.
    wanted: Sequence[int | Sample]
    images: np.ndarray
    labels: np.ndarray
    places: range
    seed: int


@contextmanager
def batches(job: Job, split: Split, epochs: int | None) -> Iterator[Pairs]:
    if not job.pins_batches:
        with closing(stream(job, split, epochs, None)) as made:
            yield made
        return
    from bench.frameworks.pytorch.handover import pinned

    # As with the other loaders, the copy to the GPU is left to the step.
    finish = _normaliser(job, split, job.device.target)
    with closing(pinned(_host_batches(job, split, epochs, as_bytes=True), job.gpu_index)) as made:
        yield ((Unfinished(images, finish), labels) for images, labels in made)


def stream(
    job: Job, split: Split, epochs: int | None, device: str | None
) -> Generator[Pair, None, None]:
    """Given a PyTorch device, the images go there as bytes, and are normalised there."""
    with closing(_host_batches(job, split, epochs, as_bytes=bool(device))) as made:
        if not device:
            yield from made
            return
        finish = _normaliser(job, split, device)
        for images, labels in map(as_tensors, made):
            yield finish(images), _moved(labels, device)


def _host_batches(
    job: Job, split: Split, epochs: int | None, as_bytes: bool
) -> Generator[Pair, None, None]:
    # OpenCV's own threads would only get in the way of these.
    cv2.setNumThreads(0)
    recipe, reader, size = recipe_for(job, split), job.reader(split), job.config.batch_size
    lender = Lender(
        (size, recipe.size, recipe.size, recipe.channels), np.uint8 if as_bytes else np.float32
    )
    levels = (np.arange(256).reshape(256, 1, 1) - recipe.byte_mean) / recipe.byte_std
    normalised, seeds = levels.astype(np.float32), random.Random(job.data_seed)

    def tasks(order: Iterator[Sequence[int | Sample]]) -> Iterator[_Task]:
        for wanted in order:
            images, labels = lender.lend()[: len(wanted)], np.empty(len(wanted), np.int64)
            for places in spans(len(wanted), _SAMPLES_A_TASK):
                yield _Task(wanted, images, labels, places, seeds.getrandbits(64))

    def fill(task: _Task) -> _Task:
        rng = random.Random(task.seed)
        for place in task.places:
            which = task.wanted[place]
            sample = which if isinstance(which, Sample) else reader.sample(which)
            with reader.naming(sample):
                image = transform(Picture(sample.content, recipe.channels), recipe, rng)
            if as_bytes:
                task.images[place] = image
            else:
                cv2.LUT(image, normalised, task.images[place])
            task.labels[place] = sample.label
        return task

    threads = max(1, job.workers)
    depth = max(2 * threads, job.config.loader.prefetch * math.ceil(size / _SAMPLES_A_TASK))
    with ExitStack() as stack:
        order: Any = SampleOrder(job, split)
        if job.dataset.layout.sharded:
            order = stack.enter_context(closing(Prefetcher(job, split)))
        for task in stack.enter_context(
            closing(ahead(fill, tasks(order.batches(epochs)), threads, depth))
        ):
            if task.places.stop == len(task.wanted):
                # A view: the memory stays channels-last, as PyTorch's convolutions like it.
                images = task.images.transpose(0, 3, 1, 2) if job.channels_first else task.images
                yield images, task.labels


def as_tensors(batch: Pair) -> Pair:
    import torch

    return torch.from_numpy(batch[0]), torch.from_numpy(batch[1])


def _normaliser(job: Job, split: Split, device: str) -> Callable[[Any], Any]:
    """From a tensor of bytes on the host to normalised images on the device."""
    import torch

    recipe, shape = recipe_for(job, split), (-1, 1, 1) if job.channels_first else (-1,)
    mean = torch.tensor(recipe.byte_mean, device=device).view(shape)
    std = torch.tensor(recipe.byte_std, device=device).view(shape)
    return lambda images: torch.sub(_moved(images, device), mean).div_(std)


def _moved(tensor: Any, device: str) -> Any:
    if not device.startswith("cuda"):
        return tensor.to(device)
    # From memory that is not pinned, the copy would wait for the step before it.
    return tensor.pin_memory().to(device, non_blocking=True)
