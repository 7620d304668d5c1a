"""What more devices gave."""

import math
from collections.abc import Iterator

from rich.table import Table

from bench.analysis.scaling import NOTABLE_LAG, Scaling, scalings
from bench.analysis.sweep import SweepResult
from bench.report.cells import beside_baselines, cell_name
from bench.report.console import make_table
from bench.report.numbers import significant


def scaling_table(result: SweepResult) -> Table:
    numbers = ("devices", "samples/s each")
    table = make_table("cell", *numbers, "scaling efficiency", "slowest rank", right=numbers)
    found = scalings(result)
    for cell in beside_baselines(result.cells):
        if scaling := found.get(cell.spec.cell):
            each = significant(cell.metrics["samples_per_sec"] / scaling.devices)
            row = str(scaling.devices), each, _efficiency(scaling), _slowest(scaling)
            table.add_row(cell_name(cell), *row)
    return table


def _efficiency(scaling: Scaling) -> str:
    if scaling.efficiency is None:
        return ""
    if scaling.low is None or scaling.high is None:
        return f"{scaling.efficiency:.0%}"
    high = ">1000" if scaling.high > 10 else math.ceil(100 * scaling.high)
    return f"{scaling.efficiency:.0%} [{math.floor(100 * scaling.low)}%, {high}%]"


def _slowest(scaling: Scaling) -> str:
    if (lag := scaling.slowest_rank_lag) is None:
        return ""
    return f"{scaling.slowest_rank}, by {lag:.0%}" + ", about even" * (lag < NOTABLE_LAG)


def scaling_notes(result: SweepResult) -> Iterator[str]:
    found = scalings(result)
    if found and not any(scaling.reference for scaling in found.values()):
        yield "Scaling efficiency needs a cell with fewer devices, as in device.count=1,2."
    for cell in result.cells:
        on_cpu = cell.finished and cell.finished[0].params.get("device.kind") == "cpu"
        if on_cpu and cell.spec.config.device.count > 1:
            yield "Ranks on one CPU divide its cores, so more of them add no computing power."
            return
