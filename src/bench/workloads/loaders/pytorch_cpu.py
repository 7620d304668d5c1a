"""PyTorch's DataLoader with torchvision's transforms, in worker processes."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision.io import ImageReadMode, decode_jpeg
from torchvision.transforms import InterpolationMode, v2

from bench.data.index import Split
from bench.workloads.job import Batch, Batches, Job
from bench.workloads.loaders.decode import JPEG_MAGIC, naming, open_rgb
from bench.workloads.loaders.order import SampleOrder
from bench.workloads.recipe import Recipe


class Images(Dataset[tuple[Tensor, int]]):
    """Each stage runs on the backend that is fastest at it.

    Pillow rotates about ten times faster than tensors do, while byte tensors resize faster than
    Pillow. So an image goes through Pillow only if it is to be rotated.
    """

    def __init__(self, split: Split, recipe: Recipe) -> None:
        self._split = split
        self._turns = [
            v2.RandomHorizontalFlip(recipe.flip_probability),
            v2.RandomVerticalFlip(recipe.flip_probability),
            v2.RandomRotation(recipe.degrees, InterpolationMode.NEAREST, fill=0),
        ] * recipe.repeats
        self._crop = (
            v2.RandomResizedCrop(recipe.size, recipe.area, recipe.aspect, antialias=True)
            if recipe.training
            else v2.Compose([v2.Resize(recipe.shorter_side), v2.CenterCrop(recipe.size)])
        )
        self._mean = torch.tensor(recipe.byte_mean).view(3, 1, 1)
        self._std = torch.tensor(recipe.byte_std).view(3, 1, 1)

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, sample: int) -> tuple[Tensor, int]:
        path = self._split.path(sample)
        with naming(path):
            pixels = self._decode_and_turn(Path(path).read_bytes())
        image = self._crop(pixels).contiguous().float()
        return image.sub_(self._mean).div_(self._std), self._split.labels[sample]

    def _decode_and_turn(self, content: bytes) -> Any:
        if not self._turns and content.startswith(JPEG_MAGIC):
            encoded = torch.frombuffer(bytearray(content), dtype=torch.uint8)
            return decode_jpeg(encoded, ImageReadMode.RGB, apply_exif_orientation=True)
        image = open_rgb(content)
        for turn in self._turns:
            image = turn(image)
        return v2.functional.pil_to_tensor(image)


@contextmanager
def batches(job: Job, split: Split, epochs: int | None) -> Iterator[Batches]:
    loader = DataLoader(
        Images(split, job.recipe(split)),
        batch_sampler=SampleOrder(job, split, endless=epochs is None),
        num_workers=job.workers,
        prefetch_factor=job.config.loader.prefetch if job.workers else None,
        persistent_workers=job.workers > 0,
        pin_memory=job.device.kind == "cuda",
        # Gives each worker its own seed.
        generator=torch.Generator().manual_seed(job.seed),
    )
    # The workers stop when the loader's last reference goes, with this frame.
    with closing(_passes(loader, epochs or 1)) as passes:
        yield passes


def _passes(loader: DataLoader[Any], count: int) -> Generator[Batch, None, None]:
    for _ in range(count):
        yield from map(tuple, loader)
