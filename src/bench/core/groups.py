"""The settings of each config group, whose options are YAML files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from bench.core.settings import setting

SHARD_FORMATS = ("tfrecord", "tfrecord-raw", "webdataset")
FORMATS = ("files", *SHARD_FORMATS, "memory")
PIXEL_FORMATS = ("memory", "tfrecord-raw")
# Each recipe's number of channels. `workloads/recipe.py` has the rest.
RECIPES = {"imagenet": 3, "cifar10": 3, "fashion-mnist": 1, "plain": 3, "plain-grey": 1}
# Images no larger than this are taken at their own size, with a plain recipe.
SMALL_IMAGE = 64


def is_small(shape: Sequence[int]) -> bool:
    return len(shape) == 3 and 0 < min(shape) <= max(shape) <= SMALL_IMAGE


@dataclass
class Channel:
    """What a data source becomes in a SageMaker job."""

    # An input mode, or the type of a file system.
    kind: str = "File"
    # These replace the source's own. None keeps it.
    entry: str | None = None
    reads: list[str] | None = None


@dataclass
class Impl:
    """How an option's YAML file names the code behind it, and what that code needs."""

    entry: str | None = None
    # Instead of `entry`, by framework.
    entries: dict[str, str] = field(default_factory=dict)
    # Given the TrialConfig before any trial starts; raises InputError.
    check: str | None = None
    reads: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    programs: list[str] = field(default_factory=list)
    install: str | None = None
    # For an option that cannot share bench's environment: what one of its own is built from.
    requirements: list[str] = field(default_factory=list)
    needs_linux: bool = False
    needs_gpu: bool = False
    without_gpu: str | None = None
    # Given a GPU's index; raises CannotRunError if the installed library cannot use that GPU.
    check_gpu: str | None = None
    # True of a loader that is known to deliver the split that it is asked for.
    evaluates: bool = False
    # Of a loader: why `check` does not apply; how many files it reads at once, if not one for each
    # worker; and whether `tune` may choose it.
    unchecked: str | None = None
    readers: int | None = None
    tunable: bool = False
    # Of a loader: what to know of its results when `aug_load` is above 0.
    note: str | None = None
    # Of a data source: puts the dataset where the source reads it, before the sweep starts.
    stage: str | None = None
    channel: Channel = field(default_factory=Channel)
    # Of a framework: the order of a batch's axes, the function that makes a GPU current, and
    # variables that must be set before it is imported.
    axes: str = "NCHW"
    select_gpu: str | None = None
    environment: dict[str, str] = field(default_factory=dict)


def _impl(entry: str, *reads: str) -> Any:
    """The default is the user's own part, so that a YAML file for one needs no `impl`."""
    return field(default_factory=lambda: Impl(entry=entry, reads=list(reads)))


@dataclass
class Group:
    # The chosen option. The planner fills it in.
    name: str = ""
    impl: Impl = field(default_factory=Impl)


@dataclass
class ModelConfig(Group):
    impl: Impl = _impl("bench.workload.custom_parts:custom_model", "factory", "options")
    num_classes: int | None = setting(None, at_least=1)
    init: str | None = setting(None, optional=True, choices=("xavier",))
    arch: str | None = setting(None, optional=True, needed=True)
    factory: str | None = setting(None, optional=True, needed=True, path=True)
    options: dict[str, Any] = setting({}, optional=True)


@dataclass
class OptimizerConfig(Group):
    impl: Impl = _impl("bench.workload.custom_parts:custom_optimizer", "factory", "options")
    lr: float = setting(0.01, at_least=0)
    weight_decay: float = setting(0.0, at_least=0)
    momentum: float | None = setting(None, optional=True, at_least=0, at_most=1)
    factory: str | None = setting(None, optional=True, needed=True, path=True)
    options: dict[str, Any] = setting({}, optional=True)


@dataclass
class ScheduleConfig(Group):
    impl: Impl = _impl("bench.workload.schedules:custom", "interval", "factory", "options")
    # What it counts in. None is epochs if the window has them, and else steps.
    interval: str | None = setting(None, optional=True, choices=("step", "epoch"))
    warmup: int | None = setting(None, optional=True, at_least=0)
    period: int | None = setting(None, optional=True, needed=True, at_least=1)
    gamma: float | None = setting(None, optional=True, needed=True, at_least=0)
    factory: str | None = setting(None, optional=True, needed=True, path=True)
    options: dict[str, Any] = setting({}, optional=True)

    @property
    def varies(self) -> bool:
        return bool(self.warmup or self.factory) or self.name not in ("", "constant")


@dataclass
class LoaderConfig(Group):
    impl: Impl = _impl("bench.workload.custom_loader:batches", "factory", "options")
    # None leaves it to the machine that runs the trial.
    workers: int | None = setting(None, at_least=0, at_most=1024)
    prefetch: int = setting(2, at_least=1, at_most=10_000)
    shuffle_buffer: int = setting(1000, at_least=1)
    # tf.data's own. -1 leaves a number to its autotuner.
    prefetch_size: int | None = setting(None, optional=True, at_least=-1)
    prefetch_first: bool | None = setting(None, optional=True)
    prefetch_to_gpu: bool | None = setting(None, optional=True)
    parallel_calls: int | None = setting(None, optional=True, at_least=-1)
    parallel_reads: int | None = setting(None, optional=True, at_least=-1)
    private_threads: int | None = setting(None, optional=True, at_least=0, at_most=1024)
    cache: str | None = setting(None, optional=True, choices=("none", "memory", "disk"))
    factory: str | None = setting(None, optional=True, needed=True, path=True)
    options: dict[str, Any] = setting({}, optional=True)


@dataclass
class DeviceConfig(Group):
    # On each host.
    count: int = setting(1, at_least=1, at_most=64)
    index: int | None = setting(None, optional=True, at_least=0)
    step_ms: float | None = setting(None, optional=True, needed=True, at_least=0)


@dataclass
class DatasetConfig(Group):
    impl: Impl = _impl(
        "bench.data.folder:locate", "path", "image_key", "label_key", "shape", "survey"
    )
    path: str | None = setting(None, optional=True, needed=True, path=True)
    image_key: str | None = setting(None, optional=True)
    label_key: str | None = setting(None, optional=True)
    survey: bool | None = setting(None, optional=True)
    count: int | None = setting(None, optional=True, needed=True, at_least=1, at_most=10_000_000)
    classes: int | None = setting(None, optional=True, needed=True, at_least=1, at_most=1000)
    # Channels, height and width.
    shape: list[int] | None = setting(None, optional=True)
    archive: str | None = setting(None, optional=True, path=True)
    url: str | None = setting(None, optional=True)
    # None is whatever the dataset comes in.
    format: str | None = setting(None, choices=FORMATS)
    shard_size: int | None = setting(None, at_least=1)
    gzip: bool | None = None
    copies: int = setting(1, at_least=1, at_most=10_000)
    val_fraction: float = setting(0.0, at_least=0, at_most=0.99)
    seed: int = setting(0, at_least=0)
    damaged: str = setting("fail", choices=("fail", "skip"))
    # The planner fills it in from the shape.
    recipe: str | None = setting(None, choices=tuple(RECIPES))

    @property
    def is_absent(self) -> bool:
        """Whether the user's loader brings its own data."""
        return self.impl.entry is None

    @property
    def channels(self) -> int:
        return RECIPES[self.recipe or "imagenet"]


@dataclass
class DataSourceConfig(Group):
    impl: Impl = _impl("bench.data.sources.local:local", "cache")
    # None leaves the page cache as it is found.
    cache: str | None = setting(None, optional=True, choices=("cold", "warm"))
    uri: str | None = setting(None, optional=True)
    endpoint: str | None = setting(None, optional=True)
    connections: int | None = setting(None, optional=True, needed=True, at_least=1, at_most=512)
    scratch: str | None = setting(None, optional=True, path=True)
    path: str | None = setting(None, optional=True, path=True)
    file_system_id: str | None = setting(None, optional=True, needed=True)
    directory: str | None = setting(None, optional=True, needed=True)
    subnets: list[str] | None = setting(None, optional=True)
    security_group_ids: list[str] | None = setting(None, optional=True)
    latency_ms: float | None = setting(None, optional=True, needed=True, at_least=0)
    mb_per_sec: float | None = setting(None, optional=True, above=0)


@dataclass
class DeterminismConfig(Group):
    seeded: bool = True
    cudnn: bool = False
    algorithms: bool = False
    fill_memory: bool | None = setting(None, optional=True)
