"""Renders documents in the terminal. Results go to standard output, and all else to error."""

import contextlib
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from bench.core.secrets import redact
from bench.report import document
from bench.report.wrapping import width_of, wrapped, wrapped_command

_COLOURS = {
    "faster": "green",
    "same": "green",
    "slower": "red",
    "failed": "red",
    "different": "red",
    "bottleneck": "red",
    "not checked": "yellow",
    "withheld": "yellow",
    "skipped": "dim",
    "emulated": "yellow",
}


class _ErrorConsole(Console):
    def on_broken_pipe(self) -> None:
        """Ctrl-C also ends a `tee`, and the sweep has yet to stop its jobs."""
        self.quiet = True


def make_console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = width_of(stream)
    kind = _ErrorConsole if stderr else Console
    return kind(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def plain(text: str) -> str:
    """Logs and names may hold terminal escapes, and bytes that are not UTF-8."""
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def say(message: str) -> None:
    with contextlib.suppress(OSError):
        text = wrapped(plain(redact(message)), width_of(sys.stderr), hanging="  ")
        print(text, file=sys.stderr, flush=True)


def _make_table(*headings: str, right: Sequence[str] = ()) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    return table


def _print_table(console: Console, table: Table) -> None:
    """Without the blanks that pad each line's end."""
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text, soft_wrap=True)


def _print_text(console: Console, text: str, style: str | None = None, hanging: str = "") -> None:
    console.print(wrapped(plain(text), console.width, hanging), style=style, soft_wrap=True)


def print_line(text: str) -> None:
    print_document([document.Text(text)])


def print_document(blocks: Iterable[document.Block], blank_line_first: bool = False) -> None:
    console = make_console()
    for number, block in enumerate(filter(None, blocks)):
        if number or blank_line_first:
            console.print()
        _print_block(console, block)


def _print_block(console: Console, block: document.Block) -> None:
    match block:
        case document.Heading(text, bold):
            _print_text(console, text, style="bold" if bold else None)
        case document.Answer(sentences):
            _print_text(console, "\n".join(sentences), style="bold")
        case document.Text(text):
            _print_text(console, text)
        case document.Command(line, why):
            if why:
                _print_text(console, f"{why}:")
            command = wrapped_command(plain(line), console.width, "  " if why else "")
            console.print(command, soft_wrap=True)
        case document.Items(lines, heading=""):
            _print_text(console, "\n".join(lines), hanging="  ")
        case document.Items(lines, heading):
            _print_text(console, "\n  ".join([f"{heading}:", *lines]), hanging="  ")
        case document.Table():
            _print_table(console, _rich_table(block))
        case document.Remark(text, detail, log_tail, log_file):
            if detail is not None:
                text += f"\n  {detail}"
            if log_tail:
                text += f"\n  The end of {log_file}:\n{textwrap.indent(log_tail, '    ')}"
            _print_text(console, text)
        case document.Group(blocks) | document.Section(blocks=blocks):
            if isinstance(block, document.Section) and block.title:
                console.print(plain(block.title), style="bold")
            for inner in filter(None, blocks):
                _print_block(console, inner)


def _rich_table(block: document.Table) -> Table:
    table = _make_table(*map(plain, block.headings), right=block.right)
    for column, heading in zip(table.columns, block.headings, strict=True):
        column.no_wrap = heading in block.unwrapped
    for row in block.rows:
        table.add_row(*map(_rich_cell, row))
    return table


def _rich_cell(text: str) -> str | Text:
    if isinstance(text, document.Verdict):
        return Text(plain(text), _COLOURS.get(text, ""))
    return plain(text)
