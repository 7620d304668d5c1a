"""NVIDIA DALI: one pipeline, placed on the CPU or on the GPU with nvJPEG."""

import collections
import functools
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, __cuda_version__, fn, tfrecord, types

from bench.core.errors import CannotRunError
from bench.data.formats.webdataset import label_in
from bench.data.index import Integers, Split
from bench.host.gpus import driver_cuda_version
from bench.vision.loaders import native
from bench.vision.recipe import Recipe, recipe_for
from bench.workload.batches import Pair, Pairs
from bench.workload.job import Job
from bench.workload.prefetcher import Prefetcher, SampleBatches, batch_sizes

_BILINEAR = {"interp_type": types.INTERP_LINEAR, "antialias": True}
_DECODES = native.UPRIGHT | native.ROTATED


def on_cpu(job: Job, split: Split, epochs: int | None) -> AbstractContextManager[Pairs]:
    return _running(job, split, epochs, None, np.asarray)


def on_gpu(job: Job, split: Split, epochs: int | None) -> AbstractContextManager[Pairs]:
    check_gpu(job.gpu_index)
    # TensorFlow's own environment has no PyTorch.
    if job.config.framework.name == "tensorflow" and job.device.kind == "cuda":
        return _running(job, split, epochs, job.gpu_index, as_tensorflow)
    from torch.utils.dlpack import from_dlpack

    return _running(job, split, epochs, job.gpu_index, from_dlpack)


def as_tensorflow(values: Any) -> Any:
    import tensorflow as tf

    return tf.experimental.dlpack.from_dlpack(values.__dlpack__())


@functools.cache
def check_gpu(index: int) -> None:
    """Each build of DALI is for one version of CUDA, which the driver and the card must support."""
    # The digits of a version such as 13.0.88, run together.
    built_for = int(str(__cuda_version__)[:2])
    major, minor = driver_cuda_version() or (0, 0)
    if major < built_for:
        raise CannotRunError(
            f"This DALI was built for CUDA {built_for}, and the driver runs only up to CUDA "
            f"{major}.{minor}. Update the driver, or replace nvidia-dali-cuda{built_for}0 with the "
            f"build for it (bench's extra `dali-cuda{major}`), or use loader=dali-cpu."
        )
    try:
        one_kernel(index).run()
    except RuntimeError as error:
        if "out of memory" in str(error).lower():
            raise
        raise CannotRunError(
            f"This DALI, built for CUDA {built_for}, cannot use the GPU "
            f"({' '.join(str(error).split())[:300]}). An older card needs an older build, such as "
            "bench's extra `dali-cuda12`. Or use loader=dali-cpu."
        ) from None


def one_kernel(gpu: int | None) -> Any:
    pipeline = Pipeline(batch_size=1, num_threads=1, device_id=gpu)
    with pipeline:
        pipeline.set_outputs(fn.random.uniform(device="cpu" if gpu is None else "gpu"))
    pipeline.build()
    return pipeline


@contextmanager
def _running(
    job: Job, split: Split, epochs: int | None, gpu: int | None, convert: Callable[[Any], Any]
) -> Iterator[Pairs]:
    layout = job.dataset.layout
    skip_reason = "DALI cannot read gzipped shards" if layout.gzip else None
    if layout.format not in _NATIVE_READERS:
        skip_reason = native.no_reader("DALI", layout)
    elif _NATIVE_READERS[layout.format][1] is _tfrecords:
        skip_reason = skip_reason or native.why_not_its_labels(job, split)
    with ExitStack() as stack:
        if layout.is_read_as_it_goes and native.reads_natively(job, _DECODES, skip_reason):
            sizes = batch_sizes(job, split, epochs)
            pipeline = define(job, split, gpu, lambda: read_natively(job, split, bool(epochs)))
        else:
            # DALI's own readers have one thread, and more would hide a source's latency.
            threads = job.workers if job.source.is_folder else 1
            prefetcher = Prefetcher(job, split, threads, native.converter(job, _DECODES))
            stack.callback(prefetcher.close)
            source = _ExternalSource(prefetcher.batches(epochs), layout.option.decoded)
            sizes = source.sizes()
            pipeline = define(job, split, gpu, source.read)
        pipeline.build()
        batches = _batches(job, split, pipeline, sizes, convert)
        batches = native.naming_damage(job, split, batches, RuntimeError)
        if gpu is None and job.pins_batches:
            from bench.frameworks.pytorch.handover import pinned

            batches = pinned(batches, job.gpu_index)
        yield stack.enter_context(closing(batches))


def _batches(
    job: Job, split: Split, pipeline: Any, sizes: Iterator[int], convert: Callable[[Any], Any]
) -> Generator[Pair, None, None]:
    key = job.dataset.layout.label_key or ""
    label_of = job.reader(split).label_of if job.dataset.layout.sharded else int
    for size in sizes:
        # The finished outputs are passed on without a copy. On a GPU, DALI reuses a buffer only
        # after the work queued on the consumer's stream.
        images, labels = (output.as_tensor() for output in pipeline.run())
        images, labels = convert(images), np.array(labels)
        if labels.dtype == np.uint8:  # a tar's members, padded with zeros
            members = labels.view(f"S{labels.shape[1]}")[:, 0].tolist()
            labels = np.array([[label_of(label_in(member, key))] for member in members], np.int64)
        # An epoch's last batch is padded with copies, which are not samples.
        yield images[:size], labels[:size, 0]


class _ExternalSource:
    """Batches that were read in Python. DALI takes them ahead of those that it has delivered."""

    def __init__(self, batches: SampleBatches, pixels: bool) -> None:
        self._batches = batches
        self._pixels = pixels
        self._drawn: collections.deque[tuple[list[Any], Any]] = collections.deque()
        self._sizes: collections.deque[int] = collections.deque()

    def read(self) -> Any:
        return fn.external_source(self._source(), 2, layout=["HWC" if self._pixels else "", ""])

    def sizes(self) -> Iterator[int]:
        while (self._sizes or self._draw()) and (size := self._sizes.popleft()):
            yield size

    def _draw(self) -> bool:
        samples = next(self._batches, [])
        self._sizes.append(len(samples))
        if samples:
            images = [x if self._pixels else np.frombuffer(x, np.uint8) for x, *_ in samples]
            self._drawn.append((images, np.array([[sample.label] for sample in samples])))
        return bool(samples)

    def _source(self) -> Iterator[tuple[list[Any], Any]]:
        while self._drawn or self._draw():
            images, labels = self._drawn.popleft()
            yield images, labels
        while True:  # DALI must have something to prefetch
            yield images[:1], labels[:1]


def define(job: Job, split: Split, gpu: int | None, read: Callable[[], tuple[Any, Any]]) -> Any:
    recipe = recipe_for(job, split)
    pipeline = Pipeline(
        batch_size=job.config.batch_size,
        num_threads=max(1, job.workers),
        device_id=gpu,
        seed=job.data_seed,
        prefetch_queue_depth=job.config.loader.batches_ahead,
        # The older executor overwrites outputs that are still in use.
        exec_dynamic=True,
    )
    with pipeline:
        stored, labels = read()
        decoder = {
            "device": "cpu" if gpu is None else "mixed",
            "output_type": types.RGB if recipe.channels == 3 else types.GRAY,
        }
        if job.dataset.layout.option.decoded:
            images = _sized(stored if gpu is None else stored.gpu(), recipe)
        elif recipe.crops_first:
            images = fn.decoders.image_random_crop(stored, **decoder, **_crop(recipe))
            images = fn.resize(images, size=(recipe.size, recipe.size), **_BILINEAR)
        else:
            images = _sized(fn.decoders.image(stored, **decoder), recipe)
        images = fn.crop_mirror_normalize(
            images,
            crop=(recipe.size, recipe.size),
            mean=recipe.byte_mean,
            std=recipe.byte_std,
            dtype=types.FLOAT,
            output_layout="CHW" if job.channels_first else "HWC",
        )
        pipeline.set_outputs(images, labels)
    return pipeline


def _crop(recipe: Recipe) -> dict[str, Any]:
    return {
        "random_area": recipe.area,
        "random_aspect_ratio": recipe.aspect,
        "num_attempts": recipe.crop_attempts,
    }


def _sized(images: Any, recipe: Recipe) -> Any:
    """From whole images to those whose centre is the sample."""
    size = (recipe.size, recipe.size)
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
    if recipe.small:
        return _shifted(fn.resize(images, size=size, **_BILINEAR), recipe)
    if recipe.training:
        return fn.random_resized_crop(images, size=size, **_crop(recipe), **_BILINEAR)
    return fn.resize(images, resize_shorter=recipe.shorter_side, **_BILINEAR)


def _shifted(images: Any, recipe: Recipe) -> Any:
    if not recipe.padding:
        return images
    offsets = list(range(-recipe.padding, recipe.padding + 1))
    images = fn.slice(
        images,
        start=fn.random.uniform(values=offsets, shape=[2], dtype=types.INT32),
        shape=(recipe.size, recipe.size),
        axes=(0, 1),
        out_of_bounds_policy="pad",
    )
    return fn.flip(images, horizontal=fn.random.coin_flip(probability=recipe.flip_probability))


def read_natively(job: Job, split: Split, whole_epochs: bool) -> tuple[Any, Any]:
    """Stored images, and labels as numbers or, from a tar, as their members' bytes."""
    operator, read = _NATIVE_READERS[job.dataset.layout.format]
    # Mapped pages could not be evicted, or counted as they are read.
    options: dict[str, Any] = {"pad_last_batch": whole_epochs, "dont_use_mmap": True}
    if job.is_training(split):
        options |= _shuffling(getattr(fn.readers, operator).__doc__ or "", job.data_seed)
        if job.dataset.layout.sharded:
            options |= {"random_shuffle": True, "initial_fill": job.config.loader.shuffle_buffer}
    return read(job, split, options)


def _shuffling(manual: str, seed: int) -> dict[str, Any]:
    """Older releases cannot reorder shards, and reorder files alike in every run."""
    wanted = {"shuffle_after_epoch": True, "shuffle_after_epoch_seed": seed}
    return {key: value for key, value in wanted.items() if f"{key} :" in manual}


def _files(job: Job, split: Split, options: dict[str, Any]) -> tuple[Any, Any]:
    files, labels = list(split.files), split.labels.tolist()
    images, labels = fn.readers.file(
        file_root=job.source.root, files=files, labels=labels, **options
    )
    return images, labels


def _tfrecords(job: Job, split: Split, options: dict[str, Any]) -> tuple[Any, Any]:
    layout = job.dataset.layout_of(split)
    paths, indexes = _indexed(job, split, lambda to, places: np.savetxt(to, places[:, :2], "%d"))
    features = {key: tfrecord.FixedLenFeature([1], tfrecord.int64, 0) for key in layout.number_keys}
    features[str(layout.image_key)] = tfrecord.FixedLenFeature((), tfrecord.string, "")
    found = fn.readers.tfrecord(path=paths, index_path=indexes, features=features, **options)
    images = found[layout.image_key]
    if layout.shape_keys:
        shape = fn.cat(*(found[key] for key in layout.shape_keys))
        images = fn.reshape(images, shape, layout="HWC")
    elif layout.shape:
        images = fn.reshape(images, shape=[*layout.shape[1:], layout.shape[0]], layout="HWC")
    return images, found[layout.label_key] if layout.label_key else _zeros()


def _tars(job: Job, split: Split, options: dict[str, Any]) -> tuple[Any, Any]:
    # An index says where each member lies, and may call it anything.
    endings = ["image", "label"] if job.dataset.layout_of(split).label_key else ["image"]
    line = " ".join(f"{ending} %d %d {ending}" for ending in endings)

    def write(to: str, places: Integers) -> None:
        np.savetxt(
            to, places[:, : 2 * len(endings)], line, header=f"v1.2 {len(places)}", comments=""
        )

    paths, indexes = _indexed(job, split, write)
    found = fn.readers.webdataset(paths=paths, index_paths=indexes, ext=endings, **options)
    return (found[0], fn.pad(found[1])) if len(endings) == 2 else (found, _zeros())


def _indexed(
    job: Job, split: Split, write: Callable[[str, Integers], None]
) -> tuple[list[str], list[str]]:
    """The paths of the shards that have records, and of the indexes that `write` made of them."""
    starts = np.searchsorted(split.records[:, 0], np.arange(len(split.files) + 1))
    paths, indexes = [], []
    for number, name in enumerate(split.files):
        places = split.records[starts[number] : starts[number + 1], 1:]
        if len(places):
            paths.append(job.source.path(name))
            indexes.append(str(job.scratch / f"{split.name}-{number}.idx"))
            write(indexes[-1], places)
    return paths, indexes


def _zeros() -> Any:
    return fn.constant(idata=[0], shape=[1])


# By format: the operator in `fn.readers`, and what calls it while a pipeline is being defined.
_NATIVE_READERS = {
    "files": ("file", _files),
    "tfrecord": ("tfrecord", _tfrecords),
    "tfrecord-raw": ("tfrecord", _tfrecords),
    "webdataset": ("webdataset", _tars),
}
