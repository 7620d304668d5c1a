"""The plots that a trial's config declares."""

from collections.abc import Iterator
from typing import Any

from bench.analysis.series import Row, curve, rows_of
from bench.core.errors import choices_hint
from bench.core.journal import JournalReader
from bench.core.spec import TrialFolder

_MOST_MARKED = 40


def draw_plots(trial: TrialFolder) -> Iterator[str]:
    """Yields what could not be drawn."""
    spec = trial.read_spec()
    rows = rows_of(JournalReader(trial.journal).events()) if spec.config.plots else []
    for name, plot in spec.config.plots.items():
        for y in (y for y in plot["y"] if not curve(rows, plot["x"], y)):
            beside = {key for row in rows if plot["x"] in row for key in row} - {"time"}
            hint = choices_hint(y, beside) if beside else f"Nothing was recorded by {plot['x']}."
            yield f"plots.{name}: {spec.cell} has no {y} by {plot['x']}. {hint}"
        path = trial.artifacts / "plots" / f"{name}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        _figure(name, plot, rows).savefig(path, dpi=130)


def _figure(name: str, plot: dict[str, Any], rows: list[Row]) -> Any:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    from bench.report.charts.style import COLOURS

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes, x = figure.subplots(), plot["x"]
    lines, labels = [], []
    for number, y in enumerate(plot["y"]):
        points = curve(rows, x, y)
        style: dict[str, Any] = {"color": COLOURS[number % len(COLOURS)], "markersize": 4}
        marker = "o" if len(points) <= _MOST_MARKED else ""
        lines += axes.plot([p[0] for p in points], [p[1] for p in points], marker=marker, **style)
        labels.append(y if points else f"{y} (not recorded)")
    axes.set_title(plot.get("title", name), parse_math=False)
    axes.set_xlabel(plot.get("xlabel", x), parse_math=False)
    axes.set_ylabel(plot.get("ylabel", ""), parse_math=False)
    for text in axes.legend(lines, labels, frameon=False).get_texts():
        text.set_parse_math(False)
    if x in ("step", "epoch"):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return figure
