"""Runs a stored sweep again as a new one, or takes over one that another machine began."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from bench.core.errors import InputError
from bench.core.secrets import HIDDEN
from bench.sweep.control.controller import Ran, run_plan
from bench.sweep.control.obtain import adopted
from bench.sweep.control.setup import Setup
from bench.sweep.control.stored_code import Consent, Risks, other_risks, restore_code, stored_source
from bench.sweep.plan.hydra_app import composed
from bench.sweep.plan.input.explain import explained
from bench.sweep.plan.input.overrides import key_of
from bench.sweep.plan.launchers import launcher_name
from bench.sweep.plan.planner import DryRun
from bench.sweep.plan.replay import Replay, StoredCell
from bench.sweep.plan.schema import is_free_key, is_within
from bench.sweep.store.create import write_trials
from bench.sweep.store.lookup import Found
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import SweepFolder


def rerun(
    found: Found, overrides: Sequence[str], config_dirs: Sequence[str], consent: Consent
) -> Ran | DryRun:
    with explained():
        replay, setup = _set_up(found, overrides, config_dirs, consent)
        return run_plan(setup.plan(replay), setup.executor)


def take_over(sweep: SweepFolder, overrides: Sequence[str], consent: Consent) -> SweepFolder:
    """Make a received sweep this machine's own. Overrides may only say where things are."""
    with explained():
        replay, setup = _set_up(Found(sweep, None), overrides, (), consent)
        plan = setup.plan(replay)
    if len(plan.cells) != len(replay.cells):
        raise InputError("Those overrides would change the sweep's cells. Use `bench rerun`.")
    for cell, stored in zip(plan.cells, replay.cells, strict=True):
        cell.config.cost = stored.config.cost
    sweep = adopted(sweep)
    with sweep.locked():
        specs = []
        for index in sweep.indices:
            spec = sweep.trial(index).read_spec()
            config = plan.cells[spec.cell_index].config
            here = dataclasses.replace(spec, config=config, workdir=str(Path.cwd()))
            specs.append(dataclasses.replace(here, secrets=config.secrets()))
        write_trials(sweep, specs)
        dataclasses.replace(sweep.manifest, launcher=plan.launcher).write(sweep.path)
        dataclasses.replace(Runs.read(sweep), received=False).write(sweep)
    return SweepFolder(sweep.path)


def _set_up(
    found: Found, overrides: Sequence[str], config_dirs: Sequence[str], consent: Consent
) -> tuple[Replay, Setup]:
    risks = Risks()
    typed = list(map(key_of, overrides))
    if "experiment" in typed:
        raise InputError("The stored config is the experiment. Leave out experiment=.")
    # The user cannot know whether the stored config has a free key already, and `++` suits both.
    words = [
        f"++{word.lstrip('+')}" if is_free_key(key) and word[0] != "~" else word
        for key, word in zip(typed, overrides, strict=True)
    ]
    stored = {} if "hydra/launcher" in typed else found.sweep.manifest.launcher
    if stored and (name := launcher_name(stored)) != "local":
        words.insert(0, f"hydra/launcher={name}")
        if Runs.read(found.sweep).received:
            risks.add(f"hydra/launcher={name}, with {stored}")
    replay = _replay(found, typed, risks)
    if risks.lines:
        consent(risks)
    master, context = composed(words, config_dirs)
    _restore_launcher(master, stored, typed)
    return replay, Setup.around(master, context)


def _replay(found: Found, typed: Sequence[str], risks: Risks) -> Replay:
    sweep, runs = found.sweep, Runs.read(found.sweep)
    indices = sweep.indices if found.trial is None else [found.trial]
    specs = [sweep.trial(index).read_spec() for index in indices]
    by_cell: dict[int, list[int]] = {}
    for spec in sorted(specs, key=lambda spec: spec.cell_index):
        by_cell.setdefault(spec.cell_index, []).append(spec.index)
    cells = []
    for trials in (list(map(sweep.trial, members)) for members in by_cell.values()):
        spec = trials[0].read_spec()
        if runs.received:
            spec.config.env.paths = []
        source = stored_source(trials) if spec.config.factories() else {"files": {}}
        restore_code(spec.config, source, typed, risks)
        for line in other_risks(spec.config, typed, runs.received):
            risks.add(line)
        cells.append(StoredCell(spec.axes, spec.config))
    rounds = len(specs) // len(cells)
    at_once = sweep.manifest.parallelism
    return Replay(found.id, cells, specs[0].design, rounds, at_once, runs.uri, runs.experiment)


def _restore_launcher(master: DictConfig, stored: dict[str, Any], typed: Sequence[str]) -> None:
    for key, value in stored.items():
        name = f"hydra.launcher.{key}"
        is_typed = any(is_within(other, [name]) for other in typed)
        if key == "_target_" or key not in master.hydra.launcher or is_typed:
            continue
        if HIDDEN in repr(value):
            raise InputError(f"{name} held a credential, which was not stored. Give it again.")
        OmegaConf.update(master, name, value, merge=False, force_add=True)
