"""Takes a sweep's remaining trials through a launcher, one at a time."""

from collections.abc import Callable

from hydra.plugins.launcher import Launcher

from bench.contract.config import TrialConfig
from bench.contract.journal import JournalWriter
from bench.control.jobs import job_overrides
from bench.control.uploader import Uploader
from bench.report.progress import Progress
from bench.store.runs import Runs
from bench.store.sweep_folder import SweepFolder


def launcher_obstacle(launcher: Launcher, config: TrialConfig) -> str | None:
    """A launcher that knows where its jobs land may rule some out. Else the worker does."""
    judge: Callable[[TrialConfig], str | None] | None = getattr(launcher, "obstacle", None)
    return judge(config) if judge else None


def run_sweep(sweep: SweepFolder, launcher: Launcher) -> None:
    """Run what has not run. On Ctrl-C, keep what has finished and return."""
    with sweep.locked():
        waiting = sweep.unfinished()
        runs = Runs.read(sweep)
        runs.uploaded = False
        runs.write(sweep)
        to_run = [index for index in waiting if not _skip(sweep, index, launcher)]
        with Progress(sweep, to_run) as progress:
            over = sorted(set(sweep.indices) - set(to_run))
            uploader = Uploader(sweep, over, progress.say)
            was_stopped = False
            try:
                for index in to_run:
                    sweep.set_aside(index)
                    with uploader.trial(index), progress.trial(index):
                        _launch(sweep, index, launcher)
            except KeyboardInterrupt:
                was_stopped = True
                progress.say("Stopping. What has finished is kept.")
            uploader.finish(was_stopped)


def _skip(sweep: SweepFolder, index: int, launcher: Launcher) -> bool:
    trial = sweep.trial(index)
    spec = trial.read_spec()
    if reason := launcher_obstacle(launcher, spec.config):
        sweep.set_aside(index)
        with JournalWriter(trial.journal, spec) as journal:
            journal.end("skipped", reason)
    return reason is not None


def _launch(sweep: SweepFolder, index: int, launcher: Launcher) -> None:
    for job in launcher.launch([job_overrides(sweep.trial(index))], initial_job_idx=index):
        _ = job.return_value  # raises the launcher's own error, if it had one
