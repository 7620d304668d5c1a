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
    axes.plot(means, color=GREY, linewidth=0.8)
    for place, point in enumerate(series.points):
        if point.interval:
            axes.plot((place, place), point.interval, color=SKY, linewidth=2.5)
        colour = BLUE
        if point.change and point.change.is_step:
            is_better = (point.change.ratio > 1) == more_is_better(series.metric)
            colour = GREEN if is_better else RED
            axes.plot((place - 1, place), means[place - 1 : place + 1], color=colour, linewidth=2)
            axes.annotate(
                f"{point.change.ratio - 1:+.0%}",
                (place, point.mean),
                xytext=(5, 5),
                textcoords="offset points",
                color=colour,
            )
        axes.plot(place, point.mean, "o", color=colour, markersize=4)
    places = range(0, len(names), 1 + (len(names) - 1) // _MOST_NAMES)
    axes.set_xticks(places, [names[place] for place in places], rotation=45, ha="right")
    axes.set_xlim(-0.5, len(names) - 0.5)
    # The interval of two rounds may be far wider than all else.
    axes.set_ylim(0.85 * min(means), 1.15 * max(means))
    axes.set_ylabel(series.metric.replace("_per_sec", "/s"))
    axes.grid(axis="y")
    return chart
