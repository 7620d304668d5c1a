"""The two ways into a sweep: from overrides, and from the folder of an unfinished one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict

from bench.contract.errors import InputError
from bench.control.controller import launcher_obstacle, run_sweep
from bench.control.jobs import run_job
from bench.data.index import DatasetIndex
from bench.plan.explain import explained
from bench.plan.hydra_app import CONFIG_NAME, bare_context, create_hydra
from bench.plan.planner import Plan, make_plan
from bench.report.console import say
from bench.store.create import create_sweep
from bench.store.datasets import Datasets
from bench.store.sweep_folder import SweepFolder


@dataclass(frozen=True)
class DryRun:
    plan: Plan
    # Why each cell would be skipped, if it would.
    obstacles: list[str | None]


def start(overrides: Sequence[str], config_dirs: Sequence[str]) -> SweepFolder | DryRun:
    """Hand the overrides to Hydra, whose sweeper plugin calls `sweep`."""
    for override in overrides:
        key = override.lstrip("+~").partition("=")[0]
        if key in ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir"):
            raise InputError(f"{key} is not used. Set BENCH_OUTPUTS to choose where sweeps go.")
        if key == "hydra/sweeper" and not override.endswith("=bench"):
            raise InputError(
                "Rounds and verdicts need bench's own sweeper. Leave out hydra/sweeper."
            )
    with explained():
        outcome: SweepFolder | DryRun = create_hydra(config_dirs).multirun(
            CONFIG_NAME, run_job, list(overrides), with_log_configuration=False
        )
    return outcome


def sweep(
    config: DictConfig,
    context: HydraContext,
    launcher: Launcher,
    params: Mapping[str, Any],
    arguments: Sequence[str],
) -> SweepFolder | DryRun:
    plan = make_plan(config, context.config_loader, params, arguments)
    if plan.settings.dry_run:
        return DryRun(plan, [launcher_obstacle(launcher, cell.config) for cell in plan.cells])
    for note in plan.notes:
        say(f"Note: {note}")
    folder = create_sweep(plan, say)
    # Where Hydra's own launchers keep their files.
    config.hydra.sweep.dir = str(folder.path / "hydra")
    run_sweep(folder, launcher)
    return folder


def resume(folder: SweepFolder) -> None:
    """The stored specs are run as they are, whatever has since become of the config files."""
    _check_inputs(folder)
    with explained():
        context, config = bare_context()
        with open_dict(config.hydra):
            config.hydra.launcher = folder.manifest.launcher
        config.hydra.sweep.dir = str(folder.path / "hydra")
        launcher = Plugins.instance().instantiate_launcher(context, run_job, config)
    run_sweep(folder, launcher)


def _check_inputs(folder: SweepFolder) -> None:
    checked, datasets = set(), Datasets(say)
    for trial in map(folder.trial, folder.unfinished()):
        spec = trial.read_spec()
        if spec.dataset_index in checked:
            continue
        checked.add(spec.dataset_index)
        if not Path(spec.workdir).is_dir():
            raise InputError(f"The sweep ran in {spec.workdir}, which is gone. Make it again.")
        path = trial.path / spec.dataset_index
        before, now = DatasetIndex.read(path), datasets.index_of(spec.config)
        if now.fingerprint != before.fingerprint:
            raise InputError(
                f"The files in {spec.config.dataset.path or now.root} have changed since the sweep "
                "began, so new trials would not compare with the old. Restore them, or start a new "
                "sweep."
            )
        if now.root != before.root:  # the same files, in a cache that has moved
            now.write(path)
