"""Ends whatever a sweep still has running, with or without its controller."""

import time
from collections.abc import Callable

from bench.data.work import Say
from bench.executors.base import all_executors
from bench.sweep.control.sharing import opened_store
from bench.sweep.store.jobs import JobRecords
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import SweepFolder
from bench.tracking.fetch import SILENT_SECONDS

_CONTROLLER_SECONDS = 60
_JOB_SECONDS = 10


def stop_from_afar(sweep: SweepFolder, say: Say) -> tuple[list[str], list[str]]:
    """Like `stop_sweep`, for a sweep that was fetched from its tracking store."""
    runs = Runs.read(sweep)
    run_id = str(runs.sweep_run)
    with opened_store(str(runs.uri)) as store:
        if store.is_running(run_id):
            say("Waiting for the sweep's own process, on another machine, to stop it.")
            store.ask_to_stop(run_id)
        if not _ends(lambda: store.is_running(run_id), SILENT_SECONDS + _JOB_SECONDS, 1):
            return [], ["The sweep's process has not stopped yet. Press Ctrl-C there."]
    records = JobRecords(sweep)
    for index in sweep.unfinished():
        if sweep.trial(index).read_spec().config.machine.is_rented:
            records.of_trial[index] = []  # what the store knows of its jobs may be out of date
    return _stop_jobs(sweep, records, say)


def stop_sweep(sweep: SweepFolder, say: Say) -> tuple[list[str], list[str]]:
    """Return the SageMaker jobs that were told to stop, and what could not be done."""
    live = set()
    try:
        sweep.stop_file.touch()
    except OSError as error:
        say(f"Cannot write {sweep.stop_file} ({error.strerror}), so only SageMaker jobs will stop.")
    if sweep.is_running():
        say("Waiting for the sweep's own process to stop it.")
        live = {j.name for j in JobRecords(sweep).unsettled().values() if j.state != "stopping"}
    if not _ends(sweep.is_running, _CONTROLLER_SECONDS, 0.2):
        return [], ["The sweep's process has not stopped yet. Try again, or press Ctrl-C there."]
    with sweep.locked():
        records = JobRecords(sweep)
        stopped, problems = _stop_jobs(sweep, records, say)
        if (stopped or live) and (note := records.warm_pool_note()):
            say(note)
        # The controller has stopped these itself.
        for index, job in records.unsettled().items():
            if job.name in live and sweep.status(index) == "interrupted":
                stopped.append(job.name)
        return sorted(set(stopped)), problems


def _ends(is_running: Callable[[], bool], timeout: float, interval: float) -> bool:
    deadline = time.monotonic() + timeout
    while is_running():
        if time.monotonic() > deadline:
            return False
        time.sleep(interval)
    return True


def _stop_jobs(sweep: SweepFolder, records: JobRecords, say: Say) -> tuple[list[str], list[str]]:
    """A sweep that was taken over may have changed its launcher, so every executor is asked."""
    stopped, problems = [], []
    for executor in all_executors(say):
        names, failures = executor.stop_jobs(sweep, records)
        stopped += names
        problems += failures
    return stopped, problems
