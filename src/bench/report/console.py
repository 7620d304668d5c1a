"""Consoles that treat users' text as text. Results go to standard output, all else to error."""

import contextlib
import re
import sys
import textwrap

from rich.console import Console
from rich.table import Table
from rich.text import Text

from bench.core.secrets import redact


class _Aside(Console):
    def on_broken_pipe(self) -> None:
        """Ctrl-C also ends a `tee`, and the sweep has yet to stop its jobs."""
        self.quiet = True


def make_console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    # A pipe or a file has no edge to wrap at.
    width = None if stream.isatty() else 100_000
    kind = _Aside if stderr else Console
    return kind(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def plain(text: str) -> str:
    """Logs and names may hold terminal escapes, and bytes that are not UTF-8."""
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def say(message: str) -> None:
    with contextlib.suppress(OSError):
        print(plain(redact(message)), file=sys.stderr, flush=True)


def make_table(*headings: str, right: tuple[str, ...] = ()) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    return table


def table_text(table: Table) -> tuple[list[str], list[list[str]]]:
    """Its headings and rows, for other forms than the terminal's."""
    columns = ([str(cell) for cell in column.cells] for column in table.columns)
    return [str(c.header) for c in table.columns], list(map(list, zip(*columns, strict=True)))


def print_table(console: Console, table: Table) -> None:
    """Without the blanks that pad each line's end."""
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text, soft_wrap=True)


def print_text(console: Console, text: str, style: str | None = None) -> None:
    """Wrap each line under its own indent. Paths stay whole, and so do a log's deeper lines."""
    for line in plain(text).splitlines() or [""]:
        indent = " " * (len(line) - len(line.lstrip(" ")))
        if len(indent) <= 2:
            line = textwrap.fill(
                line,
                console.width,
                subsequent_indent=indent,
                break_long_words=False,
                break_on_hyphens=False,
            )
        console.print(line, style=style, soft_wrap=True)
