"""What Hydra makes of the overrides: a config, an executor, and from those a plan."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from bench.executors.base import Executor, executor_for
from bench.executors.hydra import run_job
from bench.report.console import say
from bench.sweep.plan.hydra_app import composed, typed_overrides
from bench.sweep.plan.planner import Plan, make_plan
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
        params: Any = OmegaConf.to_container(OmegaConf.create(given or {}), resolve=True)
        arguments, loader = typed_overrides(self.config), self.context.config_loader
        rented = self.executor.rents_machines
        return make_plan(self.config, loader, params, arguments, rented, replay)
