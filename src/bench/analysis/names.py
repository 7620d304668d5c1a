"""Short names for a sweep's cells, for people. The JSON has the full ones, with every swept key."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bench.core.spec import TrialSpec

# The columns that hold a name, and not a key's value.
LABEL, NUMBER = "label", "cell"
# In characters: of one value, of a label, and of the columns that stand before a table's figures.
_LONGEST_VALUE, _LONGEST_LABEL, _ROOM_FOR_KEYS = 40, 56, 44
# Cells whose columns are wider than this even under short headings are numbered.
_MOST_ROOM_FOR_KEYS = 56


class Described(NamedTuple):
    """What a cell is named from."""

    full_name: str
    axes: dict[str, str]
    label: str | None


@dataclass(frozen=True)
class CellName:
    # By key, what tells the cell from the others. A key that it does not set has "".
    columns: dict[str, str]
    # The other varied keys, which its label or number stands for.
    settings: dict[str, str]
    # By key, for all cells alike: the key itself, or its last part if room is short.
    headings: dict[str, str]
    # Whether a table has room for the settings beside the columns.
    settings_fit: bool = True

    def __str__(self) -> str:
        return self._text({self.headings[key]: value for key, value in self.columns.items()})

    def only(self, keys: Iterable[str]) -> str:
        """The part of the name that these keys make."""
        return self._text({key: self.columns[key] for key in keys})

    @staticmethod
    def _text(values: dict[str, str]) -> str:
        words = [
            value if key in (LABEL, NUMBER) else f"{key}={value}"
            for key, value in values.items()
            if value
        ]
        if words:
            return " ".join(words)
        return f"{next(iter(values))} unset" if len(values) == 1 else "the default"


def names_of(specs: Iterable[TrialSpec]) -> dict[int, CellName]:
    """By cell index. The specs must be public ones, which hold no credential."""
    cells = {spec.cell_index: Described(spec.cell, spec.axes, spec.config.label) for spec in specs}
    indices = sorted(cells)
    return dict(zip(indices, name_cells([cells[index] for index in indices]), strict=True))


def name_cells(cells: Sequence[Described]) -> list[CellName]:
    keys = list(dict.fromkeys(key for cell in cells for key in cell.axes if key != LABEL))
    columns = {key: _column([cell.axes.get(key) for cell in cells]) for key in keys}
    labels = [cell.label for cell in cells]
    if any(labels) and (len(cells) == 1 or len(set(labels)) > 1):
        columns = {
            LABEL: [text or "unlabelled" for text in _column(labels, _LONGEST_LABEL)]
        } | columns
        naming = [LABEL, *(key for key in keys if _varies_within(columns[key], columns[LABEL]))]
    elif keys:
        naming = keys
    else:
        columns, naming = (
            {NUMBER: _column([cell.full_name for cell in cells], _LONGEST_LABEL)},
            [NUMBER],
        )
    headings = {key: key for key in columns}
    if _width(columns, headings, columns) > _ROOM_FOR_KEYS:
        headings = _short_headings(list(columns))
    if len(naming) > 1 and _width(columns, headings, naming) > _MOST_ROOM_FOR_KEYS:
        columns[NUMBER] = [f"cell {number + 1}" for number in range(len(cells))]
        headings[NUMBER], naming = NUMBER, [NUMBER]
    fit = _width(columns, headings, columns) <= _ROOM_FOR_KEYS
    return [
        CellName(
            {key: columns[key][row] for key in naming},
            {key: values[row] for key, values in columns.items() if key not in naming},
            headings,
            fit,
        )
        for row in range(len(cells))
    ]


def _varies_within(values: list[str], labels: list[str]) -> bool:
    return len(set(zip(labels, values, strict=True))) > len(set(labels))


def _width(columns: dict[str, list[str]], headings: dict[str, str], keys: Iterable[str]) -> int:
    return sum(2 + max(len(headings[key]), *map(len, columns[key])) for key in keys)


def _short_headings(keys: list[str]) -> dict[str, str]:
    """`loader.options.jitter` becomes `jitter`, unless that could be taken for another column."""
    last_parts = [key.rpartition(".")[2] for key in keys]
    taken = [*last_parts, LABEL, NUMBER]
    return {
        key: part if taken.count(part) == 1 else key
        for key, part in zip(keys, last_parts, strict=True)
    }


def _column(texts: Sequence[str | None], most: int = _LONGEST_VALUE) -> list[str]:
    """One key's values, shortened so that those that differ still do."""
    distinct = list(dict.fromkeys(text for text in texts if text and text != "null"))
    shown = [_unquoted(" ".join(text.split())) for text in distinct]
    if len(shown) > 1 and max(map(len, shown)) > most // 2:
        folder = "/".join(_common_start([text.split("/")[:-1] for text in shown]))
        shown = [f"…{text[len(folder) :]}" if len(folder) > 3 else text for text in shown]
    shown = [shortened(text, most) for text in shown]
    if len(set(shown)) < len(shown):
        shown = [f"{text} #{number}" for number, text in enumerate(shown, 1)]
    by_text: dict[str | None, str] = {"": "''"}
    by_text |= zip(distinct, shown, strict=True)
    return [by_text.get(text, "") for text in texts]


def _common_start(paths: list[list[str]]) -> list[str]:
    shared = itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
    return [parts[0] for parts in shared]


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 2 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if is_quoted else text


def shortened(text: str, most: int) -> str:
    """Both ends are kept, since either may be what tells it from another."""
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"
