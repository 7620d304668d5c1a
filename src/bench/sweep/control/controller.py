"""Takes a sweep's remaining trials through a launcher."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from hydra.plugins.launcher import Launcher

from bench.core.errors import HaltedError, describe_os_error
from bench.executors.hydra import run_in_batches
from bench.executors.jobs import job_overrides
from bench.executors.local.fork_servers import Templates
from bench.host.folders import Neighbours, present
from bench.report.console import say
from bench.report.numbers import counted
from bench.report.progress import Progress
from bench.sweep.control.setup import Setup
from bench.sweep.control.uploader import Uploader
from bench.sweep.control.watch import Watch
from bench.sweep.plan.launchers import is_local
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import SweepFolder

# Adds a trial to a sweep whose trials have all run, and returns its index, or None at the end.
More = Callable[[SweepFolder], int | None]


class Ran(NamedTuple):
    sweep: SweepFolder
    # Why it could not go on, if that is how it ended.
    halt: str | None


def run_sweep(
    sweep: SweepFolder, setup: Setup, templates: Templates, more: More | None = None
) -> Ran:
    """Run what has not run of a locked sweep. On Ctrl-C, keep what has finished and return."""
    is_here = is_local(sweep.manifest.launcher)
    try:
        with present(sweep.manifest.key) if is_here else contextlib.nullcontext():
            if is_here and (others := Neighbours(sweep.manifest.key).at_first):
                say(f"Warning: this machine is shared with {counted(others, 'other sweep')}.")
            _run(sweep, setup.for_sweep(sweep), templates, more)
    except HaltedError as error:
        return Ran(sweep, str(error))
    except OSError as error:
        cause = describe_os_error(error, sweep.path)
        return Ran(sweep, f"{cause} What has finished is kept, and `resume` runs the rest.")
    return Ran(sweep, None)


def _run(sweep: SweepFolder, setup: Setup, templates: Templates, more: More | None) -> None:
    sweep.stop_file.unlink(missing_ok=True)
    dataclasses.replace(Runs.read(sweep), uploaded=False).write(sweep)
    to_run = [index for index in sweep.unfinished() if not _skip(sweep, index, setup)]
    with Progress(sweep, to_run, grows=more is not None) as progress:
        over = sorted(set(sweep.indices) - set(to_run))
        in_turn = sweep.manifest.parallelism == 1 and not setup.on_sagemaker
        uploader = Uploader(sweep, over, progress.say, in_turn)
        watch, was_stopped = Watch(sweep, progress, uploader, templates), False
        try:
            _launch(setup.launcher, to_run, watch)
            while more and (added := more(sweep)) is not None:
                progress.expect(added)
                _launch(setup.launcher, [added], watch)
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


def _skip(sweep: SweepFolder, index: int, setup: Setup) -> bool:
    if reason := setup.skip_reason(sweep.trial(index).read_spec().config):
        sweep.conclude(index, "skipped", reason)
    return reason is not None


def _launch(launcher: Launcher, indices: list[int], watch: Watch) -> None:
    """bench's own launchers take all the trials at once, and say as each starts and ends."""
    if not hasattr(launcher, "watch"):
        run_in_batches(launcher, indices, watch)
    elif indices:
        launcher.watch = watch
        launcher.launch([job_overrides(watch.sweep.trial(i)) for i in indices], indices[0])
