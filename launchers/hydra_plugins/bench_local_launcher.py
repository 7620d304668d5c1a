"""bench's local Launcher. Every Hydra app imports this file as it starts, so it stays light."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

if TYPE_CHECKING:
    from bench.contract.config import TrialConfig


class LocalLauncher(Launcher):
    """Gives each trial its own process on this machine, one at a time."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        """A trial's folder holds all that it needs, so nothing is composed again."""

    def obstacle(self, config: "TrialConfig") -> str | None:
        from bench.workloads.needs import obstacle

        return obstacle(config)

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from bench.control.jobs import trial_of
        from bench.control.local import run_worker

        jobs = []
        for overrides in job_overrides:
            trial = trial_of(overrides)
            run_worker(trial)
            # A failed trial is a result, and its journal says so; the job itself is complete.
            job = JobReturn(overrides, working_dir=str(trial.path), status=JobStatus.COMPLETED)
            jobs.append(job)
        return jobs
