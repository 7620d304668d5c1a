"""The tables that compare a sweep's cells."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence

from bench.analysis.checks import Repeat, Work, repeatability, work_of
from bench.analysis.cost import Cheapest, project_costs
from bench.analysis.environments import describe_cores, describe_gpus, of_environment
from bench.analysis.names import CellName
from bench.analysis.scaling import NOTABLE_LAG, Scaling, scalings
from bench.analysis.sweep import CellResult, SweepResult
from bench.host.memory import MB
from bench.report.document import Table, Verdict
from bench.report.numbers import (
    cell_name,
    counted,
    dollars,
    mean_and_spread,
    ratio_and_interval,
    rough,
    significant,
)
from bench.report.script import PAUSES
from bench.sweep.store.runs import SHORT_ID, Runs

# By metric: a heading, and how a value is written.
_Metrics = dict[str, tuple[str, Callable[[float], str]]]

# In a key's column, for a cell that does not set the key.
_UNSET = "–"
_ROUNDS_A_ROW = 3
_PHASES = ("starting", "downloading", "image", "training", "uploading")
_COSTS = {
    "cost_usd": "a trial costs",
    "cost_per_epoch_usd": "an epoch",
    "cost_per_million_samples_usd": "1M samples",
}
_ENERGIES = {
    "energy_joules": "GPU joules in the window",
    "joules_per_sample": "GPU joules a sample",
}


def with_names(
    figures: Table, names: Sequence[CellName], emulated: Sequence[bool], with_settings: bool = False
) -> Table:
    """Put the columns that name each row's cell before its figures, and mark what is emulated."""
    if not names:
        return Table()
    keys = [*names[0].columns, *(names[0].settings if with_settings else ())]
    figures = figures.without_empty_columns()
    headings = [*(names[0].headings[key] for key in keys), *figures.headings]
    table = Table([*headings, ""] if any(emulated) else headings, figures.right, figures.unwrapped)
    for name, is_emulated, row in zip(names, emulated, figures.rows, strict=True):
        values = name.columns | name.settings
        mark = [Verdict("emulated" if is_emulated else "")] if any(emulated) else []
        table.add(*(values[key] or _UNSET for key in keys), *row, *mark)
    return table


def _by_cell(figures: Table, cells: Sequence[CellResult], with_settings: bool = False) -> Table:
    emulated = [cell.emulated and bool(cell.finished) for cell in cells]
    return with_names(figures, [cell.short_name for cell in cells], emulated, with_settings)


def results(result: SweepResult) -> Table:
    in_tokens = result.cells[0].metric == "tokens_per_sec"
    speeds = (result.unit, "" if in_tokens else "tokens/s", "padding", "data wait")
    headings = (*speeds, "ratio [95% interval]", "verdict", "gate", "work", "shuffle")
    table = Table(headings, right=speeds, unwrapped=headings)
    baselines = {id(cell.baseline) for cell in result.cells}
    cells = result.beside_baselines
    shows_shuffle = any(work.shuffles_in_part for work in filter(None, map(work_of, cells)))
    for cell in cells:
        points, tokens = cell.points(), cell.points("tokens_per_sec")
        waits, work = cell.points("data_wait_fraction"), work_of(cell)
        table.add(
            mean_and_spread(points) if points else "",
            mean_and_spread(tokens) if tokens and not in_tokens else "",
            _mean(cell, "padding_fraction", "{:.0%}".format),
            f"{statistics.fmean(waits):.0%}" if waits else "",
            ratio_and_interval(cell.comparison) if cell.comparison else "",
            Verdict(_verdict(cell, id(cell) in baselines)),
            Verdict(cell.gate or ""),
            Verdict(work.word) if work else "",
            describe_shuffle(work) if work and shows_shuffle else "",
        )
    return _by_cell(table, cells, with_settings=cells[0].short_name.settings_fit)


def describe_shuffle(work: Work) -> str:
    if not work.shuffle:
        return ""
    if work.shuffles_in_part:
        return f"within {rough(work.shuffle['distance'])}"
    return "full" if work.shuffle["is_whole"] else f"over {rough(work.shuffle['distance'])}"


def settings(names: Sequence[CellName]) -> Table:
    """What each label or number stands for, if the results had no room for that."""
    if names[0].settings_fit or not names[0].settings:
        return Table()
    table = Table(["settings"])
    for name in names:
        words = [f"{key}={value}" for key, value in name.settings.items() if value]
        table.add(" ".join(words) or "none of these")
    return with_names(table, names, [False] * len(names))


def _verdict(cell: CellResult, is_baseline: bool) -> str:
    if not cell.finished:
        return ", ".join(dict.fromkeys(trial.status for trial in cell.trials))
    if cell.comparison and cell.comparison.withheld:
        return "withheld"
    if cell.comparison:
        return cell.comparison.verdict or "one round"
    if cell.baseline:
        return "no baseline"
    return "baseline" if is_baseline else ""


def rounds(result: SweepResult, runs: Runs) -> Table:
    table, cells = Table([f"each round: {result.unit} (run ID)"]), []
    for cell in result.beside_baselines:
        if any(trial.status not in ("skipped", "pending") for trial in cell.trials):
            each = list(_rounds(cell, runs))
            starts = range(0, len(each), _ROUNDS_A_ROW)
            table.add("\n".join("  ".join(each[n : n + _ROUNDS_A_ROW]) for n in starts))
            cells.append(cell)
    return _by_cell(table, cells)


def _rounds(cell: CellResult, runs: Runs) -> Iterator[str]:
    for trial in cell.trials:
        rate = trial.metrics.get(cell.metric) if trial.finished else None
        value = trial.status if rate is None else significant(rate)
        run_id = runs.trial_id(trial.spec.index)
        yield f"{value} ({run_id[:SHORT_ID]})" if run_id else value


def details(result: SweepResult) -> Table:
    """The means of what else was measured, where the sweep is about it."""
    columns: _Metrics = {}
    if any(trial.spec.is_about_storage for trial in result.trials):
        columns = {
            "download_sec": ("download s", rough),
            "first_batch_sec": ("first batch s", rough),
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
    if result.trials[0].spec.config.runs_script:
        columns |= {metric: (heading, rough) for metric, heading in PAUSES.items()}
    columns["accuracy"] = "accuracy", "{:.1%}".format
    return _means(result, columns)


def gpu(result: SweepResult) -> Table:
    columns: _Metrics = {
        "gpu_busy_fraction": ("GPU busy", "{:.0%}".format),
        "host_step_ms": ("host ms a step", rough),
        "window_peak_gpu_mb": ("GPU MB in the window", "{:.0f}".format),
    }
    return _means(result, columns)


def training(result: SweepResult) -> Table:
    """Where the time of a run with callbacks went."""
    if not any(trial.spec.config.has_callbacks for trial in result.trials):
        return Table()
    seconds = ("train", "time_to_target", "eval", "infer", "checkpoint", "hook")
    columns: _Metrics = {
        f"{name}_sec": (f"{name.removeprefix('time_').replace('_', ' ')} s", significant)
        for name in seconds
    }
    return _means(result, columns)


def meters(result: SweepResult) -> Table:
    asked = [t for t in result.trials if t.spec.config.must_evaluate or t.spec.config.meters.eval]
    names = (
        name for trial in asked for name in trial.metrics if name.startswith(("val_", "test_"))
    )
    return _means(result, {name: (name, significant) for name in names})


def phases(result: SweepResult) -> Table:
    headings = {f"job_{phase}_sec": phase for phase in _PHASES} | {"billable_sec": "billable"}
    return _means(result, {k: (f"{h} s", "{:.0f}".format) for k, h in headings.items()})


def _means(result: SweepResult, columns: _Metrics) -> Table:
    """A row for each measured cell. Metrics that none has are left out."""
    cells = [cell for cell in result.beside_baselines if cell.finished]
    shown = {key: column for key, column in columns.items() if any(c.points(key) for c in cells)}
    if not shown:
        return Table()
    headings = [heading for heading, _ in shown.values()]
    table = Table(headings, right=headings)
    for cell in cells:
        table.add(*(_mean(cell, key, text) for key, (_, text) in shown.items()))
    return _by_cell(table, cells)


def _mean(cell: CellResult, metric: str, text: Callable[[float], str]) -> str:
    if not (points := cell.points(metric)):
        return ""
    mean = text(statistics.fmean(points))
    # The mean of only the rounds that reached a target would flatter the cell, so say so.
    if len(points) < len(cell.finished):
        return f"{mean} ({len(points)} of {len(cell.finished)})"
    return mean


def costs(result: SweepResult) -> Table:
    projected = project_costs(result)
    amounts = (*_COSTS.values(), counted(projected.epochs, "epoch"), *_ENERGIES.values())
    table, cells = Table([*amounts, "cheaper than baseline"], right=amounts), []
    for cell in result.beside_baselines:
        line = projected.lines.get(cell.name)
        prices = [*map(cell.points, _COSTS), line.points(projected.epochs) if line else []]
        row = [dollars(points) if points else "" for points in prices]
        row += [rough(cell.metrics.get(metric)) for metric in _ENERGIES]
        if any(row):
            duel = projected.against_baseline.get(cell.name)
            table.add(*row, _when_cheaper(cell.name, duel) if duel else "")
            cells.append(cell)
    return _by_cell(table, cells)


def _when_cheaper(cell: str, duel: Cheapest) -> str:
    first, last = duel.spans[0], duel.spans[-1]
    if first is last:
        text = "always" if first.cell == cell else "never"
    elif first.cell == cell:
        text = f"up to {counted(last.from_epochs - 1, 'epoch')}"
    else:
        text = f"from {counted(last.from_epochs, 'epoch')}"
    return text if duel.settled else f"{text} (unsettled)"


def scaling(result: SweepResult) -> Table:
    numbers = ("devices", "samples/s each")
    table = Table([*numbers, "scaling efficiency", "slowest rank"], right=numbers)
    found = scalings(result)
    cells = [cell for cell in result.beside_baselines if cell.name in found]
    for cell in cells:
        scaled = found[cell.name]
        each = significant(cell.metrics["samples_per_sec"] / scaled.devices)
        table.add(str(scaled.devices), each, _efficiency(scaled), _slowest(scaled))
    return _by_cell(table, cells)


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
    text = f"{scaling.slowest_rank}, by {lag:.0%}"
    return f"{text}, about even" if lag < NOTABLE_LAG else text


def repeats(result: SweepResult) -> Table:
    table, cells = Table(["final weights of the rounds"]), []
    for cell in result.beside_baselines:
        if repeat := repeatability(cell.finished):
            table.add(_describe_repeat(repeat))
            cells.append(cell)
    return _by_cell(table, cells)


def _describe_repeat(repeat: Repeat) -> str:
    first, last = repeat.first_step, repeat.last_step
    if repeat.identical:
        return "bit-identical"
    if repeat.cause == "initial weights":
        return "differ, as the initial weights did"
    if first is None and repeat.cause:
        return f"differ, in {repeat.cause} too fine for any loss to show"
    if first is None:
        return "differ"
    when = f"at step {first}" if first == last else f"within steps {first} to {last}"
    return f"differ: {repeat.cause or 'the loss'} diverged {when}"


def differences(result: SweepResult) -> Table:
    """In software and machine. Each is listed for the first cell that has it."""
    first_cells: dict[tuple[str, str, str], CellResult] = {}
    for cell in result.cells:
        if not (cell.finished and cell.baseline and cell.baseline.finished):
            continue
        for change in of_environment(cell.baseline.finished[0], cell.finished[0]):
            if not change.name.startswith(("code", "dataset")):
                row = change.name, str(change.baseline or "none"), str(change.own or "none")
                first_cells.setdefault(row, cell)
    headings = ["from the baseline to", "differs", "baseline", "cell"]
    return Table(headings, rows=[(cell_name(cell), *row) for row, cell in first_cells.items()])


def environment(result: SweepResult) -> Table:
    """Every value that any trial had."""
    values: dict[str, list[str]] = {}
    for facts in (trial.environment for trial in result.finished):
        found = {
            "CPU": describe_cores(facts),
            "memory": f"{facts['memory_mb'] / 1000:.0f} GB",
            "GPU": ", ".join(describe_gpus(facts)),
            "system": facts["platform"],
            "Python": facts["python"],
            "libraries": ", ".join(f"{name} {v}" for name, v in facts["packages"].items()),
        }
        if git := facts["git"]:
            found["git commit"] = git["commit"] + (", with changes" if git["dirty"] else "")
        for name, value in found.items():
            texts = values.setdefault(name, [])
            if value and value not in texts:
                texts.append(value)
    return Table(["", ""], rows=[(name, "\n".join(v)) for name, v in values.items() if v])


def of_values(heading: str, values: Mapping[str, object]) -> Table:
    table = Table([heading, "value"])
    for key, value in values.items():
        if value is not None:
            table.add(key, str(value))
    return table
