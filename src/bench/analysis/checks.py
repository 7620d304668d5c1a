"""Whether each cell's loader does the same work as others, and its rounds gave the same bits."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from bench.analysis.profiles import compare_profiles
from bench.analysis.sweep import CellResult
from bench.analysis.trial import TrialResult
from bench.core.config import TrialConfig
from bench.core.settings import from_dict

# The differences that are faults, and that no baseline excuses.
_FAULTS = {
    *("repeated_samples", "dropped_samples", "labels", "not_shuffled", "same_order"),
    *("shared_seed", "same_draws"),
}
_ONLY_BASELINE = "Its baseline does the recipe's work."
# Of the distance that a full shuffle gives.
_FULL_SHUFFLE, _NOTABLY_LESS = 0.8, 0.5


@dataclass(frozen=True)
class Work:
    # Whether it does the recipe's work, or else that of the cell that it is compared with. None if
    # it was not checked, and then `reason` says why.
    same_work: bool | None = None
    # From the recipe. With transform.factory, only in its samples, labels and order.
    differences: list[dict[str, Any]] = field(default_factory=list)
    reason: str | None = None
    # What the check could not look at.
    left_out: list[str] = field(default_factory=list)
    samples: int | None = None
    pixel_error: float | None = None
    profile: dict[str, Any] | None = None
    # `distance`: how far apart, on average, two samples come that are stored side by side. `full`:
    # that of a full shuffle of the probes. `is_whole`: whether those are as many as the dataset's.
    shuffle: dict[str, Any] | None = None
    # None if it has no baseline, or either was not checked.
    same_as_baseline: bool | None = None
    from_baseline: list[str] = field(default_factory=list)

    @property
    def word(self) -> str:
        is_same = self.same_work and self.same_as_baseline is not False
        return {True: "same", False: "different", None: "not checked"}[is_same]

    @property
    def faults(self) -> list[dict[str, Any]]:
        return [each for each in self.differences if each["code"] in _FAULTS]

    @property
    def shuffles_in_part(self) -> bool:
        return bool(
            self.shuffle and self.shuffle["distance"] < _FULL_SHUFFLE * self.shuffle["full"]
        )


def checked_by(trial: TrialResult) -> Work:
    """Of a trial with `stage=check`."""
    if trial.finished:
        return from_dict(Work, trial.check.content()) if trial.check else Work()
    reasons = {"skipped": trial.reason, "failed": f"it failed on the probe images: {trial.reason}"}
    return Work(reason=str(reasons.get(trial.status, "its check has not run")).rstrip("."))


def _alone(cell: CellResult) -> Work | None:
    if not cell.spec.config.scenario.is_timed:
        found = map(checked_by, cell.trials)
        return min(found, key=lambda work: (False, True, None).index(work.same_work))
    return from_dict(Work, cell.spec.check) if cell.spec.check and cell.finished else None


def work_of(cell: CellResult) -> Work | None:
    """None where no check was due."""
    if (work := _alone(cell)) is None:
        return None
    found = _between(cell.work_baseline, cell) if cell.work_baseline else None
    config = cell.spec.config
    pairs = [(cell, other) for other in cell.work_followers]
    pairs += [(cell.work_baseline, cell)] if cell.work_baseline else []
    # A loader is excused by another that does the same, and not by itself.
    has_match = any(_loader(a) != _loader(b) and _between(a, b) == [] for a, b in pairs)
    is_same, reason = True if has_match and not work.faults else work.same_work, work.reason
    if config.transform.factory and found:  # there is no recipe for it to follow
        is_same = False
    elif is_same and not has_match and config.transform.factory and config.loader.is_users:
        is_same, reason = None, "no other loader shows that it calls context.transform"
    return replace(
        work,
        same_work=is_same,
        reason=reason,
        same_as_baseline=None if found is None else not found,
        from_baseline=found or [],
    )


def _loader(cell: CellResult) -> tuple[str, str | None]:
    return cell.spec.config.loader.name, cell.spec.config.loader.factory


def _between(baseline: CellResult, cell: CellResult) -> list[str] | None:
    """How the cell's work differs from the baseline's. None if that is not known, or is meant."""
    first, second = _alone(baseline), _alone(cell)
    if not (first and second and first.profile and second.profile):
        return None
    if _asked_work(baseline.spec.config) != _asked_work(cell.spec.config):
        return None
    if not cell.spec.config.transform.factory and (first.same_work or second.same_work):
        if first.same_work == second.same_work:
            return []
        return (
            ["It does the recipe's work, and its baseline does not."]
            if second.same_work
            else [_ONLY_BASELINE]
        )
    found = list(compare_profiles(first.profile, second.profile))
    if {each["code"] for each in first.faults} != {each["code"] for each in second.faults}:
        found.append("It has other faults in its samples, order or seeds than the baseline.")
    return found


def _asked_work(config: TrialConfig) -> tuple[object, ...]:
    is_inference = config.task == "infer"
    return config.transform, config.aug_load, config.image_size, config.dataset.recipe, is_inference


def is_unfair(cell: CellResult) -> bool:
    """Whether it is known to do other work than its baseline."""
    works = [work for each in (cell, cell.baseline) if each and (work := work_of(each))]
    found = _between(cell.baseline, cell) if cell.baseline else None
    if found is None:
        return any(work.same_work is False for work in works)
    return bool(found) or any(work.faults for work in works)


def shuffles_less(cell: CellResult) -> bool:
    """Than its baseline."""
    work, other = work_of(cell), cell.baseline and work_of(cell.baseline)
    if not (work and work.shuffle and other and other.shuffle):
        return False
    return bool(work.shuffle["distance"] < _NOTABLY_LESS * other.shuffle["distance"])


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
