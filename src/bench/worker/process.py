"""The trial's own process: runs the trial, and tells the supervisor how it ended."""

import atexit
import contextlib
import faulthandler
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from bench.core.errors import CannotRunError
from bench.core.events import Outcome, RankStarted
from bench.core.spec import TrialFolder
from bench.host.folders import socket_folder
from bench.host.memory import own_peak_mb, volunteer_for_oom_kill
from bench.host.processes import die_with_parent
from bench.measure.reporter import Reporter
from bench.scenarios.trial import run_trial
from bench.worker.failures import describe
from bench.worker.rank_launcher import RankLauncher, connect_rank


def main(folder: TrialFolder, events: str, import_sec: float = 0.0) -> NoReturn:
    """`events` is a descriptor, or for a rank the folder of the pipes to its launcher."""
    die_with_parent()
    volunteer_for_oom_kill()
    # Idle threads' stacks would push the trial's own output out of the log's tail.
    faulthandler.enable(all_threads=False)
    spec = folder.read_spec()
    with contextlib.suppress(OSError):
        socket_folder(spec).mkdir(0o700, exist_ok=True)
        vars(multiprocessing.current_process())["_config"]["tempdir"] = str(socket_folder(spec))
    if not events.isdigit():
        rank = int(os.environ["LOCAL_RANK"])
        reporter = Reporter(connect_rank(Path(events), rank))
        reporter.send(RankStarted(os.getpid()))
        _finish(reporter, lambda: run_trial(folder, reporter, rank))
    faulthandler.register(signal.SIGUSR1)
    reporter = Reporter(int(events))
    if spec.config.world_size > 1:
        _finish(reporter, RankLauncher(folder, spec, reporter).run)
    _finish(reporter, lambda: run_trial(folder, reporter, import_sec=import_sec))


def _finish(reporter: Reporter, work: Callable[[], str | None]) -> NoReturn:
    own_pid = os.getpid()
    outcome = _attempt(work)
    # User code may have forked, and its child must not report the trial's outcome.
    if os.getpid() != own_pid:
        sys.exit(0)
    reporter.stop()
    reporter.send(replace(outcome, peak_mb=own_peak_mb()))
    # Tearing a framework down takes seconds, so only the exit handlers are run.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)


def _attempt(work: Callable[[], str | None]) -> Outcome:
    try:
        return Outcome("finished", digest=work())
    except CannotRunError as error:
        return Outcome("skipped", str(error))
    except BaseException as error:
        # This file's frames say nothing, and push the trial's own output out of the log's tail.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return Outcome("failed", describe(error)[:2000])


if __name__ == "__main__":
    main(TrialFolder(Path(sys.argv[1])), sys.argv[2])
