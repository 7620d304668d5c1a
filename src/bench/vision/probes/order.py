"""Which samples a loader gives, and in what order, whatever it does to their pixels.

Each of these probes is a class of its own, so its label says which it is. They are as many as the
dataset's samples, up to a limit, and in shards of its size, so a shuffle buffer does as it will do.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from bench.core.config import TrialConfig
from bench.core.errors import CannotRunError
from bench.data.formats.codec import DEFAULT_SHARD_SIZE, Sample, Samples
from bench.data.index import DatasetIndex
from bench.data.sharding import share_for_rank
from bench.data.sources.source import Source
from bench.vision.probes import differences
from bench.vision.probes.differences import Difference
from bench.vision.probes.images import BATCH, COUNT, stored_like, write_like
from bench.vision.probes.readback import Outputs, collect
from bench.workload.job import Job, OpenLoader

_MOST, _EPOCHS, _SIDE, _GRID = 4096, 2, 32, 4
# Later probes are brighter, which most augmentations leave to be seen.
_DARKEST, _BRIGHTEST, _TEXTURE = 40, 215, 24
_LEAST_CORRELATION = 0.3


class Order(NamedTuple):
    differences: list[Difference]
    # See `analysis.checks.Work`. None if nothing is to be shuffled.
    shuffle: dict[str, Any] | None


def on_probes(job: Job, config: TrialConfig, index: DatasetIndex) -> Job:
    """With this rank's share of the training probes."""
    if job.peers.size > 1 and not config.loader.shards_itself:
        share = share_for_rank(index.splits["train"], index.layout, job.peers.rank, job.peers.size)
        index = dataclasses.replace(index, splits=index.splits | {"train": share})
    return dataclasses.replace(
        job, probing=True, config=config, dataset=index, source=Source(index.root)
    )


def check_order(job: Job, loader: OpenLoader, real: DatasetIndex, asked: TrialConfig) -> Order:
    """Of all ranks together. Raises CannotRunError if its labels do not tell the samples apart."""
    if real.unlabelled and asked.loader.is_opaque:
        raise CannotRunError("the dataset has no labels to tell its samples apart by")
    train, ranks = real.splits["train"], job.peers.size
    # So that a loader that drops a short batch, or makes the ranks' shares equal, loses nothing.
    unit = BATCH * ranks * max(1, job.workers)
    count = max(math.ceil(COUNT / unit), min(train.count or _MOST, _MOST) // unit) * unit
    shard_size = train.count // len(train.files) if train.count else DEFAULT_SHARD_SIZE
    shard_size = max(1, min(shard_size, count // ranks))
    seen = _run(job, loader, _write(job, real, count, shard_size), count)
    of_ranks = job.peers.gather(seen)
    numbers = np.concatenate([each.labels for each in of_ranks]).astype(int)
    if not len(numbers) or numbers.min() < 0 or numbers.max() >= count or len(set(numbers)) <= 16:
        raise CannotRunError("its labels are not those of the probes under context.root")
    found = list(_compare_counts(job, of_ranks, count))
    # bench's own loaders are checked for their labels wherever no transform hides the pixels.
    if asked.loader.is_users and not _go_with_images(numbers, of_ranks):
        message = (
            "Its labels do not seem to go with their images: probes of later classes are brighter, "
            "and its are not. Classes count from 0, in the order of their names."
        )
        found.append(Difference("labels", message))
    if asked.task == "infer":
        return Order(found, None)
    own = np.array(seen.labels)
    epochs = differences.epochs_of(len(own), _EPOCHS, seen.was_cut, count)
    found += differences.compare_order(own, epochs, count)
    distance = float(np.mean([_distance(own[epoch]) for epoch in epochs]))
    is_whole = count + unit > (train.count or math.inf)
    shuffle = {"distance": distance, "full": len(own[epochs[0]]) / 3, "is_whole": is_whole}
    return Order(found, shuffle)


def _go_with_images(labels: np.ndarray, of_ranks: list[Outputs]) -> bool:
    brightness = [np.median(image) for each in of_ranks for image in each.images]
    return bool(np.ptp(brightness) and np.corrcoef(labels, brightness)[0, 1] > _LEAST_CORRELATION)


def _write(job: Job, real: DatasetIndex, count: int, shard_size: int) -> DatasetIndex:
    texture = np.random.default_rng(0).integers(-_TEXTURE, _TEXTURE, (_SIDE, _SIDE, 1))

    def probe(number: int) -> Sample:
        level = _DARKEST + (_BRIGHTEST - _DARKEST) * number // count
        pixels = (level + texture).repeat(3, axis=2).astype(np.uint8)
        return Sample(stored_like(real, pixels), number)

    splits = {"train": Samples(count, probe), "val": Samples(1, probe)}
    classes = [f"class{number:05d}" for number in range(count)]
    return write_like(job.scratch / "order", real, splits, classes, shard_size)


def _run(job: Job, loader: OpenLoader, index: DatasetIndex, count: int) -> Outputs:
    model = dataclasses.replace(job.config.model, num_classes=None)
    config = dataclasses.replace(job.config, image_size=_SIDE, aug_load=0, model=model)
    job = on_probes(job, config, index)
    try:
        with loader(job, job.timed_split, _EPOCHS) as batches:
            return collect(batches, _EPOCHS * count * max(2, job.workers), job.report.tick, _GRID)
    except Exception as error:
        if not (config.loader.is_users or config.transform.factory):
            raise
        problem = str(error).strip().rpartition("\n")[2].rstrip(".")
        raise CannotRunError(
            f"it failed on {count} classes of one image each ({problem})"
        ) from None


def _compare_counts(job: Job, of_ranks: list[Outputs], count: int) -> list[Difference]:
    """An epoch is that of every rank."""
    parts = []
    for seen in of_ranks:
        epochs = differences.epochs_of(len(seen.labels), _EPOCHS, seen.was_cut, count)
        parts.append([seen.labels[epoch] for epoch in epochs[:_EPOCHS]])
    joined = [np.concatenate(epoch) for epoch in zip(*parts, strict=False)]
    numbers = np.concatenate(joined).astype(int)
    epochs = differences.epochs_of(len(numbers), len(joined), False)
    return list(differences.compare_counts(numbers, epochs, job.workers, count, len(of_ranks)))


def _distance(order: np.ndarray) -> float:
    """The mean number of places between two samples that are stored side by side."""
    _, places = np.unique(order, return_index=True)
    return float(abs(np.diff(places)).mean())
