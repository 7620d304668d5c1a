"""How every table names and orders a sweep's cells."""

import statistics
from collections.abc import Callable, Mapping

from rich.table import Table

from bench.analysis.sweep import CellResult, SweepResult
from bench.report.console import make_table, plain

# By metric: a heading, and how a value is written.
Columns = Mapping[str, tuple[str, Callable[[float], str]]]


def beside_baselines(cells: list[CellResult]) -> list[CellResult]:
    return sorted(cells, key=lambda c: ((c.baseline or c).spec.cell_index, c.baseline is not None))


def cell_name(cell: CellResult) -> str:
    emulated = " (emulated)" if cell.emulated and cell.finished else ""
    return plain(cell.spec.cell) + emulated


def means_table(result: SweepResult, columns: Columns) -> Table:
    """A row for each measured cell. Columns that none has are left out."""
    cells = [(cell, cell.metrics) for cell in beside_baselines(result.cells) if cell.finished]
    shown = {key: column for key, column in columns.items() if any(key in m for _, m in cells)}
    headings = tuple(heading for heading, _ in shown.values())
    table = make_table("cell", *headings, right=headings)
    for cell, means in cells if shown else ():
        texts = (
            _mean_of(cell, key, text) if key in means else "" for key, (_, text) in shown.items()
        )
        table.add_row(cell_name(cell), *texts)
    return table


def _mean_of(cell: CellResult, key: str, text: Callable[[float], str]) -> str:
    """The mean of only the rounds that reached a target would flatter the cell."""
    points, rounds = cell.points(key), len(cell.finished)
    some = f" ({len(points)} of {rounds})" if len(points) < rounds else ""
    return text(statistics.fmean(points)) + some
