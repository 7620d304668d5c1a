"""Everything that a sweep will run, worked out and checked before any of it starts."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from bench.core.config import TrialConfig
from bench.core.errors import InputError, choices_hint
from bench.core.metrics import ALIASES, THROUGHPUT, check_gateable
from bench.core.settings import as_dict, as_text, seconds_in, share_in
from bench.core.spec import Design, why_no_budget
from bench.sweep.plan.cell import SharedParts, sweep_settings, trial_config
from bench.sweep.plan.folders import shadowed_notes
from bench.sweep.plan.grid import Grid, expand, schedule
from bench.sweep.plan.hiding import (
    check_hiding,
    hidden_axes,
    hidden_override,
    hide_interpolated,
    hider_of,
)
from bench.sweep.plan.hydra_app import USER_PROVIDER, Composer, typed_overrides
from bench.sweep.plan.notes import Composed, idle_keys, repeated_keys, shadowed_plugins, unread_keys
from bench.sweep.plan.replay import Replay
from bench.sweep.plan.revisions import revision_notes
from bench.sweep.plan.schema import SweepConfig, SweepWide, is_free_key, is_within, known_keys
from bench.sweep.plan.script import script_name, script_notes

# Stands in a launcher's settings for its folder, which does not exist yet and may move later.
SWEEP_DIR = "<sweep>"
_BUDGET_OF_GATE = "5m"


@dataclass(frozen=True)
class Cell:
    label: str
    axes: dict[str, str]
    config: TrialConfig
    # What the check before the sweep found.
    check: dict[str, Any] | None = None

    @staticmethod
    def along(axes: dict[str, str], config: TrialConfig) -> "Cell":
        if config.runs_script and not axes:
            return Cell(script_name(config), axes, config)
        shown = axes or {key: config.groups()[key].name for key in _naming_groups(config)}
        return Cell(" ".join(f"{key}={text}" for key, text in shown.items()), axes, config)


@dataclass(frozen=True)
class Plan:
    cells: list[Cell]
    # Each trial's cell and round, in running order.
    order: list[tuple[int, int]]
    design: Design
    settings: SweepWide
    # What to type after `bench` to get this sweep.
    arguments: list[str]
    launcher: dict[str, Any]
    notes: list[str]
    rerun_of: str | None = None
    # The keys that were given on the command line, and the command that they followed.
    typed_keys: Sequence[str] = ()
    verb: str = "-m"
    # The ID of the search whose winner it confirms.
    search: str | None = None
    # What it has in common with the other sweeps of its `bisect`.
    bisection: str | None = None


@dataclass(frozen=True)
class DryRun:
    plan: Plan
    # Why each cell would be skipped, if it would.
    skip_reasons: list[str | None]
    # What would stop a real run.
    refusals: list[str] = field(default_factory=list)
    # For SageMaker: by trial, the file with its request.
    requests: dict[int, Path] = field(default_factory=dict)
    # By cell, why its dataset would be refused.
    refused_cells: dict[int, str] = field(default_factory=dict)


def make_plan(
    master: DictConfig,
    loader: ConfigLoader,
    params: Mapping[str, Any],
    arguments: Sequence[str],
    on_sagemaker: bool,
    replay: Replay | None = None,
) -> Plan:
    wide = sweep_settings(master)
    parser = OverridesParser.create(config_loader=loader)
    grid = expand(parser, arguments, params, wide.sweep.cells, wide.sweep.rounds)
    compose = partial(_compose, master, Composer(master, loader), wide)
    configs: Iterable[DictConfig]
    if replay:
        wide = replay.sweep_settings(wide, grid)
        grid, configs = replay.crossed(grid, compose)
    else:
        configs = (compose([choice.override for choice in p.values()]) for p in grid.points)
    composed: Composed = []
    shared = SharedParts()
    for point, written in zip(grid.points, configs, strict=True):
        # A stored cell's mode was chosen, if it is not the script's own.
        given = [*point, "determinism"] if replay else list(point)
        config, unread = trial_config(written, on_sagemaker, given, shared)
        hide_interpolated(config, written)
        composed.append((point, config, unread))
    check_hiding([config for _, config, _ in composed])
    chose_launcher = any(o.startswith("hydra/launcher=") for o in master.hydra.overrides.hydra)
    notes = [*wide.sweep.notes, *unread_keys(grid, composed, chose_launcher)]
    cells = _distinct_cells(grid, composed)
    notes += [*idle_keys(grid, [cell.config for cell in cells]), *repeated_keys(arguments)]
    notes += [*shadowed_plugins(), *script_notes(cells[0].config, wide, master)]
    notes += shadowed_notes(_config_dirs(master))
    of_loaders = (cell.config.loader.option.note for cell in cells if cell.config.aug_load)
    notes += dict.fromkeys(filter(None, of_loaders))
    notes += revision_notes([cell.config for cell in cells], _config_dirs(master))
    wide = _with_budget_for_gate(wide, grid, cells, replay)
    design = _design(wide, grid, cells, replay, _arguments(master))
    master.hydra.sweep.dir = SWEEP_DIR
    launcher: Any = OmegaConf.to_container(master.hydra.launcher, resolve=True)
    if wide.sweep.seed is None and any(cell.config.parallel.rendezvous for cell in cells):
        wide.sweep.seed = 0  # every host must come to the same order
    order = schedule(len(cells), wide.sweep)
    if design.budget_sec:
        order = order[: len(cells)]
        if design.compare is None:
            rounds = wide.sweep.rounds
            notes.append(f"Nothing is compared, so sweep.budget only limits the {rounds} rounds.")
    return Plan(
        cells,
        order,
        design,
        wide,
        _arguments(master),
        launcher,
        notes,
        replay.of if replay else None,
        grid.typed_keys,
    )


def _compose(
    master: DictConfig, composer: Composer, wide: SweepWide, overrides: list[str]
) -> DictConfig:
    composed = composer.compose(overrides)
    if sweep_settings(composed) != wide or composed.hydra.sweeper != master.hydra.sweeper:
        raise InputError(
            "A swept option sets sweep.*, tracking.* or hydra.sweeper.params, which hold for the "
            "whole sweep. Run such experiments one at a time."
        )
    return composed


def _design(
    wide: SweepWide, grid: Grid, cells: list[Cell], replay: Replay | None, arguments: list[str]
) -> Design:
    sweep = wide.sweep
    design = Design(_compare_key(sweep.compare, grid, cells), sweep.margin, sweep.order)
    design = replace(design, turns=sweep.turns, budget_sec=_budget(sweep, cells))
    design = _with_question(design, sweep)
    stages = {cell.config.stage for cell in cells}
    if stages == {"check"}:
        return replace(design, compare=None, study="check", budget_sec=None)
    if "check" in stages:
        raise InputError("stage=check times nothing, so it cannot be swept. Use `bench check`.")
    if replay and replay.design.study == "diagnose" and len(stages) > 1:
        overrides = [*replay.design.overrides, *without_credentials(arguments, cells)]
        return replace(
            replay.design, order=design.order, look=1, overrides=overrides, turns=sweep.turns
        )
    return design


def _with_budget_for_gate(
    wide: SweepWide, grid: Grid, cells: list[Cell], replay: Replay | None
) -> SweepWide:
    """Unless its length was given, a gate measures until it can tell."""
    sweep = wide.sweep
    has_length = replay or "sweep.rounds" in grid.typed_keys or sweep.rounds != SweepConfig.rounds
    if sweep.fail_if_slower is None or sweep.budget or has_length:
        return wide
    if why_no_budget([cell.config for cell in cells], sweep.order):
        return wide
    return replace(wide, sweep=replace(sweep, budget=_BUDGET_OF_GATE))


def _with_question(design: Design, sweep: SweepConfig) -> Design:
    metric = ALIASES.get(sweep.metric, sweep.metric)
    if not metric.strip():
        raise InputError("sweep.metric is empty. Give a metric, as in sweep.metric=memory.")
    design = replace(design, metric=None if metric == THROUGHPUT else metric)
    if (text := sweep.fail_if_slower) is None:
        return design
    threshold = share_in(text, f"sweep.fail_if_slower={text}")
    check_gateable(metric)
    if design.compare is None:
        raise InputError(
            "sweep.fail_if_slower needs two cells to compare. Give a key two values, the baseline "
            "first, as in code.rev=main,HEAD."
        )
    return replace(design, threshold=threshold)


def _budget(sweep: SweepConfig, cells: list[Cell]) -> float | None:
    if sweep.budget is None:
        return None
    seconds = seconds_in(sweep.budget, f"sweep.budget={sweep.budget}")
    check_budget([cell.config for cell in cells], sweep.order)
    return seconds


def check_budget(configs: Sequence[TrialConfig], order: str) -> None:
    if problem := why_no_budget(configs, order):
        raise InputError(f"sweep.budget adds rounds as it goes, but {problem}. Use sweep.rounds.")


def without_credentials(arguments: Sequence[str], cells: Sequence[Cell]) -> list[str]:
    hider = hider_of([cell.config for cell in cells])
    return [hidden_override(word, hider) for word in arguments]


def _distinct_cells(grid: Grid, composed: Composed) -> list[Cell]:
    """Points that differ only in keys they do not read are one cell."""
    distinct: dict[str, tuple[dict[str, str], TrialConfig]] = {}
    for point, config, unread in composed:
        params = {} if point.keys() >= {*grid.swept} else config.params()
        axes = {
            key: point[key].text if key in point else as_text(params.get(key))
            for key in grid.swept
            if not is_within(key, unread)
        }
        distinct.setdefault(json.dumps(as_dict(config), sort_keys=True), (axes, config))
    cells = list(distinct.values())
    return list(map(Cell.along, hidden_axes(cells), (config for _, config in cells)))


def _naming_groups(config: TrialConfig) -> tuple[str, ...]:
    return ("model", "loader") if config.builds_model else ("loader",)


def _compare_key(wanted: str | None, grid: Grid, cells: list[Cell]) -> str | None:
    swept = [key for key in grid.swept if len({cell.axes.get(key) for cell in cells} - {None}) > 1]
    if wanted in swept:
        return wanted
    # An experiment's key may have been pinned to one value on the command line.
    is_key = wanted in known_keys() or is_free_key(str(wanted))
    pinned = is_key and "sweep.compare" not in grid.typed_keys
    if wanted is not None and not pinned:
        hint = choices_hint(wanted, swept) if swept else "Give it several values."
        raise InputError(f"sweep.compare={wanted} is not a swept key. {hint}")
    return "code.rev" if "code.rev" in swept else next(iter(swept), None)


def _config_dirs(master: DictConfig) -> list[str]:
    return [s.path for s in master.hydra.runtime.config_sources if s.provider == USER_PROVIDER]


def _arguments(master: DictConfig) -> list[str]:
    folders = [f"--config-dir={folder}" for folder in _config_dirs(master)]
    return [*folders, *typed_overrides(master), *master.hydra.overrides.hydra]
