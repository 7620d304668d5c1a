"""A batch is a pair whose first part has the number of samples as its length."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

Batch = tuple[Any, Any]
Batches = Iterator[Batch]


@dataclass(frozen=True)
class Whole:
    """Stands for the inputs of a batch that has another form, or that counts as fewer samples."""

    content: Any
    samples: int

    def __len__(self) -> int:
        return self.samples


@dataclass(frozen=True)
class Unfinished:
    """Inputs on the host, which are copied to the device and finished there when first used."""

    on_host: Any
    finish: Callable[[Any], Any]

    def __len__(self) -> int:
        return len(self.on_host)

    @cached_property
    def on_device(self) -> Any:
        return self.finish(self.on_host)


def content_of(batch: Batch) -> Any:
    """What the loader gave."""
    if isinstance(batch[0], Unfinished):
        return batch[0].on_device, batch[1]
    return batch[0].content if isinstance(batch[0], Whole) else batch


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def arrays_in(content: Any) -> Iterator[Any]:
    """Those with at least one axis, at any depth of mappings, lists and tuples."""
    if is_array(content):
        if len(content.shape):
            yield content
    elif isinstance(content, (Mapping, list, tuple)):
        for part in content.values() if isinstance(content, Mapping) else content:
            yield from arrays_in(part)


def map_arrays(change: Callable[[Any], Any], content: Any) -> Any:
    if is_array(content):
        return change(content)
    if isinstance(content, Mapping):
        return {key: map_arrays(change, part) for key, part in content.items()}
    if not isinstance(content, (list, tuple)):
        return content
    parts = [map_arrays(change, part) for part in content]
    return type(content)(*parts) if hasattr(content, "_fields") else type(content)(parts)


def lost_worker(how: str) -> str:
    return (
        f"A loader worker {how}. That often means out of memory: lower batch_size, loader.workers "
        "or loader.prefetch. With loader.workers=0, a crash shows where it happens."
    )
