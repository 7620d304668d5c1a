"""Takes a sweep's remaining trials through a launcher."""

import contextlib
from collections.abc import Callable

from hydra.plugins.launcher import Launcher

from bench.contract.config import TrialConfig
from bench.control.cluster import run_in_batches
from bench.control.jobs import job_overrides
from bench.control.templates import Templates
from bench.control.uploader import Uploader
from bench.control.watch import Watch
from bench.report.progress import Progress
from bench.store.runs import Runs
from bench.store.sweep_folder import SweepFolder

# Adds a trial to a sweep whose trials have all run, and returns its index, or None at the end.
More = Callable[[SweepFolder], int | None]


def launcher_obstacle(launcher: Launcher, config: TrialConfig) -> str | None:
    """A launcher that knows where its jobs land may rule some out. Else the worker does."""
    judge: Callable[[TrialConfig], str | None] | None = getattr(launcher, "obstacle", None)
    return judge(config) if judge else None


def run_sweep(
    sweep: SweepFolder, launcher: Launcher, templates: Templates, more: More | None = None
) -> None:
    """Run what has not run. On Ctrl-C, keep what has finished and return."""
    templates.lingers = more is not None
    with sweep.locked():
        sweep.stop_file.unlink(missing_ok=True)
        waiting = sweep.unfinished()
        runs = Runs.read(sweep)
        runs.uploaded = False
        runs.write(sweep)
        to_run = [index for index in waiting if not _skip(sweep, index, launcher)]
        with Progress(sweep, to_run, grows=more is not None) as progress:
            over = sorted(set(sweep.indices) - set(to_run))
            in_turn = sweep.manifest.parallelism == 1 and not runs_on_sagemaker(launcher)
            uploader = Uploader(sweep, over, progress.say, in_turn)
            watch, was_stopped = Watch(sweep, progress, uploader, templates), False
            try:
                _launch(launcher, to_run, watch)
                while more and (added := more(sweep)) is not None:
                    progress.expect(added)
                    _launch(launcher, [added], watch)
            except KeyboardInterrupt:
                was_stopped = True
                progress.say("Stopping. What has finished is kept.")
            finally:
                # Also for jobs that wait in a cluster's queue.
                if sweep.unfinished():
                    with contextlib.suppress(OSError):
                        sweep.stop_file.touch()
                for index in sorted(watch.running):
                    uploader.ended(index)
                uploader.finish(was_stopped)


def runs_on_sagemaker(launcher: Launcher) -> bool:
    return bool(getattr(launcher, "on_sagemaker", False))


def _skip(sweep: SweepFolder, index: int, launcher: Launcher) -> bool:
    if reason := launcher_obstacle(launcher, sweep.trial(index).read_spec().config):
        sweep.conclude(index, "skipped", reason)
    return reason is not None


def _launch(launcher: Launcher, indices: list[int], watch: Watch) -> None:
    """bench's own launchers take all the trials at once, and say as each starts and ends."""
    if not hasattr(launcher, "watch"):
        run_in_batches(launcher, indices, watch)
    elif indices:
        launcher.watch = watch
        launcher.launch([job_overrides(watch.sweep.trial(i)) for i in indices], indices[0])
