"""Ends whatever a sweep still has running, with or without its controller."""

import time

from bench.data.work import Say
from bench.executors.hydra import await_jobs
from bench.sweep.control.obtain import asking
from bench.sweep.store.jobs import JobRecords
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import SweepFolder
from bench.tracking.fetch import SILENT_SECONDS

_CONTROLLER_SECONDS, _JOB_SECONDS = 60, 10


def stop_from_afar(sweep: SweepFolder, say: Say) -> tuple[list[str], list[str]]:
    """Of a sweep that is known only from its store. It returns what `stop_sweep` does."""
    runs, deadline = Runs.read(sweep), time.monotonic() + SILENT_SECONDS + _JOB_SECONDS
    with asking(str(runs.uri)) as store:
        if store.is_running(run_id := str(runs.sweep_run)):
            say("Waiting for the sweep's own process, on another machine, to stop it.")
            store.ask_to_stop(run_id)
        while store.is_running(run_id):
            if time.monotonic() > deadline:
                return [], ["The sweep's process has not stopped yet. Press Ctrl-C there."]
            time.sleep(1)
    records = JobRecords(sweep)
    for index in sweep.unfinished():
        if sweep.trial(index).read_spec().config.on_sagemaker:
            records.of_trial[index] = []  # what the store knows of its jobs may be out of date
    if not records.of_trial:
        return [], []
    from bench.executors.sagemaker.stopping import stop_jobs

    return stop_jobs(sweep, records)


def stop_sweep(sweep: SweepFolder, say: Say) -> tuple[list[str], list[str]]:
    """Return the SageMaker jobs that were told to stop, and what could not be done."""
    live, deadline = set(), time.monotonic() + _CONTROLLER_SECONDS
    try:
        sweep.stop_file.touch()
    except OSError as error:
        say(f"Cannot write {sweep.stop_file} ({error.strerror}), so only SageMaker jobs will stop.")
    if sweep.is_running():
        say("Waiting for the sweep's own process to stop it.")
        live = {j.name for j in JobRecords(sweep).unsettled().values() if j.state != "stopping"}
    while sweep.is_running():
        if time.monotonic() > deadline:
            return [], [
                "The sweep's process has not stopped yet. Try again, or press Ctrl-C there."
            ]
        time.sleep(0.2)
    with sweep.locked():
        started = [i for i in sweep.unfinished() if (sweep.trial(i).path / "lock").exists()]
        await_jobs(sweep, started, _JOB_SECONDS)
        records = JobRecords(sweep)
        if not records.of_trial:
            return [], []
        from bench.executors.sagemaker.stopping import stop_jobs, warm_pool_note

        stopped, problems = stop_jobs(sweep, records)
        for note in warm_pool_note(records) if stopped or live else ():
            say(note)
        # Of the jobs that the sweep's own process had, those that it stopped.
        ours = (job for i, job in records.unsettled().items() if sweep.status(i) == "interrupted")
        live &= {job.name for job in ours}
        return sorted({*live, *stopped}), problems
