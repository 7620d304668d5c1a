"""The user's own loader, held to its contract."""

import itertools
from collections.abc import Generator, Iterable, Iterator, Sized
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from bench.core.code import load_function
from bench.core.errors import WorkloadError
from bench.data.index import Split
from bench.measure.clock import Stopwatch
from bench.measure.stalls import SHORTEST_EARLY_WAIT, LoaderLog
from bench.workload.batches import Batch, Pair
from bench.workload.counting import SampleCounter
from bench.workload.job import Job
from bench.workload.lazy import is_lazy, read_into_memory

_NOTABLE_SHARE = 0.03


class NoSuchSplitError(Exception):
    """The factory returned None for a held-out split."""


@contextmanager
def batches(job: Job, split: Split, epochs: int | None) -> Iterator[Iterator[Batch | Pair]]:
    dataset = job.dataset
    job.source.for_user_code()
    if dataset.subset and job.source.origin == dataset.root:
        job.report.warn(
            "other_samples",
            "context.root also holds samples that are left out of its split, as by "
            "dataset.val_fraction, dataset.damaged=skip or a pattern, so loader.factory does not "
            "see the samples that other loaders do.",
        )
    with Stopwatch() as building:
        loader = build(job, split)
    log = LoaderLog(building.seconds, _length(loader))
    if type(workers := getattr(loader, "num_workers", None)) is int:
        log.workers = workers
    if split is job.timed_split:
        job.loader_logs.append(log)
        if (size := _last_batch_size(loader)) is not None:
            job.last_batch_sizes.add(size)
    with closing(_passes(job, loader, epochs, log)) as passes:
        yield passes


def build(job: Job, split: Split) -> Any:
    settings = job.config.loader
    context = replace(job.context(split, settings.options), transform=job.transform(split))
    loader = load_function(settings.factory)(context)
    if loader is None and split is not job.timed_split:
        raise NoSuchSplitError(split.name)
    if not hasattr(loader, "__iter__") and not hasattr(loader, "__getitem__"):
        raise WorkloadError(
            f"loader.factory returned {type(loader).__name__}. It must return an iterable of "
            "(inputs, labels) batches."
        )
    return loader


def _length(collection: Any) -> int | None:
    if isinstance(collection, Sized):
        with suppress(TypeError, NotImplementedError, OverflowError):  # some refuse to say
            return len(collection)
    return None


def _last_batch_size(loader: Any) -> int | None:
    """Of a loader with the attributes of PyTorch's DataLoader. 0 if no batch is short."""
    size = getattr(loader, "batch_size", None)
    if not isinstance(size, int) or size < 1 or not hasattr(loader, "sampler"):
        return None
    if getattr(loader, "drop_last", False):
        return 0
    for samples in (loader.sampler, getattr(loader, "dataset", None)):
        if (count := _length(samples)) is not None:
            return count % size
    return None


def _passes(
    job: Job, loader: Iterable[Any], epochs: int | None, log: LoaderLog
) -> Generator[Batch | Pair, None, None]:
    # Seconds spent on the first batch of every pass but the first, and on all later batches.
    restarts, restarting, others, fetching = 0, 0.0, 0, 0.0
    now = job.now
    began = asked = now()
    count = 0
    # The types of the last pair that was checked in full, and of its inputs and labels.
    usual: Any = None
    usual_inputs: Any = None
    usual_labels: Any = None
    try:
        for epoch in itertools.count() if epochs is None else range(epochs):
            _tell_epoch(loader, job.epoch + epoch)
            start = count
            if epoch:
                given = iter(loader)
            else:
                given, counter, must_read = _start(job, loader, log)
            for batch in map(read_into_memory, given) if must_read else given:
                waited = now() - asked
                if count > start:
                    others, fetching = others + 1, fetching + waited
                elif epoch:
                    restarts, restarting = restarts + 1, restarting + waited
                    if epoch == 1:
                        log.restart_sec = waited
                if waited > SHORTEST_EARLY_WAIT and count:
                    log.long_waits[count] = waited
                count += 1
                if not (
                    type(batch) is usual
                    and len(batch) == 2
                    and type(batch[0]) is usual_inputs
                    and type(batch[1]) is usual_labels
                    and len(batch[0]) == len(batch[1])
                ):
                    kind, batch = type(batch), counter.counted(batch)
                    if not isinstance(batch, Batch):
                        usual, usual_inputs, usual_labels = kind, type(batch[0]), type(batch[1])
                yield batch
                asked = now()
            if count == start:
                raise WorkloadError(why_empty(epoch))
            log.epoch_ends.append(count)
    finally:
        lost = restarting - restarts * fetching / others if others else 0.0
        share = lost / (now() - began)
        if epochs is None and share > _NOTABLE_SHARE:
            job.report.warn(
                "epoch_restarts",
                f"The loader started a new epoch {restarts} times, which took {share:.0%} of its "
                "time. Unless that fills a shuffle buffer, it counts against the loader. Built-in "
                "loaders run on across epochs: use a larger dataset, or measure.epochs=N to make "
                "every loader pay for its starts.",
            )


def _start(job: Job, loader: Any, log: LoaderLog) -> tuple[Iterator[Any], SampleCounter, bool]:
    """The first pass, its counter, and whether to read its batches here, as no model will."""
    with Stopwatch() as starting:
        given = iter(loader)
        first = list(itertools.islice(given, 1))
    log.long_waits[0] = starting.seconds
    if not first:
        raise WorkloadError(why_empty(0))
    job.source.check_user_code()
    counter = SampleCounter(job, loader, first[0])
    must_read = not job.config.builds_model and is_lazy(first)
    # Popped, so that its memory is freed once it has been used.
    return itertools.chain((first.pop() for _ in range(1)), given), counter, must_read


def _tell_epoch(loader: Any, epoch: int) -> None:
    """A DistributedSampler would else shuffle alike in every epoch."""
    for part in (loader, getattr(loader, "sampler", None)):
        if callable(tell := getattr(part, "set_epoch", None)):
            tell(epoch)
            return


def why_empty(epoch: int) -> str:
    if epoch == 0:
        return "The loader gave no batches, so the timed window would be empty. Check its data."
    return (
        f"The loader gave no batches in pass {epoch + 1}. loader.factory must return something "
        "that can be iterated again, such as a class with __iter__, and not a generator."
    )
