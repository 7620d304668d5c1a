"""Lines for the terminal, no wider than it is, with commands that can still be copied."""

import os
import re
import textwrap
from typing import TextIO

WIDEST = 120
NO_WRAP = "BENCH_NO_WRAP"
_UNLIMITED = 100_000
_COMMAND_AT_END = re.compile(r"(.*?:) ((?:python -m bench|bench|pip install|\S+ -m pip) .*[^.])")
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\\.|\S)+""")


def width_of(stream: TextIO | None) -> int:
    if os.environ.get(NO_WRAP):
        return _UNLIMITED
    if stream is None or not stream.isatty():
        return WIDEST
    return min(WIDEST, os.get_terminal_size(stream.fileno()).columns or WIDEST)


def wrapped(text: str, width: int, hanging: str = "") -> str:
    """Each line is wrapped at its own indent, plus `hanging`. A path or a link stays whole."""
    return "\n".join(_wrapped_line(line, width, hanging) for line in text.split("\n"))


def _wrapped_line(line: str, width: int, hanging: str) -> str:
    if len(line) <= width:
        return line
    indent = " " * (len(line) - len(line.lstrip(" ")))
    if found := _COMMAND_AT_END.fullmatch(line):
        command = wrapped_command(found[2], width, f"{indent}  ")
        return f"{_wrapped_line(found[1], width, hanging)}\n{command}"
    return textwrap.fill(
        line,
        width,
        subsequent_indent=indent + hanging,
        break_long_words=False,
        break_on_hyphens=False,
    )


def wrapped_command(command: str, width: int, indent: str = "") -> str:
    """Its lines end in a backslash, so that a shell still takes them as one command."""
    if len(indent + command) <= width:
        return indent + command
    first, *words = _SHELL_WORD.findall(command)
    lines = [indent + first]
    for word in words:
        if len(f"{lines[-1]} {word} \\") > width:
            lines.append(f"{indent}    {word}")
        else:
            lines[-1] += f" {word}"
    return " \\\n".join(lines)
