"""Whether each cell's loader does the recipe's work, and whether its rounds gave the same bits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from bench.analysis.sweep import CellResult
from bench.analysis.trial import TrialResult
from bench.core.settings import from_dict


@dataclass(frozen=True)
class Work:
    # None if it was not checked, and then `reason` says why.
    same_work: bool | None = None
    differences: list[dict[str, Any]] = field(default_factory=list)
    reason: str | None = None
    # What the check could not look at.
    left_out: list[str] = field(default_factory=list)
    samples: int | None = None
    pixel_error: float | None = None

    @property
    def word(self) -> str:
        return {True: "same", False: "different", None: "not checked"}[self.same_work]


def checked_by(trial: TrialResult) -> Work:
    """Of a trial with `stage=check`."""
    if trial.finished:
        return from_dict(Work, trial.check.content()) if trial.check else Work()
    reasons = {"skipped": trial.reason, "failed": f"it failed on the probe images: {trial.reason}"}
    return Work(reason=str(reasons.get(trial.status, "its check has not run")).rstrip("."))


def work_of(cell: CellResult) -> Work | None:
    """None where no check was due."""
    if not cell.spec.config.scenario.is_timed:
        found = map(checked_by, cell.trials)
        return min(found, key=lambda work: (False, True, None).index(work.same_work))
    return from_dict(Work, cell.spec.check) if cell.spec.check and cell.finished else None


def is_unfair(cell: CellResult) -> bool:
    """Whether it or its baseline is known to do other work."""
    works = (work_of(each) for each in (cell, cell.baseline) if each)
    return any(work and work.same_work is False for work in works)


def same_work(cell: CellResult) -> bool | None:
    return work.same_work if (work := work_of(cell)) else None


@dataclass(frozen=True)
class Repeat:
    identical: bool
    # None if the batches could not be compared.
    cause: Literal["data", "initial weights", "arithmetic"] | None = None
    # The window's steps, from 1, among which the first difference showed. None if in none.
    first_step: int | None = None
    last_step: int | None = None


def repeatability(trials: Sequence[TrialResult]) -> Repeat | None:
    """None unless several finished trials trained for fixed work, with no seed varied."""
    trials = [t for t in trials if t.digest and t.spec.config.measure.fixed_work]
    if len(trials) < 2 or trials[0].spec.config.vary_seed:
        return None
    if len({trial.digest for trial in trials}) == 1:
        return Repeat(identical=True)
    traces = [trial.trace for trial in trials if trial.trace]
    if len(traces) < len(trials):
        return Repeat(identical=False)
    same_start = len({trace.first_digest for trace in traces}) == 1
    done = 0
    data_is_known = True
    for points in zip(*(trace.points for trace in traces), strict=False):
        steps, data, losses = map(set, zip(*points, strict=True))
        data_is_known = None not in data
        if data_is_known and len(data) > 1:
            return Repeat(False, "data", done + 1, min(steps))
        if not same_start:
            return Repeat(False, "initial weights", 1, 1)
        if len(losses) > 1:
            return Repeat(False, "arithmetic" if data_is_known else None, done + 1, min(steps))
        done = min(steps)
    if len({len(trace.points) for trace in traces}) > 1:
        return Repeat(False, "data", done + 1, done + 1)
    return Repeat(False, "arithmetic" if data_is_known else None)
