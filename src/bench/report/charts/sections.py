"""A sweep's figures, with their titles and legends, as blocks of its document."""

from collections.abc import Callable, Sequence

from matplotlib import colormaps
from matplotlib.colors import to_hex

from bench.analysis.sweep import CellResult, SweepResult
from bench.report.charts import overview, panels
from bench.report.charts.style import BLUE, GREEN, HEAT, ORANGE, RED, Chart
from bench.report.document import OPEN_ROWS, Block, Columns, Figure, Legend, Section, Text
from bench.report.numbers import cell_name
from bench.sweep.store.sweep_folder import SweepFolder

_ROWS_A_CHART = 32
_THROUGHPUT = "Throughput of each cell"

Draw = Callable[[Sequence[CellResult], Sequence[CellResult]], Chart]


def of_cells(sweep: SweepFolder, result: SweepResult) -> list[Block]:
    cells = _ranked(result)
    blocks: list[Block] = [_overview(cells)] if cells else []
    shown = panels.shown_cells(sweep, result)
    sections: list[Block] = []
    for name, (title, legend) in _captions(result, len(shown), len(cells)).items():
        kind = panels.KINDS[name]
        having = [each for each in shown if kind.has(each.timeline)]
        figures = []
        for each in having:
            chart = panels.panel(kind, each.timeline, [other.timeline for other in having])
            figures.append(
                Figure(chart._repr_svg_(), cell_name(each.cell), f"round {each.round_number}")
            )
        if figures:
            sections.append(Section(title, [legend, Columns(figures, narrow=True)], name))
    return [*blocks, Columns(sections)] if len(shown) <= 2 else blocks + sections


def of_costs(result: SweepResult) -> list[Block]:
    label = "Cost against the length of the job"
    return [Figure(chart._repr_svg_(), label) for chart in overview.break_even(result)]


def first_throughput(result: SweepResult) -> list[Block]:
    if not (cells := _ranked(result)):
        return []
    return [Figure(overview.throughput(cells[:OPEN_ROWS], cells)._repr_svg_(), _THROUGHPUT)]


def _ranked(result: SweepResult) -> list[CellResult]:
    # The stages of a diagnosis are not alternatives, and lie orders of magnitude apart.
    if result.study.measures_stages or not result.study.is_timed:
        return []
    return [cell for cell in result.beside_baselines if cell.points()]


def _overview(cells: list[CellResult]) -> Columns:
    marks = (
        "A dot is a round, and the band is the 95% interval of their mean. A ratio's line is its "
        "interval, and grey is the margin of equivalence."
    )
    stages = "The mean of the rounds. Only the timed window counts towards the throughput."
    metric = cells[0].spec.design.metric
    speed = _in_parts(
        overview.throughput, cells, f"{metric} of each cell" if metric else _THROUGHPUT
    )
    time = _in_parts(overview.time_spent, cells, "What each cell spent its time on")
    return Columns(
        [
            Section(metric or "Throughput", [Text(marks, soft=True), *speed], "throughput"),
            Section("Where the time went", [Text(stages, soft=True), *time], "time"),
        ]
    )


def _in_parts(draw: Draw, cells: list[CellResult], label: str) -> list[Block]:
    starts = range(OPEN_ROWS, len(cells), _ROWS_A_CHART)
    parts = [cells[:OPEN_ROWS], *(cells[start : start + _ROWS_A_CHART] for start in starts)]
    first, *others = (Figure(draw(part, cells)._repr_svg_(), label) for part in parts)
    return [first, Section("The other cells", others, folded=True)]


def _captions(result: SweepResult, shown: int, measured: int) -> dict[str, tuple[str, Legend]]:
    """By kind of panel."""
    choice = "Here and below, each cell shows its round of median speed."
    if shown < measured:
        spaced = "evenly spaced from the slowest to the fastest"
        choice += f" These are {shown} of the {measured} cells, {spaced}."
    steps = Legend([(BLUE, "a whole step"), (ORANGE, "its wait for data."), choice])
    scale = ", ".join(to_hex(colormaps[HEAT](n / 4)) for n in range(5))
    heat = Legend(["idle", (scale, "busy, whoever used it."), (RED, "marks the timed window.")])
    heat_title = "Every core over time"
    units = [(BLUE, "the cores that the trial could use")]
    if any("device.gpu" in trial.params for trial in result.trials):
        heat_title = "Every core and GPU over time"
        units.append((ORANGE, "its GPUs"))
    splits = Legend([(BLUE, "training"), (RED, "validation"), (GREEN, "test")])
    return {
        "steps": ("Step time", steps),
        "heatmap": (heat_title, heat),
        "utilisation": ("Utilisation in the window", Legend(units)),
        "loss": ("Loss", Legend([(BLUE, "training"), (RED, "validation, where it was evaluated")])),
        "accuracy": ("Accuracy", splits),
    }
