"""Paired turns: a round's trials are alive together, and run in short turns in random order.

All then meet the same noise. Each starts and warms up alone, and its supervisor (`worker/turns.py`)
stops it as its window opens, or lets it run through if it finds that a stop would flatter it.
Under a gate, scripts that have taken turns before do their imports and set-up at the same time.
"""

import contextlib
import itertools
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bench.core.config import TrialConfig
from bench.core.spec import TURN_SECONDS, TrialFolder, TrialSpec, TurnOffer
from bench.executors.base import Observer
from bench.host.cores import whole_cores
from bench.host.memory import available_mb
from bench.host.system import is_linux
from bench.sweep.store.sweep_folder import SweepFolder

if TYPE_CHECKING:
    from bench.executors.local.executor import LocalHandle

# With more, a cell's turns would lie too far apart to meet the same noise as its baseline's.
MOST_ALIVE = 8
_LEAST_WINDOW_SECONDS = 1.0
# Another trial is started only if this multiple of the largest so far is still available.
_SPARE_MEMORY = 2.0
# In a row. One may come from the machine's noise, or from files that were not yet in RAM.
_MOST_REFUSALS = 2

Start = Callable[[TrialFolder, TurnOffer], "LocalHandle"]


def why_no_turns(config: TrialConfig) -> str | None:
    """What is known before the trial starts. Whether it waits for anything is not."""
    does_more = config.has_callbacks or config.must_evaluate or config.profile
    reasons = {
        "turns need Linux": not is_linux(),
        "fixed work has no steps to spare for checking the turns": config.measure.fixed_work,
        "its window is under a second": config.measure.seconds < _LEAST_WINDOW_SECONDS,
        "its stage does not time a loop of steps": not config.scenario.takes_turns,
        "it runs on several devices": config.world_size > 1,
        "it has hooks, evaluations, checkpoints or a profile": does_more,
        "it empties the page cache, which cells share": config.data_source.cache == "cold",
        "its emulated storage would go on waiting during a stop": config.emulates_storage,
        "what it writes cannot be seen without script.guard": not config.script.guard,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


@dataclass
class _CellHistory:
    """What a cell's earlier trials have shown."""

    was_checked: bool = False
    # A script leaves out first steps that differ from the rest. Noise can make them differ too,
    # and its window then lies later than the other cells'. So a cell keeps to its fewest yet.
    unsettled_steps: float = math.inf
    # Known only if its latest trial took turns to its end.
    memory_mb: float = math.inf
    refusals_in_a_row: int = 0
    why_alone: str | None = None


class TurnScheduler:
    """Lasts for all the rounds of a sweep, and remembers which cells can take turns."""

    def __init__(self, sweep: SweepFolder, observer: Observer, start: Start) -> None:
        self._sweep, self._observer, self._start = sweep, observer, start
        self._cells: dict[int, _CellHistory] = defaultdict(_CellHistory)
        self._random = random.Random()

    def run(self, trials: Sequence[TrialFolder]) -> None:
        specs = (trial.read_spec() for trial in trials)
        for _, of_round in itertools.groupby(specs, key=lambda spec: spec.round):
            self._run_round(list(of_round))

    def _run_round(self, specs: list[TrialSpec]) -> None:
        """The trials that may take turns all run in the place of the first of them."""
        reasons = {spec.index: self._why_alone(spec) for spec in specs}
        together = [spec for spec in specs if not reasons[spec.index]]
        for spec in specs:
            if reason := reasons[spec.index]:
                self._run_alone(spec, reason if len(specs) > 1 else None)
            elif spec is together[0]:
                for group in _groups(together):
                    while group:
                        group = self._run_together(group)

    def _why_alone(self, spec: TrialSpec) -> str | None:
        return self._cells[spec.cell_index].why_alone or why_no_turns(spec.config)

    def _run_alone(self, spec: TrialSpec, reason: str | None) -> None:
        self._start(self._sweep.trial(spec.index), TurnOffer(why_not=reason)).wait()
        self._observer.ended(spec.index)

    def _run_together(self, specs: list[TrialSpec]) -> list[TrialSpec]:
        """Return those for which there was no room."""
        waiting, largest_mb = list(specs), 0.0
        stopped: list[tuple[TrialSpec, LocalHandle]] = []
        again: list[tuple[TrialSpec, str]] = []
        with contextlib.ExitStack() as stack:
            with_others = self._may_start_together(specs)
            started = [self._start_for_turns(spec, stack, True) for spec in specs if with_others]
            for handle in started:
                handle.wait_for_turn_end()
            while waiting:
                if stopped and not started and available_mb() <= _SPARE_MEMORY * largest_mb:
                    break
                spec = waiting.pop(0)
                if not (started or stopped or waiting):
                    self._run_alone(spec, None)
                    break
                handle = started.pop(0) if started else self._start_for_turns(spec, stack, False)
                turn = handle.take_turn(None) if with_others else handle.wait_for_turn_end()
                if turn:
                    stopped.append((spec, handle))
                    largest_mb = max(largest_mb, turn.memory_mb)
                else:
                    again += self._settle(spec, had_company=with_others or bool(stopped))
            if len(stopped) == 1:
                spec, handle = stopped[0]
                handle.run_to_end("there is no memory for another cell" if waiting else None)
                again += self._settle(spec, had_company=False)
            else:
                for spec in self._take_turns(stopped):
                    again += self._settle(spec, had_company=True)
        for spec, reason in again:
            self._run_alone(spec, reason)
        return waiting

    def _start_for_turns(
        self, spec: TrialSpec, stack: contextlib.ExitStack, with_others: bool
    ) -> "LocalHandle":
        cell = self._cells[spec.cell_index]
        offer = TurnOffer(
            is_made=True,
            wants_check=not cell.was_checked,
            most_unsettled=cell.unsettled_steps,
            starts_with_others=with_others,
        )
        handle = self._start(self._sweep.trial(spec.index), offer)
        stack.callback(handle.stop)
        return handle

    def _may_start_together(self, specs: list[TrialSpec]) -> bool:
        """That may lengthen their set-up, on which no gate of the throughput depends."""
        design = specs[0].design
        if design.threshold is None or design.metric or not 1 < len(specs) <= whole_cores():
            return False
        needed_mb = sum(self._cells[spec.cell_index].memory_mb for spec in specs)
        are_scripts = all(spec.config.runs_script for spec in specs)
        return are_scripts and available_mb() > _SPARE_MEMORY * needed_mb

    def _take_turns(self, stopped: "list[tuple[TrialSpec, LocalHandle]]") -> Iterator[TrialSpec]:
        """Yield each trial as it ends. The others are stopped meanwhile."""
        while stopped:
            for spec, handle in self._random.sample(stopped, len(stopped)):
                if len(stopped) == 1:
                    handle.run_to_end()
                elif handle.take_turn(TURN_SECONDS):
                    continue
                stopped = [pair for pair in stopped if pair[0] is not spec]
                yield spec

    def _settle(self, spec: TrialSpec, had_company: bool) -> list[tuple[TrialSpec, str]]:
        """For a trial that has ended. Return it with a reason if it must run again, alone."""
        trial, cell = self._sweep.read_trial(spec.index), self._cells[spec.cell_index]
        reason = trial.turns.reason if trial.turns else None
        is_rejected = trial.turns and trial.turns.rejected
        # It may have needed the others' memory, or a port or a lock that they held.
        may_have_clashed = trial.status == "failed" and (had_company or trial.stopped_sec > 0)
        if may_have_clashed:
            reason = "it failed while other cells were alive"
        cell.memory_mb = math.inf
        if trial.took_turns and not reason:
            cell.memory_mb = trial.metrics.get("peak_rss_mb", math.inf)
        cell.refusals_in_a_row = cell.refusals_in_a_row + 1 if reason else 0
        if reason and (may_have_clashed or cell.refusals_in_a_row >= _MOST_REFUSALS):
            cell.why_alone = reason
        if reason and (may_have_clashed or is_rejected):
            name = self._sweep.cell_name(spec)
            self._observer.say(f"{name} will run again alone, since {reason}.")
            return [(spec, reason)]
        if trial.turns and trial.turns.unbroken_ratio is not None:
            cell.was_checked = True
        if trial.took_turns and trial.window and trial.window.unsettled_steps is not None:
            cell.unsettled_steps = min(cell.unsettled_steps, trial.window.unsettled_steps)
        self._observer.ended(spec.index)
        return []


def _groups(specs: list[TrialSpec]) -> Iterator[list[TrialSpec]]:
    """If they are too many to be alive at once, those that are compared stay together."""
    if len(specs) <= MOST_ALIVE:
        yield specs
        return
    compared: dict[frozenset[tuple[str, str]], list[TrialSpec]] = {}
    for spec in specs:
        others = (pair for pair in spec.axes.items() if pair[0] != spec.design.compare)
        compared.setdefault(frozenset(others), []).append(spec)
    for group in compared.values():
        count = math.ceil(len(group) / MOST_ALIVE)
        yield from (group[first::count] for first in range(count))
