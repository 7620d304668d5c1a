"""Consoles that treat users' text as text. Results go to standard output, all else to error."""

import re
import sys

from rich.console import Console
from rich.table import Table


def make_console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    # A pipe or a file has no edge to wrap at.
    width = None if stream.isatty() else 100_000
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def plain(text: str) -> str:
    """Logs and names may hold terminal escapes, and bytes that are not UTF-8."""
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def say(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


def make_table(*headings: str, right: tuple[str, ...] = ()) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    return table
