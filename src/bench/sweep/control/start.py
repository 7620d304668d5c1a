"""The way from overrides, or from a plan, to a sweep that has run."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import closing

from bench.executors.jobs import run_job
from bench.executors.local.environments import python_for
from bench.executors.local.fork_servers import Templates
from bench.host.folders import present
from bench.host.system import what_is_lost
from bench.report.console import say
from bench.sweep.control.controller import More, Ran, run_sweep
from bench.sweep.control.precheck import with_checks
from bench.sweep.control.setup import Setup
from bench.sweep.plan.hydra_app import CONFIG_NAME, create_hydra
from bench.sweep.plan.input.explain import explained
from bench.sweep.plan.input.overrides import tidied
from bench.sweep.plan.launchers import is_local
from bench.sweep.plan.planner import DryRun, Plan
from bench.sweep.store.create import check_outputs, create_sweep
from bench.sweep.store.datasets import Datasets
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import SweepFolder
from bench.sweep.store.uris import chosen_uri
from bench.tracking.client import check_plugin, clean_experiment, describe_failure


def start(
    overrides: Sequence[str],
    config_dirs: Sequence[str],
    study: Callable[[Plan], Plan] | None = None,
) -> Ran | DryRun:
    """A plain sweep goes through Hydra, whose sweeper plugin calls `run_plan`."""
    with explained():
        if study:
            setup = Setup.of(overrides, config_dirs)
            return run_plan(study(setup.plan()), setup)
        outcome: Ran | DryRun = create_hydra(config_dirs).multirun(
            CONFIG_NAME, run_job, tidied(overrides), with_log_configuration=False
        )
    return outcome


def run_plan(
    plan: Plan, setup: Setup, datasets: Datasets | None = None, more: More | None = None
) -> Ran | DryRun:
    skip_reasons = [setup.skip_reason(cell.config) for cell in plan.cells]
    check_plugin(chosen_uri(plan.settings.tracking.uri))
    if is_local(plan.launcher):
        plan = dataclasses.replace(plan, notes=[*plan.notes, *what_is_lost()])
    if not plan.settings.dry_run:
        check_outputs(plan)
    if setup.on_sagemaker:
        from bench.executors.sagemaker import preflight

        if plan.settings.dry_run:
            return preflight.rehearse(plan, skip_reasons)
        preflight.prepare(plan, skip_reasons, say)
    if plan.settings.dry_run:
        return DryRun(plan, skip_reasons)
    for note in plan.notes:
        say(f"Note: {note}")
    with closing(Templates()) as templates:
        with present("preparing"):  # it takes the cores of other sweeps' trials too
            for cell, skip_reason in zip(plan.cells, skip_reasons, strict=True):
                if not skip_reason and not setup.on_sagemaker:
                    python_for(cell.config, say)
            datasets = datasets or Datasets(say)
            plan = with_checks(plan, skip_reasons, datasets, templates)
            folder = create_sweep(plan, skip_reasons, datasets, say)
        with folder.locked():
            if plan.settings.tracking.clean:
                _clean(folder)
            return run_sweep(folder, setup, templates, more)


def _clean(folder: SweepFolder) -> None:
    runs = Runs.read(folder)
    try:
        count = clean_experiment(runs.store_uri(folder), runs.experiment)
    except Exception as error:
        say(f"Cannot clean the experiment {runs.experiment!r} ({describe_failure(error)}).")
    else:
        say(f"Moved {count} earlier runs of {runs.experiment!r} to MLflow's deleted runs.")
