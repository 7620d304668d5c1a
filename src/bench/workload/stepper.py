"""What a framework, or a device that needs none, does with batches."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, SupportsFloat

from bench.core.errors import WorkloadError
from bench.measure.clock import Clock
from bench.workload.batches import Batch
from bench.workload.checkpoint_io import CheckpointIO

# Names a stretch of a trace.
Span = Callable[[str], contextlib.AbstractContextManager[Any]]


class Result(NamedTuple):
    """Of one batch, in the framework's tensors, on the device and without gradients."""

    outputs: Any
    targets: Any
    loss: Any


class Stepper:
    """This one does nothing, which is `task=load`."""

    model: Any = None
    optimizer: Any = None
    # Holding a step's outputs takes memory, so `last` is set only if this is.
    keeps_results = False
    last: Result | None = None
    # Whether `placed` really does what a step would do to its batch.
    copies_apart = False
    # Counted only if there need not be one in each step.
    optimizer_steps = 0

    def __init__(self) -> None:
        self.clock = Clock()

    def step(self, batch: Batch) -> SupportsFloat | None:
        """Start one step. The loss it returns can be read once the clock's next mark is ready."""
        return None

    def rehearse(self, batch: Batch) -> None:
        """Let the framework tune and compile for the batch's shape, without learning from it."""

    def drop_gradients(self) -> None:
        """Forget those that have been accumulated for the optimiser's next step."""

    def placed(self, batch: Batch) -> Batch:
        """The batch as a step would have it on the device."""
        return batch

    def profiling(self, stem: Path) -> contextlib.AbstractContextManager[Span] | None:
        """The framework's profiler. Its trace goes to `stem`, with whatever ending suits it."""
        return None

    def digest(self) -> str | None:
        return None

    def seconds_alone(self) -> float | None:
        """How long its steps have worked before they met other ranks', if they do meet."""
        return None


class ModelStepper(Stepper):
    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        yield

    def evaluate(self, batch: Batch) -> Result:
        """Only while `evaluating`. It returns when the device is done."""
        raise NotImplementedError

    def learning_rate(self) -> float:
        raise NotImplementedError

    def scale_learning_rate(self, factor: float) -> None:
        """Relative to the rate that the optimiser was built with."""
        raise NotImplementedError

    def checkpoint_io(self) -> CheckpointIO:
        raise NotImplementedError


def expect(key: str, made: Any, kind: type, wanted: str) -> None:
    if not isinstance(made, kind):
        raise WorkloadError(
            f"{key}.factory returned {type(made).__name__}. In this framework it must return "
            f"{wanted}."
        )
