"""A batch with its counts, and the arrays in one."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

# Inputs and labels. The length of the inputs is the number of samples.
Pair = tuple[Any, Any]
Pairs = Iterator[Pair]


@dataclass(slots=True)
class Batch:
    """A loader gives one of these, or a pair, which `counted` makes into one."""

    data: Any
    samples: int
    tokens: int = 0
    # Whether `data` is (inputs, labels). Any other form needs the user's forward pass.
    is_pair: bool = False
    # The places in it that hold no token.
    padding: int = 0

    @property
    def is_unfinished(self) -> bool:
        return self.is_pair and isinstance(self.data[0], Unfinished)

    @property
    def content(self) -> Any:
        """What a step is given."""
        if self.is_unfinished:
            return self.data[0].on_device, self.data[1]
        return self.data


Batches = Iterator[Batch]


def counted(given: Batch | Pair) -> Batch:
    return given if isinstance(given, Batch) else Batch(given, len(given[0]), 0, True)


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


def all_counted(batches: Iterator[Batch | Pair]) -> Batches:
    """This runs inside the window, where `map(counted, batches)` would cost 5 µs more a step."""
    for given in batches:
        yield given if isinstance(given, Batch) else Batch(given, len(given[0]), 0, True)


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
