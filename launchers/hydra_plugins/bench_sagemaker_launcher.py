"""bench's SageMaker Launcher. Every Hydra app imports this file at its start, so it stays light."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

if TYPE_CHECKING:
    from bench.core.config import TrialConfig
    from bench.sweep.control.watch import Watch


class SageMakerLauncher(Launcher):
    """Runs each trial as a training job."""

    on_sagemaker = True
    watch: "Watch | None" = None

    def __init__(self, poll_sec: float, patience_sec: float) -> None:
        self._times = poll_sec, patience_sec

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        from bench.executors.sagemaker.waiting import Timing

        self._timing = Timing(*self._times)

    def skip_reason(self, config: "TrialConfig") -> str | None:
        from bench.executors.sagemaker.needs import skip_reason

        return skip_reason(config)

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from bench.executors.jobs import completed, trials_of
        from bench.executors.sagemaker.fleet import Fleet

        assert self.watch is not None
        Fleet(self.watch, self._timing).run([trial.index for trial in trials_of(job_overrides)])
        return completed(job_overrides)
