"""Trials through one of Hydra's own launchers, which block until a whole batch has ended."""

import contextlib
import os

from filelock import Timeout
from hydra.plugins.launcher import Launcher

from bench.core.errors import HaltedError
from bench.executors.jobs import claim, job_overrides
from bench.sweep.control.watch import Watch
from bench.sweep.store.sweep_folder import SweepFolder

_STOP_SECONDS = 10


def run_in_batches(launcher: Launcher, indices: list[int], watch: Watch) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    sweep, size = watch.sweep, watch.sweep.manifest.parallelism
    try:
        for start in range(0, len(indices), size):
            watch.check_stop()
            _run_batch(launcher, indices[start : start + size], watch)
    except (KeyboardInterrupt, HaltedError):
        # The launchers cannot cancel a job, so each job watches for this file.
        sweep.stop_file.touch()
        await_jobs(sweep, sorted(watch.running), _STOP_SECONDS)
        raise


def await_jobs(sweep: SweepFolder, indices: list[int], seconds: float) -> None:
    for index in indices:
        with contextlib.suppress(Timeout), claim(sweep.trial(index)).acquire(seconds, 0.5):
            pass


def _run_batch(launcher: Launcher, batch: list[int], watch: Watch) -> None:
    sweep, failure = watch.sweep, None
    to_launch = [index for index in batch if _make_way(index, watch)]
    for index in to_launch:
        watch.started(index)
    try:
        jobs = [job_overrides(sweep.trial(index)) for index in to_launch]
        for job in launcher.launch(jobs, to_launch[0]) if jobs else ():
            _ = job.return_value  # raises the job's own error
    except Exception as error:
        failure = f"{type(error).__name__}: {str(error).strip()[-1500:]}"
        await_jobs(sweep, to_launch, -1)
    watch.check_stop()
    for index in to_launch:
        if sweep.status(index) == "interrupted":
            reason = (
                "The cluster ended the job before the trial was over. If it ran out of time, raise "
                f"hydra.launcher.timeout_min. {(failure or '')[-300:]}"
            )
            sweep.conclude(index, "failed", " ".join(reason.split()))
    unrun = [index for index in batch if sweep.status(index) == "pending"]
    for index in batch:
        if index not in unrun:
            watch.ended(index)
    if unrun:
        raise HaltedError(
            f"The launcher did not run trial {unrun[0]}. Check its settings, and that the nodes "
            f"have this Python environment and {sweep.outputs}.\n{failure or ''}".strip()
        )


def _make_way(index: int, watch: Watch) -> bool:
    """Return whether the trial still has to be run."""
    sweep, lock = watch.sweep, claim(watch.sweep.trial(index))
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        watch.say(f"Trial {index} is still running from before. Waiting for it.")
        held = lock.acquire(poll_interval=1)
    with held:
        if unfinished := sweep.is_unfinished(index):
            sweep.set_aside(index)
    return unfinished
