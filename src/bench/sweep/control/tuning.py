"""`tune`: a search in short trials, and then a sweep of its own that confirms the winner."""

import dataclasses
import statistics
import time
from collections.abc import Collection, Iterator
from contextlib import closing
from typing import NamedTuple

from bench.analysis.trial import TrialResult
from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.data.work import Say
from bench.executors.local.fork_servers import ForkServers
from bench.report.console import say
from bench.sweep.control.controller import Ran, dry_run, run_plan
from bench.sweep.control.precheck import NOT_ASKED, Checker, check_command, was_asked
from bench.sweep.control.start import Setup
from bench.sweep.plan.planner import Cell, DryRun, Plan
from bench.sweep.plan.script_space import ScriptSpace
from bench.sweep.plan.search import Point, Search
from bench.sweep.plan.space import Space, without_emulated_batch_sizes
from bench.sweep.plan.studies import refuse_unused, replanned, steady, steady_notes, window_seconds
from bench.sweep.store.create import add_trial
from bench.sweep.store.datasets import Datasets
from bench.sweep.store.runs import id_of
from bench.sweep.store.sweep_folder import SweepFolder

_SEARCH_SECONDS, _CONFIRM_SECONDS = 2.0, 3.0
_FEWEST_ROUNDS = 4
# With fewer, the wider intervals of a budget would cost more than its further rounds gain.
_SPARE_ROUNDS = 2
# So large a gain shows in three rounds.
_LARGE_GAIN = 2.0
# The search's least share of the budget, even if the confirmation then overruns it.
_LEAST_SEARCHING = 0.5
# The share of the search that tries new settings. The rest tells the best few apart.
_EXPLORING = 0.8


class Tuned(NamedTuple):
    ran: Ran
    # The config that the confirming sweep tried against the start, if there was one.
    challenger: TrialConfig | None = None
    # Whether the search was stopped, which its trials may not show.
    was_stopped: bool = False


def tune(setup: Setup, deadline: float, kept: Collection[str]) -> Tuned | DryRun:
    """`deadline` is on the monotonic clock."""
    plan = dataclasses.replace(without_emulated_batch_sizes(setup.plan()), verb="tune")
    refuse_unused(plan, "tune")
    if not setup.executor.is_local or plan.settings.sweep.parallelism > 1:
        raise InputError(
            "`tune` runs many short trials in turn on this machine. Run it where you train, "
            "without hydra/launcher and sweep.parallelism."
        )
    if plan.settings.sweep.rounds < 2 and "sweep.rounds" in plan.typed_keys:
        raise InputError("One round cannot confirm a gain. Leave out sweep.rounds, or give more.")
    skip_reason = setup.executor.skip_reason
    datasets = Datasets(say)
    if reason := skip_reason(plan.cells[0].config):
        raise InputError(f"The starting point cannot run here. {reason}")
    if plan.settings.dry_run:
        return dry_run(plan, [skip_reason(cell.config) for cell in plan.cells], setup.executor)
    space: Space | ScriptSpace
    notes: list[str] = []
    if plan.cells[0].config.runs_script:
        space = ScriptSpace(plan, kept)
    else:
        notes = [] if "loader" in kept else _why_loader_stays(plan, datasets)
        if notes:
            kept = [*kept, "loader"]
        space = Space(plan, datasets.index_of(plan.cells[0].config), set(kept), skip_reason)
    plan = dataclasses.replace(plan, notes=[*steady_notes(plan), *notes, *space.notes])
    tuner = _Tuner(plan, space, datasets, deadline)
    searched = run_plan(tuner.first_plan(), setup.executor, datasets, tuner.next_trial)
    assert isinstance(searched, Ran)
    best = tuner.search.challenger(plan.design.margin)
    if not tuner.is_over or best is None:
        return Tuned(searched, was_stopped=not tuner.is_over)
    search_id = id_of(searched.sweep)
    confirmed = run_plan(tuner.confirmation(best, search_id), setup.executor, datasets)
    assert isinstance(confirmed, Ran)
    return Tuned(confirmed, tuner.cell(best).config)


def _why_loader_stays(plan: Plan, datasets: Datasets) -> list[str]:
    """Another loader may only replace one whose work it is known to do."""
    config = plan.cells[0].config
    if config.loader.option.tunable or "loader" in plan.cells[0].axes or config.dataset.is_absent:
        return []
    with closing(ForkServers()) as fork_servers:
        checker = Checker(datasets, fork_servers, was_asked(plan))
        work = checker.work_of(config)
    if work.same_work and not (config.transform.factory and config.loader.is_users):
        return []
    why = f"was not checked, since {work.reason}" if work.reason else "does other work than they do"
    remedy = f"First run: {check_command(plan)}" if work == NOT_ASKED else "See `bench check`."
    note = f"Other loaders were not tried: loader={config.loader.name} {why}. {remedy}"
    return [note, *checker.notes]


class _Tuner:
    def __init__(
        self, plan: Plan, space: Space | ScriptSpace, datasets: Datasets, deadline: float
    ) -> None:
        self._plan, self._space, self._datasets = plan, space, datasets
        self._began, self._deadline = time.monotonic(), deadline
        self.search = Search(space.axes, space.start, space.is_possible)
        self._window = min(window_seconds(plan, _SEARCH_SECONDS), _SEARCH_SECONDS)
        self._confirm_window = window_seconds(plan, _CONFIRM_SECONDS)
        self._running = space.start
        self._numbers = {space.start: 0}
        self._trials: dict[Point, list[TrialResult]] = {}
        self.is_over = False

    def cell(self, point: Point, seconds: float | None = None) -> Cell:
        cell = self._space.cell(point)
        if seconds is None:
            return cell
        config = dataclasses.replace(steady(cell.config, seconds), profile=False)
        return Cell.along(cell.axes, config)

    def _tried(self, point: Point) -> Cell:
        """The cell of a search trial, labelled by how it differs from the start."""
        cell, start = self.cell(point, self._window), self.cell(self._space.start)
        changes = [f"{k}={v}" for k, v in cell.axes.items() if start.axes.get(k) != v]
        return dataclasses.replace(cell, label=" ".join(changes) or "the start")

    def first_plan(self) -> Plan:
        plan = dataclasses.replace(self._plan, typed_keys=())
        cells = [self._tried(self._space.start)]
        return replanned(plan, cells, 1, compare=None, study="search")

    def next_trial(self, sweep: SweepFolder, say: Say) -> list[int]:
        trial = sweep.read_trial(sweep.manifest.trials - 1)
        if trial.status == "interrupted":
            return []
        if isinstance(self._space, ScriptSpace) and not self._trials and trial.script:
            self._space.learn(trial.params, trial.script.window == "epochs")
            self.search = Search(self._space.axes, self._space.start, self._space.is_possible)
            self._running, self._numbers = self._space.start, {self._space.start: 0}
        self._trials.setdefault(self._running, []).append(trial)
        metrics = trial.metrics | {"workers": trial.params.get("loader.workers", 0)}
        if trial.finished:
            metrics["samples_per_sec"] = trial.rate
        if trial.spec.config.builds_model and trial.params.get("device.kind") == "cpu":
            metrics.pop("data_wait_fraction", None)  # the loader also takes the step's cores
        self.search.note(self._running, metrics if trial.status == "finished" else None)
        while point := self._next():
            cell = self._tried(point)
            round_ = len(self._trials.get(point, ()))
            number = self._numbers.get(point, len(self._numbers))
            try:
                index = add_trial(sweep, cell, number, round_, self._datasets)
            except InputError as error:  # as when the disk has no room for a format
                say(f"Left out {cell.label}: {error}")
                self.search.note(point, None)
                continue
            except KeyboardInterrupt:  # a pending trial shows that the search did not end
                start = self._space.start
                add_trial(sweep, self._tried(start), 0, len(self._trials[start]), self._datasets)
                raise
            self._running = point
            self._numbers[point] = number
            return [index]
        self.is_over = True
        if notes := list(self._closing_notes()):
            self._plan = dataclasses.replace(self._plan, notes=[*self._plan.notes, *notes])
            notes = [*sweep.manifest.notes, *notes]
            sweep.rewrite(dataclasses.replace(sweep.manifest, notes=notes))
        return []

    def _closing_notes(self) -> Iterator[str]:
        """What the search could not see. The confirming sweep shows them too."""
        yield from (note for note in self._space.notes if note not in self._plan.notes)
        if untried := self.search.untried():
            best = self.cell(self.search.ranked()[0]).axes
            changes = (pair for point in untried for pair in self.cell(point).axes.items())
            keys = dict.fromkeys(key for key, value in changes if best.get(key) != value)
            yield (
                f"The budget ran out with settings of {', '.join(keys)} still to try. A larger "
                "--budget may find more."
            )
        if skipped := self._space.untried_across_epochs(self.search.rates):
            yield (
                f"Other values of {', '.join(skipped)} were not tried: they matter when an epoch "
                "starts, and none started within a window. Compare them without `tune`, with "
                "measure.epochs=3."
            )

    def confirmation(self, best: Point, search_id: str) -> Plan:
        pair = [self.cell(point, self._confirm_window) for point in (self._space.start, best)]
        keys = [
            k for k in pair[0].axes | pair[1].axes if pair[0].axes.get(k) != pair[1].axes.get(k)
        ]
        cells = [Cell.along({k: c.axes.get(k, "null") for k in keys}, c.config) for c in pair]
        rounds = self._fewest_rounds(best)
        # With time to spare, rounds are added until the gain is settled.
        left = self._deadline - time.monotonic()
        has_spare = left > (rounds + _SPARE_ROUNDS) * self._round_seconds(best)
        is_typed = "sweep.rounds" in self._plan.typed_keys
        budget = left if has_spare and not is_typed else None
        tracking = dataclasses.replace(self._plan.settings.tracking, clean=False)
        wide = dataclasses.replace(self._plan.settings, tracking=tracking)
        plan = dataclasses.replace(self._plan, settings=wide, search=search_id)
        say(f"Confirming {cells[1].label} against the starting point.")
        return replanned(plan, cells, rounds, compare=keys[0], study="confirm", budget_sec=budget)

    def _next(self) -> Point | None:
        if not self.search.rates[self._space.start]:
            return None
        best = self.search.ranked()[0]
        now = time.monotonic()
        end = self._deadline
        if self.search.challenger(self._plan.design.margin):  # else there is nothing to confirm
            end -= self._fewest_rounds(best) * self._round_seconds(best)
        end = max(end, self._began + _LEAST_SEARCHING * (self._deadline - self._began))
        end -= self._seconds(best)
        # However small the budget, something is tried.
        if now > end and len(self._trials) > 1:
            return self.search.next_essential()
        is_early = now < self._began + _EXPLORING * (end - self._began)
        return self.search.next(may_explore=is_early or len(self._trials) == 1)

    def _fewest_rounds(self, best: Point) -> int:
        if "sweep.rounds" in self._plan.typed_keys:
            return self._plan.settings.sweep.rounds
        is_large = self.search.mean(best) > _LARGE_GAIN * self.search.mean(self._space.start)
        return _FEWEST_ROUNDS - 1 if is_large else _FEWEST_ROUNDS

    def _seconds(self, point: Point) -> float:
        trials = self._trials[point]
        return statistics.fmean((t.ended or 0) - (t.started or 0) for t in trials)

    def _round_seconds(self, best: Point) -> float:
        """Each round imports anew what the two trials need."""
        pair = self._space.start, best
        longer = self._confirm_window - self._window
        trials = [self._trials[point][0] for point in pair]
        imports = {t.params["loader"]: t.metrics.get("setup_sec", 0.0) for t in trials}
        if trials[0].script:  # it imports anew in every trial
            imports = {}
        return sum(self._seconds(point) + longer + 1 for point in pair) + sum(imports.values())
