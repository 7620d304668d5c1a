"""Hydra's and OmegaConf's errors, restated to name the key and what it takes."""

import contextlib
import re
from collections.abc import Iterator

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import (
    ConfigAttributeError,
    ConfigKeyError,
    GrammarParseError,
    InterpolationResolutionError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)

from bench.core.code import is_installed
from bench.core.errors import InputError, choices_hint, nearest_hint
from bench.core.options import LOADERS
from bench.core.secrets import secrets_in
from bench.sweep.plan.launchers import LAUNCHERS
from bench.sweep.plan.schema import SETTINGS, expected, is_free_key, known_keys


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(_explain(error)) from None


def unknown_key(key: str) -> str:
    if is_free_key(key):
        return f"{key} is not set yet. Add it with a plus: +{key}=VALUE."
    keys = [*known_keys(), "experiment", "hydra/launcher"]
    parent = key.rpartition(".")[0]
    # The key may be right but for its group, as `workers` is for `loader.workers`.
    same_ending = [known for known in keys if known.endswith("." + key.rpartition(".")[2])]
    near = f"Did you mean {' or '.join(same_ending)}? " if same_ending else nearest_hint(key, keys)
    siblings = [known for known in keys if known.rpartition(".")[0] == parent]
    top = dict.fromkeys(known.partition(".")[0] for known in keys)
    valid = ", ".join(siblings if parent and siblings else top)
    message = f"There is no key {key}. {near}Valid keys: {valid}."
    if parent == "loader":  # it may be a key of a loader that does not load
        for name in LOADERS.plugins:
            if reason := LOADERS[name].unavailable:
                message += f" loader={name} {reason}"
    return message


def _explain(error: Exception) -> str:
    text = str(error).partition("\n\nConfig search path")[0].strip()
    if isinstance(error, OverrideParseException):
        written, _, value = error.override.partition("=")
        problem = f"{error.override!r}: {error.message.splitlines()[0]}"
        if secrets_in({written: value}):  # the parser's message quotes it too
            problem = f"of {written}"
        return (
            f"Cannot read the override {problem}. "
            "Write KEY=VALUE or KEY=A,B, and quote a value that holds commas or "
            "brackets: \"KEY='VALUE'\"."
        )
    missing = re.search(r"Could not (?:find|load) '(.+)/(.+?)'", text)
    if isinstance(error, MissingConfigException) and missing:
        group, option = missing.groups()
        for name, (module, install) in LAUNCHERS.items():
            is_meant = group == "hydra/launcher" and option.startswith(name.partition("_")[0])
            if is_meant and not is_installed(module):
                return f"{group}={option} is not installed. Get it with: {install}."
        if error.options:
            return (
                f"{group}={option} does not exist. {choices_hint(option, error.options)} Your own "
                f"is FOLDER/{group}/{option}.yaml, with --config-dir FOLDER."
            )
        return text
    cause = error if isinstance(error, OmegaConfBaseException) else error.__cause__
    cause = cause or error.__context__
    if isinstance(cause, OmegaConfBaseException):
        file = re.match(r"In '(.+?)'", text)
        override = re.match(r"Could not override '(.+?)'|Error merging override \+*(.+?)=", text)
        key = (override and (override[1] or override[2])) or str(cause.full_key or "")
        return (f"In {file[1]}.yaml: " if file else "") + _explain_value(cause, key)
    if unmatched := re.match(r"Could not override '(.+?)'", text):
        return unknown_key(unmatched[1])
    return text


def _explain_value(error: OmegaConfBaseException, key: str) -> str:
    detail = str(error).partition("\n")[0].rstrip(".")
    if key.startswith("hydra.") or not key:
        return f"{key or 'Config'}: {detail}."
    if isinstance(error, (ConfigAttributeError, ConfigKeyError)):
        if is_free_key(f"{key}.") and not is_free_key(key):
            return f"{key} lacks those keys so far. Add them with a plus: +{key}={{KEY:VALUE}}."
        return unknown_key(key)
    if isinstance(error, MissingMandatoryValue):
        return f"{key} has no value. Give it one: {key}=VALUE."
    if isinstance(error, (InterpolationResolutionError, GrammarParseError)):
        detail = detail.removeprefix("InputError raised while resolving interpolation: ")
        return f"{key}: its ${{...}} cannot be resolved. {detail}."
    if item := SETTINGS.get(key):
        return f"{key} must be {expected(item)}. {detail}."
    if inner := [known for known in known_keys() if known.startswith(f"{key}.")]:
        return f"{key} is not a single value. Set its keys: {', '.join(inner)}."
    return f"{key}: {detail}."
