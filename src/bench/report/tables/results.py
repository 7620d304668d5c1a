"""The tables of what a sweep measured."""

from collections import Counter
from collections.abc import Callable, Iterator

from rich.table import Table
from rich.text import Text

from bench.analysis.checks import work_of
from bench.analysis.storage import is_about_storage
from bench.analysis.sweep import CellResult, SweepResult
from bench.host.memory import MB
from bench.report.cells import beside_baselines, cell_name, means_table
from bench.report.console import make_table
from bench.report.numbers import mean_and_spread, ratio_and_interval, significant
from bench.report.studies.check import STYLES as WORK_STYLES
from bench.sweep.store.runs import SHORT_ID, Runs

STYLES = {"faster": "green", "slower": "red", "failed": "red", "skipped": "dim"}


def results_table(result: SweepResult) -> Table:
    headings = ["cell", "samples/s", "data wait", "ratio [95% interval]", "verdict"]
    headings += ["work"] * any(map(work_of, result.cells))
    table = make_table(*headings, right=("samples/s", "data wait"))
    baselines = {id(cell.baseline) for cell in result.cells}
    for cell in beside_baselines(result.cells):
        points, waits = cell.points(), cell.points("data_wait_fraction")
        word = verdict_word(cell, id(cell) in baselines)
        table.add_row(
            cell_name(cell),
            mean_and_spread(points) if points else "",
            f"{cell.metrics['data_wait_fraction']:.0%}" if waits else "",
            ratio_and_interval(cell.comparison) if cell.comparison else "",
            Text(word, style=STYLES.get(word, "")),
            *([Text(work.word, WORK_STYLES[work.word])] if (work := work_of(cell)) else []),
        )
    for column in table.columns[1:]:
        column.no_wrap = True
    return table


def details_table(result: SweepResult) -> Table:
    """The means of what else was measured, where the sweep is about it."""
    columns: dict[str, tuple[str, Callable[[float], str]]] = {}
    if any(map(is_about_storage, result.trials)):
        columns = {
            "download_sec": ("download s", _two_digits),
            "first_batch_sec": ("first batch s", _two_digits),
            "bytes_read": ("MB read", lambda count: f"{count / MB:.0f}"),
            "resident_fraction": ("in RAM", "{:.0%}".format),
        }
        # Windows of seconds all take about as long.
        if all(trial.spec.config.measure.fixed_work for trial in result.trials):
            columns["total_sec"] = "total s", "{:.1f}".format
    if result.compare == "framework" and all(t.spec.config.measure.epochs for t in result.trials):
        columns["window_sec"] = "window s", significant
    if any(trial.spec.config.task == "infer" for trial in result.trials):
        columns |= {f"latency_ms_p{p}": (f"latency p{p} ms", significant) for p in (50, 95, 99)}
    columns["accuracy"] = "accuracy", "{:.1%}".format
    return means_table(result, columns)


def gpu_table(result: SweepResult) -> Table:
    columns = {
        "gpu_busy_fraction": ("GPU busy", "{:.0%}".format),
        "host_step_ms": ("host ms a step", _two_digits),
        "window_peak_gpu_mb": ("GPU MB in the window", "{:.0f}".format),
    }
    return means_table(result, columns)


def training_table(result: SweepResult) -> Table:
    """Where the time of an attended run went."""
    attended = [trial for trial in result.trials if trial.spec.config.has_callbacks]
    seconds = ("train", "time_to_target", "eval", "infer", "checkpoint", "hook")
    columns = {
        f"{name}_sec": (f"{name.removeprefix('time_').replace('_', ' ')} s", significant)
        for name in seconds
    }
    return means_table(result, columns if attended else {})


def meters_table(result: SweepResult) -> Table:
    asked = [t for t in result.trials if t.spec.config.must_evaluate or t.spec.config.meters.eval]
    names = (
        name for trial in asked for name in trial.metrics if name.startswith(("val_", "test_"))
    )
    return means_table(result, {name: (name, significant) for name in names})


def _two_digits(value: float) -> str:
    return significant(value, 2)


def verdict_word(cell: CellResult, is_baseline: bool) -> str:
    if not cell.finished:
        return ", ".join(Counter(trial.status for trial in cell.trials))
    if cell.comparison:
        return cell.comparison.verdict or "none: 1 round"
    if cell.baseline:
        return "no baseline"
    return "baseline" if is_baseline else ""


def rounds_table(result: SweepResult, runs: Runs) -> Table:
    table = make_table("cell", "each round: samples/s (run ID)")
    for cell in beside_baselines(result.cells):
        if any(trial.status not in ("skipped", "pending") for trial in cell.trials):
            table.add_row(cell_name(cell), "  ".join(_rounds(cell, runs)))
    return table


def _rounds(cell: CellResult, runs: Runs) -> Iterator[str]:
    for trial in cell.trials:
        rate = trial.metrics.get("samples_per_sec") if trial.status == "finished" else None
        value = trial.status if rate is None else significant(rate)
        run_id = runs.trial_id(trial.spec.index)
        yield f"{value} ({run_id[:SHORT_ID]})" if run_id else value
