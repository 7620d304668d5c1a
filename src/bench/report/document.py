"""The blocks that results are made of. `console`, `markdown` and `html` each render them.

A document is a list of blocks. They hold plain text, which every renderer escapes in its own way.
A block with nothing in it is false, and is left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

# A page folds away the further rows of a table or a figure.
OPEN_ROWS = 16


class Verdict(str):
    """A word in a table, such as "faster" or "failed", that the terminal colours."""


@dataclass(frozen=True)
class Heading:
    text: str
    bold: bool = True


@dataclass(frozen=True)
class Answer:
    """The conclusion, which stands out from the rest."""

    sentences: list[str]

    def __bool__(self) -> bool:
        return bool(self.sentences)


@dataclass(frozen=True)
class Text:
    text: str
    soft: bool = False

    def __bool__(self) -> bool:
        return bool(self.text)


@dataclass(frozen=True)
class Items:
    lines: Sequence[str]
    heading: str = ""
    boxed: bool = False

    def __bool__(self) -> bool:
        return bool(self.lines)


@dataclass(frozen=True)
class Table:
    headings: Sequence[str] = ()
    # These two name columns by their headings.
    right: Sequence[str] = ()
    unwrapped: Sequence[str] = ()
    rows: list[Sequence[str]] = field(default_factory=list)

    def add(self, *row: str) -> None:
        self.rows.append(row)

    def without(self, *headings: str) -> "Table":
        kept = [n for n, heading in enumerate(self.headings) if heading not in headings]
        return self._with_columns(kept)

    def without_empty_columns(self) -> "Table":
        filled = [n for n in range(len(self.headings)) if any(row[n] for row in self.rows)]
        return self._with_columns(filled)

    def _with_columns(self, kept: list[int]) -> "Table":
        rows: list[Sequence[str]] = [[row[n] for n in kept] for row in self.rows]
        return Table([self.headings[n] for n in kept], self.right, self.unwrapped, rows)

    def __bool__(self) -> bool:
        return bool(self.rows)


@dataclass(frozen=True)
class Command:
    line: str
    why: str = ""


@dataclass(frozen=True)
class Remark:
    """A failure or a warning, and the end of the log that shows it."""

    heading: str
    text: str | None = None
    log_tail: str | None = None
    log_file: Path | None = None


@dataclass(frozen=True)
class Group:
    """Blocks with no blank line between them."""

    blocks: Sequence["Block"]

    def __bool__(self) -> bool:
        return any(self.blocks)


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    id: str = ""
    # Whether a page shows only the title until it is clicked.
    folded: bool = False

    def __bool__(self) -> bool:
        return any(self.blocks)


# Only HTML shows the rest.


@dataclass(frozen=True)
class Figure:
    # The one field that is not escaped. Matplotlib has escaped the text in it.
    svg: str
    label: str
    # If given, the label and this are shown as a caption.
    detail: str = ""


@dataclass(frozen=True)
class Legend:
    """Each part is text, or a colour and its meaning. Several colours, with commas, are a scale."""

    parts: Sequence[str | tuple[str, str]]


@dataclass(frozen=True)
class Columns:
    blocks: Sequence["Block"]
    narrow: bool = False


_Words = Heading | Answer | Text | Items | Command | Remark
Block = _Words | Table | Group | Section | Figure | Legend | Columns
