"""The files of a user's config folder, read for Hydra with the schema in hand."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from bench.core.errors import InputError
from bench.sweep.plan.folders import YAML_ENDINGS
from bench.sweep.plan.input.explain import unknown_key
from bench.sweep.plan.input.overrides import refuse_unused
from bench.sweep.plan.input.spelling import guessed, value_of
from bench.sweep.plan.input.yaml_file import DEEPEST, Text, given_twice, is_null, read_yaml
from bench.sweep.plan.schema import GROUPS, SECTIONS, SETTINGS, expected, is_free_key, is_within

_GLOBAL, _PARAMS = "_global_", "hydra.sweeper.params"
_HEADER = re.compile(
    r"\ufeff?(?:[ \t]*(?:#[^\r\n]*|---[^\r\n]*|)\r?\n)*?[ \t]*#\s*@package[ \t]+(\S+)"
)


class UserFolder(FileConfigSource):
    @staticmethod
    def scheme() -> str:
        return "user"

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path) is not None

    def load_config(self, config_path: str) -> ConfigResult:
        path, group = self._file(config_path), PurePosixPath(config_path).parts[:-1]
        content, text = read_yaml(path or Path(self.path, config_path))
        package = found[1] if (found := _HEADER.match(text)) else None
        if group[:1] == ("experiment",):
            if not content:
                raise InputError(f"{path} sets nothing. Is it the right file, and was it saved?")
            package = package or _GLOBAL
        place = "" if package == _GLOBAL else package or ".".join(group)
        try:
            _refuse_unused(content, place)
            typed = _Reading(place).whole(content)
        except _LineError as error:
            raise InputError(f"{path}, line {error.line}: {error}") from None
        origin = f"{self.scheme()}://{self.path}"
        return ConfigResult(self.provider, origin, OmegaConf.create(typed), {"package": package})

    def _file(self, config_path: str) -> Path | None:
        endings = ("",) if config_path.endswith(YAML_ENDINGS) else YAML_ENDINGS
        paths = (Path(self.path, config_path + ending) for ending in endings)
        return next(filter(Path.is_file, paths), None)


class _LineError(Exception):
    def __init__(self, at: Any, problem: object) -> None:
        super().__init__(problem)
        self.line = getattr(at, "line", "?")


class _Reading:
    """Of one file, whose keys lie within `place`."""

    def __init__(self, place: str) -> None:
        self._place = place.split(".") if place else []
        self._is_typed = not place or place in SECTIONS
        # Of each key, and of the first key within each section.
        self._lines: dict[str, int] = {}
        self._within: dict[str, str] = {}

    def whole(self, content: dict[Any, Any]) -> dict[str, Any]:
        if not self._is_typed:
            return dict(_untyped(content))
        defaults = content.pop("defaults", None)
        defaults = [] if is_null(defaults) else _untyped(defaults, is_name=True)
        result: dict[str, Any] = {}
        for path, name, value in self._leaves(content, self._place):
            key, node = ".".join(path), result
            self._note(key, name)
            if key in (*GROUPS, "hydra/launcher"):
                defaults = _with_option(defaults, key, name, value)
                continue
            for parent in path[len(self._place) : -1]:
                node = node.setdefault(parent, {})
            node[path[-1]] = _checked(key, name, value)
        return ({"defaults": defaults} if defaults else {}) | result

    def _leaves(self, content: dict[Any, Any], above: list[str]) -> Iterator[Any]:
        """A key may be written whole, as on the command line."""
        for name, value in content.items():
            key = ".".join(path := [*above, *str(name).split(".")])
            is_section = key in (*SECTIONS, "hydra", "hydra.sweeper")
            if is_section and isinstance(value, dict):
                yield from self._leaves(value, path)
                continue
            holds_several = key in SETTINGS and SETTINGS[key].kind in (dict, list)
            # All that stood below it may have been commented out.
            if not (is_null(value) and value == "" and (is_section or holds_several)):
                yield path, name, value

    def _note(self, key: str, name: Any) -> None:
        parts = key.split(".")
        if len(parts) > DEEPEST:
            raise _LineError(name, f"it is nested more than {DEEPEST} deep. Flatten it.")
        # A group's option may stand beside its keys.
        shortest = 2 if parts[0] in GROUPS else 1
        above = [".".join(parts[:n]) for n in range(shortest, len(parts))]
        for other in (key, self._within.get(key, key), *above):
            if other in self._lines:
                twice = given_twice(max(key, other, key=len), self._lines[other])
                raise _LineError(name, f"{twice}.")
        self._lines[key] = getattr(name, "line", 0)
        for section in above:
            self._within.setdefault(section, key)


def _refuse_unused(content: dict[Any, Any], place: str) -> None:
    prefix = f"{place}." if place else ""
    of_hydra = {k: v for k, v in content.items() if f"{prefix}{k}".startswith("hydra")}
    found = list(_flat(of_hydra, prefix))
    defaults = content.get("defaults")
    for entry in defaults if isinstance(defaults, list) else ():
        for name, option in entry.items() if isinstance(entry, dict) else ():
            group = str(name).rpartition(" ")[2].lstrip("/")
            found.insert(0, (group, name, option))
    for key, name, value in found:
        try:
            refuse_unused(key, str(value))
        except InputError as error:
            raise _LineError(name, error) from None


def _with_option(defaults: Any, group: str, name: Any, option: Any) -> list[Any]:
    if not isinstance(option, str) or "," in option:
        raise _LineError(name, f"{group} takes one option. {_how_to_sweep(group)}")
    if not isinstance(defaults, list):
        raise _LineError(name, "defaults must be a list. Start each of its lines with a dash.")
    entries = (key for entry in defaults if isinstance(entry, dict) for key in entry)
    if any(key.split()[-1:] == [f"/{group}"] for key in entries):
        raise _LineError(name, f"{group} is chosen here and in defaults. Remove one.")
    return [*defaults, {f"override /{group}": str(option)}]


def _checked(key: str, name: Any, value: Any) -> Any:
    if key == "sweep.cells" and isinstance(value, list):
        return [_settings(cell) if isinstance(cell, dict) else _untyped(cell) for cell in value]
    if key == _PARAMS and isinstance(value, dict):
        return {inner: _swept(inner, at, values) for inner, at, values in _flat(value, "")}
    if key in SECTIONS:
        keys = ", ".join(known for known in SETTINGS if known.startswith(f"{key}."))
        raise _LineError(name, f"{key} is not a single value. Set its keys: {keys}.")
    group, second = [*key.split("."), ""][:2]
    is_open = group == "hydra" or (group in GROUPS and second in ("impl", "name"))
    if not (key in SETTINGS or is_open or is_free_key(key)):
        raise _LineError(name, unknown_key(key))
    return _typed(key, name, value)


def _settings(cell: dict[Any, Any]) -> dict[str, Any]:
    return {key: _typed(key, name, value) for key, name, value in _flat(cell, "")}


def _swept(key: str, name: Any, values: Any) -> Any:
    if isinstance(values, list):
        return [_typed(key, name, value) for value in values]
    return "null" if is_null(values) else str(values)


def _flat(content: dict[Any, Any], prefix: str) -> Iterator[tuple[str, Any, Any]]:
    seen: dict[str, Any] = {}
    for name, value in content.items():
        key = f"{prefix}{name}"
        inner = _flat(value, f"{key}.") if isinstance(value, dict) else [(key, name, value)]
        for key, at, leaf in inner:
            if key in seen:
                raise _LineError(at, f"{given_twice(key, getattr(seen[key], 'line', 0))}.")
            seen[key] = at
            yield key, at, leaf


def _typed(key: str, name: Any, value: Any) -> Any:
    setting = SETTINGS.get(key)
    if setting is None or (isinstance(value, str) and ("${" in value or value == "???")):
        return _untyped(value, is_name=key in GROUPS or _holds_text(key))
    if isinstance(value, setting.kind) and isinstance(value, (dict, list)):
        return _untyped(value, is_name=setting.element is str or _holds_text(key))
    if is_null(value) and setting.is_optional:
        return None
    if isinstance(value, list):
        raise _LineError(name, f"{key} must be {expected(setting)}. {_how_to_sweep(key)}")
    if isinstance(value, dict) or is_null(value):
        raise _LineError(name, f"{key} must be {expected(setting)}.")
    try:
        return value_of(setting, str(value), not (isinstance(value, Text) and value.is_bare))
    except InputError as error:
        if "," in str(value) and setting.kind is not list:
            raise _LineError(name, f"{error} {_how_to_sweep(key)}") from None
        raise _LineError(name, error) from None


def _holds_text(key: str) -> bool:
    return is_within(key.lstrip("+"), ("sagemaker.environment", "sagemaker.tags"))


def _untyped(value: Any, is_name: bool = False) -> Any:
    if isinstance(value, dict):
        return {str(key): _untyped(inner, is_name) for key, inner in value.items()}
    if isinstance(value, list):
        return [_untyped(inner, is_name) for inner in value]
    if is_null(value):
        return None
    if isinstance(value, Text):
        return guessed(str(value)) if value.is_bare and not is_name else str(value)
    return value


def _how_to_sweep(key: str) -> str:
    return f"To sweep it, list `{key}: A,B` under {_PARAMS}."
