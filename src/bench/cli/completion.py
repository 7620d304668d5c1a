"""Hydra's tab completion, with bench's commands and each key's choices added."""

import contextlib
import io
import os
import re
import sys
from collections.abc import Sequence

from bench.cli.help import COMMANDS
from bench.core.errors import InputError, choices_hint
from bench.sweep.plan.hydra_app import CONFIG_NAME, create_hydra
from bench.sweep.plan.input.explain import explained
from bench.sweep.plan.schema import SETTINGS

_REQUESTS = [
    f"{do}={shell}" for do in ("install", "uninstall") for shell in ("bash", "zsh", "fish")
]
_CONFIG_DIR = re.compile(r"\s(?:--config-dir|-cd)[= ]+(\S+)(?=\s)")


def complete(request: str) -> None:
    if request in _REQUESTS:
        sys.argv[0] = "bench"  # Hydra's scripts cannot complete `python -m`
        create_hydra().shell_completion(CONFIG_NAME, [request])
    elif request in ("query=bash", "query=zsh", "query=fish"):
        found = _candidates(request, os.environ.get("COMP_LINE", "bench "))
        print(*found, sep="\n" if request.endswith("fish") else " ")
    else:
        raise InputError(f"-sc {request} is not possible. {choices_hint(request, _REQUESTS)}")


def _candidates(request: str, line: str) -> list[str]:
    *before, word = re.split(r"\s+", _CONFIG_DIR.sub("", line).lstrip())[1:] or [""]
    found = [] if before else list(COMMANDS)
    key, equals, typed = word.partition("=")
    if equals and (setting := SETTINGS.get(key)):
        choices = ("true", "false") if setting.kind is bool else setting.rules.get("choices", ())
        found += [f"{key}={choice}" for choice in choices]
    # Hydra completes one value, and not the next of a sweep's.
    earlier = typed[: typed.rfind(",") + 1] if equals else ""
    last = f"{key}={typed.removeprefix(earlier)}" if earlier else word
    if not word.startswith("-"):
        overrides = [each for each in before if "=" in each and not each.startswith("-")]
        found += _ask_hydra(request, [*overrides, last], _CONFIG_DIR.findall(line))
    fitting = (each.replace("=", f"={earlier}", 1) for each in found if each.startswith(last))
    return sorted({each for each in fitting if not re.search(r"\.(impl|name)\b", each)})


def _ask_hydra(request: str, words: Sequence[str], config_dirs: Sequence[str]) -> list[str]:
    os.environ["COMP_LINE"] = " ".join(["bench", "-m", *words])
    printed = io.StringIO()
    with contextlib.suppress(InputError), explained(), contextlib.redirect_stdout(printed):
        create_hydra(config_dirs).shell_completion(CONFIG_NAME, [request])
    return printed.getvalue().split()
