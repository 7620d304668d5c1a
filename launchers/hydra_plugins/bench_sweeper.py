"""bench's Sweeper. Every Hydra app imports this file as it starts, so the work lies elsewhere."""

from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class BenchSweeper(Sweeper):
    """Checks every cell, then runs them in rounds on whichever launcher is configured."""

    def __init__(self, params: Any = None) -> None:
        """The planner takes `params` from the config, as it does the overrides."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.hydra_context, self.config = hydra_context, config

    def sweep(self, arguments: list[str]) -> Any:
        from bench.sweep.control.controller import run_plan
        from bench.sweep.control.start import Setup

        assert self.config is not None and self.hydra_context
        setup = Setup.around(self.config, self.hydra_context)
        return run_plan(setup.plan(), setup.executor)
