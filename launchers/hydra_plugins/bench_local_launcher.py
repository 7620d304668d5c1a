"""bench's local Launcher. Every Hydra app imports this file as it starts, so it stays light."""

from collections.abc import Sequence
from typing import NoReturn

from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class LocalLauncher(Launcher):
    """Selects bench's local executor, to which the sweeper submits trials without Hydra jobs."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        """A trial's folder holds all that it needs, so nothing is composed again."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> NoReturn:
        raise TypeError("This launcher works only with bench's own sweeper.")
