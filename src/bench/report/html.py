"""A sweep as one HTML file, which has no script and loads nothing."""

import functools
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.table import Table

import bench
from bench.analysis.environments import describe_gpus, of_environment
from bench.analysis.sweep import CellResult, SweepResult
from bench.report import sweep_notes
from bench.report.answer import limits, sentences
from bench.report.cells import beside_baselines, cell_name
from bench.report.console import make_table, plain, table_text
from bench.report.json_output import sweep_json
from bench.report.studies import findings_of
from bench.report.tables import cost, results
from bench.report.tables.repeats import determinism_costs, repeat_table
from bench.report.tables.scaling import scaling_notes, scaling_table
from bench.sweep.store.runs import SHORT_ID, Runs
from bench.sweep.store.sweep_folder import SweepFolder

if TYPE_CHECKING:
    from jinja2 import Environment

    from bench.report.charts.style import Chart

# Of a table or a figure. Further ones are folded away.
_OPEN_ROWS = 16
_ROWS_A_CHART = 32


@dataclass(frozen=True)
class Grid:
    headings: list[str]
    rows: list[list[str]]
    right: list[bool]


def as_html(sweep: SweepFolder, result: SweepResult, brief: bool = False) -> str:
    """A brief one is the answer alone, to stand inside another page."""
    from bench.report.charts.style import styled

    with styled():
        content = _words(sweep, result) | _charts(sweep, result, brief)
    return _templates().get_template("brief.html" if brief else "report.html").render(content)


def check_readable(sweep: SweepFolder) -> None:
    """Raises whatever showing it would."""
    result = sweep.read()
    json.dumps(sweep_json(sweep, result), allow_nan=False)
    _words(sweep, result)


@functools.cache
def _templates() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    return Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Not for markup, which is a subclass.
        finalize=lambda value: plain(value) if type(value) is str else value,
    )


def _words(sweep: SweepFolder, result: SweepResult) -> dict[str, Any]:
    runs, manifest = Runs.read(sweep), sweep.manifest
    tables = {
        "results": results.results_table(result),
        "gpu": results.gpu_table(result),
        "details": results.details_table(result),
        "training": results.training_table(result),
        "meters": results.meters_table(result),
        "rounds": results.rounds_table(result, runs),
        "scaling": scaling_table(result),
        "repeats": repeat_table(result),
        "phases": cost.phase_table(result),
        "costs": cost.cost_table(result),
        "differences": _differences(result),
        "environment": _environment(result),
    }
    found = findings_of(result)
    if found.tables:
        kept = ("rounds", "environment") if result.study != "check" else ("environment",)
        tables = {name: table if name in kept else make_table() for name, table in tables.items()}
    return {
        "found": found,
        "found_tables": {title: _grid(table) for title, table in found.tables.items()},
        "sweep_id": runs.sweep_id(sweep),
        "short_id": runs.sweep_id(sweep)[:SHORT_ID],
        "manifest": manifest,
        "date": f"{datetime.fromtimestamp(manifest.created, timezone.utc):%Y-%m-%d %H:%M} UTC",
        "version": bench.__version__,
        # A ratio and its interval stay on one line.
        "answer": [re.sub(r"(?<=×) (\[\S+) ", "\xa0\\1\xa0", text) for text in sentences(result)],
        "limits": limits(result),
        "conditions": list(sweep_notes.conditions(result)),
        "reading": " ".join(sweep_notes.how_to_read(result)),
        "tables": {name: _grid(table) for name, table in tables.items()},
        "open_rows": _OPEN_ROWS,
        "cost_notes": "\n".join(cost.cost_notes(result, sweep)).splitlines(),
        "determinism_notes": list(determinism_costs(result)),
        "scaling_notes": list(scaling_notes(result)),
        "unmeasured": list(sweep_notes.unmeasured(result)),
        "warned": list(sweep_notes.warned(result)),
        "warnings": result.warnings,
    }


def _grid(table: Table) -> Grid | None:
    headings, rows = table_text(table)
    shown = [n for n in range(len(headings)) if any(row[n] for row in rows)]
    right = [table.columns[n].justify == "right" for n in shown]
    kept = [[row[n] for n in shown] for row in rows]
    return Grid([headings[n] for n in shown], kept, right) if rows else None


def _differences(result: SweepResult) -> Table:
    table, told = make_table("from the baseline to", "differs", "baseline", "cell"), set()
    for cell in result.cells:
        if not (cell.finished and cell.baseline and cell.baseline.finished):
            continue
        for change in of_environment(cell.baseline.finished[0], cell.finished[0]):
            row = change.name, str(change.baseline or "none"), str(change.own or "none")
            if row not in told and not change.name.startswith(("code", "dataset")):
                told.add(row)
                table.add_row(cell_name(cell), *row)
    return table


def _environment(result: SweepResult) -> Table:
    """Every value that any trial had."""
    values: dict[str, dict[str, None]] = {}
    for environment in (t.environment for t in result.trials if t.status == "finished"):
        git = environment["git"]
        found = {
            "CPU": sweep_notes.describe_cores(environment),
            "memory": f"{environment['memory_mb'] / 1000:.0f} GB",
            "GPU": ", ".join(describe_gpus(environment)),
            "system": environment["platform"],
            "Python": environment["python"],
            "libraries": ", ".join(f"{name} {v}" for name, v in environment["packages"].items()),
            "git commit": git and git["commit"] + ", with changes" * git["dirty"],
        }
        for name, value in found.items():
            values.setdefault(name, {}).update({value: None} if value else {})
    table = make_table("", "")
    for name, texts in values.items():
        if texts:
            table.add_row(name, "\n".join(texts))
    return table


def _charts(sweep: SweepFolder, result: SweepResult, brief: bool) -> dict[str, Any]:
    from markupsafe import Markup
    from matplotlib import colormaps
    from matplotlib.colors import to_hex

    from bench.report.charts import costs, panels, rows, style

    def svg(chart: "Chart") -> Markup:
        return Markup(chart._repr_svg_())  # Matplotlib has escaped its text

    # The stages of a diagnosis are not alternatives, and lie orders of magnitude apart.
    is_ranked = result.study not in ("check", "diagnose")
    cells = [cell for cell in beside_baselines(result.cells) if cell.finished and is_ranked]
    found: dict[str, Any] = {"throughput": list(map(svg, _in_parts(rows.throughput, cells, brief)))}
    if brief:
        return found
    shown, drawn = panels.shown_cells(sweep, result), {}
    for name, kind in panels.KINDS.items():
        having = [each for each in shown if kind.has(each.timeline)]
        among = [each.timeline for each in having]
        drawn[name] = [
            (cell_name(each.cell), each.round, svg(panels.panel(kind, each.timeline, among)))
            for each in having
        ]
    return found | {
        "time_spent": list(map(svg, _in_parts(rows.time_spent, cells))),
        "break_even": list(map(svg, costs.break_even(result))),
        "panels": drawn,
        "shown": len(shown),
        "measured": len(cells),
        "has_gpu": any("device.gpu" in trial.params for trial in result.trials),
        "colours": style,
        "heat": ", ".join(to_hex(colormaps[style.HEAT](n / 4)) for n in range(5)),
    }


def _in_parts(
    draw: Callable[[Sequence[CellResult], Sequence[CellResult]], "Chart"],
    cells: list[CellResult],
    only_first: bool = False,
) -> list["Chart"]:
    rest = [] if only_first else range(_OPEN_ROWS, len(cells), _ROWS_A_CHART)
    parts = [cells[:_OPEN_ROWS], *(cells[start : start + _ROWS_A_CHART] for start in rest)]
    return [draw(part, cells) for part in parts if part]
