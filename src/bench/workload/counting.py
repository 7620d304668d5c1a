"""How many samples a batch of the user's holds."""

from collections.abc import Callable, Mapping
from typing import Any

from bench.core.errors import WorkloadError
from bench.workload.batches import Batch, Pair, arrays_in
from bench.workload.job import Job

# A shorter list may hold a model's inputs, each of which is a whole batch.
_MOST_INPUTS = 4


class SampleCounter:
    """The way to count is chosen by the first batch, since a later one may be short."""

    def __init__(self, job: Job, loader: Any, first: Any) -> None:
        config = job.config
        self._own_count = getattr(loader, "samples_in", None)
        self._count = self._own_count or _by_list(first, config.batch_size) or _by_first_axis
        needs_pairs = config.has_model or job.probing or _looks_like_pair(first)
        self._needs_pairs = needs_pairs and not config.takes_any_batch
        if self._count is _by_first_axis:
            _check_axis(job, first)

    def counted(self, batch: Any) -> Batch | Pair:
        """A pair whose inputs have the length of the batch is returned as it is."""
        if not self._needs_pairs:
            return Batch(batch, int(self._count(batch)))
        inputs, labels = _as_pair(batch)
        if self._own_count:
            return Batch((inputs, labels), int(self._own_count(batch)), is_pair=True)
        if not hasattr(labels, "__len__") or len(labels) != len(inputs):
            raise WorkloadError(
                f"The loader gave {len(inputs)} inputs without as many labels. Give whole batches, "
                "with one label a sample, or give the loader a method `samples_in(batch)`."
            )
        return inputs, labels


def _by_first_axis(batch: Any) -> int:
    lengths = _lengths(batch)
    if len(lengths) != 1:
        found = f"arrays of the lengths {sorted(lengths)}" if lengths else "no array"
        raise WorkloadError(
            f"The loader's batch has {found}, so its samples cannot be counted. Put the batch "
            "first in every array, or give the loader a method `samples_in(batch)`."
        )
    return lengths.pop()


def _lengths(batch: Any) -> set[int]:
    return {int(array.shape[0]) for array in arrays_in(batch)}


def _by_list(batch: Any, batch_size: int) -> Callable[[Any], int] | None:
    """For samples that are listed and not stacked, as detection loaders give them.

    The batch is then a list of samples, or each of its parts is one, as from `zip(*samples)`.
    """
    if not isinstance(batch, (Mapping, list, tuple)) or not batch:
        return None
    parts = _parts(batch)
    inner = len(parts[0]) if isinstance(parts[0], (list, tuple)) else 0
    is_zipped = all(isinstance(part, (list, tuple)) and len(part) == inner for part in parts)
    holds_samples = all(isinstance(part, (Mapping, list, tuple)) for part in parts)
    outer = 0 if isinstance(batch, Mapping) else len(batch)
    if _lengths(batch) == {batch_size}:
        return None
    if inner == batch_size:
        return _by_first_part
    if outer == batch_size and (holds_samples or outer > _MOST_INPUTS):
        return len
    if is_zipped and inner > max(outer, _MOST_INPUTS):
        return _by_first_part
    return len if holds_samples and outer > _MOST_INPUTS else None


def _by_first_part(batch: Any) -> int:
    return len(_parts(batch)[0])


def _parts(batch: Any) -> list[Any]:
    return list(batch.values() if isinstance(batch, Mapping) else batch)


def _check_axis(job: Job, batch: Any) -> None:
    """It may as well be a loader with a batch size of its own, so the axis is not guessed."""
    size, inputs = job.config.batch_size, next(arrays_in(batch), None)
    shape = () if inputs is None else tuple(inputs.shape)
    # In an image, the second axis holds the channels or the rows.
    if len(shape) in (2, 3) and shape[0] != size and shape[1] == size:
        job.report.warn(
            "batch_axis",
            f"A batch of shape {shape} was counted as {shape[0]} samples, along its first axis, "
            f"though batch_size is {size}. If time comes first, give the loader a method "
            "`samples_in(batch)` that returns the second axis.",
        )


def _looks_like_pair(batch: Any) -> bool:
    return isinstance(batch, (tuple, list)) and len(batch) == 2 and hasattr(batch[0], "shape")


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
