"""`sweep.budget`: adds a round at a time, until every comparison is settled or time is up."""

import dataclasses
import math
import time

from bench.analysis.sweep import CellResult, SweepResult, reduce_sweep
from bench.analysis.trial import TrialResult
from bench.core.config import MeasureConfig
from bench.core.spec import Design, TrialSpec
from bench.data.work import Say
from bench.report.numbers import duration, ratio_and_interval, some
from bench.sweep.plan.grid import MOST_TRIALS
from bench.sweep.store.create import append_rounds
from bench.sweep.store.sweep_folder import SweepFolder

# benchmarks/budget_rules.py has the simulation behind this.
_SHORTEST_WINDOW_SECONDS = 2.0
# The batches that workers have half made at a window's edges move it by about 1% then.
_FEWEST_STEPS = 50
# Of the time that a trial adds to a round beside its window. A shorter one would mostly add noise.
_SHARE_OF_START = 0.5
_MOST_FAILURES = 2


class Budget:
    def __init__(self, design: Design, seconds: float, fewest_rounds: int) -> None:
        """`design` is for the new trials. The `seconds` count from now."""
        self._design, self._seconds, self._fewest_rounds = design, seconds, fewest_rounds
        self._began = self._round_began = time.monotonic()
        self._trials: list[TrialResult] = []
        # The last round's time over that of its trials: uploads add to it, and trials may overlap.
        self._overhead = 1.0
        # Whether a gate's last round is still to come. It runs even if only half of it fits.
        self._owes_last_round = False

    def next_round(self, sweep: SweepFolder, say: Say) -> list[int]:
        """Return the indices of the trials that it has added."""
        added = list(map(sweep.read_trial, sweep.indices[len(self._trials) :]))
        now = time.monotonic()
        round_sec = now - self._round_began
        if self._trials and (own := sum(trial.own_sec for trial in added)):
            self._overhead = round_sec / own
        in_windows = sum(trial.metrics.get("window_sec", 0.0) for trial in added)
        start_sec = (round_sec - in_windows) / max(1, len(added))
        self._trials += added
        self._round_began, spent = now, now - self._began
        result = reduce_sweep(self._trials)
        if result.status == "interrupted":
            return []
        if result.rounds > 2 and (line := _intervals(result)):
            say(f"After {result.rounds} rounds and {duration(spent)}: {line}")
        if result.gate and _gate_is_over(result, self._fewest_rounds):
            return []
        if result.rounds < self._fewest_rounds:
            cells = list(filter(_can_run, result.cells))
        else:
            cells = _open_cells(result)
        if not cells or len(self._trials) + len(cells) > MOST_TRIALS:
            return []
        specs = _next_specs(sweep, cells, start_sec)
        needed = self._overhead * sum(map(_seconds_for, cells, specs))
        design, left = self._design, self._seconds - spent
        latest = self._trials[-1].spec.design
        has_ended = latest.ends_budget and latest.budget_sec == design.budget_sec
        least = needed / 2 if self._owes_last_round else needed
        if has_ended or left < least:
            say(f"The budget of {duration(self._seconds)} has no room for another round.")
            return []
        if result.gate:
            # The last round's interval is narrower, so it is chosen before its result is known.
            design = dataclasses.replace(design, ends_budget=2 * needed > left)
            self._owes_last_round = not design.ends_budget
        return append_rounds(sweep, specs, range(result.rounds, result.rounds + 1), design)


def _gate_is_over(result: SweepResult, fewest_rounds: int) -> bool:
    """One cell that fails is enough. A crash needs no further rounds."""
    has_crash = any(cell.gate == "failed" and not cell.comparison for cell in result.cells)
    if has_crash or not result.comparisons:
        return True
    return result.gate == "failed" and result.rounds >= fewest_rounds


def _can_run(cell: CellResult) -> bool:
    failures = sum(trial.status == "failed" for trial in cell.trials)
    return bool(cell.finished) and failures < _MOST_FAILURES


def _open_cells(result: SweepResult) -> list[CellResult]:
    """Those of the comparisons that more rounds could settle."""
    found: dict[int, CellResult] = {}
    for cell in result.cells:
        if cell.comparison and cell.baseline and not cell.comparison.is_settled:
            pair = cell.baseline, cell
            if all(map(_can_run, pair)):
                found |= {each.spec.cell_index: each for each in pair}
    return [found[number] for number in sorted(found)]


def _next_specs(sweep: SweepFolder, cells: list[CellResult], start_sec: float) -> list[TrialSpec]:
    specs = [sweep.trial(cell.spec.index).read_spec() for cell in cells]
    is_typed = any("measure.seconds=" in word for word in sweep.manifest.arguments)
    seconds = max(round(_SHARE_OF_START * start_sec, 1), *map(_window_needed, cells))
    if not is_typed and seconds < MeasureConfig.seconds:
        for spec in specs:
            length = spec.config.measure
            spec.config.measure = dataclasses.replace(
                length, seconds=seconds, max_seconds=length.most_seconds
            )
    return specs


def _window_needed(cell: CellResult) -> float:
    """More rounds of short windows settle a comparison sooner than fewer of long ones. A window
    is shortened only once one of full length has shown that nothing would be missed."""
    full = [t for t in cell.finished if t.spec.config.measure.seconds == MeasureConfig.seconds]
    if not full or full[0] is not cell.finished[0] or not full[-1].took_turns:
        return math.inf
    if not (window := full[-1].window) or window.rare_stall_sec or window.cycle_steps:
        return math.inf
    step_sec = max(trial.metrics["window_sec"] / trial.metrics["steps"] for trial in cell.finished)
    return round(max(_SHORTEST_WINDOW_SECONDS, _FEWEST_STEPS * step_sec), 1)


def _seconds_for(cell: CellResult, spec: TrialSpec) -> float:
    last = cell.finished[-1]
    return last.own_sec + spec.config.measure.seconds - last.spec.config.measure.seconds


def _intervals(result: SweepResult) -> str:
    """Of the comparisons that the last round added to."""
    parts = []
    for cell in result.cells:
        found = cell.comparison
        if found and found.verdict and cell.trials[-1].spec.round == result.rounds - 1:
            verdict = (found.gate or found.verdict) if found.is_settled else "open"
            parts.append(f"{cell.short_name} {ratio_and_interval(found)}, {verdict}")
    return some(parts)
