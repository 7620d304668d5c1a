"""Benchmarks across commits, as a document and as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime, timezone
from typing import Any

from bench.analysis.history import Point, Series
from bench.analysis.names import shortened
from bench.core.metrics import worded
from bench.core.settings import as_text
from bench.host.git import SHORT_COMMIT
from bench.report.document import Answer, Block, Figure, Section, Table, Text, Verdict
from bench.report.numbers import bounded_ratio, counted, labelled, mean_and_spread, some
from bench.sweep.plan.script import script_name
from bench.sweep.store.runs import SHORT_ID

_MOST_ROWS = 30
_NAMING_KEYS = ("task", "model", "loader", "batch_size")
_READING = (
    "Each change is from the commit's latest measured ancestor. It is a step if it is larger than "
    "3% and than the noise."
)


def commit_name(point: Point) -> str:
    return point.commit[:SHORT_COMMIT] + "+" * point.dirty


def title_of(series: Series, among: Sequence[Series]) -> str:
    """It has the settings in which it differs from others of its kind."""
    config, params = series.trial.spec.config, series.params
    alike = [other for other in among if other.trial.spec.config.runs_script == config.runs_script]
    keys = [key for key in params if any(other.params.get(key) != params[key] for other in alike)]
    if not config.runs_script:
        keys = [*(k for k in _NAMING_KEYS if k != "model" or config.builds_model), *keys]
    words = [f"{key}={shortened(as_text(params[key]), 60)}" for key in dict.fromkeys(keys)]
    name = " ".join([script_name(config), *words] if config.runs_script else words)
    machine = series.machine
    hardware = ", ".join([*machine["gpus"], machine["cores"], f"{machine['memory_gb']} GB"])
    place = f"{machine['host']} ({hardware})" if machine["host"] else hardware
    return f"{labelled(name, series.trial.emulated)}, on {place}"


def _step_of(point: Point, metric: str) -> str | None:
    if not (point.change and point.change.is_step):
        return None
    return worded("faster" if point.change.ratio > 1 else "slower", metric)


def _summary(series: Series) -> str:
    steps = [
        f"{commit_name(point)} is {word}, at {point.change.ratio:.2f}×"
        for point in series.points
        if point.change and (word := _step_of(point, series.metric))
    ]
    commits = counted(len({point.commit for point in series.points}), "commit")
    if steps:
        return f"{counted(len(steps), 'step')} in {commits}: {some(steps[::-1])}."
    if not any(point.change and point.change.low for point in series.points):
        return f"{commits} so far, too few to tell a step from the noise."
    return f"No step in {commits} stands out from the noise."


def history_document(
    found: Sequence[Series], subjects: Mapping[str, str], with_charts: bool, most: int | None = None
) -> Iterator[Block]:
    for series in found[:most]:
        shown = series.points if with_charts else series.points[-_MOST_ROWS:]
        blocks: list[Block] = [Answer([_summary(series)]), _table(series, shown, subjects)]
        if with_charts:
            from bench.report.charts.history import across_commits

            svg = across_commits(series, list(map(commit_name, series.points)))._repr_svg_()
            blocks.insert(1, Figure(svg, f"{series.metric} of each commit"))
        if left_out := len(series.points) - len(shown):
            blocks.append(Text(f"--json and -o have {counted(left_out, 'earlier commit')} too."))
        yield Section(title_of(series, found), blocks)
    if others := len(found) - len(found[:most]):
        yield Text(f"There are {others} more configs or machines. Give an ID, or use -o or --json.")
    marks = " A dot is a commit's mean, and its line the 95% interval of its rounds." * with_charts
    if any(point.dirty for series in found for point in series.points):
        marks += " A + means uncommitted changes."
    yield Text(_READING + marks, soft=True)


def _table(series: Series, points: list[Point], subjects: Mapping[str, str]) -> Table:
    figures = (series.metric.replace("_per_sec", "/s"), "change [95% interval]")
    headings = ["commit", "measured", *figures, "step", "sweep", "subject"]
    table = Table(headings, right=figures[:1], unwrapped=headings[:-1])
    for point in points:
        change = point.change
        table.add(
            commit_name(point),
            f"{datetime.fromtimestamp(point.time):%Y-%m-%d}",
            mean_and_spread(point.values),
            bounded_ratio(change.ratio, change.low, change.high) if change else "",
            Verdict(_step_of(point, series.metric) or ""),
            point.cells[-1][0][:SHORT_ID],
            shortened(subjects.get(point.commit, ""), 40),
        )
    return table.without_empty_columns()


def series_json(
    series: Series, among: Sequence[Series], subjects: Mapping[str, str]
) -> dict[str, Any]:
    def of_point(point: Point) -> dict[str, Any]:
        low, high = point.interval or (None, None)
        return {
            "commit": point.commit,
            "dirty": point.dirty,
            "subject": subjects.get(point.commit),
            "measured": datetime.fromtimestamp(point.time, timezone.utc).isoformat("T", "seconds"),
            "sweep_ids": [sweep_id for sweep_id, _ in point.cells],
            "values": point.values,
            "mean": point.mean,
            "low": low,
            "high": high,
            "change": asdict(point.change) if point.change else None,
            "step": _step_of(point, series.metric),
        }

    return {
        "name": title_of(series, among),
        "answer": _summary(series),
        "metric": series.metric,
        "emulated": series.trial.emulated,
        "params": series.params,
        "machine": series.machine,
        "points": list(map(of_point, series.points)),
    }
