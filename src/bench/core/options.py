"""What an option says about itself, and the registries in which options are found.

A declaration is light: it names its code as `module:function`, and imports no library. Built-in
options and those of other packages are declared in the same way.
"""

import dataclasses
import importlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from bench.core.config import TrialConfig
    from bench.core.groups import DeterminismConfig


@dataclass(frozen=True, kw_only=True)
class Option:
    """The code behind a choice such as `device=cuda`, and what that code needs."""

    entry: str | None = None
    # Instead of `entry`, by framework.
    entries: dict[str, str] = field(default_factory=dict)
    # Is given the TrialConfig before any trial starts, and may raise InputError.
    check: str | None = None
    # Which of its group's optional keys it uses.
    reads: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    programs: list[str] = field(default_factory=list)
    install: str | None = None
    # If it cannot share bench's environment: what one of its own is built from.
    requirements: list[str] = field(default_factory=list)
    needs_linux: bool = False
    needs_gpu: bool = False
    without_gpu: str | None = None
    # Is given a GPU's index, and raises CannotRunError if the library cannot use that GPU.
    check_gpu: str | None = None
    # Whether its library is shown only the chosen GPU, and so calls it 0.
    sees_one_gpu: bool = False
    # Whether this dataset, format, loader or model is for text.
    is_text: bool = False
    # Set on the placeholder for a plugin that is missing or does not load.
    unavailable: str | None = None


@dataclass(frozen=True, kw_only=True)
class Loader(Option):
    """Its entry is a `bench.workload.job.LoaderEntry`."""

    # A dataclass whose fields become this loader's own keys, `loader.NAME`.
    keys: type | None = None
    # Whether it picks its samples itself, so that bench can neither count nor shard them.
    opaque: bool = False
    # Whether it takes its rank's share of a whole split itself.
    shards_itself: bool = False
    # Whether it is known to deliver the split that it is asked for.
    evaluates: bool = False
    # Why `check` does not apply to it.
    unchecked: str | None = None
    # How many files it reads at once, if not one for each worker.
    readers: int | None = None
    # Whether its library opens the files itself, so that emulated storage must be a mount.
    opens_files: bool = False
    # The only formats that it reads. The dataset is converted to the first, unless one is given.
    formats: list[str] = field(default_factory=list)
    # For those conversions, in place of the format's own. It takes a path, records and classes.
    writer: str | None = None
    # Whether it calls `job.transform` in place of the recipe, if transform.factory is given.
    calls_transform: bool = False
    # Whether `tune` may choose it.
    tunable: bool = False
    # Whether it only shows the most that any loader could give, and so is never recommended.
    is_upper_bound: bool = False
    # What to know about its results when `aug_load` is above 0.
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class Dataset(Option):
    """Its entry returns the path of its files, which it may first have to make or fetch."""

    # The format that it comes in, if that is known beforehand.
    format: str | None = None


@dataclass(frozen=True)
class Channel:
    """What a data source becomes in a SageMaker job."""

    # An input mode, or the type of a file system.
    kind: str = "File"
    # These replace the source's own. None keeps it.
    entry: str | None = None
    reads: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class DataSource(Option):
    # Puts the dataset where the source reads it, before the sweep starts.
    stage: str | None = None
    # Is given its config and the dataset's format. Raises CannotRunError if it cannot serve that.
    check_format: str | None = None
    # Whether it has a folder, in which other code than bench's can open the files.
    has_folder: bool = True
    channel: Channel = Channel()

    def in_job(self) -> "DataSource":
        """Every source starts from S3 there, and SageMaker does what needs programs elsewhere."""
        reads = self.reads if self.channel.reads is None else self.channel.reads
        return DataSource(
            entry=self.channel.entry or self.entry,
            reads=[*reads, "uri"],
            check="bench.data.staging:check_upload",
            stage="bench.data.staging:in_s3",
            has_folder=self.has_folder,
            channel=self.channel,
        )


@dataclass(frozen=True, kw_only=True)
class Framework(Option):
    """Its entry takes a Job and returns a ModelStepper. The methods are called for every built-in
    framework, since a loader or the user's code may use one that the model does not."""

    # The order of the axes of a batch of images.
    axes: str = "NCHW"
    # Is given a GPU's index, makes it current, and returns its UUID and name.
    select_gpu: str | None = None
    # Variables that must be set before it is imported.
    environment: dict[str, str] = field(default_factory=dict)
    # The packages that a fork server may import on behalf of the user's files.
    libraries: list[str] = field(default_factory=list)
    # Whether its steps gain from batches in pinned memory.
    pins_batches: bool = False
    has_cuda_graphs: bool = False
    has_mixed_precision: bool = False
    # Whether it obeys accumulate, optimizer.clip_norm and step.factory.
    has_step_options: bool = False
    # Whether the copy to the GPU and the kernel launches can be timed apart from the step.
    times_copy_and_launch: bool = False
    # Whether `schedule.factory` may return one of its schedulers.
    has_schedulers: bool = False
    # Whether a weight has a side of 0 until the model's first call.
    defers_shapes: bool = False
    # If it can step on several devices: the modules that `launch_ranks` imports.
    launcher_modules: list[str] = field(default_factory=list)

    def determinism_variables(self, mode: "DeterminismConfig") -> dict[str, str]:
        return {}

    def seed(self, seed: int) -> None:
        """Seed its generators, if it has been imported."""
        self.seed_unsaved(seed)

    def seed_unsaved(self, seed: int) -> None:
        """Seed those that `random_state` cannot read."""

    def random_state(self) -> dict[str, Any]:
        """As JSON can hold it."""
        return {}

    def restore_random_state(self, state: dict[str, Any]) -> None:
        """`state` also holds what other frameworks gave."""

    def launch_ranks(self, config: "TrialConfig", program: list[str]) -> dict[int, int]:
        """Run this host's ranks to their end. Return the exit codes of those that failed."""
        raise NotImplementedError

    def join_ranks(self, on_gpu: bool) -> Any:
        """In a rank: return its `Peers`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Scenario(Option):
    """What a trial does, chosen with `stage=NAME`. Its entry takes a `Trial`, and returns the
    digest of the final weights or None."""

    # Takes the place of `entry` for a script, if it can run one.
    script_entry: str | None = None
    # Whether it builds the framework's stepper, or the emulated device's.
    takes_steps: bool = False
    # Whether those steps run the model, and do not only copy the batch.
    runs_model: bool = False
    runs_loader: bool = True
    # Whether its window reads through the data source.
    reads_storage: bool = True
    needs_cold_cache: bool = False
    # Whether it gives a throughput.
    is_timed: bool = True
    # Whether it is all of training: only then may it evaluate, or use several devices.
    is_whole: bool = False
    # Whether all that it times within its window goes by the job's clock, which turns can stop.
    takes_turns: bool = False


T = TypeVar("T", bound=Option)


@cache
def _all_entry_points() -> "list[EntryPoint]":
    """Reading every package's metadata is slow, so a built-in option is found without it."""
    from importlib.metadata import distributions

    return [point for package in distributions() for point in package.entry_points]


class Registry(Generic[T]):
    """The options of one kind, by name. Iterating gives the names, without loading a plugin."""

    def __init__(self, kind: type[T], name: str, *modules: str, default: str | None = None) -> None:
        """Each module has built-in options in a dict called `name` in capitals. Other packages add
        theirs in the entry point group `bench.NAME`."""
        self.kind, self.group = kind, f"bench.{name}"
        self._attribute, self._modules, self._default = name.upper(), modules, default
        self._loaded: dict[str, T] = {}

    @cached_property
    def builtin(self) -> dict[str, T]:
        found: dict[str, T] = {}
        for module in self._modules:
            found |= getattr(importlib.import_module(module), self._attribute)
        return found

    @cached_property
    def entry_points(self) -> "dict[str, EntryPoint]":
        return {point.name: point for point in _all_entry_points() if point.group == self.group}

    @property
    def plugins(self) -> list[str]:
        return sorted(self.entry_points.keys() - self.builtin.keys())

    def __iter__(self) -> Iterator[str]:
        return iter([*self.builtin, *self.plugins])

    def __contains__(self, name: object) -> bool:
        return name in self.builtin or name in self.entry_points

    def __getitem__(self, name: str) -> T:
        """A stored sweep must open without its plugins, so a missing one gives a placeholder."""
        if name in self.builtin:
            return self.builtin[name]
        if name not in self._loaded:
            self._loaded[name] = self._load_plugin(name)
        return self._loaded[name]

    def resolve(self, impl: Mapping[str, Any]) -> T:
        """The option that `impl` names, with the fields that the user's file has changed."""
        name = impl.get("option") or self.name_by_entry(impl)
        option = self[name] if name else self.kind()
        changes = {}
        for key in impl.keys() & vars(option).keys():
            value, old = impl[key], getattr(option, key)
            if isinstance(old, Channel):
                value = dataclasses.replace(old, **value)
            elif isinstance(old, dict):
                value = old | value
            changes[key] = value
        return dataclasses.replace(option, **changes) if changes else option

    def name_by_entry(self, impl: Mapping[str, Any], preferred: str = "") -> str | None:
        """The built-in option that has the same code, or else the one for the user's own."""
        if "entry" not in impl and "entries" not in impl:
            return self._default
        if entries := impl.get("entries"):  # it wins over `entry`
            same = [n for n, o in self.builtin.items() if entries.items() <= o.entries.items()]
        else:
            entry = impl.get("entry")
            same = [n for n, o in self.builtin.items() if o.entry == entry and not o.entries]
        return preferred if preferred in same else next(iter(same), self._default)

    def _load_plugin(self, name: str) -> T:
        if (point := self.entry_points.get(name)) is None:
            reason = "comes from a package that is not installed here. Install that package."
            return self.kind(unavailable=reason)
        try:
            option = point.load()
            if not isinstance(option, self.kind):
                raise TypeError(f"it is no bench.plugins.{self.kind.__name__}")
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            reason = f"is {point.value}, which does not load ({cause}). Repair its package."
            return self.kind(unavailable=reason)
        return option


_WORKLOAD, _VISION, _DATA = "bench.workload.options", "bench.vision.options", "bench.data.options"
_TEXT = "bench.text.options"

SCENARIOS = Registry(Scenario, "scenarios", "bench.scenarios")
FRAMEWORKS = Registry(Framework, "frameworks", "bench.frameworks")
LOADERS = Registry(Loader, "loaders", _VISION, _TEXT, _WORKLOAD, default="custom")
MODELS = Registry(Option, "models", _VISION, _TEXT, _WORKLOAD, default="custom")
OPTIMIZERS = Registry(Option, "optimizers", "bench.frameworks", _WORKLOAD, default="custom")
SCHEDULES = Registry(Option, "schedules", _WORKLOAD, default="custom")
DEVICES = Registry(Option, "devices", _WORKLOAD)
DETERMINISM = Registry(Option, "determinism", _WORKLOAD)
DATASETS = Registry(Dataset, "datasets", _VISION, _DATA, _TEXT, default="folder")
DATA_SOURCES = Registry(DataSource, "data_sources", _DATA, default="local")
