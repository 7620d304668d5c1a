"""What models, loaders and devices are given, and what they give back."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, SupportsFloat

from bench.contract.config import TrialConfig
from bench.data.index import DatasetIndex, Split
from bench.workloads.clock import Clock
from bench.workloads.recipe import Recipe

Batch = tuple[Any, Any]
Batches = Iterator[Batch]


@dataclass(frozen=True)
class Device:
    # "cpu", "cuda" or "emulated"
    kind: str
    # Where tensors go, as PyTorch spells it.
    target: str = "cpu"


@dataclass(frozen=True)
class Context:
    """The one argument of a user's factory. Its fields are public."""

    root: Path
    split: str
    batch_size: int
    image_size: int
    aug_load: int
    num_classes: int
    workers: int
    prefetch: int
    seed: int
    device: str
    rank: int
    world_size: int
    options: dict[str, Any]


@dataclass(frozen=True)
class Job:
    """A trial's settings, with those left to the machine resolved."""

    config: TrialConfig
    dataset: DatasetIndex
    device: Device
    workers: int
    # Drawn at random if the trial is unseeded.
    seed: int
    warn: Callable[[str, str], None]

    @property
    def num_classes(self) -> int:
        return self.config.model.num_classes or len(self.dataset.classes)

    @property
    def gpu_index(self) -> int:
        return self.config.device.index or 0

    @property
    def timed_split(self) -> Split:
        splits = self.dataset.splits
        return splits["val" if self.config.task == "infer" and "val" in splits else "train"]

    def is_training(self, split: Split) -> bool:
        """Whether the split is shuffled and augmented."""
        return split.name == "train" and self.config.task != "infer"

    def recipe(self, split: Split) -> Recipe:
        training = self.is_training(split)
        return Recipe(training, self.config.image_size, self.config.aug_load if training else 0)

    def context(self, split: Split, options: dict[str, Any]) -> Context:
        return Context(
            root=Path(split.root),
            split=split.name,
            batch_size=self.config.batch_size,
            image_size=self.config.image_size,
            aug_load=self.config.aug_load,
            num_classes=self.num_classes,
            workers=self.workers,
            prefetch=self.config.loader.prefetch,
            seed=self.seed,
            device=self.device.target,
            rank=0,
            world_size=1,
            options=copy.deepcopy(options),
        )


class LoaderEntry(Protocol):
    def __call__(
        self, job: Job, split: Split, epochs: int | None
    ) -> AbstractContextManager[Batches]:
        """Entering builds the loader, the first batch starts it, and leaving stops its workers.

        It gives that many whole epochs, or never ends if `epochs` is None.
        """


class Stepper:
    """What is done with each batch. This one does nothing, which is `task=load`."""

    def __init__(self) -> None:
        self.clock = Clock()

    def step(self, batch: Batch) -> SupportsFloat | None:
        """Start one step. The loss it returns can be read once the clock's next mark is ready."""
        return None

    def digest(self) -> str | None:
        return None

    def accuracy(self, batches: Iterable[Batch]) -> float | None:
        return None
