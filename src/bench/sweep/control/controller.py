"""Makes a plan into a sweep, and takes its trials through an executor."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from bench.core.errors import HaltedError, InputError, describe_os_error
from bench.core.journal import DamagedJournalError
from bench.data.work import Say
from bench.executors.base import Executor
from bench.host.folders import present
from bench.host.system import what_is_lost
from bench.report.console import say
from bench.report.numbers import duration
from bench.report.plots import draw_plots
from bench.report.progress import Progress
from bench.sweep.control.budget import Budget
from bench.sweep.control.precheck import remember_checks, with_checks
from bench.sweep.control.uploader import Uploader
from bench.sweep.plan.planner import DryRun, Plan
from bench.sweep.store.checkouts import prepare_checkout
from bench.sweep.store.create import check_outputs, create_sweep
from bench.sweep.store.datasets import Datasets
from bench.sweep.store.runs import Runs, chosen_uri
from bench.sweep.store.sweep_folder import SweepFolder
from bench.tracking.client import check_plugin, clean_experiment, describe_failure

# Adds trials to a sweep whose trials have all run, and returns their indices: none at the end.
NextTrials = Callable[[SweepFolder, Say], list[int]]


class Ran(NamedTuple):
    sweep: SweepFolder
    # Why it could not go on, if that is how it ended.
    halt: str | None


def run_plan(
    plan: Plan,
    executor: Executor,
    datasets: Datasets | None = None,
    next_trials: NextTrials | None = None,
) -> Ran | DryRun:
    skip_reasons = [executor.skip_reason(cell.config) for cell in plan.cells]
    check_plugin(chosen_uri(plan.settings.tracking.uri))
    if executor.is_local:
        plan = dataclasses.replace(plan, notes=[*plan.notes, *what_is_lost()])
    if plan.settings.dry_run:
        return dry_run(plan, skip_reasons, executor)
    check_outputs(plan)
    executor.preflight(plan, skip_reasons)
    for note in plan.notes:
        say(f"Note: {note}")
    with contextlib.closing(executor):
        with present("preparing"):  # it takes the cores of other sweeps' trials too
            for cell, skip_reason in zip(plan.cells, skip_reasons, strict=True):
                if not skip_reason:
                    prepare_checkout(cell.config.code, say)
                    executor.prepare_environment(cell.config)
            datasets = datasets or Datasets(say)
            plan = with_checks(plan, skip_reasons, datasets, executor.fork_servers)
            sweep = create_sweep(plan, skip_reasons, datasets, say)
        with sweep.locked():
            if plan.settings.tracking.clean:
                _clean_experiment(sweep)
            if seconds := plan.design.budget_sec:
                if plan.design.compare:
                    say(f"Measuring until the result is settled, for up to {duration(seconds)}.")
                next_trials = Budget(plan.design, seconds, plan.settings.sweep.rounds).next_round
            ran = run_sweep(sweep, executor, next_trials)
        if executor.is_local and not plan.design.kind.is_timed:
            remember_checks(sweep, datasets, executor.fork_servers)
        return ran


def dry_run(plan: Plan, skip_reasons: list[str | None], executor: Executor) -> DryRun:
    """It looks at the datasets, so as not to promise a cell that its dataset would stop."""
    datasets, skip_reasons = Datasets(say, is_dry_run=True), list(skip_reasons)
    refused = {}
    for number, cell in enumerate(plan.cells):
        try:
            skip_reasons[number] = skip_reasons[number] or datasets.foreseen_skip(cell.config)
        except InputError as error:
            refused[number] = str(error)
    plan = dataclasses.replace(plan, notes=[*datasets.warnings, *plan.notes, *datasets.notes])
    found = executor.dry_run(plan, skip_reasons)
    refusals = [*dict.fromkeys(refused.values()), *found.refusals]
    return dataclasses.replace(found, refusals=refusals, refused_cells=refused)


def run_sweep(sweep: SweepFolder, executor: Executor, next_trials: NextTrials | None = None) -> Ran:
    """Run what has not run of a locked sweep. On Ctrl-C, keep what has finished and return."""
    try:
        _run_trials(sweep, executor, next_trials)
    except HaltedError as error:
        return Ran(sweep, str(error))
    except OSError as error:
        cause = describe_os_error(error, sweep.path)
        return Ran(sweep, f"{cause} What has finished is kept, and `resume` runs the rest.")
    return Ran(sweep, None)


def _run_trials(sweep: SweepFolder, executor: Executor, next_trials: NextTrials | None) -> None:
    sweep.stop_file.unlink(missing_ok=True)
    dataclasses.replace(Runs.read(sweep), uploaded=False).write(sweep)
    to_run = []
    for index in sweep.unfinished():
        if reason := executor.skip_reason(sweep.trial(index).read_spec().config):
            sweep.write_end(index, "skipped", reason)
        else:
            to_run.append(index)
    progress = Progress(sweep, to_run, grows=next_trials is not None)
    over = sorted(set(sweep.indices) - set(to_run))
    uploader = Uploader(sweep, over, progress.say, executor.runs_in_turn(sweep))
    observer = _SweepObserver(sweep, progress, uploader)
    was_stopped = False
    with executor.attach(sweep, observer), progress:
        try:
            if to_run:
                executor.run([sweep.trial(index) for index in to_run], next_trials is not None)
            while next_trials and (added := next_trials(sweep, progress.say)):
                progress.expect(added)
                executor.run([sweep.trial(index) for index in added], more_to_come=True)
        except KeyboardInterrupt:
            was_stopped = True
            progress.say("Stopping. What has finished is kept.")
        finally:
            # Also for jobs that wait in a cluster's queue.
            if was_stopped or sweep.unfinished():
                with contextlib.suppress(OSError):
                    sweep.stop_file.touch()
            for index in sorted(observer.running):
                uploader.ended(index)
            uploader.finish(was_stopped)


class _SweepObserver:
    """Passes each trial's start and end on to the terminal and to MLflow."""

    def __init__(self, sweep: SweepFolder, progress: Progress, uploader: Uploader) -> None:
        self._sweep, self._progress, self._uploader = sweep, progress, uploader
        self.running: set[int] = set()
        self._plot_problems: set[str] = set()

    def say(self, message: str) -> None:
        self._progress.say(message)

    def started(self, index: int) -> None:
        if index not in self.running:
            self.running.add(index)
            self._uploader.started(index)
            self._progress.started(index)

    def ended(self, index: int) -> None:
        if self._sweep.status(index) == "finished":
            self._draw_plots(index)
        self.running.discard(index)
        self._uploader.ended(index)
        self._progress.ended(index)

    def _draw_plots(self, index: int) -> None:
        try:
            problems = list(draw_plots(self._sweep.trial(index)))
        except (OSError, DamagedJournalError) as error:
            problems = [f"Cannot draw the plots of trial {index}: {error}."]
        for problem in problems:
            if problem not in self._plot_problems:
                self._plot_problems.add(problem)
                self.say(problem)


def _clean_experiment(sweep: SweepFolder) -> None:
    runs = Runs.read(sweep)
    try:
        count = clean_experiment(runs.store_uri(sweep), runs.experiment)
    except Exception as error:
        say(f"Cannot clean the experiment {runs.experiment!r} ({describe_failure(error)}).")
    else:
        say(f"Moved {count} earlier runs of {runs.experiment!r} to MLflow's deleted runs.")
