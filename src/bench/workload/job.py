"""What models, loaders and devices are given, and what they give back."""

import copy
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from bench.core.code import load_function
from bench.core.config import TrialConfig
from bench.core.errors import CannotRunError, WorkloadError
from bench.core.events import Reporting
from bench.data.index import DatasetIndex, Split
from bench.data.reading import Reader
from bench.data.sources.source import Source
from bench.measure.stalls import LoaderLog
from bench.measure.turn_clock import TurnClock
from bench.workload.batches import Batch, Batches, Pair, all_counted

T = TypeVar("T")


class Peers:
    """This one is alone. Every rank must make the same calls in the same order."""

    rank, size = 0, 1
    # This rank's samples in the coming step, over the mean of all ranks.
    weight = 1.0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in their order."""
        return [value]

    def share(self, value: T) -> T:
        """Rank 0's value."""
        return value

    def add_up(self, *numbers: int) -> list[int]:
        return list(numbers)

    def wait(self) -> None:
        self.add_up(0)


# For data without labels.
STAND_IN_CLASSES = 10


@dataclass(frozen=True)
class Device:
    # "cpu", "cuda" or "emulated"
    kind: str
    # Where tensors go, as PyTorch spells it.
    target: str = "cpu"
    name: str = "the CPU"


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
    epoch: int
    folder: Path
    model: Any = None
    optimizer: Any = None
    # Whether `root` holds the probe images of a check.
    probing: bool = False
    # For a loader's factory: what transform.factory returned, if that is given.
    transform: Callable[[Any], Any] | None = None


@dataclass(frozen=True)
class Job:
    """A trial's settings, with those left to the machine resolved."""

    config: TrialConfig
    dataset: DatasetIndex
    device: Device
    workers: int
    # Drawn at random if the trial is unseeded.
    seed: int
    source: Source
    # An empty folder that goes when the trial does.
    scratch: Path
    report: Reporting
    # What the user's parts write here is logged with the run.
    artifacts: Path = Path()
    peers: Peers = field(default_factory=Peers)
    # The epochs done before the loader that is given this job starts.
    epoch: int = 0
    # The user's loader adds the size of an epoch's last batch, if it can tell that beforehand.
    last_batch_sizes: set[int] = field(default_factory=set)
    # The user's loader adds one each time that it is built for the timed split.
    loader_logs: list[LoaderLog] = field(default_factory=list)
    # What a built-in loader keeps from one epoch's loader to the next, by name.
    kept: dict[str, Any] = field(default_factory=dict)
    # Whether the dataset is the probe images of a check.
    probing: bool = False
    # Whether the result will be taken as the speed of the storage, or set against that.
    tests_storage: bool = False
    # Set if the trial may be stopped within its window, while other cells have their turns.
    turns: TurnClock | None = None

    @property
    def now(self) -> Callable[[], float]:
        """`perf_counter`, for whatever is timed within the window."""
        return self.turns.now if self.turns else time.perf_counter

    @property
    def data_seed(self) -> int:
        """Each rank's loader, and each that starts at a later epoch, draws other numbers."""
        if not (self.peers.rank or self.epoch):
            return self.seed
        return random.Random(f"{self.seed} {self.peers.rank} {self.epoch}").getrandbits(31)

    @property
    def queue_depth(self) -> int:
        """The most batches that a loader may have made ahead."""
        return max(1, self.workers) * self.config.loader.batches_ahead

    @property
    def num_classes(self) -> int:
        return self.config.model.num_classes or len(self.dataset.classes or ()) or STAND_IN_CLASSES

    @property
    def channels_first(self) -> bool:
        """Whether a batch of images is to be shaped N×C×H×W, and not N×H×W×C."""
        return not self.config.has_model or self.config.framework.option.axes == "NCHW"

    @property
    def pins_batches(self) -> bool:
        """Whether the built-in CPU loaders hand over their batches in pinned memory."""
        return self.device.kind == "cuda" and self.config.framework.option.pins_batches

    def is_turned(self, shape: Sequence[int]) -> bool:
        """Whether a user's loader gave a built-in model its images in the other order of axes."""
        if len(shape) != 4 or self.config.model.factory or not self.config.loader.is_opaque:
            return False
        right, other = (shape[1], shape[3]) if self.channels_first else (shape[3], shape[1])
        return bool(right != other == self.config.dataset.channels)

    @property
    def gpu_index(self) -> int:
        return self.config.device.index or 0

    @property
    def timed_split(self) -> Split:
        return timed_split(self.config, self.dataset)

    def reader(self, split: Split) -> Reader:
        return Reader(self.dataset, split, self.source)

    def is_training(self, split: Split) -> bool:
        """Whether the split is shuffled and augmented."""
        return split.name == "train" and self.config.task != "infer"

    def context(
        self, split: Split, options: dict[str, Any], model: Any = None, optimizer: Any = None
    ) -> Context:
        return Context(
            root=Path(self.source.path(split.folder)),
            split=split.name,
            batch_size=self.config.batch_size,
            image_size=self.config.image_size,
            aug_load=self.config.aug_load,
            num_classes=self.num_classes,
            workers=self.workers,
            prefetch=self.config.loader.batches_ahead,
            seed=self.seed,
            device=self.device.target,
            rank=self.peers.rank,
            world_size=self.peers.size,
            options=copy.deepcopy(options),
            epoch=self.epoch,
            folder=self.artifacts,
            model=model,
            optimizer=optimizer,
            probing=self.probing,
        )

    def transform(self, split: Split) -> Callable[[Any], Any] | None:
        """The user's function from a PIL image to an array, if it replaces the recipe."""
        part = self.config.transform
        if not part.factory:
            return None
        return make_transform(part.factory, self.context(split, part.options))

    def make(
        self, factory: str | None, options: dict[str, Any], model: Any = None, optimizer: Any = None
    ) -> Any:
        """One of the user's parts."""
        return load_function(factory)(self.context(self.timed_split, options, model, optimizer))


def make_transform(factory: str, context: Context) -> Callable[[Any], Any]:
    made: Callable[[Any], Any] = load_function(factory)(context)
    if not callable(made):
        raise WorkloadError(
            f"transform.factory returned {type(made).__name__}. It takes the context, and must "
            "return a function from a PIL image to an array or tensor."
        )
    return made


class LoaderEntry(Protocol):
    def __call__(
        self, job: Job, split: Split, epochs: int | None
    ) -> AbstractContextManager[Iterator[Batch | Pair]]:
        """Entering builds the loader, the first batch starts it, and leaving stops its workers.

        It gives that many whole epochs, or never ends if `epochs` is None.
        """


# A loader whose batches have all been counted.
OpenLoader = Callable[[Job, Split, int | None], AbstractContextManager[Batches]]


def counting(loader: LoaderEntry) -> OpenLoader:
    @contextmanager
    def open_loader(job: Job, split: Split, epochs: int | None) -> Iterator[Batches]:
        with loader(job, split, epochs) as batches:
            yield all_counted(batches)

    return open_loader


def timed_split(config: TrialConfig, dataset: DatasetIndex) -> Split:
    held_out = dataset.held_out if config.task == "infer" else None
    return dataset.splits["train"] if held_out is None else held_out


def makes_labels_up(config: TrialConfig, dataset: DatasetIndex) -> bool:
    has_labels = dataset.has_labels(timed_split(config, dataset))
    return not (has_labels or config.loader.is_opaque or config.takes_any_batch or config.is_text)


def evaluates_at_end(config: TrialConfig, dataset: DatasetIndex) -> bool:
    if not config.builds_model or not config.scenario.is_whole:
        return False
    if config.eval.final is not None:
        return config.eval.final
    # By default, only if the loader is known to deliver the split and the data has labels.
    known = config.loader.option.evaluates and dataset.has_labels(dataset.splits["train"])
    return config.trains and (config.eval.is_periodic or bool(config.measure.epochs and known))


def evaluable_splits(config: TrialConfig, dataset: DatasetIndex) -> list[Split]:
    """The held-out splits that have labels. If none has, the user's own code may bring them."""
    held_out = [dataset.splits[name] for name in ("val", "test") if name in dataset.splits]
    labelled = list(filter(dataset.has_labels, held_out))
    if not labelled and (config.loader.is_opaque or config.forward.factory):
        return held_out
    return labelled


def evaluated_splits(config: TrialConfig, dataset: DatasetIndex) -> list[Split]:
    """The first is the one that is evaluated during training."""
    held_out = evaluable_splits(config, dataset)
    if evaluates_at_end(config, dataset):
        return held_out
    return held_out[:1] if config.trains and config.eval.is_periodic else []


def splits_read(config: TrialConfig, dataset: DatasetIndex) -> list[Split]:
    """The timed split, then those that are evaluated."""
    if config.runs_script:
        return dataset.stored_splits
    timed = timed_split(config, dataset)
    splits = list(dict.fromkeys([timed, *evaluated_splits(config, dataset)]))
    if config.loader.is_opaque and dataset.companions is not None:
        return [*splits, dataset.companions]
    if config.loader.is_opaque or not config.scenario.is_timed:
        return splits
    # Whether the window happened to reach the damage must not decide the outcome.
    if damaged := [d for d in dataset.damaged if d.split in [split.name for split in splits]]:
        raise damaged[0].error(dataset.root, len(damaged) - 1)
    pieces = len(timed.files) if dataset.layout.sharded else len(timed)
    if pieces < config.world_size:
        what, remedy = "samples", ""
        if dataset.layout.sharded:
            what, remedy = "shards", ", or lower dataset.shard_size"
        if config.is_text:
            what, remedy = "files", ", or split it into more files"
        raise CannotRunError(
            f"{config.world_size} devices cannot share {pieces} {what}. Use more data{remedy}."
        )
    return splits
