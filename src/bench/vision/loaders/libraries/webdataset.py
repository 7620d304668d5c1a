"""The WebDataset library."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import webdataset as wds
from torch import Tensor

from bench.core.formats import Record
from bench.data.formats.webdataset import label_in
from bench.data.index import Split
from bench.vision.loaders.libraries.shared import Prepare, buffer_of_worker, warn_of_idle_workers
from bench.vision.loaders.pytorch_cpu import through_data_loader
from bench.vision.options import WebDatasetKeys
from bench.workload.batches import Pairs
from bench.workload.job import Job


def write(path: Path, records: Iterable[Record], classes: list[str]) -> None:
    # With a fixed time, the same samples give the same bytes.
    with path.open("wb") as file, wds.TarWriter(file, mtime=0) as writer:
        for record in records:
            key, _, ending = record.name.partition(".")
            label = {} if record.label is None else {"cls": record.label}
            writer.write({"__key__": key, ending: record.content, **label})


def batches(job: Job, split: Split, epochs: int | None) -> AbstractContextManager[Pairs]:
    keys, is_training = job.config.loader.keys_as(WebDatasetKeys), job.is_training(split)
    layout, prepare = job.dataset.layout_of(split), Prepare(job, split)
    endings = [layout.image_key] if layout.image_key else [s[1:] for s in layout.content.suffixes]
    label_ending = (layout.label_key or "").partition(":")[0]

    def image_of(sample: dict[str, Any]) -> Any:
        return next((sample[ending] for ending in endings if ending in sample), None)

    def pair(sample: dict[str, Any]) -> tuple[Tensor, int]:
        label = label_in(sample[label_ending], layout.label_key) if layout.label_key else None
        return prepare(image_of(sample), label)

    # It has no client for S3, and leaves each scheme of address to a function or a program.
    wds.gopen_schemes["shard"] = lambda url, *_, **__: job.source.open(split.files[int(url[6:])])
    warn_of_idle_workers(job, split)
    shards = len(split.files)
    dataset = wds.WebDataset(
        [f"shard:{number}" for number in range(shards)],
        shardshuffle=shards if is_training and keys.shard_shuffle else False,
        detshuffle=True,
        seed=job.data_seed,
        nodesplitter=None,  # the split holds only this rank's shards
        empty_check=False,
    ).select(image_of)
    if is_training:
        dataset = dataset.compose(wds.detshuffle(buffer_of_worker(job), seed=job.data_seed))
    dataset = dataset.map(pair) if epochs else dataset.map(pair).repeat()
    return through_data_loader(
        job, epochs, {"dataset": dataset, "batch_size": job.config.batch_size}
    )
