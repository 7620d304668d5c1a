"""From overrides to a config, an executor and a plan, and to a sweep that has run."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from bench.executors.base import Executor, executor_for
from bench.executors.hydra import run_job
from bench.report.console import say
from bench.sweep.control.controller import Ran, run_plan
from bench.sweep.plan.hydra_app import CONFIG_NAME, composed, create_hydra, typed_overrides
from bench.sweep.plan.input.explain import explained
from bench.sweep.plan.input.overrides import tidied
from bench.sweep.plan.planner import DryRun, Plan, make_plan
from bench.sweep.plan.replay import Replay


class Setup(NamedTuple):
    config: DictConfig
    context: HydraContext
    executor: Executor

    @staticmethod
    def of(overrides: Sequence[str] = (), config_dirs: Sequence[str] = ()) -> "Setup":
        return Setup.around(*composed(overrides, config_dirs))

    @staticmethod
    def around(config: DictConfig, context: HydraContext) -> "Setup":
        # The launcher refuses settings that it does not take.
        Plugins.instance().instantiate_launcher(context, run_job, config)
        return Setup(config, context, executor_for(config.hydra.launcher, say, (config, context)))

    def plan(self, replay: Replay | None = None) -> Plan:
        given = None if replay else self.config.hydra.sweeper.params
        params: Any = OmegaConf.to_container(given, resolve=True) if given else {}
        arguments, loader = typed_overrides(self.config), self.context.config_loader
        rented = self.executor.rents_machines
        return make_plan(self.config, loader, params, arguments, rented, replay)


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
