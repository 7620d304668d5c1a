"""Hugging Face's datasets: mapped from Arrow files, or streamed."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import datasets
import fsspec
from datasets.arrow_writer import ArrowWriter, ParquetWriter
from pyarrow import ArrowInvalid
from torch import Tensor
from torch.utils.data import default_collate

from bench.core.errors import CannotRunError
from bench.core.formats import Record
from bench.data.index import Split
from bench.vision.loaders.libraries.shared import (
    Prepare,
    buffer_of_worker,
    paths_of,
    warn_of_idle_workers,
)
from bench.vision.loaders.pytorch_cpu import WorkerPasses, through_data_loader
from bench.vision.options import HfDatasetsKeys
from bench.workload.batches import Pairs
from bench.workload.job import Job
from bench.workload.prefetcher import Passes, SampleOrder

# As the library writes images.
_ROWS_IN_GROUP = 100


def write(path: Path, records: Iterable[Record], classes: list[str]) -> None:
    features: dict[str, Any] = {"image": datasets.Image()}
    if classes:
        features["label"] = datasets.ClassLabel(names=classes)
    kind = ParquetWriter if path.suffix == ".parquet" else ArrowWriter
    options = {"features": datasets.Features(features), "writer_batch_size": _ROWS_IN_GROUP}
    with path.open("wb") as file:
        writer = kind(stream=file, **options)
        for record in records:
            label = {"label": -1 if record.label is None else record.label} if classes else {}
            writer.write({"image": {"bytes": record.content, "path": record.name}, **label})
        writer.finalize()


def batches(job: Job, split: Split, epochs: int | None) -> AbstractContextManager[Pairs]:
    layout, prepare = job.dataset.layout_of(split), Prepare(job, split)
    if layout.gzip:
        raise CannotRunError("loader=hf-datasets reads no gzipped files. Add dataset.gzip=false.")

    def pair(row: dict[str, Any]) -> tuple[Tensor, int]:
        image = row[str(layout.image_key)]
        content = image if isinstance(image, bytes) else image["bytes"]
        return prepare(content, row[layout.label_key] if layout.label_key else None)

    is_streamed = job.config.loader.keys_as(HfDatasetsKeys).streaming
    work = (_streamed if is_streamed else _mapped)(job, split, epochs, pair)
    return through_data_loader(job, epochs, work)


def _undecoded(job: Job, split: Split, dataset: Any) -> Any:
    """The images stay bytes, for the function that all libraries share."""
    layout = job.dataset.layout_of(split)
    dataset = dataset.select_columns(list(filter(None, (layout.image_key, layout.label_key))))
    if isinstance(dataset.features[layout.image_key], datasets.Image):
        return dataset.cast_column(layout.image_key, datasets.Image(decode=False))
    return dataset


def _mapped(job: Job, split: Split, epochs: int | None, pair: Any) -> dict[str, Any]:
    try:
        parts = list(map(datasets.Dataset.from_file, paths_of(job, split)))
    except ArrowInvalid as error:
        raise CannotRunError(
            f"loader=hf-datasets maps only Arrow's stream format ({error}). To have the files "
            "written again, add dataset.shard_size=1000."
        ) from None
    dataset = _undecoded(job, split, datasets.concatenate_datasets(parts))
    order = SampleOrder(job, dataclasses.replace(split, count=len(dataset)))
    return {
        "dataset": dataset,
        "batch_sampler": Passes(lambda: order.batches(epochs and 1)),
        "collate_fn": lambda rows: default_collate(list(map(pair, rows))),
    }


def _streamed(job: Job, split: Split, epochs: int | None, pair: Any) -> dict[str, Any]:
    warn_of_idle_workers(job, split)
    # It would sleep for 5 s after each epoch, which is nothing to a job but swamps a short window.
    datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0
    fsspec.register_implementation("shard", _file_system(job, split), clobber=True)
    names = [f"shard://{number}.parquet" for number in range(len(split.files))]
    read = datasets.IterableDataset.from_parquet(names, cache_dir=str(job.scratch / "datasets"))
    dataset = _undecoded(job, split, read)
    if job.is_training(split):
        dataset = dataset.shuffle(job.data_seed, buffer_size=buffer_of_worker(job))
    numbers = itertools.count()

    def one_pass() -> Iterator[tuple[Tensor, int]]:
        # Each worker counts for itself, and the epoch that the library keeps is shared by all.
        own = dataset.with_format(None)
        for number in itertools.islice(numbers, epochs and 1):
            own.set_epoch(number)
            rows = iter(own)
            if (first := next(rows, None)) is None:
                return
            yield from map(pair, itertools.chain([first], rows))

    return {"dataset": WorkerPasses(one_pass), "batch_size": job.config.batch_size}


def _file_system(job: Job, split: Split) -> type:
    """The shards through the data source. s3fs does the same, but pins another botocore."""

    def number_of(path: str) -> int:
        return int(Path(path.rpartition("/")[2]).stem)

    class Shards(fsspec.AbstractFileSystem):  # type: ignore[misc]
        protocol, cachable = "shard", False

        def info(self, path: str, **_: Any) -> dict[str, Any]:
            size = int(split.sizes[number_of(path)])
            return {"name": self._strip_protocol(path), "size": size, "type": "file"}

        def _open(self, path: str, *arguments: Any, **options: Any) -> Any:
            if job.source.is_folder:
                return job.source.open(split.files[number_of(path)])
            return super()._open(path, *arguments, **options)

        def cat_file(self, path: str, start: int = 0, end: int | None = None, **_: Any) -> bytes:
            return job.source.read(split.files[number_of(path)], start, end)

    return Shards
