"""A sweep's trials on this machine: in turn, or side by side if that was asked for."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from bench.core.spec import TrialFolder
from bench.executors.local.worker import run_worker
from bench.host.folders import check_writable
from bench.host.shares import Share, divide
from bench.host.system import is_linux, needs_linux
from bench.sweep.control.watch import Watch


def run_here(trials: Sequence[TrialFolder], watch: Watch) -> None:
    wanted = watch.sweep.manifest.parallelism
    shares = divide(wanted) if wanted > 1 and is_linux() else []
    if wanted > 1 and not is_linux():
        watch.say(f"{needs_linux('Giving trials their own cores')} They run in turn.")
    elif len(shares) < wanted > 1:
        watch.say(f"This machine has the GPUs and cores for {len(shares)} at a time, not {wanted}.")
    watch.templates.expect(trials, watch.grows)
    if len(shares) > 1:
        _side_by_side(trials, shares, watch)
        return
    for trial in trials:
        _begin(trial, watch)
        run_worker(trial, templates=watch.templates)
        watch.ended(trial.index)


def _begin(trial: TrialFolder, watch: Watch) -> None:
    watch.check_stop()
    check_writable(trial.path)
    watch.sweep.set_aside(trial.index)
    watch.started(trial.index)


def _side_by_side(trials: Sequence[TrialFolder], free: list[Share], watch: Watch) -> None:
    running: dict[Future[None], tuple[int, Share]] = {}

    def await_one() -> None:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            index, share = running.pop(future)
            future.result()
            free.append(share)
            watch.ended(index)

    with ThreadPoolExecutor(len(free)) as pool:
        try:
            for trial in trials:
                if not free:
                    await_one()
                _begin(trial, watch)
                share = free.pop(0)
                running[pool.submit(run_worker, trial, share, watch.templates)] = trial.index, share
            while running:
                await_one()
        except BaseException:
            with contextlib.suppress(OSError):
                watch.sweep.stop_file.touch()
            raise
