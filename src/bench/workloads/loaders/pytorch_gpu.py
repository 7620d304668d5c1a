"""torchvision's nvJPEG decoder and the recipe on the GPU, on a stream beside the step's."""

import random
from collections.abc import Generator
from contextlib import AbstractContextManager, closing

import torch
from torch import Tensor
from torchvision.io import ImageReadMode, decode_jpeg

from bench.data.formats.record import Sample
from bench.data.images import Stored, kind_of, pixels_of
from bench.data.index import Split
from bench.data.work import ahead
from bench.workloads.batches import Batch, Batches
from bench.workloads.job import Job
from bench.workloads.loaders.feed import Feed
from bench.workloads.loaders.native import naming_damage
from bench.workloads.loaders.tensor_recipe import sent, transform


def batches(job: Job, split: Split, epochs: int | None) -> AbstractContextManager[Batches]:
    made = batches_on(torch.device("cuda", job.gpu_index), job, split, epochs)
    return closing(naming_damage(job, split, made, RuntimeError))


def batches_on(
    device: torch.device, job: Job, split: Split, epochs: int | None
) -> Generator[Batch, None, None]:
    """The loader itself. It runs on CPU tensors too, so that it can be tested anywhere."""
    recipe, rng = job.recipe(split), random.Random(job.data_seed)
    stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def for_nvjpeg(stored: Stored) -> Stored:
        """A JPEG's bytes, or the pixels of an image that it would refuse or leave sideways."""
        plain = isinstance(stored, bytes) and kind_of(stored) == "jpeg" and recipe.channels == 3
        return stored if plain else pixels_of(stored, recipe.channels).copy()

    def make(samples: list[Sample]) -> Batch:
        inputs = transform(_decode([sample.image for sample in samples], device), recipe, rng)
        if not job.channels_first:
            inputs = inputs.permute(0, 2, 3, 1).contiguous()
        return inputs, sent([sample.label for sample in samples], device, torch.int64)

    def prepare(samples: list[Sample]) -> Batch:
        if stream is None:
            return make(samples)
        with torch.cuda.device(device), torch.cuda.stream(stream):
            batch = make(samples)
            # A batch is handed over finished; a blocking event waits without spinning a core.
            done = torch.cuda.Event(blocking=True)
            done.record()
            done.synchronize()
        return batch

    with (
        closing(Feed(job, split, job.workers, for_nvjpeg).batches(epochs)) as files,
        closing(ahead(prepare, files, 1, job.config.loader.prefetch)) as prepared,
    ):
        for batch in prepared:
            if stream is not None:
                # Else the memory could be reused while the step still reads it.
                for tensor in batch:
                    tensor.record_stream(torch.cuda.current_stream(device))
            yield batch


def _decode(images: list[Stored], device: torch.device) -> list[Tensor]:
    jpegs = [bytearray(image) for image in images if isinstance(image, bytes)]
    encoded = [torch.frombuffer(jpeg, dtype=torch.uint8) for jpeg in jpegs]
    decoded = iter(decode_jpeg(encoded, ImageReadMode.RGB, device=device) if encoded else [])
    return [
        next(decoded) if isinstance(x, bytes) else torch.from_numpy(x).to(device).permute(2, 0, 1)
        for x in images
    ]
