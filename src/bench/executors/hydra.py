"""Trials on Slurm or Ray, through Hydra's launchers, one batch at a time."""

import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from hydra.core.plugins import Plugins
from omegaconf import DictConfig, open_dict

from bench.core.errors import HaltedError
from bench.core.journal import read_end
from bench.core.secrets import redact
from bench.core.spec import TrialFolder
from bench.executors import slurm
from bench.executors.base import Handle, Observer, QueueExecutor, QueueHandle
from bench.executors.local.executor import LocalHandle
from bench.host.folders import scratch_on_node
from bench.sweep.plan.hydra_app import composed
from bench.sweep.plan.input.overrides import quoted
from bench.sweep.plan.launchers import BY_TARGET
from bench.sweep.plan.planner import SWEEP_DIR
from bench.sweep.store.jobs import JobRecords
from bench.sweep.store.sweep_folder import SweepFolder

_STOP_SECONDS = 10
_LOOK_SECONDS = 0.5
_LONGEST_POLL_SECONDS = 30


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
        self._is_slurm = BY_TARGET.get(str(config.hydra.launcher._target_)) == "submitit_slurm"
        task = run_slurm_job if self._is_slurm else run_job
        self._launcher = Plugins.instance().instantiate_launcher(context, task, config)
        self._queue: list[int] = []
        # The trials that have failed because Slurm ended their jobs first.
        self._never_began: set[int] = set()
        # What a killed controller left in the queue is about to be submitted again.
        for problem in slurm.cancel(sweep, ("PENDING",)):
            observer.say(problem)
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
            failure = self._run_on_slurm(to_launch) if self._is_slurm else self._launch(to_launch)
            self.check_stop()
            self._settle(batch, to_launch, failure)
        except (KeyboardInterrupt, HaltedError):
            self.sweep.stop_file.touch()
            for problem in _end_jobs(self.sweep, to_launch):
                self.observer.say(problem)
            raise

    def stop_jobs(self, sweep: SweepFolder, records: JobRecords) -> tuple[list[str], list[str]]:
        started = [i for i in sweep.unfinished() if (sweep.trial(i).path / "lock").exists()]
        return [], _end_jobs(sweep, started)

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

    def _run_on_slurm(self, indices: list[int]) -> str:
        """Return why no trial could begin, if none did."""
        with slurm.submitting_only() as submitted:
            failure = self._launch(indices)
        if not submitted:
            return failure
        slurm.record(self.sweep, submitted)
        jobs = dict(zip(indices, submitted, strict=True))
        unexplained = self._wait_for_slurm(jobs)
        slurm.forget(self.sweep)
        # A job that ends by itself before its trial has found a broken node, or only such nodes.
        can_run = any(self._has_begun(index) for index in jobs)
        for index in unexplained:
            job = jobs[index]
            ending = f"Slurm job {job.id} ended ({job.state or 'its state is no longer known'})"
            if not can_run:
                return f"{ending}. Its log is {job.log}.\n{job.log_tail()[-1500:]}"
            when = "was over" if self._has_begun(index) else "began"
            last_line = job.log_tail().rpartition("\n")[2][-300:]
            reason = f"{ending} before the trial {when}. See {job.log}. {last_line}"
            self.sweep.write_end(index, "failed", reason.strip())
        return ""

    def _wait_for_slurm(self, jobs: dict[int, slurm.Job]) -> list[int]:
        """Fail the trials whose jobs Slurm ends. Return the others that were left unfinished."""
        watcher = slurm.Watcher(list(jobs.values()), self.observer.say)
        waiting, unexplained = dict(jobs), []
        statuses: list[str] = []
        changed = due = time.monotonic()
        while waiting:
            time.sleep(_LOOK_SECONDS)
            now = time.monotonic()
            if (latest := [self.sweep.status(index) for index in jobs]) != statuses:
                statuses, changed, due = list(latest), now, min(due, now + 1)
            # Slurm is shared, so it is asked less often the longer nothing happens.
            if now >= due:
                watcher.poll()
                due = now + min(max(1, (now - changed) / 5), _LONGEST_POLL_SECONDS)
            self.check_stop()
            for index, job in list(waiting.items()):
                if job.has_ended:
                    del waiting[index]
                    if not self._explain_end(index, job):
                        unexplained.append(index)
                elif self.sweep.status(index) in ("finished", "skipped"):
                    del waiting[index]
        return unexplained

    def _explain_end(self, index: int, job: slurm.Job) -> bool:
        """Return whether the trial now has an end."""
        trial = self.sweep.trial(index)
        _wait_for_jobs(self.sweep, [index], _STOP_SECONDS)  # its processes may outlive its node
        list(trial.path.iterdir())  # makes NFS forget that a file was missing
        status, cause = self.sweep.status(index), job.cause_of_death()
        if cause and status not in ("finished", "skipped"):
            if status == "pending":
                self._never_began.add(index)
                cause += " The trial had not begun."
            elif status == "failed" and (end := read_end(trial.journal)):
                cause += f" {end.reason}"
            self.sweep.write_end(index, "failed", cause)
        return not self.sweep.is_unfinished(index)

    def _has_begun(self, index: int) -> bool:
        return index not in self._never_began and self.sweep.status(index) != "pending"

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
    _run_trial(TrialFolder(Path(config.trial_folder)), threading.Event())


def run_slurm_job(config: DictConfig) -> None:
    """Slurm ends a job with SIGTERM to each of its processes. This one stays to clean up."""
    terminated = threading.Event()
    signal.signal(signal.SIGTERM, lambda number, frame: terminated.set())
    print(slurm.START_LINE, file=sys.stderr, flush=True)
    try:
        _run_trial(TrialFolder(Path(config.trial_folder)), terminated)
    except Exception:
        # Hydra would keep it in the job's result, and the controller reads the log.
        print(redact(traceback.format_exc()), file=sys.stderr)
        raise


def _run_trial(trial: TrialFolder, terminated: threading.Event) -> None:
    sweep = SweepFolder.holding(trial)
    with _job_lock(trial):
        # A job left over from before a resume, or queued again by Slurm, may have come first.
        if not sweep.is_unfinished(trial.index) or sweep.stop_file.exists():
            return
        sweep.archive_attempt(trial.index)
        with scratch_on_node(trial.read_spec()):
            LocalHandle(trial, lambda message: print(redact(message), file=sys.stderr)).wait()
        # The signal is no fault of the trial's, which runs again if its job is requeued.
        if terminated.is_set() and sweep.status(trial.index) == "failed":
            sweep.write_end(trial.index, "interrupted", "Slurm ended its job.")


def _end_jobs(sweep: SweepFolder, started: list[int]) -> list[str]:
    """Call once the stop file is there, which ends the trials that run. Return any problems."""
    problems = slurm.cancel(sweep, ("PENDING",))
    _wait_for_jobs(sweep, started, _STOP_SECONDS)
    problems = problems or slurm.cancel(sweep, ("PENDING", "CONFIGURING", "RUNNING", "SUSPENDED"))
    if not problems:
        slurm.forget(sweep)
    return problems


def _job_lock(trial: TrialFolder) -> BaseFileLock:
    """Held while a job runs the trial, which may be long after its controller died."""
    return FileLock(trial.path / "lock")


def _wait_for_jobs(sweep: SweepFolder, indices: list[int], seconds: float) -> None:
    for index in indices:
        with contextlib.suppress(Timeout), _job_lock(sweep.trial(index)).acquire(seconds, 0.5):
            pass
