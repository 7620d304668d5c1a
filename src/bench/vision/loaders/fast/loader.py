"""Threads fill each batch in place, each its own part of it."""

import collections
import math
import random
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from bench.data.formats.codec import Sample
from bench.data.index import Split
from bench.data.work import ahead, spans
from bench.vision.loaders.fast.filling import SAMPLES_A_SEED, Task, filler_for
from bench.vision.recipe import recipe_for
from bench.workload.batches import Pair, Pairs, Unfinished
from bench.workload.job import Job
from bench.workload.prefetcher import open_order

# A thread holds all the files of its task at once.
_MOST_SAMPLES_A_TASK = 32
# As TensorFlow needs it, to take a batch without a copy.
_ALIGNMENT = 64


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
    recipe, filler = recipe_for(job, split), filler_for(job, split, epochs, as_bytes)
    size, threads = job.config.batch_size, max(1, job.workers)
    shape = (size, recipe.size, recipe.size, recipe.channels)
    pool = BufferPool(shape, np.uint8 if as_bytes else np.float32)
    task_size = SAMPLES_A_SEED * math.ceil(size / threads / SAMPLES_A_SEED)
    task_size = min(task_size, _MOST_SAMPLES_A_TASK)
    rng = random.Random(job.data_seed)

    def tasks(order: Iterator[Sequence[int | Sample]]) -> Iterator[Task]:
        for wanted in order:
            images, labels = pool.take()[: len(wanted)], np.empty(len(wanted), np.int64)
            for places in spans(len(wanted), task_size):
                seeds = [rng.getrandbits(64) for _ in places[::SAMPLES_A_SEED]]
                yield Task(wanted, images, labels, places, seeds)

    depth = max(2 * threads, job.config.loader.batches_ahead * math.ceil(size / task_size))
    try:
        with (
            open_order(job, split) as order,
            closing(ahead(filler.fill, tasks(order.batches(epochs)), threads, depth)) as filled,
        ):
            for task in filled:
                if task.places.stop < len(task.wanted):
                    continue
                # A view: the memory stays channels-last, as PyTorch's convolutions like it.
                images = task.images.transpose(0, 3, 1, 2) if job.channels_first else task.images
                yield images, task.labels
    finally:
        filler.finish()


def as_tensors(batch: Pair) -> Pair:
    import torch

    return torch.from_numpy(batch[0]), torch.from_numpy(batch[1])


def _normaliser(job: Job, split: Split, device: str) -> Callable[[Any], Any]:
    """From a tensor of bytes on the host to normalised images on the device."""
    import torch

    recipe = recipe_for(job, split)
    shape = (-1, 1, 1) if job.channels_first else (-1,)
    mean = torch.tensor(recipe.byte_mean, device=device).view(shape)
    std = torch.tensor(recipe.byte_std, device=device).view(shape)
    return lambda images: torch.sub(_moved(images, device), mean).div_(std)


def _moved(tensor: Any, device: str) -> Any:
    if not device.startswith("cuda"):
        return tensor.to(device)
    # From memory that is not pinned, the copy would wait for the step before it.
    return tensor.pin_memory().to(device, non_blocking=True)


class _Buffer:
    """Every view of an array from the pool, and every tensor made from one, keeps this alive."""

    def __init__(self, memory: np.ndarray) -> None:
        self.memory, self.__array_interface__ = memory, memory.__array_interface__


class BufferPool:
    """Reuses a batch's memory once nothing refers to it. New memory costs a fault a page."""

    def __init__(self, shape: tuple[int, ...], kind: Any) -> None:
        self._shape, self._kind = shape, np.dtype(kind)
        self._free: collections.deque[np.ndarray] = collections.deque(maxlen=2)

    def take(self) -> np.ndarray:
        if self._free:
            memory = self._free.pop()
        else:
            size = int(np.prod(self._shape)) * self._kind.itemsize
            room = np.empty(size + _ALIGNMENT, np.uint8)
            start = -room.ctypes.data % _ALIGNMENT
            memory = room[start : start + size].view(self._kind).reshape(self._shape)
        buffer = _Buffer(memory)
        weakref.finalize(buffer, self._free.append, memory)
        return np.asarray(buffer)
