"""bench's local Launcher. Every Hydra app imports this file as it starts, so it stays light."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

if TYPE_CHECKING:
    from bench.core.config import TrialConfig
    from bench.sweep.control.watch import Watch


class LocalLauncher(Launcher):
    """Gives each trial its own process on this machine."""

    watch: "Watch | None" = None

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        """A trial's folder holds all that it needs, so nothing is composed again."""

    def skip_reason(self, config: "TrialConfig") -> str | None:
        from bench.workload.availability import skip_reason

        return skip_reason(config, in_its_python=not config.has_own_python)

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from bench.executors.jobs import completed, trials_of
        from bench.executors.local.machine import run_here

        assert self.watch is not None
        run_here(trials_of(job_overrides), self.watch)
        return completed(job_overrides)
