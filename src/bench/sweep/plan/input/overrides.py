"""Overrides as people type them, put into Hydra's grammar."""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bench.core.errors import InputError
from bench.sweep.plan.input.spelling import guessed, value_of
from bench.sweep.plan.input.yaml_file import DEEPEST, depth_of
from bench.sweep.plan.schema import SETTINGS, Setting, is_within

_FUNCTIONS = "choice|range|glob|sort|shuffle|interval|tag|str|int|float|bool"
# What is written in the grammar already: quotes, containers, functions, escapes, interpolations.
_GRAMMAR = re.compile(rf"""(^|,)\s*(['"\[{{]|({_FUNCTIONS})\()|\\|\$\{{""")
_UNQUOTED = re.compile(r"[\w/+.$%*@?|:-]*", re.ASCII)
_NOT_TEXT = re.compile(
    r"null|none|true|false|yes|no|on|off|[-+]?(inf|nan|[\d_.]+(e[-+]?[\d_]+)?)|", re.I
)
# Not one within a requirement, as in torch>=2,<3.
_LIST_COMMA = re.compile(r",(?!\s*(?:[<>]=?|[=!~]=)\s*\d)")
_COMMA_OUTSIDE_BRACES = re.compile(r",(?![^{}]*\})")
_COMMAND, _SPLITS = "script.command", "dataset.splits"
_OWN_SWEEPER = "Rounds and verdicts need bench's own sweeper"


def tidied(overrides: Iterable[str]) -> list[str]:
    """Doing it twice changes nothing."""
    return [_tidied(override.strip().lstrip("\ufeff")) for override in overrides]


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def values_of(overrides: Iterable[str]) -> dict[str, str]:
    return {key_of(override): override.partition("=")[2] for override in overrides}


def literal(value: Any) -> str:
    """A Python value in the grammar."""
    if isinstance(value, list):
        return f"[{','.join(map(literal, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{literal(inner)}" for key, inner in value.items()) + "}"
    if not isinstance(value, str):
        return json.dumps(value)
    return value if _UNQUOTED.fullmatch(value) and not _NOT_TEXT.fullmatch(value) else quoted(value)


def quoted(text: str) -> str:
    """Any text as one value of an override."""
    return QuotedString(text, Quote.single).with_quotes()


def escaped(value: Any) -> Any:
    """The same, with no text that would be an interpolation and could read the environment."""
    if isinstance(value, dict):
        return {key: escaped(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(escaped, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def command_override(words: Sequence[str]) -> str:
    """What `-- WORDS` stands for."""
    return f"{_COMMAND}={quoted(escaped(shlex.join(words)))}"


def command_line(words: Sequence[str]) -> str:
    """bench's arguments as a line for a shell, with a script's command after `--` again."""
    line = ["python", "-m", "bench", *words]
    for word in line:
        if key_of(word) != _COMMAND:
            continue
        with contextlib.suppress(HydraException, OmegaConfBaseException, ValueError):
            parsed = OverridesParser.create().parse_override(word)
            text = None if parsed.is_sweep_override() else parsed.value()
            if isinstance(text, str) and not re.search(r"(?<!\\)\$\{", text):
                script = shlex.split(OmegaConf.create({"text": text}).text)
                return shlex.join([*(other for other in line if other != word), "--", *script])
    return shlex.join(line)


def _tidied(override: str) -> str:
    written, equals, text = (part.strip() for part in override.partition("="))
    key = key_of(written)
    refuse_unused(key, text)
    _refuse_too_deep(key, text)
    if not equals or written.startswith("~"):
        return override
    if written == "experiment":  # none is the default, so Hydra wants a plus
        written = "+experiment"
    # An option's file holds only the fields of `impl` that it changes.
    elif key.startswith("args.") or is_within(key, [_SPLITS]) or key.split(".")[1:2] == ["impl"]:
        written = f"++{key}"
    return f"{written}={_values(key, text)}"


def refuse_unused(key: str, text: str) -> None:
    """Hydra's settings that bench cannot follow, whether typed or in a file."""
    if key in ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir"):
        raise InputError(f"{key} is not used. Set BENCH_OUTPUTS to choose where sweeps go.")
    if key == "hydra/sweeper" and text != "bench":
        raise InputError(f"{_OWN_SWEEPER}. Leave out hydra/sweeper.")
    if key.startswith("hydra.sweeper.") and not is_within(key, ["hydra.sweeper.params"]):
        raise InputError(f"{_OWN_SWEEPER}, which takes only params. Leave out {key}.")


def _refuse_too_deep(key: str, text: str) -> None:
    if depth_of(text) + key.count(".") > DEEPEST:
        raise InputError(f"{key[:80]} is nested more than {DEEPEST} deep. Flatten it.")


def _values(key: str, text: str) -> str:
    setting, parts = SETTINGS.get(key), [part.strip() for part in text.split(",")]
    if setting and _is_one_path(setting, text, parts):
        return literal(text)
    takes_patterns = key == "dataset.path" or key.startswith(f"{_SPLITS}.")
    if takes_patterns and not re.search(r"""^\[|['"\\]|\$\{""", text):
        paths = [path.strip() for path in _COMMA_OUTSIDE_BRACES.split(text)]
        if all(paths) and (setting is None or "{" in text) and "null" not in paths:
            return ",".join(map(literal, paths))
    if setting and setting.element is str and re.fullmatch(r"\[[^][{}'\"\\]+\]", text):
        return literal([part.strip() for part in _LIST_COMMA.split(text[1:-1])])
    if _GRAMMAR.search(text):
        return text
    if setting is None:
        return ",".join(_untyped(key, part) for part in parts)
    if key == "tracking.uri" and not any(":" in part for part in parts[1:]):
        parts = [text]
    if len(parts) > 1 and "" in parts:
        raise InputError(f"{setting.key}={text} has a comma with no value. Leave out any spaces.")
    if setting.kind in (int, float) and any(re.match(r"0\d", part) for part in parts[1:]):
        raise InputError(
            f"{setting.key}={text} may be one number or several. Commas separate the values of a "
            "sweep: write a number as in 0.01 or 1000."
        )
    return ",".join(literal(value_of(setting, part)) for part in parts)


def _untyped(key: str, word: str) -> str:
    """An option of the user's own means what it would in a file: the text `no` would be true."""
    if key.startswith("args."):  # the script gets it as it was typed
        return literal(word)
    if ".options." in key and (word == "~" or isinstance(guessed(word), bool)):
        return literal(None if word == "~" else guessed(word))
    return word if _UNQUOTED.fullmatch(word) else quoted(word)


def _is_one_path(setting: Setting, text: str, parts: list[str]) -> bool:
    def exists(word: str) -> bool:
        path = re.sub(r"(?<=\.py):\w+$", "", word)
        return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111

    if not setting.rules.get("path") or not exists(text):
        return False
    if len(parts) > 1 and all(map(exists, parts)):
        one = _for_shell(f"{setting.key}={quoted(text)}")
        several = _for_shell(f"{setting.key}={','.join(map(quoted, parts))}")
        raise InputError(
            f"{setting.key}={text} is one path, and also {len(parts)}. Quote what you mean: "
            f"{one} or {several}."
        )
    return True


def _for_shell(word: str) -> str:
    """Around single quotes, double ones are easier to read, if the shell leaves the rest alone."""
    return shlex.quote(word) if re.search(r'["$`\\!]', word) else f'"{word}"'
