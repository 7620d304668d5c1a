"""The user's own loader, held to its contract."""

import itertools
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from bench.core.code import load_function
from bench.core.errors import WorkloadError
from bench.data.index import Split
from bench.workload.batches import Batch, Pair, arrays_in
from bench.workload.job import Job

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
    loader = load_function(settings.factory)(job.context(split, settings.options))
    if loader is None and split is not job.timed_split:
        raise NoSuchSplitError(split.name)
    if not hasattr(loader, "__iter__") and not hasattr(loader, "__getitem__"):
        raise WorkloadError(
            f"loader.factory returned {type(loader).__name__}. It must return an iterable of "
            "(inputs, labels) batches."
        )
    if split is job.timed_split and (size := _last_batch_size(loader)) is not None:
        job.last_batch_sizes.add(size)
    with closing(_passes(job, loader, epochs)) as passes:
        yield passes


def _last_batch_size(loader: Any) -> int | None:
    """Of a loader with the attributes of PyTorch's DataLoader. 0 if no batch is short."""
    size = getattr(loader, "batch_size", None)
    if not isinstance(size, int) or size < 1 or not hasattr(loader, "sampler"):
        return None
    if getattr(loader, "drop_last", False):
        return 0
    for samples in (loader.sampler, getattr(loader, "dataset", None)):
        if isinstance(samples, Sized):
            with suppress(TypeError, NotImplementedError):  # some refuse to say
                return len(samples) % size
    return None


def _passes(
    job: Job, loader: Iterable[Any], epochs: int | None
) -> Generator[Batch | Pair, None, None]:
    # Seconds spent on the first batch of every pass but the first, and on all later batches.
    restarts, restarting, others, fetching = 0, 0.0, 0, 0.0
    began = asked = time.perf_counter()
    checked: Callable[[Any], Any] = (
        partial(_counted, loader) if job.config.forward.factory else _checked
    )
    # The types of the last batch that was checked in full, and of its inputs and labels.
    usual: Any = None
    usual_inputs: Any = None
    usual_labels: Any = None
    try:
        for epoch in itertools.count() if epochs is None else range(epochs):
            first = True
            _tell_epoch(loader, job.epoch + epoch)
            for batch in loader:
                waited = time.perf_counter() - asked
                if not first:
                    others, fetching = others + 1, fetching + waited
                elif epoch:
                    restarts, restarting = restarts + 1, restarting + waited
                else:
                    job.source.check_user_code()
                first = False
                if not (
                    type(batch) is usual
                    and len(batch) == 2
                    and type(batch[0]) is usual_inputs
                    and type(batch[1]) is usual_labels
                    and len(batch[0]) == len(batch[1])
                ):
                    kind, batch = type(batch), checked(batch)
                    if checked is _checked:
                        usual, usual_inputs, usual_labels = kind, type(batch[0]), type(batch[1])
                yield batch
                asked = time.perf_counter()
            if first:
                raise WorkloadError(_why_empty(epoch))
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


def _tell_epoch(loader: Any, epoch: int) -> None:
    """A DistributedSampler would else shuffle alike in every epoch."""
    for part in (loader, getattr(loader, "sampler", None)):
        if callable(tell := getattr(part, "set_epoch", None)):
            tell(epoch)
            return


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


def _checked(batch: Any) -> Pair:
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
    if not hasattr(labels, "__len__") or len(labels) != len(inputs):
        raise WorkloadError(
            f"The loader gave {len(inputs)} inputs without as many labels. "
            "Give whole batches, with one label a sample."
        )
    return inputs, labels
