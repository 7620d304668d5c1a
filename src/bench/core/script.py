"""A script's command: its placeholders, the files that it names, and the keys that reach it."""

import contextlib
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.core.settings import as_text

DATA = "data"
# The arguments of a DataLoader, by the keys that replace them.
LOADER_ARGUMENTS = {
    "loader.workers": "num_workers",
    "loader.prefetch": "prefetch_factor",
    "loader.pin_memory": "pin_memory",
    "loader.persistent_workers": "persistent_workers",
}
# {{NAME}} stands for the text {NAME}, and ${NAME} is the shell's.
_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_][\w-]*\})\}|(?<!\$)\{([A-Za-z_][\w-]*)\}")
_VARIABLE = re.compile(r"[A-Za-z_]\w*=")
_OF_CODE = (".py", ".sh", ".bash", ".yaml", ".yml", ".toml", ".gin")
_MOST_SCRIPT_BYTES = 1_000_000


def placeholders(command: str) -> list[str]:
    names = (found[2] for word in shlex.split(command) for found in _PLACEHOLDER.finditer(word))
    return list(dict.fromkeys(filter(None, names)))


def command_words(command: str, args: Mapping[str, Any], data: str) -> list[str]:
    """A value stays within its word. A word that is only an empty value is left out."""
    values = {name: "" if value is None else as_text(value) for name, value in args.items()}
    values[DATA] = data
    words = []
    for word in shlex.split(command):
        filled = _PLACEHOLDER.sub(lambda found: found[1] or values[found[2]], word)
        if filled or not word:
            words.append(filled)
    return words


def split_variables(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """As a shell reads `CUDA_VISIBLE_DEVICES=0 python train.py`."""
    variables = {}
    while words and _VARIABLE.match(words[0]):
        name, _, value = words[0].partition("=")
        variables[name], words = value, words[1:]
    return variables, words


def named_files(command: list[str], workdir: Path) -> list[Path]:
    """The code and config files that the words name, and those that their shell scripts name."""
    found: dict[Path, None] = {}
    words = [part for word in command for part in (word, *word.split())]
    while words:
        word, *words = words
        if word == "-m" and words:
            module = words[0].replace(".", "/")
            words += [f"{module}.py", f"{module}/__main__.py"]
        path = Path(os.path.normpath(workdir / word.rpartition("=")[2]))
        with contextlib.suppress(OSError, ValueError):
            if path in found or not path.is_file() or path.stat().st_size > _MOST_SCRIPT_BYTES:
                continue
            content = path.read_bytes()
            is_shell = path.suffix in (".sh", ".bash") or re.match(rb"#!.*sh\b", content)
            if (is_shell and workdir in path.parents) or path.suffix in _OF_CODE:
                found[path] = None
            if is_shell and path in found:
                words += re.findall(r"[\w./-]+", content.decode(errors="replace"))
    return list(found)


def short_line(line: str, workdir: str) -> str:
    """A /path/file.py:12 as it is seen from the working folder."""
    return line.removeprefix(f"{Path(workdir).absolute()}/")
