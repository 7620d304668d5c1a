"""Small figures of one cell each, which stand side by side on the same scales."""

import math
import statistics
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from bench.analysis.series import Timeline, curve, timeline_of
from bench.analysis.sweep import CellResult, SweepResult
from bench.core.journal import JournalReader
from bench.report.charts.style import BLUE, GREEN, HEAT, ORANGE, RED, Chart, shortened
from bench.report.numbers import cell_name
from bench.sweep.store.sweep_folder import SweepFolder

MOST_CELLS, _ACROSS = 12, 3
_MOST_SAMPLES, _COLUMNS, _MOST_NAMED_ROWS = 2000, 400, 4
_BINS = np.linspace(0, 100, 11)
_FEWEST_SAMPLES = 2
_LOSSES = {"step_loss": BLUE, "val_loss": RED}
_ACCURACIES = {"train_top1": BLUE, "val_top1": RED, "test_top1": GREEN}


@dataclass(frozen=True)
class Shown:
    """A cell, and its round of median speed."""

    cell: CellResult
    round_number: int
    timeline: Timeline


@dataclass(frozen=True)
class Kind:
    has: Callable[[Timeline], bool]
    # Given the axes, one timeline, and all that it is shown beside.
    draw: Callable[[Any, Timeline, Sequence[Timeline]], None]


def shown_cells(sweep: SweepFolder, result: SweepResult) -> list[Shown]:
    """Of many, some evenly spaced from the slowest to the fastest."""
    measured = [cell for cell in result.beside_baselines if cell.points()]
    by_speed = sorted(measured, key=lambda cell: statistics.fmean(cell.points()))
    places = np.linspace(0, len(measured) - 1, min(MOST_CELLS, len(measured))).round()
    chosen = {id(by_speed[int(place)]) for place in places}
    shown = []
    for cell in (cell for cell in measured if id(cell) in chosen):
        trials = sorted(cell.finished, key=lambda trial: trial.rate)
        spec = trials[(len(trials) - 1) // 2].spec
        events = JournalReader(sweep.trial(spec.index).journal).events()
        shown.append(Shown(cell, spec.round_number, timeline_of(events, _MOST_SAMPLES)))
    return shown


def panel(kind: Kind, own: Timeline, among: Sequence[Timeline]) -> Chart:
    gpus = max(len(_units(each, "gpu")) for each in among) if kind.draw is _heatmap else 0
    height = 1.75 + 0.13 * max(0, gpus - 1)
    chart = Chart(figsize=(2.75, height))
    kind.draw(chart.add_axes((0.2, 0.4 / height, 0.76, 1 - 0.52 / height)), own, among)
    return chart


def together(kind: Kind, sweep: SweepFolder, result: SweepResult) -> Chart | None:
    """The panels in one figure, each with its own title and key."""
    if not (shown := [each for each in shown_cells(sweep, result) if kind.has(each.timeline)]):
        return None
    across = min(_ACROSS, len(shown))
    down = math.ceil(len(shown) / across)
    chart = Chart(figsize=(3.2 * across + 0.6, 2.3 * down), layout="constrained")
    for number, each in enumerate(shown, 1):
        axes = chart.add_subplot(down, across, number)
        kind.draw(axes, each.timeline, [other.timeline for other in shown])
        axes.set_title(textwrap.fill(shortened(cell_name(each.cell), 120), 42), size=8, pad=10)
    if images := chart.axes[0].images:
        chart.colorbar(images[0], ax=chart.axes, label="% busy")
    else:
        chart.axes[0].legend()
    return chart


def _lines(
    axes: Any, own: Timeline, among: Sequence[Timeline], colours: dict[str, str], label: str
) -> None:
    for name, colour in colours.items():
        if points := curve(own.rows, "step", name):
            marker = "o" if len(points) <= 20 else ""
            steps, values = zip(*points, strict=True)
            axes.plot(steps, values, color=colour, lw=1, marker=marker, ms=2.5, label=name)
    found = [row[name] for each in among for row in each.rows for name in colours if name in row]
    low, high = min(0, *found), max(found)
    axes.set(
        xlabel="step", ylabel=label, xlim=(0, None), ylim=(low, high + (0.05 * (high - low) or 1))
    )
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.grid(axis="y")


def _series(colours: dict[str, str], label: str, fewest: int = 1) -> Kind:
    def has(timeline: Timeline) -> bool:
        return any(len(curve(timeline.rows, "step", name)) >= fewest for name in colours)

    return Kind(has, lambda axes, own, among: _lines(axes, own, among, colours, label))


def _units(timeline: Timeline, kind: str) -> list[str]:
    names = {name for sample in timeline.system for name in sample}
    own = (name for name in names if name.startswith(f"{kind}_") and name.endswith("_percent"))
    return sorted(own, key=lambda name: (len(name), name))


def _heatmap(axes: Any, own: Timeline, among: Sequence[Timeline]) -> None:
    cores, gpus = _units(own, "core"), _units(own, "gpu")
    # Among many cores, a GPU's row would be too thin to see.
    thickness = max(1, len(cores) // 8)
    names = [*cores, *(name for name in gpus for _ in range(thickness))]
    times = np.array([sample["seconds"] for sample in own.system])
    columns = np.searchsorted(times, np.linspace(0, times[-1], _COLUMNS))
    loads = np.array([[sample.get(name, math.nan) for sample in own.system] for name in names])
    extent = (0, times[-1], len(names) - 0.5, -0.5)
    axes.imshow(
        loads[:, columns],
        HEAT,
        vmin=0,
        vmax=100,
        extent=extent,
        aspect="auto",
        interpolation="none",
    )
    named = [*cores[:: math.ceil(len(cores) / _MOST_NAMED_ROWS) or 1], *gpus]
    rows = [names.index(name) + (names.count(name) - 1) / 2 for name in named]
    labels = [
        name.removesuffix("_percent").replace("_", " ").replace("gpu", "GPU") for name in named
    ]
    axes.set_yticks(rows, labels)
    if gpus:
        axes.axhline(len(cores) - 0.5, color="white", linewidth=1.5)
    bars = [(start, min(end, times[-1]) - start) for start, end in own.windows if start < times[-1]]
    axes.broken_barh(
        bars, (1.01, 0.04), color=RED, transform=axes.get_xaxis_transform(), clip_on=False
    )
    axes.set(xlabel="seconds", xlim=extent[:2], ylim=extent[2:])
    axes.xaxis.set_major_locator(MaxNLocator(5))


def _in_window(timeline: Timeline, names: Sequence[str]) -> list[float]:
    samples = (sample for sample in timeline.system if sample["in_window"])
    return [sample[name] for sample in samples for name in names if name in sample]


def _histogram(axes: Any, own: Timeline, among: Sequence[Timeline]) -> None:
    both = {"CPU": _in_window(own, ["cpu_percent"]), "GPU": _in_window(own, _units(own, "gpu"))}
    found = {name: loads for name, loads in both.items() if loads}
    width = 9 / len(found)
    for place, (name, loads) in enumerate(found.items()):
        shares = 100 * np.histogram(loads, _BINS)[0] / len(loads)
        left = _BINS[:-1] + place * width
        axes.bar(left + 0.5, shares, width, color=(BLUE, ORANGE)[place], align="edge", label=name)
    axes.set(xlabel="% busy", ylabel="% of the window", xlim=(0, 100), ylim=(0, 100))
    axes.set(xticks=(0, 25, 50, 75, 100), yticks=(0, 50, 100))
    axes.grid(axis="y")


KINDS = {
    "steps": _series({"step_ms": BLUE, "data_wait_ms": ORANGE}, "ms"),
    "heatmap": Kind(
        lambda t: len(t.system) >= _FEWEST_SAMPLES and bool(_units(t, "core")), _heatmap
    ),
    "utilisation": Kind(
        lambda t: len(_in_window(t, ["cpu_percent"])) >= _FEWEST_SAMPLES, _histogram
    ),
    "loss": _series(_LOSSES, "loss"),
    "accuracy": _series(_ACCURACIES, "top-1", fewest=2),
}
