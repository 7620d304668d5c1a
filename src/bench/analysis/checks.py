"""Whether each cell's loader does the recipe's work."""

from dataclasses import dataclass, field
from typing import Any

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
    if trial.status == "finished":
        return from_dict(Work, trial.check)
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
