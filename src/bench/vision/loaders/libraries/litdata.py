"""LitData, which also divides the chunks among the ranks and downloads them from S3."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import torch
from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import downloader

from bench.core.files import S3
from bench.data.index import Split
from bench.data.work import in_background
from bench.vision.loaders.libraries.shared import PairGenerator, Prepare, paths_of
from bench.vision.loaders.pytorch_cpu import data_loader, through_data_loader
from bench.vision.options import LitDataKeys
from bench.workload.batches import Pair, Pairs
from bench.workload.job import Job


@contextmanager
def batches(job: Job, split: Split, epochs: int | None) -> Iterator[Pairs]:
    keys, prepare = job.config.loader.keys_as(LitDataKeys), Prepare(job, split)
    is_remote = job.source.root.startswith(S3)
    if not is_remote:
        paths_of(job, split)
    endpoint = job.config.data_source.endpoint
    if is_remote:  # boto3 takes a server without TLS, but its client for the chunks must be told
        getattr(downloader, "_OBSTORE_CLIENT_OPTIONS", {})["allow_http"] = True
    dataset = StreamingDataset(
        job.source.path(split.folder),
        # Epochs share their chunks, as in a job, but get none from the warm-up's loader.
        str(job.scratch / "chunks") if epochs else tempfile.mkdtemp(dir=job.scratch),
        shuffle=job.is_training(split),
        drop_last=False,  # bench keeps the ranks in step
        seed=job.seed + job.epoch,  # the ranks must agree on it
        max_cache_size=keys.max_cache_size,
        max_pre_download=keys.max_pre_download,
        storage_options={"endpoint_url": endpoint} if is_remote and endpoint else {},
        transform=lambda sample: prepare(*sample),
    )
    work = {"dataset": dataset, "batch_size": job.config.batch_size}
    if epochs:
        with through_data_loader(job, epochs, work, StreamingDataLoader) as made:
            yield made
        return
    endless = _across_epochs(job, data_loader(job, work, StreamingDataLoader), is_remote)
    with closing(_ahead(endless, job.queue_depth) if job.workers else endless) as made:
        yield made


def _ahead(endless: PairGenerator, depth: int) -> PairGenerator:
    """It cannot run on into the next epoch, so that is started while this one's end is queued."""
    with closing(endless):
        yield next(endless)  # workers that a pool's thread has forked fail as they exit
        yield from in_background(endless, depth)


def _across_epochs(job: Job, loader: Any, is_remote: bool) -> PairGenerator:
    """Only full batches."""
    size = job.config.batch_size
    short: list[Pair] = []
    while True:
        for inputs, labels in loader:
            if len(labels) == size:
                yield inputs, labels
                continue
            short.append((inputs, labels))
            if sum(len(labels) for _, labels in short) >= size:
                inputs, labels = map(torch.cat, zip(*short, strict=True))
                short = [(inputs[size:], labels[size:])]
                yield inputs[:size], labels[:size]
        if is_remote and not job.config.loader.keys_as(LitDataKeys).max_cache_size:
            job.report.warn(
                "chunks_cached",
                "LitData kept the chunks that it had downloaded, so after its first epoch it read "
                "from the local disk and not from S3. To time streaming, add measure.epochs=1.",
            )
