"""bench's SageMaker Launcher. Every Hydra app imports this file at its start, so it stays light."""

from collections.abc import Sequence
from typing import NoReturn

from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class SageMakerLauncher(Launcher):
    """Selects bench's SageMaker executor, and checks its settings."""

    def __init__(self, poll_sec: float, patience_sec: float) -> None:
        self._times = poll_sec, patience_sec

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        from bench.executors.sagemaker.executor import Timing

        Timing(*self._times)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> NoReturn:
        raise TypeError("This launcher works only with bench's own sweeper.")
