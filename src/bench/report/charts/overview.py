"""Figures of all cells together: their speed, their time and their cost."""

import statistics
from collections.abc import Sequence
from typing import Any

from matplotlib.ticker import (
    FixedLocator,
    FuncFormatter,
    MaxNLocator,
    NullLocator,
    PercentFormatter,
)

from bench.analysis.cost import project_costs
from bench.analysis.series import seconds_outside_window, window_shares
from bench.analysis.statistics import of_mean
from bench.analysis.sweep import CellResult, SweepResult
from bench.report.charts import style
from bench.report.charts.style import BLUE, COLOURS, GREY, Chart, shortened
from bench.report.numbers import cell_name

# Inches.
_WIDTH, _ROW, _TOP, _BOTTOM = 5.6, 0.42, 0.3, 0.45
_LONGEST_NAME = 76
_WIDEST_RATIO = 20.0
_MOST_COST_CHARTS = 4
_DASHES = ("-", "--", "-.", ":")
_MARKS = {"faster": (BLUE, "^"), "slower": (style.RED, "v"), "equivalent": (style.GREEN, "s")}
_OF_STAGE = {
    "waiting for data": style.ORANGE,
    "compute": BLUE,
    "loading": style.ORANGE,
    "not split": GREY,
    "download": style.PINK,
    "set-up": "#B8BEC7",
    "pauses": style.SKY,
}
# A narrower part of the window has no room for its figure.
_LEAST_LABELLED = 0.1
_RATIO_TICKS = (
    (0.96, 0.98, 1, 1.02, 1.04),
    (0.9, 0.95, 1, 1.05, 1.1),
    (0.7, 0.8, 0.9, 1, 1.1, 1.25, 1.4),
    (0.33, 0.5, 0.7, 1, 1.4, 2, 3),
    (0.1, 0.2, 0.5, 1, 2, 5, 10),
    (0.01, 0.1, 1, 10, 100),
)


def throughput(cells: Sequence[CellResult], among: Sequence[CellResult]) -> Chart:
    """`among` sets the scales, which a sweep's several figures share."""
    has_ratios = any(cell.comparison for cell in among)
    chart = _chart(cells)
    speed = _axes(chart, cells, 0.02, 0.58 if has_ratios else 0.97, cells[0].unit)
    _name_rows(speed, cells)
    for row, cell in enumerate(cells):
        points = cell.points()
        if bounds := of_mean(points):
            speed.plot(
                bounds, (row, row), color=style.SKY, linewidth=5, solid_capstyle="butt", alpha=0.6
            )
        speed.plot(statistics.fmean(points), row, "|", color=style.BLACK, markersize=11)
        speed.plot(points, [row] * len(points), "o", color=BLUE, markersize=3.5)
    speed.set_xlim(0, 1.15 * max(point for cell in among for point in cell.points()))
    speed.xaxis.set_major_locator(MaxNLocator(4))
    if has_ratios:
        _ratios(_axes(chart, cells, 0.64, 0.97, "ratio to baseline"), cells, among)
    return chart


def _ratios(axes: Any, cells: Sequence[CellResult], among: Sequence[CellResult]) -> None:
    margin = cells[0].spec.design.margin
    for row, cell in enumerate(cells):
        axes.fill_betweenx(
            (row - 0.2, row + 0.2), 1 - margin, 1 + margin, color=style.FAINT, linewidth=0
        )
        axes.plot((1, 1), (row - 0.2, row + 0.2), color=GREY, linewidth=0.8)
        if found := cell.comparison:
            colour, marker = _MARKS.get(str(found.verdict), (GREY, "o"))
            if found.low and found.high:
                axes.plot((found.low, found.high), (row, row), color=colour, linewidth=1.5)
            axes.plot(found.ratio, row, marker, color=colour, markersize=5)
    comparisons = [cell.comparison for cell in among if cell.comparison]
    bounds = [b for found in comparisons for b in (found.low, found.high) if b]
    shown = [1 - margin, 1 + margin, *(found.ratio for found in comparisons)]
    shown += [min(_WIDEST_RATIO, max(1 / _WIDEST_RATIO, bound)) for bound in bounds]
    pad = (max(shown) / min(shown)) ** 0.08
    low, high = min(shown) / pad, max(shown) * pad
    axes.set_xscale("log")
    axes.set_xlim(low, high)
    fits = (ticks for ticks in _RATIO_TICKS if ticks[0] / 1.2 <= low and high <= ticks[-1] * 1.2)
    ticks = [tick for tick in next(fits, _RATIO_TICKS[-1]) if low <= tick <= high]
    if len(ticks) > 5:  # keep every other one, including 1
        ticks = ticks[ticks.index(1) % 2 :: 2]
    axes.xaxis.set_major_locator(FixedLocator(ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}×"))


def time_spent(cells: Sequence[CellResult], among: Sequence[CellResult]) -> Chart:
    """The timed window comes first. Set-up can take far longer, and so has a scale of its own."""
    chart = _chart(cells)
    window = _axes(chart, cells, 0.02, 0.68, "share of the timed window")
    _name_rows(window, cells)
    for stage, bars in _stack(window, list(map(window_shares, cells))).items():
        shares = [f"{share:.0%}" if share >= _LEAST_LABELLED else "" for share in bars.datavalues]
        colour = style.BLACK if _OF_STAGE[stage] == style.ORANGE else "white"
        window.bar_label(bars, shares, label_type="center", size=7, color=colour)
    window.set(xlim=(0, 1), xticks=(0, 0.25, 0.5, 0.75, 1))
    window.xaxis.set_major_formatter(PercentFormatter(1))
    outside = _axes(chart, cells, 0.75, 0.97, "seconds outside it")
    _stack(outside, list(map(seconds_outside_window, cells)))
    longest = max(sum(seconds_outside_window(cell).values()) for cell in among)
    outside.set_xlim(0, 1.02 * longest or 1)
    outside.xaxis.set_major_locator(MaxNLocator(3))
    chart.legend(loc="upper left", ncols=len(_OF_STAGE), handlelength=1, columnspacing=1.2)
    return chart


def _stack(axes: Any, rows: list[dict[str, float]]) -> dict[str, Any]:
    """Draw a bar for each row, and return each stage's parts of them."""
    starts, drawn = [0.0] * len(rows), {}
    for stage, colour in _OF_STAGE.items():
        widths = [row.get(stage, 0.0) for row in rows]
        if any(widths):
            drawn[stage] = axes.barh(
                range(len(rows)), widths, 0.38, starts, color=colour, label=stage
            )
            starts = [start + width for start, width in zip(starts, widths, strict=True)]
    return drawn


def _chart(cells: Sequence[CellResult]) -> Chart:
    return Chart(figsize=(_WIDTH, _TOP + _BOTTOM + _ROW * len(cells)))


def _axes(chart: Chart, cells: Sequence[CellResult], left: float, right: float, label: str) -> Any:
    height = chart.get_figheight()
    axes = chart.add_axes((left, _BOTTOM / height, right - left, 1 - (_TOP + _BOTTOM) / height))
    axes.set(ylim=(len(cells) - 0.65, -0.65), yticks=[], xlabel=label)
    axes.spines["left"].set_visible(False)
    axes.patch.set_visible(False)
    axes.grid(axis="x")
    return axes


def _name_rows(axes: Any, cells: Sequence[CellResult]) -> None:
    """Names stand above the marks, to leave those the full width."""
    axes.set_zorder(1)  # the names run on over the axes beside
    for row, cell in enumerate(cells):
        name = shortened(cell_name(cell), _LONGEST_NAME)
        axes.text(0, row - 0.28, name, transform=axes.get_yaxis_transform(), size=8, va="baseline")


def break_even(result: SweepResult) -> list[Chart]:
    """One for each of the first baselines, with its cheapest cells."""
    costs = project_costs(result)
    charts = []
    for baseline, race in list(costs.cheapest.items())[:_MOST_COST_CHARTS]:
        names = (c.name for c in result.cells if (c.baseline or c).name == baseline)
        # Of more winners than colours, the first and the last matter most.
        winners = [span.cell for span in (race.spans[0], *reversed(race.spans))][: len(COLOURS)]
        lines = [costs.lines[name] for name in names if name in costs.lines]
        lines.sort(key=lambda line: (line.cell not in winners, line.at(costs.epochs)))
        lines = lines[: len(COLOURS)]
        ends = (1, max(2, costs.epochs, 2 * race.spans[-1].from_epochs))
        height = 2.3 + 0.18 * len(lines)
        chart = Chart(figsize=(5.6, height))
        axes = chart.add_axes((0.15, 1 - 1.8 / height, 0.82, 1.7 / height))
        for number, line in enumerate(lines):
            dashes, label = (
                _DASHES[number % len(_DASHES)],
                shortened(result.short_name(line.cell), 70),
            )
            axes.plot(ends, list(map(line.at, ends)), dashes, color=COLOURS[number], label=label)
        for span in race.spans[1:] if len(race.spans) <= len(COLOURS) else ():
            axes.axvline(span.from_epochs, color=GREY, linewidth=0.8)
        axes.set(xlabel="epochs of the job", xlim=ends, ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"${value:g}"))
        axes.grid()
        chart.legend(loc="lower left")
        charts.append(chart)
    return charts
