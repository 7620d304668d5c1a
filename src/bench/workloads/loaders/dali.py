"""NVIDIA DALI: one pipeline, placed on the CPU or on the GPU with nvJPEG."""

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn, types

from bench.data.index import Split
from bench.workloads.job import Batch, Batches, Job
from bench.workloads.loaders.order import batch_sizes
from bench.workloads.recipe import Recipe

_BILINEAR = {"interp_type": types.INTERP_LINEAR, "antialias": True}


def on_cpu(job: Job, split: Split, epochs: int | None) -> AbstractContextManager[Batches]:
    return _running(job, split, epochs, None, np.from_dlpack)


def on_gpu(job: Job, split: Split, epochs: int | None) -> AbstractContextManager[Batches]:
    from torch.utils.dlpack import from_dlpack

    return _running(job, split, epochs, job.gpu_index, from_dlpack)


@contextmanager
def _running(
    job: Job, split: Split, epochs: int | None, gpu: int | None, borrow: Callable[[Any], Any]
) -> Iterator[Batches]:
    pipeline = define(job, split, epochs, gpu)
    pipeline.build()
    with closing(_batches(pipeline, batch_sizes(job, split, epochs), borrow)) as batches:
        yield batches


def _batches(
    pipeline: Any, sizes: Iterator[int], borrow: Callable[[Any], Any]
) -> Generator[Batch, None, None]:
    for size in sizes:
        # DLPack lends the finished outputs without a copy. On a GPU, DALI reuses a buffer only
        # after the work queued on the borrower's stream.
        images, labels = (borrow(output.as_tensor()) for output in pipeline.run())
        # An epoch's last batch is padded with copies, which are not samples.
        yield images[:size], labels[:size, 0]


def define(job: Job, split: Split, epochs: int | None, gpu: int | None) -> Any:
    recipe = job.recipe(split)
    pipeline = Pipeline(
        batch_size=job.config.batch_size,
        num_threads=max(1, job.workers),
        device_id=gpu,
        seed=job.seed,
        prefetch_queue_depth=job.config.loader.prefetch,
        # The older executor overwrites outputs that are still in use.
        exec_dynamic=True,
    )
    with pipeline:
        encoded, labels = fn.readers.file(
            file_root=split.root,
            files=split.files,
            labels=split.labels,
            pad_last_batch=epochs is not None,
            **(_shuffling(job.seed) if recipe.training else {}),
        )
        transform = _augment if recipe.training else _resize
        images = fn.crop_mirror_normalize(
            transform(encoded, recipe, "cpu" if gpu is None else "mixed"),
            crop=(recipe.size, recipe.size),
            mean=recipe.byte_mean,
            std=recipe.byte_std,
            dtype=types.FLOAT,
            output_layout="CHW",
        )
        pipeline.set_outputs(images, labels if gpu is None else labels.gpu())
    return pipeline


def _shuffling(seed: int) -> dict[str, Any]:
    # Releases without this argument shuffle every run alike, whatever the pipeline's seed.
    if "shuffle_after_epoch_seed" in (fn.readers.file.__doc__ or ""):
        return {"shuffle_after_epoch": True, "shuffle_after_epoch_seed": seed}
    return {"shuffle_after_epoch": True}


def _resize(encoded: Any, recipe: Recipe, decoder: str) -> Any:
    images = fn.decoders.image(encoded, device=decoder, output_type=types.RGB)
    return fn.resize(images, resize_shorter=recipe.shorter_side, **_BILINEAR)


def _augment(encoded: Any, recipe: Recipe, decoder: str) -> Any:
    size = (recipe.size, recipe.size)
    crop = {
        "random_area": recipe.area,
        "random_aspect_ratio": recipe.aspect,
        "num_attempts": recipe.crop_attempts,
    }
    if not recipe.repeats:
        # With nothing before the crop, only the crop need be decoded.
        images = fn.decoders.image_random_crop(
            encoded, device=decoder, output_type=types.RGB, **crop
        )
        return fn.resize(images, size=size, **_BILINEAR)
    images = fn.decoders.image(encoded, device=decoder, output_type=types.RGB)
    for _ in range(recipe.repeats):
        images = fn.flip(
            images,
            horizontal=fn.random.coin_flip(probability=recipe.flip_probability),
            vertical=fn.random.coin_flip(probability=recipe.flip_probability),
        )
        images = fn.rotate(
            images,
            angle=fn.random.uniform(range=(-recipe.degrees, recipe.degrees)),
            interp_type=types.INTERP_NN,
            keep_size=True,
            fill_value=0,
        )
    return fn.random_resized_crop(images, size=size, **crop, **_BILINEAR)
