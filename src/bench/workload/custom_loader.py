"""The user's own loader, held to its contract."""

import itertools
import time
from collections.abc import Generator, Iterable, Iterator, Sized
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from bench.core.code import load_function
from bench.core.errors import WorkloadError
from bench.data.index import Split
from bench.measure.clock import Stopwatch
from bench.measure.stalls import SHORTEST_EARLY_WAIT, LoaderLog
from bench.workload.batches import Batch, Pair, arrays_in
from bench.workload.job import Job
from bench.workload.lazy import is_lazy, read_into_memory

_NOTABLE_SHARE = 0.03


class NoSuchSplitError(Exception):
    """The factory returned None for a held-out split."""


@contextmanager
def batches(job: Job, split: Split, epochs: int | None) -> Iterator[Iterator[Batch | Pair]]:
    settings, dataset = job.config.loader, job.dataset
    job.source.for_user_code()
    if dataset.subset and job.source.root == dataset.root:
        job.report.warn(
            "other_samples",
            "context.root also holds the images that dataset.val_fraction or dataset.damaged=skip "
            "leaves out, so loader.factory does not see the samples that other loaders do.",
        )
    with Stopwatch() as building:
        loader = load_function(settings.factory)(job.context(split, settings.options))
    if loader is None and split is not job.timed_split:
        raise NoSuchSplitError(split.name)
    if not hasattr(loader, "__iter__") and not hasattr(loader, "__getitem__"):
        raise WorkloadError(
            f"loader.factory returned {type(loader).__name__}. It must return an iterable of "
            "(inputs, labels) batches."
        )
    log = LoaderLog(building.seconds, _length(loader))
    if split is job.timed_split:
        job.loader_logs.append(log)
        if (size := _last_batch_size(loader)) is not None:
            job.last_batch_sizes.add(size)
    with closing(_passes(job, loader, epochs, log)) as passes:
        yield passes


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
    began = asked = time.perf_counter()
    count = 0
    checked = partial(_checked, job, loader)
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
                given, must_read = _start(job, loader, log)
            for batch in map(read_into_memory, given) if must_read else given:
                waited = time.perf_counter() - asked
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
                    kind, batch = type(batch), checked(batch)
                    if not isinstance(batch, Batch):
                        usual, usual_inputs, usual_labels = kind, type(batch[0]), type(batch[1])
                yield batch
                asked = time.perf_counter()
            if count == start:
                raise WorkloadError(_why_empty(epoch))
            log.epoch_ends.append(count)
    finally:
        lost = restarting - restarts * fetching / others if others else 0.0
        share = lost / (time.perf_counter() - began)
        if epochs is None and share > _NOTABLE_SHARE:
            job.report.warn(
                "epoch_restarts",
                f"The loader started a new epoch {restarts} times, which took {share:.0%} of its "
                "time and counts against it. Built-in loaders run on across epochs: use a larger "
                "dataset, or measure.epochs=N to make every loader pay for its starts.",
            )


def _start(job: Job, loader: Iterable[Any], log: LoaderLog) -> tuple[Iterator[Any], bool]:
    """The first pass, and whether its batches must be read here, since no model will do that."""
    with Stopwatch() as starting:
        given = iter(loader)
        first = list(itertools.islice(given, 1))
    log.long_waits[0] = starting.seconds
    if first:
        job.source.check_user_code()
        _check_axis(job, loader, first[0])
    must_read = not job.config.builds_model and is_lazy(first)
    # Popped, so that its memory is freed once it has been used.
    return itertools.chain((first.pop() for _ in range(len(first))), given), must_read


def _check_axis(job: Job, loader: Any, batch: Any) -> None:
    """It may as well be a loader with a batch size of its own, so the axis is not guessed."""
    size, inputs = job.config.batch_size, next(arrays_in(batch), None)
    if inputs is None or hasattr(loader, "samples_in"):
        return
    shape = tuple(inputs.shape)
    # In an image, the second axis holds the channels or the rows.
    if len(shape) in (2, 3) and shape[0] != size and shape[1] == size:
        job.report.warn(
            "batch_axis",
            f"A batch of shape {shape} was counted as {shape[0]} samples, along its first axis, "
            f"though batch_size is {size}. If time comes first, give the loader a method "
            "`samples_in(batch)` that returns the second axis.",
        )


def _tell_epoch(loader: Any, epoch: int) -> None:
    """A DistributedSampler would else shuffle alike in every epoch."""
    for part in (loader, getattr(loader, "sampler", None)):
        if callable(tell := getattr(part, "set_epoch", None)):
            tell(epoch)
            return


def _checked(job: Job, loader: Any, batch: Any) -> Batch | Pair:
    if job.config.forward.factory:
        return _counted(loader, batch)
    if hasattr(loader, "samples_in"):
        return Batch(_as_pair(batch), int(loader.samples_in(batch)), is_pair=True)
    inputs, labels = _as_pair(batch)
    if not hasattr(labels, "__len__") or len(labels) != len(inputs):
        raise WorkloadError(
            f"The loader gave {len(inputs)} inputs without as many labels. Give whole batches, "
            "with one label a sample, or give the loader a method `samples_in(batch)`."
        )
    return inputs, labels


def _counted(loader: Any, batch: Any) -> Batch:
    """A batch of any form, for the user's own forward pass."""
    if hasattr(loader, "samples_in"):
        return Batch(batch, int(loader.samples_in(batch)))
    lengths = {int(array.shape[0]) for array in arrays_in(batch)}
    if len(lengths) != 1:
        found = f"arrays of the lengths {sorted(lengths)}" if lengths else "no array"
        raise WorkloadError(
            f"The loader's batch has {found}, so its samples cannot be counted. Put the batch "
            "first in every array, or give the loader a method `samples_in(batch)`."
        )
    return Batch(batch, lengths.pop())


def _why_empty(epoch: int) -> str:
    if epoch == 0:
        return "The loader gave no batches, so the timed window would be empty. Check its data."
    return (
        f"The loader gave no batches in pass {epoch + 1}. loader.factory must return something "
        "that can be iterated again, such as a class with __iter__, and not a generator."
    )


def _as_pair(batch: Any) -> Pair:
    if not isinstance(batch, (tuple, list)) or len(batch) != 2:
        raise WorkloadError(
            f"The loader gave a {type(batch).__name__} that is not an (inputs, labels) pair. "
            "For other batches, add forward.factory."
        )
    inputs, labels = batch
    # len() of a dict or a tuple of tensors would be a wrong count of samples.
    if not len(getattr(inputs, "shape", ())):
        raise WorkloadError(
            f"The loader's inputs are a {type(inputs).__name__}, so their samples cannot be "
            "counted. Give an array or a tensor with the batch first, or add forward.factory."
        )
    return inputs, labels
