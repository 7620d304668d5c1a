"""What it would take to settle a sweep's open comparisons, and how its cells took turns."""

import math
import statistics
from collections.abc import Iterator

from bench.analysis.sweep import CellResult, Comparison, SweepResult
from bench.core.spec import why_no_budget
from bench.report.numbers import some

# If a comparison needs more, quieting the machine is the better remedy.
_MOST_ROUNDS = 100
# A journal does not hold the start of its trial's process, nor its upload.
_SECONDS_BETWEEN_TRIALS = 1.0


def is_open(found: Comparison) -> bool:
    """Whether more rounds are the remedy."""
    return found.verdict == "inconclusive" and not found.step_is_limit and not found.gate


def can_have_budget(result: SweepResult) -> bool:
    return not why_no_budget([cell.spec.config for cell in result.cells], result.design.order)


def rounds_to_settle(result: SweepResult) -> int | None:
    """The smallest total of rounds that would probably give one more verdict."""
    needed = (comparison.rounds_if_resumed for comparison in result.comparisons)
    return min((rounds for rounds in needed if rounds and rounds <= _MOST_ROUNDS), default=None)


def minutes_to_settle(result: SweepResult) -> int | None:
    """The further budget that would probably settle all that the machine's noise allows."""
    seconds: dict[str, float] = {}
    for cell in result.cells:
        if cell.comparison and cell.baseline and (rounds := _more_rounds(cell.comparison)):
            for each in (cell, cell.baseline):
                seconds[each.name] = max(seconds.get(each.name, 0), rounds * _trial_seconds(each))
    return math.ceil(sum(seconds.values()) / 60) or None


def next_measurement(result: SweepResult) -> Iterator[str]:
    """For the answer: what would settle the comparisons that are open."""
    if any(not found.verdict and not found.withheld for found in result.comparisons):
        yield "Measure at least three rounds."
    elif can_have_budget(result) and (minutes := minutes_to_settle(result)):
        yield f"Measure for about {minutes} min more."
    elif rounds := rounds_to_settle(result):
        yield f"Measure about {rounds} rounds in all."
    elif any(map(is_open, result.comparisons)):
        yield "The machine is too noisy to settle it: use a quieter one, or raise sweep.margin."


def advice(result: SweepResult) -> Iterator[str]:
    """The same for each open comparison, by name."""
    within_reach: list[str] = []
    noisy: list[str] = []
    for cell in result.cells:
        if cell.comparison and is_open(cell.comparison):
            (within_reach if _more_rounds(cell.comparison) else noisy).append(str(cell.short_name))
    if within_reach and can_have_budget(result):
        minutes = minutes_to_settle(result)
        which = some(within_reach) if noisy else "what is open"
        yield f"About {minutes} min more would probably settle {which}."
    elif within_reach and (rounds := rounds_to_settle(result)):
        first = "it" if len(within_reach) == 1 else "the first of them"
        remedy = f"About {rounds} rounds in all would settle {first}."
        yield f"Still open: {some(within_reach)}. {remedy}"
    if noisy:
        yield (
            f"The machine is too noisy to tell {some(noisy)} from the baseline, even in "
            f"{_MOST_ROUNDS} rounds. Measure on a quieter one, or raise sweep.margin."
        )


def why_unbroken(result: SweepResult) -> Iterator[str]:
    if not result.comparisons:
        return
    by_reason: dict[str, list[str]] = {}
    for cell in result.cells:
        reasons = [t.turns.reason for t in cell.finished if t.turns and t.turns.reason]
        if len(reasons) > len(cell.finished) / 2:
            by_reason.setdefault(statistics.mode(reasons), []).append(str(cell.short_name))
    for reason, names in by_reason.items():
        subject = names[0] if len(names) == 1 else f"Each of {some(names)}"
        if len(names) == sum(bool(cell.finished) for cell in result.cells):
            subject = "Each cell"
        yield f"{subject} ran without taking turns, since {reason}."


def _more_rounds(found: Comparison) -> int | None:
    needed = found.rounds_with_budget
    return needed - found.rounds if needed and needed <= _MOST_ROUNDS and is_open(found) else None


def _trial_seconds(cell: CellResult) -> float:
    return statistics.fmean(trial.own_sec for trial in cell.finished) + _SECONDS_BETWEEN_TRIALS
