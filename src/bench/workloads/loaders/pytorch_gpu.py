"""torchvision's nvJPEG decoder and the recipe on the GPU, on a stream beside the step's."""

import collections
import io
import random
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import TypeVar

import torch
from PIL import ExifTags, Image
from torch import Tensor
from torchvision.io import ImageReadMode, decode_jpeg
from torchvision.transforms.v2.functional import pil_to_tensor

from bench.data.index import Split
from bench.workloads.job import Batch, Batches, Job
from bench.workloads.loaders.decode import naming, open_rgb
from bench.workloads.loaders.order import SampleOrder
from bench.workloads.loaders.tensor_recipe import transform

T = TypeVar("T")
U = TypeVar("U")
Read = tuple[list[Tensor], list[int]]


def batches(job: Job, split: Split, epochs: int | None) -> AbstractContextManager[Batches]:
    return closing(batches_on(torch.device("cuda", job.gpu_index), job, split, epochs))


def batches_on(
    device: torch.device, job: Job, split: Split, epochs: int | None
) -> Generator[Batch, None, None]:
    """The loader itself. It runs on CPU tensors too, so that it can be tested anywhere."""
    recipe, rng = job.recipe(split), random.Random(job.seed)
    order = SampleOrder(job, split, endless=epochs is None)
    stream = torch.cuda.Stream(device) if device.type == "cuda" else None
    threads, depth = max(1, job.workers), job.config.loader.prefetch

    def read(samples: list[int]) -> Read:
        return [_read(split.path(i)) for i in samples], [split.labels[i] for i in samples]

    def prepare(files: Read) -> Batch:
        if stream is None:
            return transform(_decode(files[0], device), recipe, rng), torch.tensor(files[1])
        with torch.cuda.device(device), torch.cuda.stream(stream):
            inputs = transform(_decode(files[0], device), recipe, rng)
            labels = torch.tensor(files[1], device=device)
            # A batch is handed over finished; a blocking event waits without spinning a core.
            done = torch.cuda.Event(blocking=True)
            done.record()
            done.synchronize()
        return inputs, labels

    samples = (batch for _ in range(epochs or 1) for batch in order)
    with (
        closing(_ahead(read, samples, threads, max(threads, depth))) as files,
        closing(_ahead(prepare, files, 1, depth)) as prepared,
    ):
        for batch in prepared:
            if stream is not None:
                # Else the memory could be reused while the step still reads it.
                for tensor in batch:
                    tensor.record_stream(torch.cuda.current_stream(device))
            yield batch


def _read(path: str) -> Tensor:
    """A JPEG's bytes, or the pixels of a file that nvJPEG would refuse or leave sideways."""
    with naming(path):
        content = Path(path).read_bytes()
        header = Image.open(io.BytesIO(content))
        plain = header.format == "JPEG" and header.mode in ("RGB", "L")
        if plain and header.getexif().get(ExifTags.Base.Orientation, 1) == 1:
            return torch.frombuffer(bytearray(content), dtype=torch.uint8)
        pixels: Tensor = pil_to_tensor(open_rgb(content))
        return pixels


def _decode(files: list[Tensor], device: torch.device) -> list[Tensor]:
    encoded = [file for file in files if file.dim() == 1]
    decoded = iter(decode_jpeg(encoded, ImageReadMode.RGB, device=device) if encoded else [])
    return [next(decoded) if file.dim() == 1 else file.to(device) for file in files]


def _ahead(
    work: Callable[[T], U], items: Iterable[T], threads: int, depth: int
) -> Generator[U, None, None]:
    """Map in order, with up to `depth` results in the making while the last is used."""
    pending: collections.deque[Future[U]] = collections.deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
