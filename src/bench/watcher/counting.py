"""How many samples and tokens a script's batch holds. None is for "cannot be sure"."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

_ID_KEYS = ("input_ids", "token_ids", "input_tokens", "tokens")
# A sample with fewer integers is a row of categories, such as a user and an item.
_FEWEST_TOKENS = 4


class ModelFacts:
    """What the layers that the script has built say about its inputs."""

    has_embedding = False
    # Whether a recurrent or attention layer takes time as its first axis.
    takes_time_first = False


class Counter:
    """For the batches of one loader, or the inputs of one model."""

    def __init__(self, facts: ModelFacts, batch_axis: int | None) -> None:
        self._facts, self._axis = facts, batch_axis
        # Where the batch has a mask for its token IDs, once that has been looked for.
        self._mask_keys: list[Any] | None = None
        # Where the last batch had an array of its length, which spares the search.
        self._first_key: Any = None

    @property
    def has_mask(self) -> bool:
        return bool(self._mask_keys)

    def samples_drawn(self, batch: Any, drawn: int) -> int:
        """For a batch that was collated from `drawn` samples, of which some may have been lost."""
        if self._first_key is not None:
            try:
                if batch[self._first_key].shape[0] == drawn:
                    return drawn
            except (LookupError, AttributeError, TypeError):
                self._first_key = None
        first = first_array(batch)
        if first is None:
            return drawn
        shape = first.shape
        if self._axis is not None and len(shape) > self._axis:
            return int(shape[self._axis])
        if shape[0] == drawn:
            if isinstance(batch, (Mapping, list, tuple)):
                self._first_key = next(iter(batch)) if isinstance(batch, Mapping) else 0
            return drawn
        parts = list(_parts(batch))
        sizes = {_size(part, 0) for part in parts}
        if drawn in sizes or all(_size(part, 1) == drawn for part in parts):
            return drawn
        if self._facts.takes_time_first and len(shape) in (2, 3) and shape[1] <= drawn:
            sizes = {_size(part, 1) for part in parts}
        # One row is a batch that was packed, and not a batch of one.
        is_packed = shape[0] == 1 and _is_ids(first) and _has_packing_keys(batch)
        if len(sizes) == 1 and min(sizes) < drawn and not is_packed:
            return min(sizes)
        return drawn

    def samples_ready_made(self, batch: Any) -> int | None:
        """For a batch that the dataset itself has made."""
        if self._axis is None and len({_size(part, 0) for part in _parts(batch)}) != 1:
            return None
        return self.samples_in_input(batch)

    def samples_in_input(self, inputs: Any) -> int | None:
        """By the first array or list of samples alone."""
        part = next((part for part in _parts(inputs) if _size(part, 0)), None)
        if part is None or not hasattr(part, "shape"):
            return None if part is None else len(part)
        if self._axis is not None:
            return int(part.shape[self._axis]) if len(part.shape) > self._axis else None
        if self._facts.takes_time_first and len(part.shape) in (2, 3):
            return None
        return int(part.shape[0])

    def tokens(self, batch: Any, samples: int | None, may_be_late: bool = False) -> Any:
        """0 if the inputs are no token IDs. If it `may_be_late`, a count on a GPU is not waited
        for, and is a tensor that will hold it."""
        if not self._facts.has_embedding:
            return 0
        ids, is_named = None, False
        if isinstance(batch, Mapping):
            ids = next((batch[key] for key in _ID_KEYS if key in batch), None)
            is_named = ids is not None
        if ids is None:
            ids = first_array(batch)
        if not _is_ids(ids) or not (is_named or len(ids.shape) == 2):
            return 0
        count = ids.numel()
        if not is_named and count < _FEWEST_TOKENS * (samples or 1):
            return 0
        if self._mask_keys is None:
            self._mask_keys = _mask_keys(batch, ids)
        if not self._mask_keys:
            return count
        try:
            real = batch[self._mask_keys[0]].count_nonzero()
        except (LookupError, AttributeError, TypeError):
            return count
        return real.to("cpu", non_blocking=True) if real.is_cuda and may_be_late else int(real)


def first_array(batch: Any) -> Any:
    if isinstance(batch, (list, tuple)):
        members: Any = batch
    elif isinstance(batch, Mapping):
        members = batch.values()
    else:
        return batch if getattr(batch, "ndim", 0) else None
    for member in members:
        if (found := first_array(member)) is not None:
            return found
    return None


def _parts(batch: Any, is_top: bool = True) -> Iterator[Any]:
    """Its arrays and single numbers, and its lists that hold one entry for each sample."""
    if isinstance(batch, Mapping):
        for member in batch.values():
            yield from _parts(member, False)
    elif isinstance(batch, (list, tuple)):
        holds_samples = batch and all(isinstance(member, Mapping) for member in batch)
        if is_top and not (holds_samples and len(batch) > 2):
            for member in batch:
                yield from _parts(member, False)
        else:
            yield batch
    elif hasattr(batch, "shape") or isinstance(batch, (int, float)):
        yield batch


def _size(part: Any, axis: int) -> int:
    """Along that axis, or the last that it has. 0 for a single number."""
    shape = (len(part),) if isinstance(part, (list, tuple)) else getattr(part, "shape", ())
    return int(shape[min(axis, len(shape) - 1)]) if len(shape) else 0


def _is_ids(array: Any) -> bool:
    return str(getattr(array, "dtype", "")) in ("torch.int64", "torch.int32")


def _has_packing_keys(batch: Any) -> bool:
    return isinstance(batch, Mapping) and any("position_ids" in k or "cu_seq" in k for k in batch)


def _mask_keys(batch: Any, ids: Any) -> list[Any]:
    """A mask has the IDs' shape and only 0 and 1, and every sample begins or ends with a token."""
    if isinstance(batch, Mapping):
        keys: list[Any] = [key for key in batch if "mask" in str(key)]
        keys.sort(key=lambda key: key != "attention_mask")
    else:
        keys = list(range(len(batch))) if isinstance(batch, (list, tuple)) else []
    for key in keys:
        mask = batch[key]
        if mask is ids or getattr(mask, "shape", None) != ids.shape:
            continue
        if key == "attention_mask":
            return [key]
        is_binary = bool(((mask == 0) | (mask == 1)).all())
        if is_binary and bool(mask[..., 0].all() or mask[..., -1].all()):
            return [key]
    return []
