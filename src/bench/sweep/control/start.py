"""From overrides to a sweep that has run."""

from collections.abc import Callable, Sequence

from bench.executors.hydra import run_job
from bench.sweep.control.controller import Ran, run_plan
from bench.sweep.control.setup import Setup
from bench.sweep.plan.hydra_app import CONFIG_NAME, create_hydra
from bench.sweep.plan.input.explain import explained
from bench.sweep.plan.input.overrides import tidied
from bench.sweep.plan.planner import DryRun, Plan


def start(
    overrides: Sequence[str],
    config_dirs: Sequence[str],
    study: Callable[[Plan], Plan] | None = None,
) -> Ran | DryRun:
    """A plain sweep goes through Hydra, whose sweeper plugin calls `run_plan`."""
    with explained():
        if study:
            setup = Setup.of(overrides, config_dirs)
            return run_plan(study(setup.plan()), setup.executor)
        outcome: Ran | DryRun = create_hydra(config_dirs).multirun(
            CONFIG_NAME, run_job, tidied(overrides), with_log_configuration=False
        )
    return outcome
