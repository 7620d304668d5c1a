"""Two sweeps compared, in the terminal and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from bench.analysis.between import Contrast, Match
from bench.analysis.statistics import MOST_ROUNDS
from bench.report.console import make_table, plain, print_table, print_text
from bench.report.json_output import JSON_FORMAT
from bench.report.numbers import bounded_ratio, counted, mean_and_spread, some
from bench.report.tables.results import STYLES
from bench.sweep.store.lookup import Found
from bench.sweep.store.runs import SHORT_ID


def contrast_json(first: Found, second: Found, found: Contrast) -> dict[str, Any]:
    return {
        "format": JSON_FORMAT,
        "baseline_id": first.id,
        "id": second.id,
        "metric": found.metric,
        "threshold": found.threshold,
        "gate": found.gate,
        "rounds_needed": _rounds_needed(found),
        "cells": list(map(asdict, found.matches)),
        "only_in_baseline": found.only_in_baseline,
        "only_in_other": found.only_in_other,
        "warnings": [{"code": code, "message": text} for code, text in _warnings(found)],
    }


def print_contrast(console: Console, first: Found, second: Found, found: Contrast) -> None:
    ids = first.id[:SHORT_ID], second.id[:SHORT_ID]
    console.print(plain(f"\n{found.metric} of B ({ids[1]}) beside A ({ids[0]})"), style="bold")
    for table in (_results(found), _differences(found)):
        if table.row_count:
            console.print()
            print_table(console, table)
    lines = [*_notes(found), *(f"Warning: {text}" for _, text in _warnings(found))]
    for paragraph in ("\n".join(lines), _conclusion(found, ids)):
        if paragraph:
            console.print()
            print_text(console, paragraph)


def _results(found: Contrast) -> Table:
    headings = ["cell", "A", "B", "B/A [95% interval]", "verdict", *["gate"] * bool(found.gate)]
    table = make_table(*headings, right=("A", "B"))
    for match in found.matches:
        means = (mean_and_spread(p) if p else "" for p in (match.baseline_points, match.points))
        word = match.problem or match.verdict or "none: 1 round"
        row: list[str | Text] = [
            plain(match.baseline_cell) + " (emulated)" * match.emulated,
            *means,
            bounded_ratio(match.ratio, match.low, match.high) if match.ratio else "",
            Text(word, style=STYLES.get(word, "")),
        ]
        table.add_row(*row, *[match.gate or ""] * bool(found.gate))
    return table


def _differences(found: Contrast) -> Table:
    cells: dict[tuple[str, ...], list[str]] = {}
    for match in found.matches:
        for change in (*match.config_differences, *match.environment_differences):
            values = ("none" if v is None else str(v) for v in (change.baseline, change.own))
            cells.setdefault((change.name, *values), []).append(match.baseline_cell)
    compared = sum(bool(match.points and match.baseline_points) for match in found.matches)
    partial = any(len(names) < compared for names in cells.values())
    table = make_table("differs", "A", "B", *["in"] * partial)
    for row, names in cells.items():
        where = "all cells" if len(names) >= compared else some(names)
        table.add_row(*map(plain, (*row, *[where] * partial)))
    return table


def _notes(found: Contrast) -> Iterator[str]:
    measured = [match for match in found.matches if match.points and match.baseline_points]
    if measured and not any(m.config_differences or m.environment_differences for m in measured):
        yield "The config, code, software, machine and dataset are the same in both."
    for side, names in (("A", found.only_in_baseline), ("B", found.only_in_other)):
        if names:
            yield f"Only in {side}, and so not compared: {some(names)}."


def _warnings(found: Contrast) -> Iterator[tuple[str, str]]:
    names = {change.name for match in found.matches for change in match.environment_differences}
    if names & {"cpu", "usable_cores", "gpus"}:
        yield "other_hardware", "The two ran on different hardware, so the ratios compare that too."
    if "dataset files" in names:
        yield "other_dataset", "The two read different files, so the ratios compare those too."
    yield from found.doubts.items()


def _open(found: Contrast) -> list[Match]:
    if found.gate:
        return [m for m in found.matches if m.gate == "unsure"] * (found.gate == "unsure")
    return [match for match in found.matches if match.verdict == "inconclusive"]


def _rounds_needed(found: Contrast) -> int | None:
    needed = [match.rounds_needed for match in _open(found)]
    return None if None in needed else max(filter(None, needed), default=None)


def _conclusion(found: Contrast, ids: tuple[str, str]) -> str:
    limit = f"{100 * (found.threshold or 0):g}%"
    if found.gate == "passed":
        return f"Passed: no cell is more than {limit} worse."
    if found.gate == "failed":
        failed = [match for match in found.matches if match.gate == "failed"]
        why = "fails, or is" if any(match.problem for match in failed) else "is"
        return f"Failed. B {why} more than {limit} worse, in: {some([m.cell for m in failed])}."
    lead = f"Cannot tell whether B is more than {limit} worse. " if found.gate else ""
    if not (open_ := _open(found)):
        return f"{lead}Neither sweep could run any cell." if lead else ""
    if lacking := [f"{match.cell} is {match.problem}" for match in open_ if match.problem]:
        return f"{lead}{some(lacking)}."
    if (rounds := _rounds_needed(found)) is None:
        return f"{lead}To settle it would take more than {MOST_ROUNDS} rounds."
    commands = (f"\n  python -m bench resume {name} sweep.rounds={rounds}" for name in ids)
    short = (c for c, has in zip(commands, _fewest(open_), strict=True) if has < rounds)
    return f"{lead}It would take about {counted(rounds, 'round')} of each:{''.join(short)}"


def _fewest(matches: list[Match]) -> tuple[int, int]:
    return min(len(m.baseline_points) for m in matches), min(len(m.points) for m in matches)
