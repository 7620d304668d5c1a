"""The words around a sweep's table: its conditions, and what limits it."""

import statistics
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from bench.analysis.environments import differences
from bench.analysis.statistics import MOST_ROUNDS
from bench.analysis.storage import is_about_storage
from bench.analysis.sweep import SweepResult
from bench.analysis.trial import Caveat, TrialResult
from bench.analysis.warnings import trial_warnings
from bench.report.numbers import counted, some
from bench.report.tables.repeats import determinism_costs
from bench.report.tables.scaling import scaling_notes
from bench.sweep.store.sweep_folder import SweepFolder

_MOST_NAMED, _MOST_CHANGES = 4, 8


def conditions(result: SweepResult) -> Iterator[str]:
    finished = [trial for trial in result.trials if trial.status == "finished"]
    if not finished:
        return
    if result.study == "diagnose":
        finished = [t for t in finished if t.spec.config.scenario.is_whole] or finished
    keys = ["task", "loader", "dataset", "batch_size", "image_size", "loader.workers"]
    if result.study == "check":
        keys = ["dataset.recipe", "aug_load", "image_size", "dataset.format", "loader.workers"]
    if any(trial.spec.config.builds_model for trial in finished):
        keys[1:1] = ["framework", "model", "precision"]
    if any(map(is_about_storage, finished)):
        keys += ["dataset.format", "data_source"]
    if all(trial.spec.config.dataset.is_absent for trial in finished):
        keys.remove("image_size")
    shared = [key for key in keys if len({trial.params[key] for trial in finished}) == 1]
    yield " ".join(f"{key}={finished[0].params[key]}" for key in shared)
    yield from dict.fromkeys(map(place_of, finished))


def place_of(trial: TrialResult) -> str:
    config, environment = trial.spec.config, trial.environment
    device = trial.params.get("device.gpu", "CPU")
    if trial.params["device.kind"] == "cpu" and "device.gpu" in trial.params:
        device = f"CPU, loading with {device},"
    emulations = trial.emulations
    if config.emulates_device:
        device = emulations.pop(0)
    instance = f" ({config.machine.instance_type})" if config.machine.is_rented else ""
    return ". ".join([f"{device} on {describe_cores(environment)}{instance}", *emulations])


def describe_cores(environment: dict[str, Any]) -> str:
    cores = environment["usable_cores"]
    return f"{cores:g} core{'s' * (cores != 1)} of {environment['cpu']}"


@dataclass(frozen=True)
class Remark:
    """What holds for some trials."""

    heading: str
    text: str
    # One of them.
    trial: TrialResult


def notes(result: SweepResult, sweep: SweepFolder) -> Iterator[str]:
    if reading := " ".join(how_to_read(result)):
        yield reading
    for lines in (determinism_costs(result), scaling_notes(result), software_changes(result)):
        if paragraph := "\n".join(lines):
            yield paragraph
    yield from (f"Note: {note}" for note in sweep.manifest.notes)
    yield from (f"{r.heading}\n  {r.text}{log_excerpt(r.trial, sweep)}" for r in unmeasured(result))
    yield from (f"Warning: {caveat.message}" for caveat in result.warnings)
    yield from (f"{remark.heading}\n  {remark.text}" for remark in warned(result))


def unmeasured(result: SweepResult) -> Iterator[Remark]:
    for status in ("failed",) if result.study == "check" else ("skipped", "failed"):
        by_reason: dict[str | None, list[TrialResult]] = {}
        for trial in result.trials:
            if trial.status == status:
                by_reason.setdefault(trial.reason, []).append(trial)
        for reason, trials in by_reason.items():
            yield Remark(f"{status.capitalize()}: {_cells(trials)}.", str(reason), trials[0])


def warned(result: SweepResult) -> Iterator[Remark]:
    by_code: dict[str, list[tuple[TrialResult, Caveat]]] = {}
    for trial in result.trials:
        for caveat in trial_warnings(trial) if trial.status == "finished" else ():
            by_code.setdefault(caveat.code, []).append((trial, caveat))
    for found in by_code.values():
        trials, (first, caveat) = [trial for trial, _ in found], found[0]
        varies = len({caveat for _, caveat in found}) > 1
        example = f"In round {first.spec.round} of {first.spec.cell}: " if varies else ""
        heading = f"Warning for {counted(len(trials), 'trial')}: {_cells(trials)}."
        yield Remark(heading, example + caveat.message, first)


def software_changes(result: SweepResult) -> Iterator[str]:
    told = set()
    for cell in result.cells:
        # Between frameworks, it is no news that each lacks the other.
        asked = any(key.startswith("env.") for key in cell.spec.axes)
        changes = [
            f"{change.name} {change.baseline or 'absent'} → {change.own or 'absent'}"
            for change in differences(cell)
            if asked or (change.baseline and change.own)
        ]
        if changes and cell.baseline and tuple(changes) not in told:
            told.add(tuple(changes))
            more = f"; and {len(changes) - _MOST_CHANGES} more, in --json"
            listed = "; ".join(changes[:_MOST_CHANGES]) + more * (len(changes) > _MOST_CHANGES)
            yield f"From {cell.baseline.spec.cell} to {cell.spec.cell}, the software differs:"
            yield f"  {listed}."


def log_excerpt(trial: TrialResult, sweep: SweepFolder) -> str:
    if not trial.log_tail:
        return ""
    tail = textwrap.indent(trial.log_tail, "    ")
    return f"\n  The end of {sweep.trial(trial.spec.index).log}:\n{tail}"


def _cells(trials: Iterable[TrialResult]) -> str:
    ordered = sorted(trials, key=lambda trial: trial.spec.cell_index)
    names = list(dict.fromkeys(trial.spec.cell for trial in ordered))
    return some(names)


def how_to_read(result: SweepResult) -> Iterator[str]:
    comparisons = [cell.comparison for cell in result.cells if cell.comparison]
    if not comparisons:
        return
    yield f"Each ratio is to the baseline above it, along {result.compare}."
    verdicts = {comparison.verdict for comparison in comparisons}
    if "equivalent" in verdicts:
        yield f"Equivalent means within {result.trials[0].spec.design.margin * 100:g}%."
    if result.looks > 1:
        yield f"Rounds were added, so the intervals are widened for {result.looks} looks."
    if None in verdicts:
        yield "A verdict needs at least two rounds."
    needed = {
        cell.spec.cell: cell.comparison.rounds_if_resumed or MOST_ROUNDS + 1
        for cell in result.cells
        if cell.comparison and cell.comparison.verdict == "inconclusive"
    }
    if len(needed) > _MOST_NAMED:
        needed = {
            f"half of the {len(needed)} inconclusive cells": statistics.median_high(
                needed.values()
            ),
            "them all": max(needed.values()),
        }
    for what, count in needed.items():
        rounds = f"about {count}" if count <= MOST_ROUNDS else f"more than {MOST_ROUNDS}"
        yield f"\nTo settle {what} would take {rounds} rounds in all."
