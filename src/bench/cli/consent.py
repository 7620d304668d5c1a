"""Asks before anything is run that came out of a stored sweep."""

import argparse
import sys
import textwrap

from bench.core.errors import InputError
from bench.report.console import say
from bench.sweep.control.stored_code import Risks

_MOST_LINES = 200


def add_consent(parser: argparse.ArgumentParser) -> None:
    meaning = "run any stored code, interpreter and requirements without asking"
    parser.add_argument("-y", "--yes", action="store_true", help=meaning)


def ask(is_given: bool, risks: Risks) -> None:
    for path, text in {} if is_given else risks.sources.items():
        lines = text.splitlines()
        more = [f"… and {len(lines) - _MOST_LINES} more lines"] * (len(lines) > _MOST_LINES)
        say(f"{path}:\n" + textwrap.indent("\n".join([*lines[:_MOST_LINES], *more]), "  | ", bool))
    listed = [*risks.lines, *(f"stored source: {path}" for path in risks.sources)]
    say("The stored config runs or uses, with your rights:\n" + "\n".join(f"  {x}" for x in listed))
    if is_given:
        return
    if sys.stdin and sys.stdin.isatty():
        print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
    raise InputError("Nothing was run. If you trust all that, add --yes.")
