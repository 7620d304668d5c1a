"""PyTorch's DataLoader with torchvision's transforms, in worker processes."""

import atexit
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate, get_worker_info
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter
from torchvision.io import ImageReadMode, decode_jpeg
from torchvision.transforms import InterpolationMode, v2

from bench.core.errors import CannotRunError
from bench.core.formats import UnreadableError
from bench.data.formats.codec import Sample
from bench.data.index import Split
from bench.data.sharding import even_shares
from bench.vision.images import JPEG_START, Stored, open_image, pixels_of
from bench.vision.recipe import Recipe, recipe_for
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
    """Each stage runs on the backend that is fastest at it.

    Pillow rotates about ten times faster than tensors do, while byte tensors resize faster than
    Pillow. So an image goes through Pillow only if it is to be rotated.
    """

    def __init__(self, job: Job, split: Split) -> None:
        recipe = recipe_for(job, split)
        self._reader, self._channels = job.reader(split), recipe.channels
        self._channels_first = job.channels_first
        self._augmentations = [
            v2.RandomHorizontalFlip(recipe.flip_probability),
            v2.RandomVerticalFlip(recipe.flip_probability),
            v2.RandomRotation(recipe.degrees, InterpolationMode.NEAREST, fill=0),
        ] * recipe.repeats
        self._crops = _crops(recipe)
        shape = (-1, 1, 1) if job.channels_first else (-1,)
        self._mean = torch.tensor(recipe.byte_mean).view(shape)
        self._std = torch.tensor(recipe.byte_std).view(shape)

    def __getitem__(self, wanted: int | Sample) -> tuple[Tensor, int]:
        """By its number, or read already from a shard."""
        sample = wanted if isinstance(wanted, Sample) else self._reader.sample(wanted)
        with self._reader.naming(sample):
            image = self._decode_and_augment(sample.content)
        for crop in self._crops:
            image = crop(image)
        image = (image if self._channels_first else image.permute(1, 2, 0)).contiguous().float()
        return image.sub_(self._mean).div_(self._std), sample.label

    def _decode_and_augment(self, stored: Stored) -> Any:
        if self._augmentations:
            image = open_image(stored, self._channels, self._reader.ranges)
            for augment in self._augmentations:
                image = augment(image)
            return v2.functional.pil_to_tensor(image)
        if isinstance(stored, bytes) and stored.startswith(JPEG_START) and self._channels == 3:
            encoded = torch.frombuffer(bytearray(stored), dtype=torch.uint8)
            try:
                return decode_jpeg(encoded, ImageReadMode.RGB, apply_exif_orientation=True)
            except RuntimeError as error:
                raise UnreadableError(str(error).rstrip(".")) from None
        pixels = pixels_of(stored, self._channels, self._reader.ranges)
        return torch.from_numpy(pixels.copy()).permute(2, 0, 1)


def _crops(recipe: Recipe) -> list[Callable[[Tensor], Tensor]]:
    size = recipe.size
    if recipe.small:
        steps = [lambda image: v2.functional.resize(image, [size, size])]
        if recipe.padding:
            steps.append(v2.RandomCrop(size, recipe.padding))
            steps.append(v2.RandomHorizontalFlip(recipe.flip_probability))
        return steps
    if recipe.training:
        return [v2.RandomResizedCrop(size, recipe.area, recipe.aspect, antialias=True)]
    return [v2.Resize(recipe.shorter_side), v2.CenterCrop(size)]


class _WorkerBatches(Passes, IterableDataset[Any]):
    """Each worker makes its own batches, from its own shards."""


@contextmanager
def batches(job: Job, split: Split, epochs: int | None) -> Iterator[Pairs]:
    with ExitStack() as stack:
        loader = _data_loader(job, _divide_work(job, split, None if epochs is None else 1, stack))
        stack.callback(_release_workers)
        # The workers stop when the loader's last reference goes, with this frame.
        yield stack.enter_context(closing(_passes(loader, epochs or 1, job.config.batch_size)))


def _release_workers() -> None:
    """Older versions of PyTorch keep each persistent worker of a pinning loader for an exit
    handler, and its descriptors with it (pytorch 91252). A run may make a loader for each epoch."""
    if handler := getattr(_MultiProcessingDataLoaderIter, "_clean_up_worker", None):
        atexit.unregister(handler)


def _data_loader(job: Job, work: dict[str, Any]) -> DataLoader[Any]:
    return DataLoader(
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

    return {"dataset": _WorkerBatches(own_batches), "batch_size": None}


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
