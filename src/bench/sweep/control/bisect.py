"""`bisect`: finds the commit that brought a loss, by sweeps of two commits each.

It stores nothing of its own. Run again, it goes through the same steps, and takes the result of
each from the sweeps that it has left.
"""

import contextlib
import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from bench.analysis.sweep import CellResult, Comparison
from bench.core.errors import HaltedError, InputError
from bench.core.metrics import THROUGHPUT, more_is_better
from bench.data.cache import hash_of
from bench.host.git import (
    SHORT_COMMIT,
    GitError,
    commit_named,
    git,
    how_to_fetch,
    is_shallow,
    repository_around,
)
from bench.report.change import change_sentences
from bench.report.console import say
from bench.sweep.control.resume import resume
from bench.sweep.control.start import Setup, start
from bench.sweep.plan.input.explain import explained
from bench.sweep.plan.input.overrides import key_of, literal
from bench.sweep.plan.planner import DryRun, without_credentials
from bench.sweep.plan.revisions import WORKING_TREE
from bench.sweep.store.lookup import all_sweeps
from bench.sweep.store.sweep_folder import SweepFolder

Outcome = Literal["found", "among_skipped", "gradual", "no_difference", "unsure"]
_DEFAULT_BUDGET = "5m"
# Of the whole loss: how much one commit must cost to be named.
_LEAST_SHARE = 1 / 3


@dataclass(frozen=True)
class Step:
    """One commit against an earlier one."""

    baseline: str
    commit: str
    # None if the commit's environment could not be built.
    sweep: SweepFolder | None
    cell: CellResult | None

    @property
    def comparison(self) -> Comparison | None:
        """None if either did not run, or if they cannot be compared."""
        found = self.cell.comparison if self.cell else None
        has_failed = self.cell and any(trial.status == "failed" for trial in self.cell.trials)
        return None if not found or has_failed or (found.withheld and not found.low) else found

    @property
    def gate(self) -> str:
        return str(self.cell.gate) if self.cell and self.comparison else "skipped"

    def loss(self, ratio: float | None = None) -> float:
        """The logarithm of how much worse it is."""
        assert self.cell and self.comparison
        change = math.log(ratio or self.comparison.ratio)
        return -change if more_is_better(self.cell.metric) else change

    def loss_bounds(self) -> list[float]:
        assert self.comparison
        return sorted(map(self.loss, (self.comparison.low, self.comparison.high)))


@dataclass
class Bisection:
    repository: Path
    # From the good one to the bad one.
    commits: list[str]
    # The two ends first, and the confirmation last.
    steps: list[Step] = field(default_factory=list)
    outcome: Outcome = "unsure"
    # Where the search ended: one commit, or several if some could not be run.
    candidates: list[str] = field(default_factory=list)
    confirmation: Step | None = None

    @property
    def first_slow(self) -> str | None:
        return self.candidates[0] if self.outcome == "found" else None


def bisect(good: str, bad: str, overrides: Sequence[str], config_dirs: Sequence[str]) -> Bisection:
    repository = repository_around(Path.cwd())
    commits = _commits_between(repository, good, bad)
    sweeps = _Sweeps(commits, overrides, config_dirs)
    found = _search(Bisection(repository, commits), sweeps)
    if sweeps.has_measured:
        return found
    say("That was an earlier bisection, which had come to its end. Starting a new one.")
    sweeps.start_afresh()
    return _search(Bisection(repository, commits), sweeps)


def _commits_between(repository: Path, good: str, bad: str) -> list[str]:
    """A merged branch counts as one step."""
    if bad == WORKING_TREE:
        raise InputError(f"`bisect` takes commits. Use HEAD, or sweep code.rev=HEAD,{bad}.")
    first, last = commit_named(repository, good), commit_named(repository, bad)
    if first == last:
        raise InputError(f"{good} and {bad} are one commit. Give a fast one and a later, slow one.")
    try:
        git(repository, "merge-base", "--is-ancestor", first, last)
    except GitError:
        remedy = f" {how_to_fetch(repository)}" if is_shallow(repository) else ""
        raise InputError(
            f"{good} is not an ancestor of {bad}. Give the older commit first, or start from "
            f"their `git merge-base`.{remedy}"
        ) from None
    span = f"{first}..{last}"
    after_good = set(git(repository, "rev-list", "--ancestry-path", span).split())
    line = git(repository, "rev-list", "--first-parent", "--reverse", span).split()
    return [first, *(commit for commit in line if commit in after_good)]


def _search(found: Bisection, sweeps: "_Sweeps") -> Bisection:
    commits = found.commits
    ends = sweeps.compare(commits[0], commits[-1], None)
    found.steps.append(ends)
    if ends.gate != "failed":
        found.outcome = "no_difference" if ends.gate == "passed" else "unsure"
        return found
    whole = ends.loss()
    # By place in `commits`, the loss since the first.
    losses = {0: 0.0, len(commits) - 1: whole}
    skipped: set[int] = set()
    fast, slow = 0, len(commits) - 1
    while left := [place for place in range(fast + 1, slow) if place not in skipped]:
        place = min(left, key=lambda place: abs(2 * place - fast - slow))
        step = sweeps.compare(commits[0], commits[place], whole / 2)
        found.steps.append(step)
        if step.gate == "skipped":
            skipped.add(place)
            continue
        losses[place] = step.loss()
        fast, slow = (fast, place) if step.loss() > whole / 2 else (place, slow)
    found.candidates = commits[fast + 1 : slow + 1]
    last = found.confirmation = sweeps.compare(commits[fast], commits[slow], _LEAST_SHARE * whole)
    found.steps.append(last)
    if last.gate == "failed":
        found.outcome = "among_skipped" if len(found.candidates) > 1 else "found"
    # If the search saw a jump that the confirmation does not, one of them was misled.
    elif last.gate == "passed" and losses[slow] - losses[fast] < whole / 2:
        found.outcome = "gradual"
    return found


class _Sweeps:
    """Runs each comparison, unless an earlier run of the same command has."""

    def __init__(
        self, commits: list[str], overrides: Sequence[str], config_dirs: Sequence[str]
    ) -> None:
        typed = list(map(key_of, overrides))
        if refused := [key for key in typed if key in ("code.rev", "code.commit", "dry_run")]:
            raise InputError(f"`bisect` chooses and runs its own commits. Leave out {refused[0]}.")
        self._config_dirs = config_dirs
        with explained():
            ends = f"code.rev={literal(commits[0])},{literal(commits[-1])}"
            plan = Setup.of([ends, *overrides], config_dirs).plan()
        if len(plan.cells) > 2:
            raise InputError("`bisect` follows one configuration. Give each key one value.")
        given = plan.settings.sweep
        self._least = given.fail_if_slower or f"{100 * given.margin:g}%"
        self._wants_more = more_is_better(plan.design.metric or THROUGHPUT)
        self._arguments = [word for word in overrides if key_of(word) != "sweep.fail_if_slower"]
        if not {"sweep.budget", "sweep.rounds"} & set(typed):
            self._arguments.append(f"sweep.budget={given.budget or _DEFAULT_BUDGET}")
        self._key = hash_of(Path.cwd(), commits, sorted(without_credentials(overrides, plan.cells)))
        self._stored: list[SweepFolder] = []
        for sweep in all_sweeps():
            with contextlib.suppress(InputError):
                if (sweep.manifest.bisection or "").startswith(self._key):
                    self._stored.append(sweep)
        self.has_measured = False
        if self._stored:
            self._name = self._stored[0].manifest.bisection
            self._stored = [s for s in self._stored if s.manifest.bisection == self._name]
        else:
            self.start_afresh()

    def start_afresh(self) -> None:
        self._name, self._stored = f"{self._key}-{uuid.uuid4().hex[:8]}", []

    def compare(self, baseline: str, commit: str, loss: float | None) -> Step:
        """Until it is known whether the commit has more than that loss, or else the least one."""
        say(f"Comparing {commit[:SHORT_COMMIT]} with {baseline[:SHORT_COMMIT]}.")
        if (sweep := self._resumed(baseline, commit)) is None:
            try:
                sweep = self._run(baseline, commit, loss)
            except InputError as error:
                if loss is None:
                    raise
                say(f"Skipping {commit[:SHORT_COMMIT]}. {error}")
                return Step(baseline, commit, None, None)
        result = sweep.read()
        if result.status == "interrupted" or sweep.stop_file.exists():
            raise KeyboardInterrupt
        say(" ".join(change_sentences(result)[1:2]))
        return Step(baseline, commit, sweep, result.cells[1])

    def _resumed(self, baseline: str, commit: str) -> SweepFolder | None:
        """The oldest that fits and has not been used. Two commits may be compared twice."""
        for sweep in reversed(self._stored):
            if [spec.config.code.commit for spec in sweep.cell_specs()] == [baseline, commit]:
                is_last = sweep == self._stored[0]
                self._stored.remove(sweep)
                was_cut_short = sweep.unfinished() or sweep.stop_file.exists()
                if is_last and (was_cut_short or sweep.read().gate == "unsure"):
                    self.has_measured |= bool(was_cut_short)
                    before = sweep.manifest.trials
                    sweep = _unless_halted(*resume(sweep))
                    self.has_measured |= sweep.manifest.trials > before
                return sweep
        return None

    def _run(self, baseline: str, commit: str, loss: float | None) -> SweepFolder:
        limit = self._least
        if loss is not None:
            share = -math.expm1(-loss) if self._wants_more else math.expm1(loss)
            limit = f"{100 * min(share, 0.99):.3f}%"
        shorten = partial(git, Path.cwd(), "rev-parse", f"--short={SHORT_COMMIT}")
        short = map(shorten, (baseline, commit))
        revisions = f"code.rev={','.join(map(literal, short))}"
        words = [revisions, f"sweep.fail_if_slower={limit}", *self._arguments]
        ran = start(words, self._config_dirs, lambda plan: replace(plan, bisection=self._name))
        assert not isinstance(ran, DryRun)
        self.has_measured = True
        return _unless_halted(*ran)


def _unless_halted(sweep: SweepFolder, halt: str | None) -> SweepFolder:
    if halt:
        raise HaltedError(halt)
    return sweep
