"""Trials on Slurm or Ray, through Hydra's launchers, which block until a whole batch has ended."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from hydra.core.plugins import Plugins
from omegaconf import DictConfig, open_dict

from bench.core.errors import HaltedError
from bench.core.secrets import redact
from bench.core.spec import TrialFolder
from bench.executors.base import Handle, Observer, QueueExecutor, QueueHandle
from bench.executors.local.executor import LocalHandle
from bench.sweep.plan.hydra_app import composed
from bench.sweep.plan.input.overrides import quoted
from bench.sweep.plan.planner import SWEEP_DIR
from bench.sweep.store.jobs import JobRecords
from bench.sweep.store.sweep_folder import SweepFolder

_STOP_SECONDS = 10


class HydraExecutor(QueueExecutor):
    @contextlib.contextmanager
    def attach(self, sweep: SweepFolder, observer: Observer) -> Iterator[None]:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        config, context = self._composed or composed()
        # Where the launcher keeps its own files.
        self._folder = config.hydra.sweep.dir = str(sweep.path / "hydra")
        with open_dict(config.hydra):
            config.hydra.launcher = {
                key: value.replace(SWEEP_DIR, self._folder) if isinstance(value, str) else value
                for key, value in sweep.manifest.launcher.items()
            }
        self._launcher = Plugins.instance().instantiate_launcher(context, run_job, config)
        self._queue: list[int] = []
        with super().attach(sweep, observer):
            yield

    def submit(self, trial: TrialFolder) -> Handle:
        self._queue.append(trial.index)
        return QueueHandle(self, trial.index)

    def is_active(self, index: int) -> bool:
        return index in self._queue

    def cancel(self, index: int) -> None:
        self._queue.remove(index)

    def advance(self) -> None:
        """Run the next batch."""
        batch = self._queue[: self.sweep.manifest.parallelism]
        del self._queue[: len(batch)]
        to_launch = []
        try:
            self.check_stop()
            to_launch = [index for index in batch if self._must_run(index)]
            failure = self._launch(to_launch)
            self.check_stop()
            self._settle(batch, to_launch, failure)
        except (KeyboardInterrupt, HaltedError):
            # The launchers cannot cancel a job, so each job watches for this file.
            self.sweep.stop_file.touch()
            _wait_for_jobs(self.sweep, to_launch, _STOP_SECONDS)
            raise

    def stop_jobs(self, sweep: SweepFolder, records: JobRecords) -> tuple[list[str], list[str]]:
        """The stop file ends them, so they are only waited for."""
        started = [i for i in sweep.unfinished() if (sweep.trial(i).path / "lock").exists()]
        _wait_for_jobs(sweep, started, _STOP_SECONDS)
        return [], []

    def _must_run(self, index: int) -> bool:
        """A job of a killed controller may still have the trial, and may finish it."""
        lock = _job_lock(self.sweep.trial(index))
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            self.observer.say(f"Trial {index} is still running from before. Waiting for it.")
            held = lock.acquire(poll_interval=1)
        with held:
            if is_unfinished := self.sweep.is_unfinished(index):
                self.sweep.archive_attempt(index)
        return is_unfinished

    def _launch(self, indices: list[int]) -> str:
        """Return the launcher's error, if it had one."""
        jobs = []
        for index in indices:
            self.observer.started(index)
            trial = quoted(str(self.sweep.trial(index).path))
            jobs.append([f"+trial_folder={trial}", f"hydra.sweep.dir={quoted(self._folder)}"])
        try:
            if jobs:
                for job in self._launcher.launch(jobs, indices[0]):
                    _ = job.return_value  # raises the job's own error
        except Exception as error:
            _wait_for_jobs(self.sweep, indices, -1)
            return f"{type(error).__name__}: {str(error).strip()[-1500:]}"
        return ""

    def _settle(self, batch: list[int], launched: list[int], failure: str) -> None:
        never_run = []
        for index in batch:
            status = self.sweep.status(index)
            if status == "interrupted" and index in launched:
                reason = (
                    "The cluster ended the job before the trial was over. If it ran out of time, "
                    f"raise hydra.launcher.timeout_min. {failure[-300:]}"
                )
                self.sweep.write_end(index, "failed", " ".join(reason.split()))
            if status == "pending":
                never_run.append(index)
            else:
                self.observer.ended(index)
        if never_run:
            raise HaltedError(
                f"The launcher did not run trial {never_run[0]}. Check its settings, and that the "
                f"nodes have this Python environment and {self.sweep.outputs}.\n{failure}".strip()
            )


def run_job(config: DictConfig) -> None:
    """Hydra's task function, which runs on the cluster's node."""
    trial = TrialFolder(Path(config.trial_folder))
    sweep = SweepFolder.holding(trial)
    with _job_lock(trial):
        # A job left over from before a resume, or queued again by Slurm, may have come first.
        if sweep.is_unfinished(trial.index) and not sweep.stop_file.exists():
            sweep.archive_attempt(trial.index)
            LocalHandle(trial, lambda message: print(redact(message), file=sys.stderr)).wait()


def _job_lock(trial: TrialFolder) -> BaseFileLock:
    """Held while a job runs the trial, which may be long after its controller died."""
    return FileLock(trial.path / "lock")


def _wait_for_jobs(sweep: SweepFolder, indices: list[int], seconds: float) -> None:
    for index in indices:
        with contextlib.suppress(Timeout), _job_lock(sweep.trial(index)).acquire(seconds, 0.5):
            pass
