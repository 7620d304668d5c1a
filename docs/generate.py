"""Brings the parts of the reference that follow from the code up to date. `make docs` runs it.

Those are the section "Each command" of commands.md, and the columns Takes and Default of keys.md.
"""

import argparse
import contextlib
import re
from pathlib import Path
from unittest.mock import patch

import yaml

from bench.cli.help import COMMANDS
from bench.cli.main import function_of
from bench.cli.parsing import Parser
from bench.core.settings import as_text
from bench.sweep.plan.folders import builtin_folder
from bench.sweep.plan.schema import SETTINGS, expected

REFERENCE = Path(__file__).with_name("reference")
_HEADINGS = "| Key | Takes | Default | Meaning |"


class _ParserFoundError(Exception):
    pass


def parser_of(command):
    """A command builds its parser as it runs, so it is stopped when it starts to parse."""
    found = []

    def stop(parser, *_):
        found.append(parser)
        raise _ParserFoundError

    stopping = patch.multiple(Parser, parse_args=stop, parse_intermixed_args=stop)
    with stopping, contextlib.suppress(_ParserFoundError):
        function_of(command)([])
    return found[0]


def command_section(command):
    lines = [f"### {command}", "", f"`{command}`: {COMMANDS[command]}.", ""]
    arguments = [a for a in parser_of(command)._actions if a.dest not in ("help", "json")]
    if arguments:
        lines += ["| Argument | Meaning |", "|---|---|"]
        lines += [_row(f"`{_usage(each)}`", each.help or "") for each in arguments]
    return "\n".join(lines).rstrip()


def _usage(argument: argparse.Action):
    value = argument.metavar or "|".join(argument.choices or [argument.dest.upper()])
    if not argument.option_strings:
        return f"{value}…" if argument.nargs == "*" else value
    flags = ", ".join(argument.option_strings)
    return flags if argument.nargs == 0 else f"{flags} {value}"


def _row(*cells):
    return "| " + " | ".join(re.sub(r"(?<!\\)\|", r"\\|", cell) for cell in cells) + " |"


def commands_page(text):
    sections = "\n\n".join(map(command_section, COMMANDS))
    opening = "`make docs` generates this section from the commands' own help."
    return text.partition("## Each command\n")[0] + f"## Each command\n\n{opening}\n\n{sections}\n"


def default_of(key):
    """The schema's, or those that the built-in options give. Empty if there is none."""
    group, _, name = key.partition(".")
    common = yaml.safe_load((builtin_folder() / "config.yaml").read_text()).get(group)
    given = {None: common.get(name) if isinstance(common, dict) else None}
    for path in sorted(builtin_folder().glob(f"{group}/*.yaml")):
        given[path.stem] = (yaml.safe_load(path.read_text()) or {}).get(name)
    if given[None] is None or "${" in str(given[None]):
        given[None] = SETTINGS[key].value
    options = {}
    for option, value in given.items():
        if value not in (None, [], {}) and "${" not in str(value):
            options.setdefault(_written(value), []).append(option)
    if len(options) == 1:
        return next(iter(options))
    return "; ".join(
        value if None in names else f"{value} for {', '.join(names)}"
        for value, names in options.items()
    )


def _written(value):
    return f"`{value:g}`" if isinstance(value, float) else f"`{as_text(value)}`"


def key_row(row):
    names, _, default, meaning = (cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1])
    keys = re.findall(r"`([^`]+)`", names)
    takes = "; ".join(
        dict.fromkeys(expected(SETTINGS[key]).partition(", as in")[0] for key in keys)
    )
    defaults = [text for text in map(default_of, keys) if text]
    return _row(names, takes, ", ".join(dict.fromkeys(defaults)) or default, meaning)


def keys_page(text):
    def table(found):
        return found[1] + "".join(f"{key_row(row)}\n" for row in found[2].splitlines())

    return re.sub(rf"({re.escape(_HEADINGS)}\n.*\n)((?:\|.*\n)+)", table, text)


def pages():
    """What each should hold, by its path."""
    makers = {REFERENCE / "commands.md": commands_page, REFERENCE / "keys.md": keys_page}
    return {path: make(path.read_text(encoding="utf-8")) for path, make in makers.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
