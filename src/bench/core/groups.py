"""The settings of each config group, whose options are YAML files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, TypeVar

from bench.core.formats import ANY_FORMAT, FORMATS
from bench.core.options import (
    DATA_SOURCES,
    DATASETS,
    DETERMINISM,
    DEVICES,
    FRAMEWORKS,
    LOADERS,
    MODELS,
    OPTIMIZERS,
    SCHEDULES,
    Dataset,
    DataSource,
    Framework,
    Loader,
    Option,
    Registry,
)
from bench.core.settings import from_dict, setting

# Each recipe's number of channels. `vision/recipe.py` has the rest.
RECIPES = {"imagenet": 3, "cifar10": 3, "fashion-mnist": 1, "plain": 3, "plain-grey": 1}
# Images no larger than this are taken at their own size, with a plain recipe.
SMALL_IMAGE = 64


def is_small(shape: Sequence[int]) -> bool:
    return len(shape) == 3 and 0 < min(shape) <= max(shape) <= SMALL_IMAGE


T = TypeVar("T")
G = TypeVar("G", bound="Group")


@dataclass
class Group:
    registry: ClassVar[Registry[Any]]

    # The chosen option file. The planner fills it in.
    name: str = ""
    # `option` is a name in the registry. The user's file may add fields that it changes.
    impl: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls: type[G], name: str) -> G:
        return cls(name, {"option": name})

    @property
    def option(self) -> Option:
        found: Option = self.registry.resolve(self.impl)
        return found


@dataclass
class FrameworkConfig(Group):
    registry = FRAMEWORKS

    @property
    def option(self) -> Framework:
        return FRAMEWORKS.resolve(self.impl)


@dataclass
class ModelConfig(Group):
    registry = MODELS

    num_classes: int | None = setting(None, at_least=1)
    init: str | None = setting(None, optional=True, choices=("xavier",))
    arch: str | None = setting(None, optional=True)
    factory: str | None = setting(None, optional=True, needed=True, path=True)
    options: dict[str, Any] = setting({}, optional=True)


@dataclass
class OptimizerConfig(Group):
    registry = OPTIMIZERS

    lr: float = setting(0.01, at_least=0)
    weight_decay: float = setting(0.0, at_least=0)
    # The most that the norm of all gradients may be.
    clip_norm: float | None = setting(None, above=0)
    momentum: float | None = setting(None, optional=True, at_least=0, at_most=1)
    factory: str | None = setting(None, optional=True, needed=True, path=True)
    options: dict[str, Any] = setting({}, optional=True)


@dataclass
class ScheduleConfig(Group):
    registry = SCHEDULES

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
    registry = LOADERS

    # None leaves it to the machine that runs the trial.
    workers: int | None = setting(None, at_least=0, at_most=1024)
    # None leaves a script's DataLoader as it is.
    prefetch: int | None = setting(2, at_least=1, at_most=10_000)
    shuffle_buffer: int = setting(1000, at_least=1)
    factory: str | None = setting(None, optional=True, needed=True, path=True)
    options: dict[str, Any] = setting({}, optional=True)
    # The values of the keys that the loader declares. Users type them beside those above.
    own_keys: dict[str, Any] = setting({}, omegaconf_ignore=True)

    @property
    def option(self) -> Loader:
        return LOADERS.resolve(self.impl)

    @property
    def batches_ahead(self) -> int:
        """For each worker. PyTorch's default stands in for a script's own."""
        return self.prefetch or 2

    @property
    def is_opaque(self) -> bool:
        """Whether it picks its samples itself, as the user's factory does."""
        return bool(self.factory) or self.option.opaque

    @property
    def shards_itself(self) -> bool:
        return self.is_opaque or self.option.shards_itself

    @property
    def opens_files(self) -> bool:
        """Whether its code, or its library, opens the dataset's files in its own way."""
        return self.is_opaque or self.option.opens_files

    @property
    def is_users(self) -> bool:
        """Whether its code is not bench's own: a factory, an `impl.entry` or a plugin."""
        built_in = [option.entry for option in LOADERS.builtin.values()]
        return self.is_opaque or self.option.entry not in built_in

    @property
    def formats(self) -> list[str]:
        """The only ones that it reads, if any. Its own keys may narrow them."""
        keys = self.keys_as(self.option.keys) if self.option.keys else None
        return getattr(keys, "formats", self.option.formats)

    @property
    def gpu_keys(self) -> list[str]:
        """Those of its own keys that are on, and put it on the GPU."""
        declared = fields(self.option.keys) if self.option.keys else ()
        return [k.name for k in declared if "needs_gpu" in k.metadata and self.own_keys.get(k.name)]

    def keys_as(self, kind: type[T]) -> T:
        """Its own keys, as the dataclass that declares them."""
        return from_dict(kind, self.own_keys)


def gather_own_keys(loader: dict[str, Any]) -> None:
    """Move the keys that only some loaders have into `own_keys`."""
    shared = {item.name for item in fields(LoaderConfig)}
    own = {name: loader.pop(name) for name in list(loader) if name not in shared}
    loader["own_keys"] = {name: value for name, value in own.items() if value is not None}


@dataclass
class DeviceConfig(Group):
    registry = DEVICES

    # On each host.
    count: int = setting(1, at_least=1, at_most=64)
    index: int | None = setting(None, optional=True, at_least=0)
    step_ms: float | None = setting(None, optional=True, needed=True, at_least=0)


@dataclass
class DatasetConfig(Group):
    registry = DATASETS

    path: str | None = setting(None, optional=True, needed=True, path=True)
    image_key: str | None = setting(None, optional=True)
    label_key: str | None = setting(None, optional=True)
    text_key: str | None = setting(None, optional=True)
    # By split: the folders, files or patterns that hold it. Empty leaves them to be found.
    splits: dict[str, Any] = setting({}, optional=True)
    labels: bool | None = setting(None, optional=True)
    label_file: str | None = setting(None, optional=True, path=True)
    numeric_classes: bool | None = setting(None, optional=True)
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
    def option(self) -> Dataset:
        return DATASETS.resolve(self.impl)

    @property
    def is_absent(self) -> bool:
        """Whether the user's loader brings its own data."""
        return self.option.entry is None and not self.option.unavailable

    @property
    def is_reshaped(self) -> bool:
        """Whether it is to be converted, repeated or split."""
        is_converted = self.format not in (None, ANY_FORMAT) or self.gzip is not None
        return bool(is_converted or self.shard_size or self.copies > 1 or self.val_fraction)

    @property
    def given_layout(self) -> dict[str, Any]:
        """What the user has said of its splits and labels."""
        keys = ("splits", "labels", "label_file", "numeric_classes")
        return {key: getattr(self, key) for key in keys if getattr(self, key) not in (None, {})}

    @property
    def channels(self) -> int:
        return RECIPES[self.recipe or "imagenet"]


@dataclass
class DataSourceConfig(Group):
    registry = DATA_SOURCES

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

    @property
    def option(self) -> DataSource:
        found = DATA_SOURCES.resolve(self.impl)
        return found.in_job() if self.impl.get("in_job") else found


@dataclass
class DeterminismConfig(Group):
    registry = DETERMINISM

    seeded: bool = True
    cudnn: bool = False
    algorithms: bool = False
    fill_memory: bool | None = setting(None, optional=True)

    @property
    def is_left_to_script(self) -> bool:
        return self.impl.get("option") == "script"
