"""Overrides that do less than their author may think, and the options that would read them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from hydra.types import RunMode
from omegaconf import OmegaConf

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.groups import Group
from bench.core.options import SCENARIOS, DataSource
from bench.core.script import LOADER_ARGUMENTS
from bench.core.settings import from_dict
from bench.sweep.plan.cell import SHARD_KEYS, group_content
from bench.sweep.plan.folders import builtin_options
from bench.sweep.plan.grid import Grid, Point
from bench.sweep.plan.hydra_app import create_hydra
from bench.sweep.plan.input.overrides import key_of
from bench.sweep.plan.schema import is_within, reads_key

# Each point with its config, and the keys that it does not read.
Composed = list[tuple[Point, TrialConfig, list[str]]]


def unread_keys(grid: Grid, composed: Composed, chose_launcher: bool) -> Iterator[str]:
    """A typed key that no cell reads usually means that its option was forgotten."""
    for key in grid.typed_keys:
        if not all(is_within(key, unread) for _, _, unread in composed):
            continue
        if key in SHARD_KEYS:
            raise InputError(
                f"{key} is for shards. Add dataset.format=tfrecord or "
                f"dataset.format=webdataset, or leave {key} out."
            )
        group, name = [*key.split("."), ""][:2]
        configs = [config for _, config, _ in composed]
        if configs[0].runs_script and group == "loader":
            why = "with loader.workers=0" if key in LOADER_ARGUMENTS else "on a script"
            raise InputError(f"{key} has no effect {why}. Leave it out.")
        on_sagemaker = configs[0].on_sagemaker
        readers = options_reading(group, name, on_sagemaker) if group in configs[0].groups() else []
        if readers == ["script"]:
            raise InputError(f"{key} is for a script. End the command with `-- python train.py`.")
        if readers:
            used = sorted({config.groups()[group].name for config in configs})
            problem = f"{key} has no effect with {group}={','.join(used)}."
            remedy, deliberate = (
                f"{group}={f' or {group}='.join(readers)}",
                group in grid.typed_keys,
            )
        else:
            problem = f"{key} has no effect {'in' if on_sagemaker else 'outside'} SageMaker."
            remedy, deliberate = "hydra/launcher=sagemaker", chose_launcher or on_sagemaker
        if not deliberate:
            raise InputError(f"{problem} Add {remedy}, or leave {key} out.")
        yield problem


def idle_keys(grid: Grid, configs: list[TrialConfig]) -> Iterator[str]:
    first, *others = (config.idle_keys() for config in configs)
    for key in dict.fromkeys([*grid.typed_keys, *grid.swept]):
        for reason, keys in first.items():
            if is_within(key, keys) and all(reason in other for other in others):
                yield f"{key} has no effect, since {reason}."


def repeated_keys(arguments: Sequence[str]) -> Iterator[str]:
    """Scripts append overrides on purpose, and people may have meant a sweep."""
    counts = Counter(map(key_of, dict.fromkeys(arguments)))
    for key in (key for key, count in counts.items() if count > 1):
        note = f"{key} is given more than once, and the last counts. To sweep it: {key}=A,B."
        if key == "dataset.path":
            note += " If the shell has expanded a pattern, put that in quotes."
        yield note


def shadowed_plugins() -> Iterator[str]:
    for registry in (SCENARIOS, *(group.registry for group in TrialConfig().groups().values())):
        for name in sorted(registry.entry_points.keys() & registry.builtin.keys()):
            yield (
                f"The plugin {registry.entry_points[name].value} is ignored, since bench has a "
                f"built-in {name}. Give its entry point another name."
            )


def builtin_groups(key: str) -> list[Group]:
    loader, default = create_hydra().config_loader, TrialConfig().groups()[key]
    groups = []
    for name in builtin_options(key):
        file = loader.load_configuration(f"{key}/{name}", [], RunMode.RUN)
        given: Any = OmegaConf.to_container(file[key])
        groups.append(from_dict(type(default), group_content(key, default, given) | {"name": name}))
    return groups


def options_reading(key: str, setting: str, on_sagemaker: bool) -> list[str]:
    found = []
    for group in builtin_groups(key):
        option = group.option
        if on_sagemaker and isinstance(option, DataSource):
            option = option.in_job()
        if reads_key(option, setting):
            found.append(group.name)
    return found
