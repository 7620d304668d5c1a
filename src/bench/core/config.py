"""The typed settings of one trial. The planner composes them and the worker obeys them."""

import contextlib
import dataclasses
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.core.groups import (
    DatasetConfig,
    DataSourceConfig,
    DeterminismConfig,
    DeviceConfig,
    FrameworkConfig,
    Group,
    LoaderConfig,
    ModelConfig,
    OptimizerConfig,
    ScheduleConfig,
)
from bench.core.options import FRAMEWORKS, SCENARIOS, Framework, Scenario
from bench.core.script import command_words
from bench.core.secrets import Hider, secrets_in
from bench.core.sections import (
    BUILT_IN_METERS,
    CheckpointConfig,
    CostConfig,
    EvalConfig,
    HooksConfig,
    Machine,
    MetersConfig,
    ParallelConfig,
    Part,
    SageMakerConfig,
    TextConfig,
    WeightsConfig,
)
from bench.core.settings import as_dict, setting


@dataclass
class EnvConfig:
    python: str | None = setting(None, path=True)
    requirements: list[str] = setting([])
    # Folders that the user's modules are imported from.
    paths: list[str] = setting([])


# Within a checkout: the paths that it shares with the working tree, since git does not track them.
UNTRACKED_LIST = ".git/untracked.json"
# Likewise, the commit's own Python files.
MODULE_LIST = ".git/modules.json"


@dataclass
class CodeConfig:
    rev: str | None = None
    # What `rev` named when the sweep was planned.
    commit: str | None = None
    # The user's repository, the cell's own checkout of it, and the folder in that to run in.
    repository: str | None = setting(None, internal=True)
    checkout: str | None = setting(None, internal=True)
    workdir: str | None = setting(None, internal=True)

    def in_checkout(self, word: str) -> str:
        """A word of a command, which may name something in the repository by its whole path."""
        flag, equals, path = word.rpartition("=")
        if not (self.repository and self.checkout and path.startswith("/")):
            return word
        with contextlib.suppress(OSError, ValueError):
            given, checkout = Path(path), Path(self.checkout)
            given = given.resolve() if given.is_dir() else given.parent.resolve() / given.name
            own = checkout / given.relative_to(self.repository)
            is_shared = own.resolve() == given.resolve() or given.is_relative_to(checkout)
            if checkout.is_dir() and (given.exists() or own.exists()) and not is_shared:
                return f"{flag}{equals}{own}{'/' * path.endswith('/')}"
        return word


@dataclass
class MeasureConfig:
    seconds: float = setting(5.0, above=0)
    max_seconds: float | None = setting(None, above=0)
    steps: int | None = setting(None, at_least=1)
    epochs: int | None = setting(None, at_least=1)
    warmup_steps: int | None = setting(None, at_least=1)

    @property
    def fixed_work(self) -> bool:
        return self.steps is not None or self.epochs is not None

    @property
    def most_seconds(self) -> float:
        """How long a window of seconds may run on to see enough of a loader's stalls."""
        return self.max_seconds or 4 * self.seconds


@dataclass
class ScriptConfig:
    # What follows `--`, quoted as for a shell.
    command: str | None = None
    guard: bool = True
    # Either settles how samples are counted.
    samples_per_step: int | None = setting(None, at_least=1)
    batch_axis: int | None = setting(None, at_least=0, at_most=7)
    count_epoch_starts: bool = False


# The keys that bear on a script.
_OF_SCRIPT = (
    *("script", "args", "loader", "determinism", "dataset", "data_source", "stage", "measure"),
    *("timeout", "env", "code", "sagemaker", "cost", "label", "hide"),
)
_OF_MODEL = (
    *("model", "framework", "precision", "channels_last", "compile", "cuda_graphs"),
    *("forward", "loss", "weights", "eval.final", "meters.eval"),
)
_OF_TRAINING = (
    *("optimizer", "schedule", "checkpoint", "meters.train", "accumulate", "step"),
    *("eval.every_steps", "eval.every_epochs", "eval.target"),
)
_OF_IMAGES = (
    *("image_size", "aug_load", "channels_last", "transform", "model.num_classes"),
    *("dataset.recipe", "dataset.copies", "dataset.val_fraction"),
)
_OF_RANKS = ("parallel.sync_batch_norm", "parallel.find_unused")
_OF_CHECKPOINTS = ("checkpoint.every_epochs", "checkpoint.keep")


@dataclass
class TrialConfig:
    framework: FrameworkConfig = field(default_factory=FrameworkConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    schedule: ScheduleConfig = field(default_factory=ScheduleConfig)
    loader: LoaderConfig = field(default_factory=LoaderConfig)
    device: DeviceConfig = field(default_factory=DeviceConfig)
    data_source: DataSourceConfig = field(default_factory=DataSourceConfig)
    dataset: DatasetConfig = field(default_factory=DatasetConfig)
    determinism: DeterminismConfig = field(default_factory=DeterminismConfig)
    task: str = setting("train", choices=("train", "infer", "load"))
    stage: str = setting("all", choices=SCENARIOS)
    batch_size: int = setting(32, at_least=1, at_most=10_000_000)
    # Batches for each step of the optimiser.
    accumulate: int = setting(1, at_least=1, at_most=100_000)
    image_size: int = setting(224, at_least=1, at_most=16_384)
    seed: int = setting(1, at_least=0, at_most=2**32 - 1)
    # None varies it in a window of seconds, whose rounds cannot repeat bit for bit anyway.
    vary_seed: bool | None = None
    aug_load: int = setting(0, at_least=0, at_most=1000)
    precision: str = setting("fp32", choices=("fp32", "bf16", "fp16"))
    channels_last: bool = True
    compile: bool = False
    cuda_graphs: bool = False
    measure: MeasureConfig = field(default_factory=MeasureConfig)
    timeout: float = setting(300.0, above=0)
    process: str = setting("auto", choices=("auto", "fresh"))
    profile: bool = False
    text: TextConfig = field(default_factory=TextConfig)
    transform: Part = field(default_factory=Part)
    step: Part = field(default_factory=Part)
    forward: Part = field(default_factory=Part)
    loss: Part = field(default_factory=Part)
    hooks: HooksConfig = field(default_factory=HooksConfig)
    meters: MetersConfig = field(default_factory=MetersConfig)
    output: Part = field(default_factory=Part)
    # By name: `x`, `y`, and any of `title`, `xlabel` and `ylabel`.
    plots: dict[str, Any] = setting({})
    eval: EvalConfig = field(default_factory=EvalConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    weights: WeightsConfig = field(default_factory=WeightsConfig)
    parallel: ParallelConfig = field(default_factory=ParallelConfig)
    env: EnvConfig = field(default_factory=EnvConfig)
    code: CodeConfig = field(default_factory=CodeConfig)
    sagemaker: SageMakerConfig = field(default_factory=SageMakerConfig)
    cost: CostConfig = field(default_factory=CostConfig)
    script: ScriptConfig = field(default_factory=ScriptConfig)
    # By name, what fills each {NAME} in a script's command.
    args: dict[str, Any] = setting({})
    # The cell's name in tables and charts. Sweeping only this compares a cell with itself.
    label: str | None = None
    # The keys of options that hold a credential, although their names do not say so.
    hide: list[str] = setting([])

    @property
    def on_sagemaker(self) -> bool:
        return self.sagemaker.instance_type is not None

    @property
    def machine(self) -> Machine:
        return self.sagemaker.machine

    @property
    def scenario(self) -> Scenario:
        found = SCENARIOS[self.stage]
        return dataclasses.replace(found, entry=found.script_entry) if self.runs_script else found

    @property
    def runs_script(self) -> bool:
        return self.script.command is not None

    @property
    def is_text(self) -> bool:
        return self.loader.option.is_text

    def command(self, data: str = "{data}") -> list[str]:
        """The words of its script's command, with `data` as the dataset's folder."""
        words = command_words(self.script.command or "", self.args, data)
        has_data = not self.dataset.is_absent
        return [w if has_data and data in w else self.code.in_checkout(w) for w in words]

    @property
    def workdir(self) -> str:
        """Where the user's code runs, in a sweep that is started from the current folder."""
        return self.code.workdir or str(Path.cwd())

    @property
    def takes_steps(self) -> bool:
        return self.task != "load" and self.scenario.takes_steps

    @property
    def may_use_gpu(self) -> bool:
        return (
            "index" in self.device.option.reads
            or self.device.option.needs_gpu
            or self.loader.option.needs_gpu
        )

    @property
    def compiles(self) -> bool:
        return self.compile or self.cuda_graphs

    @property
    def emulates_device(self) -> bool:
        return self.takes_steps and self.device.step_ms is not None

    @property
    def emulates_storage(self) -> bool:
        return self.scenario.reads_storage and self.data_source.latency_ms is not None

    @property
    def emulations(self) -> list[str]:
        """What is not real in this trial, in words."""
        found, source = [], self.data_source
        if self.emulates_device:
            found.append(f"Emulated device (a {self.device.step_ms:g} ms sleep a step, no model)")
        if self.emulates_storage:
            limit = f", {source.mb_per_sec:g} MB/s" if source.mb_per_sec else ""
            found.append(f"Emulated storage ({source.latency_ms:g} ms for each open{limit})")
        return found

    @property
    def emulated(self) -> bool:
        return bool(self.emulations)

    @property
    def has_model(self) -> bool:
        """Whether the loader's batches are meant for one, though this stage may not build it."""
        return self.task != "load" and self.device.step_ms is None and not self.runs_script

    @property
    def builds_model(self) -> bool:
        return self.has_model and self.takes_steps

    @property
    def trains(self) -> bool:
        return self.builds_model and self.task == "train" and self.scenario.runs_model

    @property
    def steps_together(self) -> int:
        """A window holds a multiple of so many steps, of which only one runs the optimiser."""
        return self.accumulate if self.trains else 1

    @property
    def takes_any_batch(self) -> bool:
        """Whether the user's own code is given the batches, which then need not be pairs."""
        return bool(self.forward.factory or self.step.factory)

    @property
    def must_evaluate(self) -> bool:
        return bool(self.builds_model and self.eval.final) or (
            self.trains and self.eval.is_periodic
        )

    @property
    def rounds_share_seed(self) -> bool:
        varies = not self.measure.fixed_work if self.vary_seed is None else self.vary_seed
        return self.determinism.seeded and not varies

    def seed_of_round(self, round_: int) -> int:
        """Not `seed + round_`, with which one seed's rounds would be those of the next seed."""
        if self.rounds_share_seed or not round_:
            return self.seed
        return random.Random(f"{self.seed} round {round_}").getrandbits(31)

    @property
    def world_size(self) -> int:
        return self.device.count * self.parallel.hosts

    @property
    def has_callbacks(self) -> bool:
        """Whether anything is done between the steps, or between the epochs."""
        in_training = (
            self.eval.is_periodic,
            self.checkpoint.enabled,
            self.schedule.varies,
            self.meters.train,
            not self.weights.reset_epoch,
        )
        watched = self.hooks.factories or self.output.factory
        return bool(watched) or (self.trains and any(in_training))

    @property
    def restarts_loader(self) -> bool:
        """Whether each epoch has a new loader, so that none runs on during the callbacks."""
        return self.has_callbacks and bool(self.measure.epochs)

    @property
    def rank_framework(self) -> Framework:
        """The one that starts the ranks. Without a model, it need not be the chosen one."""
        candidates = (self.framework.option, *FRAMEWORKS.builtin.values())
        return next(framework for framework in candidates if framework.launcher_modules)

    def entry(self, group: Group) -> str | None:
        """The code behind an option, for this trial's framework."""
        option = group.option
        return option.entries.get(self.framework.name) if option.entries else option.entry

    def groups(self) -> dict[str, Group]:
        return {key: value for key, value in vars(self).items() if isinstance(value, Group)}

    def groups_in_use(self) -> dict[str, Group]:
        idle = []
        if not self.builds_model:
            idle += ["model", "optimizer", "schedule"]
        if not self.has_model:
            idle.append("framework")
        return {key: group for key, group in self.groups().items() if key not in idle}

    def idle_keys(self) -> dict[str, tuple[str, ...]]:
        """The keys and sections that have no effect on this trial, by the reason for that."""
        reasons = [
            ("no model is built", _OF_MODEL, not self.builds_model),
            ("no model is trained", _OF_TRAINING, not self.trains),
            ("there is one device", _OF_RANKS, self.world_size == 1),
            ("checkpoints are off", _OF_CHECKPOINTS, not self.checkpoint.enabled),
            ("no weights are loaded", ("weights.strict",), not self.weights.source),
            ("inference does not augment", ("aug_load",), self.task == "infer"),
            ("the data is text", _OF_IMAGES, self.is_text),
            ("loader=text is not used", ("text",), not self.is_text),
            ("nothing is seeded", ("seed",), not self.determinism.seeded),
        ]
        return {reason: keys for reason, keys, holds in reasons if holds}

    @property
    def requirements(self) -> list[str]:
        """What the trial's environment is built from. Empty if it needs none built."""
        if self.env.requirements or self.env.python:
            return self.env.requirements
        groups = self.groups_in_use().values()
        return list(dict.fromkeys(line for group in groups for line in group.option.requirements))

    @property
    def has_own_python(self) -> bool:
        return bool(self.env.python or self.requirements)

    def factories(self) -> dict[str, str]:
        """The user's own functions that the trial calls, by config key."""
        found: dict[str, str] = {}
        self.relocate_factories(found.setdefault)
        return found

    def relocate_factories(self, move: Callable[[str, str], str]) -> None:
        """Replace each by what `move` makes of its key and itself."""
        parts: dict[str, Any] = {**self.groups_in_use(), "output": self.output}
        if not self.is_text:
            parts["transform"] = self.transform
        if self.trains:
            parts["step"] = self.step
        lists: dict[str, list[str] | None] = {"hooks.factories": self.hooks.factories}
        if self.builds_model:
            parts |= {"forward": self.forward, "loss": self.loss}
            lists |= {"meters.train": self.meters.train, "meters.eval": self.meters.eval}
        for key, part in parts.items():
            if getattr(part, "factory", None):
                part.factory = move(f"{key}.factory", part.factory)
        for key, entries in lists.items():
            for number, entry in enumerate(entries or ()):
                if entries and entry not in BUILT_IN_METERS:
                    entries[number] = move(f"{key}[{number}]", entry)

    def secrets(self) -> list[str]:
        return secrets_in(as_dict(self), self.hide)

    def hider(self, *others: str) -> Hider:
        shown = " ".join(map(str, self.params().values()))
        return Hider([*self.secrets(), *others], self.hide, shown)

    def params(self) -> dict[str, Any]:
        """The settings under the keys that users type. What is unset is absent."""
        content = as_dict(self)
        content["loader"] |= content["loader"].pop("own_keys")
        content["code"] = {"rev": self.code.rev, "commit": self.code.commit}
        if not self.checkpoint.enabled:
            content["checkpoint"] = {"enabled": False}
        in_use = {
            "sagemaker": self.on_sagemaker,
            "weights": self.weights.source,
            "parallel": self.world_size > 1,
            "plots": False,
            "stage": not self.scenario.is_whole,
            "profile": self.profile,
            "script": self.runs_script,
            "text": self.is_text,
            "accumulate": self.accumulate > 1,
        }
        for key in _OF_IMAGES if self.is_text else ():
            section, _, name = key.rpartition(".")
            del (content[section] if section else content)[name]
        if self.runs_script:
            in_use = {key: key in _OF_SCRIPT and in_use.get(key, True) for key in content}
            in_use |= dict.fromkeys(("seed", "vary_seed"), self.determinism.seeded)
            del content["loader"]["shuffle_buffer"]
            if self.dataset.is_absent:
                in_use |= {"dataset": False, "data_source": False}
            if self.determinism.is_left_to_script:
                content["determinism"] = {"name": self.determinism.name}
        content = {key: value for key, value in content.items() if in_use.get(key, True)}
        del content["cost"]["prices"]  # the one that applies is in usd_per_hour
        public = Hider(secrets_in(content, self.hide), self.hide).content(content)
        return dict(_flatten(public, "", set(self.groups())))


def _flatten(node: dict[str, Any], prefix: str, groups: set[str]) -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        path = f"{prefix}{key}"
        if path in groups:
            yield path, value["name"]
            value = {name: item for name, item in value.items() if name not in ("name", "impl")}
        if isinstance(value, dict):
            yield from _flatten(value, f"{path}.", groups)
        elif value not in (None, []):
            yield path, value
