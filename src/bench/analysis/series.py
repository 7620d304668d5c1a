"""A trial's series by step and over time, and where a cell's time went."""

import itertools
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field

from bench.analysis.sweep import CellResult
from bench.core.events import Event, Phase, Record, Steps, SystemSample

# What was measured at one step.
Row = dict[str, float]


def rows_of(events: Iterable[Event]) -> list[Row]:
    rows: list[Row] = []
    for event in events:
        if isinstance(event, Steps):
            rows += event.points
        elif isinstance(event, Record):
            rows.append(event.row)
    return rows


def curve(rows: list[Row], x: str, y: str) -> list[tuple[float, float]]:
    return [(row[x], row[y]) for row in rows if x in row and y in row]


# What a trial does outside its window, in order, each with the metrics that add up to it.
OUTSIDE_WINDOW = {
    "download": ("download_sec", "mount_sec", "job_downloading_sec"),
    "set-up": (
        *("job_starting_sec", "job_image_sec", "install_sec"),
        *("setup_sec", "first_batch_sec", "warmup_sec"),
    ),
    "pauses": ("pause_sec",),
}


@dataclass
class Timeline:
    """Times are seconds from the trial's start, less any in which it was stopped for turns."""

    rows: list[Row] = field(default_factory=list)
    # Each has `seconds`, `in_window`, and the series without their `system/`.
    system: list[Row] = field(default_factory=list)
    windows: list[tuple[float, float]] = field(default_factory=list)


def timeline_of(events: Iterable[Event], most_samples: int | None = None) -> Timeline:
    """Beyond `most_samples`, the system's are thinned evenly."""
    found = Timeline()
    phases = []
    series: list[Event] = []
    began = None
    stopped = 0.0
    stride, count = 1, 0
    was_in_window = False
    for event in events:
        # A SageMaker job's journal begins long before its worker does.
        if isinstance(event, Phase):
            began, stopped = began or event.time, event.stopped_sec or stopped
            phases.append((event.name, event.time - began - stopped))
            was_in_window = False
        elif isinstance(event, (Steps, Record)):
            series.append(event)
        elif isinstance(event, SystemSample) and began:
            stopped = event.stopped_sec or stopped
            if not count % stride:
                values = {key.removeprefix("system/"): v for key, v in event.values.items()}
                place = {"seconds": event.time - began - stopped, "in_window": was_in_window}
                found.system.append(place | values)
            count += 1
            # A sample covers the time since the one before, so both must lie in the window.
            was_in_window = phases[-1][0] == "window"
            if most_samples and len(found.system) > most_samples:
                found.system = found.system[::2]
                stride *= 2
    found.rows = rows_of(series)
    found.windows = [(a[1], b[1]) for a, b in itertools.pairwise(phases) if a[0] == "window"]
    return found


def window_shares(cell: CellResult) -> dict[str, float]:
    """What the timed window went to, over its finished trials."""
    if waits := cell.points("data_wait_fraction"):
        waiting = statistics.fmean(waits)
        return {"waiting for data": waiting, "compute": 1 - waiting}
    # A script's wait is known only if it has a DataLoader.
    return {"not split" if cell.spec.config.takes_steps else "loading": 1.0}


def seconds_outside_window(cell: CellResult) -> dict[str, float]:
    """The means of its finished trials."""
    return {
        stage: statistics.fmean(
            sum(trial.metrics.get(name, 0.0) for name in names) for trial in cell.finished
        )
        for stage, names in OUTSIDE_WINDOW.items()
    }
