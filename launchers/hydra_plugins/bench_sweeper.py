"""bench's Sweeper. Every Hydra app imports this file as it starts, so the work lies elsewhere."""

from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf


class BenchSweeper(Sweeper):
    """Checks every cell, then runs them in rounds on whichever launcher is configured."""

    def __init__(self, params: Any = None) -> None:
        self._params: Any = OmegaConf.to_container(OmegaConf.create(params or {}), resolve=True)

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.hydra_context, self.config = hydra_context, config
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context, task_function, config
        )

    def sweep(self, arguments: list[str]) -> Any:
        from bench.control.start import sweep

        assert self.config is not None and self.hydra_context and self.launcher
        return sweep(self.config, self.hydra_context, self.launcher, self._params, arguments)
