"""Follows the jobs that Hydra's launcher has submitted to Slurm, and cancels them.

The launcher's own wait ends at the first job that dies. It also asks only sacct, so on a cluster
without accounting it never learns of a job that left no result.
"""

import contextlib
import os
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.core.files import read_json, write_json
from bench.data.work import Say
from bench.sweep.store.sweep_folder import SweepFolder

_RECORD_FORMAT = 1
_COMMAND_SECONDS = 30
_LOG_BYTES = 1 << 16
# A requeued job adds to its earlier log, after this line.
START_LINE = "The job has started."

# By the job's state.
_CAUSES = {
    "BOOT_FAIL": "could not boot its node. Run the trial again.",
    "CANCELLED": "was cancelled. Run the trial again if that was a mistake.",
    "DEADLINE": "could not end by its deadline. Give it a later one.",
    "NODE_FAIL": "lost its node, which failed. Run the trial again.",
    "OUT_OF_MEMORY": "ran out of memory. Raise hydra.launcher.mem_gb.",
    "PREEMPTED": "was preempted. Choose another hydra.launcher.partition or qos.",
    "TIMEOUT": "ran out of time. Raise hydra.launcher.timeout_min.",
}
_ENDED = {*_CAUSES, "COMPLETED", "FAILED"}
# The state may only say that the job ended. Its log then has the cause.
_STATES_IN_LOG = {
    "this job is timed-out": "TIMEOUT",  # submitit ends it signal_delay_s before the limit
    "oom-kill event": "OUT_OF_MEMORY",
    "oom_kill event": "OUT_OF_MEMORY",
    "exceeded memory limit": "OUT_OF_MEMORY",
}
_USUAL_WAITS = {"None", "Priority", "Resources", "JobArrayTaskLimit", "BeginTime", "Prolog"}


class SlurmError(Exception):
    """One of Slurm's commands failed."""


@dataclass
class Job:
    id: str
    # Where its batch script was submitted from.
    script_folder: Path
    log: Path
    # submitit writes it last, unless the job is killed.
    result: Path
    # As Slurm last gave it.
    state: str = ""
    has_ended: bool = False

    def cause_of_death(self) -> str | None:
        """If it was the cluster that ended it."""
        state = self.state
        if state in ("COMPLETED", "FAILED", "CANCELLED", ""):
            tail = self.log_tail()
            state = next((found for text, found in _STATES_IN_LOG.items() if text in tail), state)
        if state in _CAUSES:
            return f"Slurm job {self.id} {_CAUSES[state]}"
        return None

    def log_tail(self) -> str:
        try:
            with self.log.open("rb") as log:
                log.seek(max(0, self.log.stat().st_size - _LOG_BYTES))
                return log.read().decode(errors="replace").rpartition(START_LINE)[2].strip()
        except OSError:
            return ""


@dataclass(frozen=True)
class _Listed:
    state: str
    reason: str
    script: str


@contextlib.contextmanager
def submitting_only() -> Iterator[list[Job]]:
    """Inside this, Hydra's launcher returns once it has submitted. Its jobs are put in the list."""
    import submitit
    from submitit.core.utils import JobPaths

    jobs: list[Job] = []
    original = submitit.AutoExecutor

    class Submitter(submitit.AutoExecutor):
        def map_array(self, fn: Any, *iterable: Iterable[Any]) -> list[Any]:
            folder = JobPaths.get_first_id_independent_folder(self.folder)
            is_merged = self._executor.parameters.get("stderr_to_stdout")
            for job in super().map_array(fn, *iterable):
                log = job.paths.stdout if is_merged else job.paths.stderr
                jobs.append(Job(job.job_id, folder, log, job.paths.result_pickle))
            return []

    vars(submitit)["AutoExecutor"] = Submitter
    try:
        yield jobs
    finally:
        vars(submitit)["AutoExecutor"] = original


class Watcher:
    """Keeps the states of one submission's jobs up to date."""

    def __init__(self, jobs: list[Job], say: Say) -> None:
        self._jobs, self._say = jobs, say
        self._was_listed = False
        self._said: set[str] = set()

    def poll(self) -> None:
        waiting = [job for job in self._jobs if not job.has_ended]
        try:
            listed = _squeue(job.id for job in waiting)
        except SlurmError as error:
            self._say_once(f"Cannot ask Slurm about its jobs ({error}). Still waiting for them.")
            for job in waiting:
                job.has_ended = job.result.exists()
            return
        self._was_listed = self._was_listed or bool(listed)
        for job in waiting:
            if entry := listed.get(job.id):
                job.state, job.has_ended = entry.state, entry.state in _ENDED
                if entry.state == "PENDING" and entry.reason not in _USUAL_WAITS:
                    self._say_once(f"Slurm keeps a job in its queue: {entry.reason}. Waiting.")
            elif self._was_listed:
                job.state, job.has_ended = _state_of_unlisted(job), True
            else:  # sbatch --clusters has sent it to a queue that squeue does not show
                job.has_ended = job.result.exists()

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._say(message)


def _state_of_unlisted(job: Job) -> str:
    """squeue forgets a job soon after its end, and an array's task as it is cancelled unstarted."""
    with contextlib.suppress(SlurmError):
        words = _run("sacct", "-nXP", "--format=State", f"--jobs={job.id}").split()
        if words and words[0] in _ENDED:
            return words[0]
    if "_" in job.id and job.state in ("", "PENDING") and not job.log.exists():
        return "CANCELLED"
    return ""


def record(sweep: SweepFolder, jobs: list[Job]) -> None:
    """So that `stop` and `resume` find them after this process has died."""
    folders = {job.id: str(job.script_folder) for job in jobs}
    write_json(_record_file(sweep), {"jobs": folders}, _RECORD_FORMAT)


def cancel(sweep: SweepFolder, states: tuple[str, ...]) -> list[str]:
    """Cancel those of the sweep's last jobs that are in these states. Return any problem."""
    if not _record_file(sweep).exists():
        return []
    folders: dict[str, str] = read_json(_record_file(sweep), _RECORD_FORMAT)["jobs"]
    try:
        # On another cluster, or much later, the same ID is another job.
        ours = [
            job_id
            for job_id, entry in _squeue(folders).items()
            if entry.state in states and str(Path(entry.script).parent) == folders.get(job_id)
        ]
        if ours:
            _run("scancel", *ours)
    except SlurmError as error:
        return [f"Cannot cancel Slurm's jobs ({error}). Run: scancel {' '.join(folders)}"]
    return []


def forget(sweep: SweepFolder) -> None:
    _record_file(sweep).unlink(missing_ok=True)


def _record_file(sweep: SweepFolder) -> Path:
    return sweep.path / "hydra" / "slurm-jobs.json"


def _squeue(job_ids: Iterable[str]) -> dict[str, _Listed]:
    """By ID, these jobs and the others of their arrays."""
    arrays = ",".join(sorted({job_id.partition("_")[0] for job_id in job_ids}))
    options = ["--noheader", "--all", "--array", "--states=all", "--format=%i|%T|%r|%o"]
    try:
        printed = _run("squeue", *options, f"--jobs={arrays}")
    except SlurmError as error:
        if "Invalid job id" in str(error):
            return {}
        raise
    rows = [line.split("|", 3) for line in printed.splitlines()]
    return {row[0]: _Listed(*row[1:]) for row in rows if len(row) == 4}


def _run(*command: str) -> str:
    # A user's defaults, such as SQUEUE_PARTITION, would hide jobs.
    defaults = ("SQUEUE_", "SCANCEL_", "SACCT_")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(defaults)}
    try:
        done = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_COMMAND_SECONDS,
            check=False,
        )
    except OSError as error:
        raise SlurmError(f"{command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} did not answer") from None
    if done.returncode:
        message = " ".join(done.stderr.decode(errors="replace").split())
        raise SlurmError(message or f"{command[0]} exited with {done.returncode}")
    return os.fsdecode(done.stdout)
