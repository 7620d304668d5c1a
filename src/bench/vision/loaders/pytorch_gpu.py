"""torchvision's nvJPEG decoder and the recipe on the GPU, on a stream beside the step's."""

import functools
import random
from collections.abc import Generator
from contextlib import AbstractContextManager, closing
from typing import Any

import numpy as np
import torch
import torchvision
from torch import Tensor
from torch.torch_version import TorchVersion
from torchvision.io import ImageReadMode, decode_jpeg

from bench.core.errors import CannotRunError, WorkloadError
from bench.data.formats.codec import Sample
from bench.data.index import Split
from bench.data.work import ahead
from bench.vision.images import Stored, encode, has_usual_subsampling, open_image, pixels_of
from bench.vision.loaders.tensor_recipe import to_device, transform
from bench.vision.recipe import recipe_for
from bench.workload.batches import Pair, Pairs
from bench.workload.job import Job
from bench.workload.prefetcher import Prefetcher

# Of the samples: if more are decoded on the CPU, the result says so.
_NOTABLE_SHARE = 0.03
# PyTorch's pool has 32.
_MOST_POOLED_STREAMS = 1024


def batches(job: Job, split: Split, epochs: int | None) -> AbstractContextManager[Pairs]:
    check_gpu(job.gpu_index)
    return closing(batches_on(torch.device("cuda", job.gpu_index), job, split, epochs))


def check_gpu(index: int) -> None:
    """An environment of the user's own may be older than bench's."""
    if TorchVersion(torchvision.__version__) < "0.20":
        raise CannotRunError(
            f"torchvision {torchvision.__version__} cannot decode a batch of JPEGs on the GPU. "
            "Use 0.20 or later, or loader=pytorch-cpu."
        )


def batches_on(
    device: torch.device, job: Job, split: Split, epochs: int | None
) -> Generator[Pair, None, None]:
    """The loader itself. It runs on CPU tensors too, so that it can be tested anywhere."""
    recipe = recipe_for(job, split)
    rng = random.Random(job.data_seed)
    stream = _stream_for(device) if device.type == "cuda" else None
    decoder = _Decoder(device, job, split)

    def for_nvjpeg(stored: Stored) -> Stored:
        """A JPEG's bytes, or the pixels of an image that it would refuse or leave sideways."""
        if isinstance(stored, bytes) and recipe.channels == 3 and has_usual_subsampling(stored):
            return stored
        return pixels_of(stored, recipe.channels, job.dataset.ranges).copy()

    def make(samples: list[Sample]) -> Pair:
        inputs = transform(decoder.decode(samples), recipe, rng)
        if not job.channels_first:
            inputs = inputs.permute(0, 2, 3, 1).contiguous()
        return inputs, to_device([sample.label for sample in samples], device, torch.int64)

    def prepare(samples: list[Sample]) -> Pair:
        if stream is None:
            return make(samples)
        with torch.cuda.device(device), torch.cuda.stream(stream):
            batch = make(samples)
            # A batch is delivered finished; a blocking event waits without spinning a core.
            done = torch.cuda.Event(blocking=True)
            done.record()
            done.synchronize()
        return batch

    with (
        closing(decoder),
        closing(Prefetcher(job, split, job.workers, for_nvjpeg).batches(epochs)) as files,
        closing(ahead(prepare, files, 1, job.config.loader.batches_ahead)) as prepared,
    ):
        for batch in prepared:
            if stream is not None:
                # Else the memory could be reused while the step still reads it.
                for tensor in batch:
                    tensor.record_stream(torch.cuda.current_stream(device))
            yield batch


def _stream_for(device: torch.device) -> Any:
    """torchvision allocates its outputs on the caller's stream, and then has nvJPEG write them
    after waiting only for a stream of its own (pytorch/vision 9606). With deterministic algorithms,
    allocating also queues a fill, which could land on the image. On that same stream it cannot."""
    stream, is_decoders = _find_stream(device)
    fills = getattr(torch.utils.deterministic, "fill_uninitialized_memory")  # noqa: B009
    if not is_decoders and fills and torch.are_deterministic_algorithms_enabled():
        raise CannotRunError(
            "PyTorch's filling of new memory could overwrite what nvJPEG has decoded, since "
            "torchvision's stream could not be found. Add determinism.fill_memory=false."
        )
    return stream


@functools.cache
def _find_stream(device: torch.device) -> tuple[Any, bool]:
    """One stream for all loaders, since PyTorch keeps freed memory apart for each stream; and
    whether it is the one that torchvision decodes on.

    torchvision takes its stream at its first decode, from a pool that PyTorch hands out in turn.
    So that stream lies between the one before and the one after, when the pool comes round again.
    """
    before = torch.cuda.Stream(device)
    with torch.cuda.device(device), torch.cuda.stream(before):
        _decode_jpegs([_plain_jpeg()], device)
    after = torch.cuda.Stream(device)
    for _ in range(_MOST_POOLED_STREAMS):
        if torch.cuda.Stream(device) == before:
            between = torch.cuda.Stream(device)
            if torch.cuda.Stream(device) == after:
                return between, True
            break
    return before, False


class _Decoder:
    def __init__(self, device: torch.device, job: Job, split: Split) -> None:
        self._device, self._job, self._reader = device, job, job.reader(split)
        self._samples = self._from_cpu = 0

    def decode(self, samples: list[Sample]) -> list[Tensor]:
        """Each image is a JPEG's bytes, or pixels already."""
        jpegs = {n: s.content for n, s in enumerate(samples) if isinstance(s.content, bytes)}
        self._samples += len(samples)
        self._from_cpu += len(samples) - len(jpegs)
        try:
            decoded = _decode_jpegs(list(jpegs.values()), self._device)
        except torch.cuda.OutOfMemoryError:
            raise
        except RuntimeError:
            _decode_jpegs([_plain_jpeg()], self._device)  # if this fails, no image is to blame
            for number, jpeg in jpegs.items():
                self._try_alone(samples[number], jpeg)
            raise
        images = dict(zip(jpegs, decoded, strict=True))
        for number, sample in enumerate(samples):
            if number not in images:
                images[number] = torch.from_numpy(sample.content).to(self._device).permute(2, 0, 1)
        return [images[number] for number in range(len(samples))]

    def _try_alone(self, sample: Sample, jpeg: bytes) -> None:
        """The decoder does not say which image of a batch it could not read."""
        try:
            _decode_jpegs([jpeg], self._device)
        except RuntimeError as error:
            with self._reader.naming(sample):
                open_image(jpeg)
            record = "" if sample.record is None else f", record {sample.record},"
            cause = str(error).partition("\n")[0]
            raise WorkloadError(
                f"{self._job.dataset.root}/{sample.file}{record} is refused by nvJPEG ({cause}), "
                "though it is not damaged. Save it again as a baseline JPEG, or use another loader."
            ) from None

    def close(self) -> None:
        job = self._job
        if (
            self._from_cpu > _NOTABLE_SHARE * self._samples
            and not job.dataset.layout.option.decoded
        ):
            job.report.warn(
                "decoded_on_cpu",
                f"Over {_NOTABLE_SHARE:.0%} of the images were decoded on the CPU, so this is not "
                "nvJPEG's speed. It is given only upright JPEGs with the usual chroma subsampling, "
                "and only for a colour recipe. Convert the others to such.",
            )


def _plain_jpeg() -> bytes:
    return encode(np.zeros((64, 64, 3), np.uint8), 3, "JPEG")


def _decode_jpegs(jpegs: list[bytes], device: torch.device) -> list[Tensor]:
    if not jpegs:
        return []
    encoded = [torch.frombuffer(bytearray(jpeg), dtype=torch.uint8) for jpeg in jpegs]
    return list(decode_jpeg(encoded, ImageReadMode.RGB, device=device))
