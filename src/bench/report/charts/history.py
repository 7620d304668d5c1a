"""The figure of one benchmark across commits."""

from collections.abc import Sequence

from bench.analysis.history import Series
from bench.core.metrics import more_is_better
from bench.report.charts.style import BLUE, GREEN, GREY, RED, SKY, Chart

_MOST_NAMES = 24


def across_commits(series: Series, names: Sequence[str]) -> Chart:
    chart = Chart(figsize=(9, 3), layout="constrained")
    axes = chart.add_subplot()
    means = [point.mean for point in series.points]
    place_of = {point.commit: n for n, point in enumerate(series.points) if not point.dirty}
    for place, point in enumerate(series.points):
        if point.interval:
            axes.plot((place, place), point.interval, color=SKY, linewidth=2.5)
        colour = BLUE
        if point.change and point.change.is_step:
            is_better = (point.change.ratio > 1) == more_is_better(series.metric)
            colour = GREEN if is_better else RED
            axes.annotate(
                f"{point.change.ratio - 1:+.0%}",
                (place, point.mean),
                xytext=(5, 5),
                textcoords="offset points",
                color=colour,
            )
        if point.change:
            before = place_of[point.change.baseline]
            line, width = (colour, 2.0) if point.change.is_step else (GREY, 0.8)
            axes.plot((before, place), (means[before], point.mean), color=line, linewidth=width)
        axes.plot(place, point.mean, "o", color=colour, markersize=4, zorder=3)
    places = range(0, len(names), 1 + (len(names) - 1) // _MOST_NAMES)
    axes.set_xticks(places, [names[place] for place in places], rotation=45, ha="right")
    axes.set_xlim(-0.5, len(names) - 0.5)
    # The interval of two rounds may be far wider than all else.
    axes.set_ylim(0.85 * min(means), 1.15 * max(means))
    axes.set_ylabel(series.metric.replace("_per_sec", "/s"))
    axes.grid(axis="y")
    return chart
