"""Sets Hydra up for bench and composes each cell's config, with some of Hydra's internals.

`@hydra.main` would own `sys.argv`, the error messages and the exit code.
"""

import copy
import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.groups import is_small
from bench.core.options import Loader, Option
from bench.core.secrets import Hider, secrets_in
from bench.sweep.plan.folders import builtin_folder, user_folders
from bench.sweep.plan.hiding import hidden_override
from bench.sweep.plan.input.explain import explained
from bench.sweep.plan.input.interpolations import ExpansionLimit
from bench.sweep.plan.input.overrides import tidied
from bench.sweep.plan.input.user_files import UserFolder
from bench.sweep.plan.schema import GROUPS, Config, TrackingConfig, is_within, loader_keys

CONFIG_NAME = "config"
USER_PROVIDER = "command-line"
# Hydra's own folders, which no sweep uses, and what it knows of a job only once that is launched.
_NOT_KNOWN = ("run.dir", "sweep.dir", "sweep.subdir", "runtime.output_dir", "job.id", "job.num")


def create_hydra(config_dirs: Sequence[str] = ()) -> Hydra:
    version.setbase("1.3")
    OmegaConf.register_new_resolver("bench.image_size", _image_size, replace=True)
    OmegaConf.register_new_resolver("bench.experiment", _experiment, replace=True)
    _store_schema(ConfigStore.instance())
    search_path = create_config_search_path(f"file://{builtin_folder()}")
    SourcesRegistry.instance().register(UserFolder)
    for folder in user_folders(config_dirs):
        place = f"{UserFolder.scheme()}://{folder}"
        search_path.prepend(USER_PROVIDER, place, SearchPathQuery(provider="schema"))
    hydra = Hydra(task_name="bench", config_loader=_LimitedLoader(search_path))
    # Hydra has just registered its own, which works only within a job.
    OmegaConf.register_new_resolver("hydra", _of_hydra, replace=True)
    return hydra


class _LimitedLoader(ConfigLoaderImpl):
    def load_configuration(self, *arguments: Any, **options: Any) -> DictConfig:
        with ExpansionLimit() as limit:
            config = super().load_configuration(*arguments, **options)
            # Hydra's part repeats the overrides, so it is last to get the blame.
            limit.resolve(config, sorted(config, key=lambda key: key == "hydra"))
        return config


@functools.cache
def _store_schema(store: ConfigStore) -> None:
    """The typed keys, and an option file for each option that another package declares."""
    schema = OmegaConf.structured(Config)
    own = [(name, kind | None, None) for name, (_, kind) in loader_keys().items()]
    typed = OmegaConf.structured(dataclasses.make_dataclass("LoaderKeys", own))
    with open_dict(schema.loader):
        for name in typed:
            schema.loader[name] = typed._get_node(name)
    for key, group in TrialConfig().groups().items():
        for name in group.registry.plugins:
            node = {"impl": {"option": name}} | _defaults_of(group.registry[name])
            store.store(group=key, name=name, node=node)
    store.store(name="bench_schema", node=schema)


def _defaults_of(option: Option) -> dict[str, Any]:
    if isinstance(option, Loader) and option.keys:
        return dataclasses.asdict(option.keys())
    return {}


def _image_size(shape: Any) -> int:
    return int(max(shape[1:])) if shape and is_small(shape) else TrialConfig.image_size


def _experiment() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or TrackingConfig.experiment


def _of_hydra(key: str, *, _root_: DictConfig) -> Any:
    absent = object()
    value = OmegaConf.select(_root_, f"hydra.{key}", default=absent)
    if key in _NOT_KNOWN:
        raise InputError(
            f"hydra:{key} is not known before a trial starts. Your code gets the trial's own "
            "folder as context.folder"
        )
    if value is absent:
        raise InputError(f"Hydra has no {key}. `bench --cfg hydra` shows what it has")
    return value


def typed_overrides(config: DictConfig) -> list[str]:
    """As they were typed. Reading the list itself would resolve what they interpolate."""
    words: Any = OmegaConf.to_container(config.hydra.overrides.task)
    return list(words)


def is_group(loader: Any, key: str) -> bool:
    return bool(loader.repository.group_exists(key))


def set_values(config: DictConfig, overrides: list[Override]) -> None:
    ConfigLoaderImpl._apply_overrides_to_config(overrides, config)


def composed(
    overrides: Sequence[str] = (), config_dirs: Sequence[str] = ()
) -> tuple[DictConfig, HydraContext]:
    """Without the values that are swept."""
    hydra = create_hydra(config_dirs)
    config = hydra.compose_config(CONFIG_NAME, tidied(overrides), RunMode.MULTIRUN)
    return config, HydraContext(hydra.config_loader, Callbacks(config))


def config_text(part: str, overrides: Sequence[str], config_dirs: Sequence[str]) -> str:
    """The composed config as YAML: the `job` part, the `hydra` part, or `all`."""
    with explained():
        config, _ = composed(overrides, config_dirs)
        content: Any = OmegaConf.to_container(config)
        content["image_size"] = config.image_size
        content["tracking"]["experiment"] = config.tracking.experiment
    hider = Hider(secrets_in(content, content["hide"]), content["hide"])
    typed = content["hydra"].pop("overrides")
    content = hider.content(content)
    content["hydra"]["overrides"] = {
        kind: [hidden_override(word, hider) for word in words] for kind, words in typed.items()
    }
    if part == "job":
        del content["hydra"]
        for key in GROUPS:
            content[key]["name"] = config.hydra.runtime.choices.get(key)
            del content[key]["impl"]
    return OmegaConf.to_yaml({"hydra": content["hydra"]} if part == "hydra" else content)


class Composer:
    """Hydra takes a quarter of a second to compose a config, so it does that once for each choice
    of options, and values are set on a copy. Copies share the parts in which they cannot differ, so
    a caller that changes one must first make its own."""

    def __init__(self, master: DictConfig, loader: ConfigLoader) -> None:
        self._master, self._loader = master, loader
        self._parser = OverridesParser.create(config_loader=loader)
        self._references: dict[int, set[str]] = {}
        self._parsed: dict[str, Any] = {}
        self._by_options: dict[tuple[str, ...], DictConfig] = {}
        content: Any = OmegaConf.to_container(master)
        self._reads_overrides = "${hydra" in repr(content | {"hydra": None})
        # What the master has been given already.
        typed = map(self._parse, typed_overrides(master))
        self._in_master = [item.input_line for item in typed if not item.is_sweep_override()]

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        # Only Hydra knows the groups on its search path, and what it says of a job's overrides.
        if (
            self._master.hydra.searchpath
            or self._reads_overrides
            or "${hydra" in "".join(overrides)
        ):
            return self._loader.load_sweep_config(self._master, list(overrides))
        items = list(map(self._parse, overrides))
        values = [item for item in items if self._is_value(item)]
        options = tuple(item.input_line for item in items if item not in values)
        keys = [item.key_or_group for item in values]
        # Where one key lies within another, the order in which they are set matters.
        nested = any(is_within(key, keys[:n] + keys[n + 1 :]) for n, key in enumerate(keys))
        if {*options} <= {*self._in_master} <= {*overrides} and not nested:
            base = self._master
            values = [item for item in values if item.input_line not in self._in_master]
        else:
            if options not in self._by_options:
                self._by_options[options] = self._loader.load_sweep_config(self._master, [*options])
            base = self._by_options[options]
        own = self._with_references(base) | {key.partition(".")[0] for key in keys}
        shared = (base._get_node(key) for key in base if key not in own)
        composed = copy.deepcopy(base, memo={id(node): node for node in shared})
        with ExpansionLimit() as limit:
            set_values(composed, values)
            limit.resolve(composed, [key for key in composed if key in own and key != "hydra"])
        return composed

    def _with_references(self, base: DictConfig) -> set[str]:
        """Its parts that hold a `${...}`, whose values may depend on any other."""
        if id(base) not in self._references:
            content: Any = OmegaConf.to_container(base)
            found = {key for key, value in content.items() if "${" in repr(value)}
            if "${" not in repr(content["hydra"]["sweeper"]):  # no cell reads its other references
                found.discard("hydra")
            self._references[id(base)] = found
        return self._references[id(base)]

    def _is_value(self, item: Any) -> bool:
        return isinstance(item.value(), dict) or not is_group(self._loader, item.key_or_group)

    def _parse(self, override: str) -> Any:
        if override not in self._parsed:
            (self._parsed[override],) = self._parser.parse_overrides([override])
        return self._parsed[override]
