"""One cell's config: typed, resolved and checked."""

import dataclasses
import importlib.machinery
import importlib.util
import json
import re
import shutil
import symtable
import typing
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from omegaconf import DictConfig, OmegaConf

from bench.core.code import load_function, search_last, source_file, split_reference
from bench.core.config import EnvConfig, TrialConfig
from bench.core.errors import InputError, choices_hint, nearest_hint
from bench.core.files import S3
from bench.core.formats import format_named
from bench.core.groups import (
    DatasetConfig,
    Group,
    LoaderConfig,
    gather_own_keys,
    is_small,
)
from bench.core.options import Channel, DataSource, Framework, Loader, Registry
from bench.core.settings import as_dict, from_dict
from bench.core.upgrade import with_current_names
from bench.sweep.plan.completing import settle_place, settle_training
from bench.sweep.plan.input.explain import unknown_key
from bench.sweep.plan.revisions import settle_revision
from bench.sweep.plan.schema import SETTINGS, Config, SweepWide, check_rules, reads_key, settings
from bench.sweep.plan.script import settle_script
from bench.sweep.plan.text import settle_text
from bench.workload.availability import missing_parts

T = TypeVar("T")

SHARD_KEYS = ("dataset.shard_size", "dataset.gzip")
_PATHS = [
    ("dataset", "path"),
    ("dataset", "archive"),
    ("dataset", "label_file"),
    ("data_source", "path"),
    ("data_source", "scratch"),
]


class SharedParts:
    """Converts a part of a config only once, if several cells share that very object."""

    def __init__(self) -> None:
        # By the part's ID, with the part itself, which keeps that ID in use.
        self._known: dict[int, tuple[Any, Any]] = {}

    def resolved(self, composed: DictConfig, key: str) -> Any:
        part = composed[key]
        if not OmegaConf.is_config(part):
            return part
        if id(part) in self._known:
            return as_dict(self._known[id(part)][1])
        content = OmegaConf.to_container(part, resolve=True, throw_on_missing=True)
        if part._get_root() is not composed:
            self._known[id(part)] = part, as_dict(content)
        return content


def sweep_settings(composed: DictConfig) -> SweepWide:
    return _typed(SweepWide, composed)


def as_composed(composed: DictConfig, shared: SharedParts | None = None) -> TrialConfig:
    """Before anything has been filled in or dropped."""
    return _typed(TrialConfig, composed, shared)


def trial_config(
    composed: DictConfig,
    on_sagemaker: bool = False,
    given: Collection[str] = (),
    shared: SharedParts | None = None,
) -> tuple[TrialConfig, list[str]]:
    """The cell's settings, and the keys that were dropped because its options do not read them."""
    config = as_composed(composed, shared)
    choices = cast(dict[str, str], composed.hydra.runtime.choices)
    for key, group in config.groups().items():
        if group.name:
            raise InputError(f"{key}.name cannot be set. Choose an option with {key}=NAME.")
        group.name = choices[key]
    unread = settle_script(config, given, on_sagemaker)
    settle_text(config, given, on_sagemaker)
    unread += settle_place(config, on_sagemaker)
    config.dataset.format = config.dataset.format or next(iter(config.loader.formats), None)
    unread += [*_drop_unread(config), *_settle_dataset(config.dataset)]
    settle_training(config)
    _anchor_paths(config)
    settle_revision(config)
    for key, part in vars(config).items():
        _check_options(key, getattr(part, "options", {}))
    for option in (*(group.option for group in config.groups_in_use().values()), config.scenario):
        # A cell whose package is missing will be skipped, which is not an error.
        if option.check and not missing_parts(option):
            load_function(option.check)(config)
    return config, unread


def _typed(kind: type[T], composed: DictConfig, shared: SharedParts | None = None) -> T:
    """Resolve one part of what Hydra composed, and hold each value to its rules."""
    _refuse_extra_keys({str(key): {} for key in composed if key != "hydra"}, Config(), "")
    shared = shared or SharedParts()
    content = {key: shared.resolved(composed, key) for key in vars(kind())}
    if kind is TrialConfig:
        for key, group in TrialConfig().groups().items():
            content[key] = group_content(key, group, content[key])
    _refuse_extra_keys(content, kind(), "")
    config = from_dict(kind, content)
    for item in settings(config):
        check_rules(item)
    return config


def group_content(key: str, group: Group, composed: dict[str, Any]) -> dict[str, Any]:
    """From the keys that users type to those of the group's dataclass."""
    content = composed | {"impl": checked_impl(key, group.registry, composed["impl"])}
    if isinstance(group, LoaderConfig):
        for name in content:
            if name not in ("name", "impl") and f"{key}.{name}" not in SETTINGS:
                raise InputError(unknown_key(f"{key}.{name}"))
        gather_own_keys(content)
    return content


def _refuse_extra_keys(content: dict[str, Any], schema: Any, prefix: str) -> None:
    """Hydra's `+` adds any key at all, and one that nothing reads is a typo."""
    for key, value in content.items():
        if key not in vars(schema):
            raise InputError(unknown_key(prefix + key))
        if dataclasses.is_dataclass(inner := getattr(schema, key)):
            _refuse_extra_keys(value, inner, f"{prefix}{key}.")


def _drop_unread(config: TrialConfig) -> list[str]:
    unread, in_use = [], config.groups_in_use()
    for item in settings(config):
        if not item.is_of_some_options:
            continue
        group, name = item.key.split(".")
        if not reads_key(item.owner.option, name):
            unread.append(item.key)
            if item.own_type:
                item.owner.own_keys.pop(name, None)
            else:
                setattr(item.owner, name, {} if isinstance(item.value, dict) else None)
        elif item.value in (None, "") and item.rules.get("needed") and group in in_use:
            raise InputError(f"{group}={item.owner.name} needs {item.key}. Add {item.key}=VALUE.")
    return unread


def _settle_dataset(dataset: DatasetConfig) -> list[str]:
    """Fill in the recipe, and return the keys that this format does not read."""
    shape = dataset.shape
    if shape and (
        len(shape) != 3 or shape[0] not in (1, 3) or not 0 < min(shape) <= max(shape) <= 8192
    ):
        raise InputError(
            f"dataset.shape={shape} is not possible. Give [CHANNELS,HEIGHT,WIDTH], with 1 or 3 "
            "channels and sides of 1 to 8192."
        )
    if dataset.recipe is None:
        dataset.recipe = "imagenet"
        if shape and is_small(shape):
            dataset.recipe = "plain-grey" if shape[0] == 1 else "plain"
    # A folder's own format is known only once it has been listed.
    if format_named(dataset.format).sharded or (dataset.format is None and dataset.path):
        return []
    dataset.shard_size = dataset.gzip = None
    return list(SHARD_KEYS)


def _anchor_paths(config: TrialConfig) -> None:
    dataset = config.dataset
    if dataset.label_file and dataset.path and not Path(dataset.label_file).expanduser().exists():
        within = Path(dataset.path).expanduser() / dataset.label_file
        dataset.label_file = str(within) if within.is_file() else dataset.label_file
    for group, key in _PATHS:
        values = vars(config.groups()[group])
        if path := values[key]:
            remote = (group, key) == ("dataset", "path") and path.startswith(S3)
            values[key] = path.rstrip("/") if remote else _resolved(f"{group}.{key}", path)
    config.env.paths = [str(Path(path).expanduser().resolve()) for path in config.env.paths]
    search_last(config.env.paths)

    def located(key: str, reference: str) -> str:
        if config.code.rev:  # a commit that lacks it, or has broken it, fails its own trials
            return _absolute_reference(key, reference)
        # Another Python may have modules that this one has not.
        if config.has_own_python and ".py:" not in reference:
            return reference
        return locate_factory(key, reference, config.env.paths)

    config.relocate_factories(located)
    if not config.on_sagemaker:
        _anchor_environment(config.env)
    elif files := [line for line in config.env.requirements if line.endswith(".txt")]:
        raise InputError(f"A SageMaker job cannot read {files[0]}. List its packages instead.")


def _resolved(key: str, text: str) -> str:
    path = Path(text).expanduser()
    if path.is_symlink() and not path.exists():
        raise InputError(
            f"{key}: {text} is a broken link: it leads to {path.readlink()}, which does not exist. "
            "Mount or restore that."
        )
    return str(path.resolve())


def _anchor_environment(env: EnvConfig) -> None:
    if env.python:
        given = Path(env.python).expanduser()
        found = shutil.which(str(given / "bin/python" if given.is_dir() else given))
        if found is None:
            raise InputError(f"env.python={env.python} is no program. Give a Python, or its venv.")
        # Resolving the link would lead out of a virtual environment.
        env.python = str(Path(found).absolute())
    for number, line in enumerate(env.requirements):
        if line.startswith((".", "~")) or (
            line.endswith((".whl", ".tar.gz", ".txt")) and "://" not in line
        ):
            env.requirements[number] = str(Path(line).expanduser().resolve())


def _check_options(key: str, options: dict[str, Any]) -> None:
    try:
        json.dumps(options, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{key}.options may hold only what JSON can ({error}).") from None


_TYPES = {
    item.name: item.type
    for kind in (Loader, DataSource, Framework)
    for item in dataclasses.fields(kind)
    if item.name not in ("keys", "unavailable")
} | {"option": str, "in_job": bool}
_CHANNEL_TYPES = {item.name: item.type for item in dataclasses.fields(Channel)}


def checked_impl(key: str, registry: Registry[Any], composed: dict[str, Any]) -> dict[str, Any]:
    impl: dict[str, Any] = with_current_names(_given(f"{key}.impl", composed, _TYPES))
    if "option" in impl and impl["option"] not in registry:
        hint = choices_hint(impl["option"], registry)
        raise InputError(f"{key}={impl['option']} is not installed. {hint}")
    return impl


def _given(prefix: str, content: dict[str, Any], types: dict[str, Any]) -> dict[str, Any]:
    given = {}
    for name, value in content.items():
        if name not in types:
            raise InputError(f"There is no key {prefix}.{name}. {choices_hint(name, types)}")
        if types[name] is Channel and isinstance(value, dict):
            value = _given(f"{prefix}.{name}", value, _CHANNEL_TYPES)
        elif not _has_type(value, types[name]):
            wanted = getattr(types[name], "__name__", types[name])
            raise InputError(f"{prefix}.{name}={value} is not possible. Give a {wanted}.")
        if isinstance(value, dict) and types[name] == dict[str, str]:
            value = {inner: str(text) for inner, text in value.items()}
        given[name] = value
    return given


def _has_type(value: Any, hint: Any) -> bool:
    kinds = typing.get_args(hint) if type(None) in typing.get_args(hint) else [hint]
    return isinstance(value, tuple(typing.get_origin(kind) or kind for kind in kinds))


def _absolute_reference(key: str, reference: str) -> str:
    source, function = split_reference(reference)
    if not source or not function.isidentifier():
        raise InputError(
            f"{key}={reference} names no function. "
            "Write path/to/file.py:function or package.module:function."
        )
    if source.endswith(".py"):
        source = str(Path(source).expanduser().resolve())
    return f"{source}:{function}"


def locate_factory(key: str, reference: str, paths: Sequence[str] = ()) -> str:
    """Return the reference with its file's path made absolute."""
    reference = _absolute_reference(key, reference)
    source, function = split_reference(reference)
    if not source.endswith(".py"):
        search_last([str(Path.cwd())])  # as the trial will
    path = source_file(reference, paths)
    if path is None:
        what = "no file" if source.endswith(".py") else "no importable module"
        raise InputError(f"{key}: there is {what} {source}. Check the name and the current folder.")
    if path.suffix in importlib.machinery.SOURCE_SUFFIXES:
        _check_defined(key, path, function)
    return reference


def _check_defined(key: str, path: Path, function: str) -> None:
    try:
        text = importlib.util.decode_source(path.read_bytes())
        symbols = symtable.symtable(text, str(path), "exec").get_symbols()
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{key}: {path} cannot be loaded: {error}.") from None
    bound = [
        symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()
    ]
    # These can define names that only running the file would show.
    dynamic = re.search(r"import\s+\*|globals\(\)|^def __getattr__|^\s+global ", text, re.MULTILINE)
    if function not in bound and not dynamic:
        defined = [symbol.get_name() for symbol in symbols if symbol.is_namespace()]
        raise InputError(
            f"{key}: {path} has no function {function}. {nearest_hint(function, bound)}"
            f"It defines: {', '.join(defined) or 'nothing'}."
        )
