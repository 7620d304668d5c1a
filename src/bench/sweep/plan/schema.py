"""The whole typed config: a trial's settings, and those of the sweep around it."""

import dataclasses
import functools
import math
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bench.core.config import TrialConfig
from bench.core.errors import InputError, choices_hint
from bench.core.groups import Group, LoaderConfig
from bench.core.options import LOADERS, Loader, Option
from bench.core.settings import setting


@dataclass
class SweepConfig:
    rounds: int = setting(3, at_least=1)
    order: str = setting("random", choices=("random", "interleave", "sequential"))
    # Shuffles the rounds; None gives another order every time.
    seed: int | None = setting(None, at_least=0)
    compare: str | None = None
    margin: float = setting(0.03, above=0, at_most=0.5)
    metric: str = "throughput"
    # Such as 5%: the sweep's exit code then says whether a cell is so much worse than its baseline.
    fail_if_slower: str | None = None
    parallelism: int = setting(1, at_least=1, at_most=1000)
    # Such as 90s or 5m: rounds are added until every comparison is settled or the time is spent.
    budget: str | None = None
    # Whether a round's cells run in short turns, where that is valid.
    turns: bool = True
    # Whether a sweep across loaders first checks that they do the same work.
    check: bool = True
    # Shown with the plan and the result.
    notes: list[str] = field(default_factory=list)
    # Each is a mapping of keys to values, a list of overrides, or overrides in one string.
    cells: list[Any] = field(default_factory=list)
    # For lists, reports and MLflow. None makes one from what is varied.
    name: str | None = None


@dataclass
class TrackingConfig:
    uri: str | None = None
    experiment: str = "bench"
    # Soft-deletes the runs that bench put in the experiment before.
    clean: bool = False


@dataclass
class SweepWide:
    """What holds for all of a sweep's cells."""

    sweep: SweepConfig = field(default_factory=SweepConfig)
    tracking: TrackingConfig = field(default_factory=TrackingConfig)
    dry_run: bool = False


@dataclass
class Config(SweepWide, TrialConfig):
    pass


@dataclass(frozen=True)
class Setting:
    key: str
    value: Any
    field: dataclasses.Field[Any]
    owner: Any
    # Set for a key that a loader declares, whose annotation may be text.
    own_type: Any = None

    @property
    def rules(self) -> Mapping[str, Any]:
        return self.field.metadata

    @property
    def is_of_some_options(self) -> bool:
        """Whether it has an effect only with the options that read it."""
        return bool(self.rules.get("optional") or self.own_type)

    @property
    def is_optional(self) -> bool:
        return type(None) in typing.get_args(self.own_type or self.field.type)

    @property
    def kind(self) -> type:
        """bool, int, float, str, list or dict."""
        kind: type = typing.get_origin(self._type) or self._type
        return kind

    @property
    def element(self) -> Any:
        """The type of a list's members."""
        return typing.get_args(self._type)[0] if self.kind is list else None

    @property
    def _type(self) -> Any:
        declared = self.own_type or self.field.type
        return typing.get_args(declared)[0] if self.is_optional else declared


def settings(node: Any, prefix: str = "") -> Iterator[Setting]:
    """Every key that users may set."""
    for item in dataclasses.fields(node):
        value = getattr(node, item.name)
        if isinstance(node, Group) and item.name in ("name", "impl", "own_keys"):
            continue
        if item.metadata.get("internal"):
            continue
        if dataclasses.is_dataclass(value):
            yield from settings(value, f"{prefix}{item.name}.")
        else:
            yield Setting(prefix + item.name, value, item, node)
    if isinstance(node, LoaderConfig):
        for name, (item, kind) in (loader_keys() | keys_of(node.option)).items():
            yield Setting(prefix + name, node.own_keys.get(name), item, node, kind)


def keys_of(loader: Loader) -> dict[str, tuple[dataclasses.Field[Any], Any]]:
    """The keys that it declares, each with its type."""
    if loader.keys is None:
        return {}
    hints = typing.get_type_hints(loader.keys)
    return {item.name: (item, hints[item.name]) for item in dataclasses.fields(loader.keys)}


def reads_key(option: Option, name: str) -> bool:
    return name in option.reads or (isinstance(option, Loader) and name in keys_of(option))


@functools.cache
def loader_keys() -> dict[str, tuple[dataclasses.Field[Any], Any]]:
    """Those of all loaders, since one command line may sweep across them."""
    found: dict[str, tuple[dataclasses.Field[Any], Any]] = {}
    for name in LOADERS:
        for key, declared in keys_of(LOADERS[name]).items():
            found.setdefault(key, declared)
    return found


SETTINGS = {item.key: item for item in settings(Config())}
GROUPS = tuple(Config().groups())
# What holds other keys.
SECTIONS = {key.partition(".")[0] for key in SETTINGS if "." in key}
_MAPPINGS = [key for key, item in SETTINGS.items() if item.kind is dict]


def known_keys() -> list[str]:
    return [*GROUPS, *SETTINGS]


def is_within(key: str, parents: Sequence[str]) -> bool:
    return any(key == parent or key.startswith(f"{parent}.") for parent in parents)


def is_free_key(key: str) -> bool:
    """Whether it lies in a mapping whose keys the user chooses."""
    return any(key.startswith(f"{mapping}.") for mapping in _MAPPINGS)


def check_rules(item: Setting) -> None:
    key, value, rules = item.key, item.value, item.rules
    if value is None:
        return
    if "choices" in rules and value not in rules["choices"]:
        hint = choices_hint(str(value), map(str, rules["choices"]))
        raise InputError(f"{key}={value} is not possible. {hint}")
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{key}={value} is not possible. Give a finite number.")
    if (
        ("at_least" in rules and value < rules["at_least"])
        or ("above" in rules and value <= rules["above"])
        or ("at_most" in rules and value > rules["at_most"])
    ):
        raise InputError(f"{key}={value} is not possible. Give {expected(item)}.")


def expected(item: Setting) -> str:
    """What a key takes, in words."""
    rules = item.rules
    if "choices" in rules:
        return f"one of {', '.join(map(str, rules['choices']))}"
    names = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
    noun = (names | {list: "a list, as in [A,B]", dict: "a mapping"})[item.kind]
    bounds = [
        f"{word.replace('_', ' ')} {rules[word]}"
        for word in ("above", "at_least", "at_most")
        if word in rules
    ]
    return f"{noun}, {' and '.join(bounds)}" if bounds else noun
