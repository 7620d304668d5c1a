"""What the controller asks of an executor, and where executors are found."""

import contextlib
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from hydra.types import HydraContext
from omegaconf import DictConfig

from bench.core.code import load_function
from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.spec import TrialFolder
from bench.data.work import Say
from bench.executors.local.environments import python_for
from bench.executors.local.fork_servers import ForkServers
from bench.sweep.plan.launchers import BY_TARGET
from bench.sweep.plan.planner import DryRun, Plan
from bench.sweep.store.jobs import JobRecords
from bench.sweep.store.sweep_folder import SweepFolder

# By the launcher's name. Any other launcher is one of Hydra's own.
_EXECUTORS = {
    "hydra": "bench.executors.hydra:HydraExecutor",
    "local": "bench.executors.local.executor:LocalExecutor",
    "sagemaker": "bench.executors.sagemaker.executor:SageMakerExecutor",
}

Composed = tuple[DictConfig, HydraContext]


class Handle(Protocol):
    """A trial that has been submitted. Once it has ended, these methods do nothing."""

    def wait(self, timeout: float | None = None) -> bool:
        """Return whether it has ended."""

    def pause(self) -> None:
        """Return once all its processes are stopped. Raises InputError unless `can_pause`."""

    def resume(self) -> None: ...

    def stop(self) -> None:
        """End it, even if it is paused. It is left for `bench resume`."""


class Observer(Protocol):
    """Is told of each trial's start and end, by the thread that submits and waits."""

    def say(self, message: str) -> None: ...
    def started(self, index: int) -> None: ...
    def ended(self, index: int) -> None: ...


class Executor:
    """Runs trials. `submit` and `run` work only inside `attach`."""

    can_pause = False
    # Whether trials run on the controller's machine, or each on one that is rented for it.
    is_local = False
    rents_machines = False

    def __init__(self, settings: Mapping[str, Any], say: Say, composed: Composed | None) -> None:
        self.settings, self.say, self._composed = settings, say, composed
        # With any executor, the checks before a sweep are forked on this machine.
        self.fork_servers = ForkServers()

    def skip_reason(self, config: TrialConfig) -> str | None:
        """If it is known before the trial starts. Otherwise the supervisor decides."""
        return None

    def dry_run(self, plan: Plan, skip_reasons: list[str | None]) -> DryRun:
        return DryRun(plan, skip_reasons)

    def preflight(self, plan: Plan, skip_reasons: Sequence[str | None]) -> None:
        """Check the plan and complete its configs, before any data is prepared."""

    def prepare_environment(self, config: TrialConfig) -> None:
        python_for(config, self.say)

    def runs_in_turn(self, sweep: SweepFolder) -> bool:
        """Whether the controller should keep its own work to the gaps between trials."""
        return sweep.manifest.parallelism == 1

    @contextlib.contextmanager
    def attach(self, sweep: SweepFolder, observer: Observer) -> Iterator[None]:
        self.sweep, self.observer = sweep, observer
        yield

    @abstractmethod
    def submit(self, trial: TrialFolder) -> Handle: ...

    def run(self, trials: Sequence[TrialFolder], more_to_come: bool = False) -> None:
        """Run them to their ends, `sweep.parallelism` at a time."""
        for handle in [self.submit(trial) for trial in trials]:
            handle.wait()

    def check_stop(self) -> None:
        """`bench stop` has the effect of Ctrl-C."""
        if self.sweep.stop_file.exists():
            raise KeyboardInterrupt

    def wait_for_orphans(self, sweep: SweepFolder) -> None:
        """Before a resume, wait for the workers that are ending with a killed controller."""

    def stop_jobs(self, sweep: SweepFolder, records: JobRecords) -> tuple[list[str], list[str]]:
        """End what has outlived its controller. Return the jobs' names, and any problems."""
        return [], []

    def close(self) -> None:
        """It can be used again afterwards."""
        self.fork_servers.close()


class QueueExecutor(Executor):
    """Queues what is submitted, and works through the queue while any handle is waited for."""

    @abstractmethod
    def is_active(self, index: int) -> bool:
        """Whether the trial is queued or running."""

    @abstractmethod
    def advance(self) -> None:
        """Take one step. A wait's timeout is only checked between steps."""

    @abstractmethod
    def cancel(self, index: int) -> None: ...


@dataclass(frozen=True)
class QueueHandle:
    executor: QueueExecutor
    index: int

    def wait(self, timeout: float | None = None) -> bool:
        began = time.monotonic()
        while self.executor.is_active(self.index):
            if timeout is not None and time.monotonic() - began >= timeout:
                return False
            self.executor.advance()
        return True

    def pause(self) -> None:
        raise InputError("Only a trial on this machine can be paused. Use hydra/launcher=local.")

    def resume(self) -> None:
        self.pause()

    def stop(self) -> None:
        if self.executor.is_active(self.index):
            self.executor.cancel(self.index)
            self.wait()


def executor_for(
    settings: Mapping[str, Any], say: Say, composed: Composed | None = None
) -> Executor:
    """From `hydra.launcher`. Hydra's own launchers also get the rest of the config, if given."""
    name = BY_TARGET.get(str(settings.get("_target_")), "hydra")
    entry = _EXECUTORS.get(name, _EXECUTORS["hydra"])
    executor: Executor = load_function(entry)(settings, say, composed)
    return executor


def all_executors(say: Say) -> list[Executor]:
    """Without settings, which `stop_jobs` does not need."""
    return [load_function(entry)({}, say, None) for entry in _EXECUTORS.values()]
