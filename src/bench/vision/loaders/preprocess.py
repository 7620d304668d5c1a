"""From a stored image to a tensor, with torchvision or with the user's transform.

`pytorch-cpu` and the loader libraries share this, so that they differ only in what is their own.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchvision.io import ImageReadMode, decode_jpeg
from torchvision.transforms import InterpolationMode, v2

from bench.core.formats import UnreadableError
from bench.data.index import Split
from bench.vision.images import JPEG_START, Stored, open_image, pixels_of
from bench.vision.own_transform import OwnTransform
from bench.vision.recipe import Recipe, recipe_for
from bench.workload.job import Job

Preprocess = Callable[[Stored], Tensor]

_threads = threading.local()


def preprocess_for(job: Job, split: Split) -> Preprocess:
    """It can be pickled. It raises UnreadableError."""
    return (_OwnTransform if job.config.transform.factory else _Recipe)(job, split)


def in_one_thread() -> None:
    """Called by a loader's thread, whose operations would else each start more threads."""
    if not vars(_threads) and threading.current_thread() is not threading.main_thread():
        _threads.is_limited = True
        torch.get_num_threads()  # or the first operation would undo the next line
        torch.set_num_threads(1)


class _Recipe:
    """Each stage runs on the backend that is fastest at it.

    Pillow rotates about ten times faster than tensors do, while byte tensors resize faster than
    Pillow. So an image goes through Pillow only if it is to be rotated.
    """

    def __init__(self, job: Job, split: Split) -> None:
        recipe = recipe_for(job, split)
        self._channels, self._ranges = recipe.channels, job.dataset.ranges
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

    def __call__(self, stored: Stored) -> Tensor:
        image: Tensor = self._decode_and_augment(stored)
        for crop in self._crops:
            image = crop(image)
        image = (image if self._channels_first else image.permute(1, 2, 0)).contiguous().float()
        return image.sub_(self._mean).div_(self._std)

    def _decode_and_augment(self, stored: Stored) -> Any:
        if self._augmentations:
            image = open_image(stored, self._channels, self._ranges)
            for augment in self._augmentations:
                image = augment(image)
            return v2.functional.pil_to_tensor(image)
        if isinstance(stored, bytes) and stored.startswith(JPEG_START) and self._channels == 3:
            encoded = torch.frombuffer(bytearray(stored), dtype=torch.uint8)
            try:
                return decode_jpeg(encoded, ImageReadMode.RGB, apply_exif_orientation=True)
            except RuntimeError as error:
                raise UnreadableError(str(error).rstrip(".")) from None
        pixels = pixels_of(stored, self._channels, self._ranges)
        return torch.from_numpy(pixels.copy()).permute(2, 0, 1)


def _crops(recipe: Recipe) -> list[Callable[[Tensor], Tensor]]:
    size = recipe.size
    if recipe.small:
        steps = [v2.Resize([size, size])]
        if recipe.padding:
            steps.append(v2.RandomCrop(size, recipe.padding))
            steps.append(v2.RandomHorizontalFlip(recipe.flip_probability))
        return steps
    if recipe.training:
        return [v2.RandomResizedCrop(size, recipe.area, recipe.aspect, antialias=True)]
    return [v2.Resize(recipe.shorter_side), v2.CenterCrop(size)]


class _OwnTransform:
    def __init__(self, job: Job, split: Split) -> None:
        self._transform = OwnTransform(job, split)

    def __call__(self, stored: Stored) -> Tensor:
        image = self._transform(stored)
        is_usable = image.flags.writeable and min(image.strides, default=0) >= 0
        return torch.from_numpy(image if is_usable else image.copy())
