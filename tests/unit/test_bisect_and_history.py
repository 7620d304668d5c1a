"""What `bisect` and `history` conclude from made-up trials, whose truth is known."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from bench.analysis.history import Measured, gather, mark_steps
from bench.analysis.sweep import reduce_sweep
from bench.analysis.trial import TrialResult
from bench.core.config import TrialConfig
from bench.sweep.control.bisect import Bisection, Step, _search
from support import make_spec


def sweep_of(speeds, rng, threshold=None, host="a", batch_size=32, rounds=6):
    """`speeds` is by commit. One that is None crashes."""
    trials = []
    for cell, (commit, speed) in enumerate(speeds.items()):
        for round_ in range(rounds):
            spec = make_spec({"code.rev": commit}, cell, round_, TrialConfig(batch_size=batch_size))
            trial = TrialResult(replace(spec, design=replace(spec.design, threshold=threshold)), {})
            trial.status = "finished" if speed else "failed"
            trial.metrics = {"samples_per_sec": speed * rng.gauss(1, 0.003)} if speed else {}
            trial.environment = {"host": host, "cpu": "a CPU", "usable_cores": 2}
            trial.environment["git"] = {"commit": commit, "dirty": False}
            trials.append(trial)
    return reduce_sweep(trials)


class Sweeps:
    def __init__(self, speeds):
        self.speeds, self.rng = speeds, random.Random(1)

    def compare(self, baseline, commit, loss):
        speeds = {name: self.speeds[int(name)] for name in (baseline, commit)}
        result = sweep_of(speeds, self.rng, 0.03 if loss is None else loss)
        return Step(baseline, commit, None, result.cells[1])


@pytest.mark.parametrize(
    ("speeds", "outcome", "candidates"),
    [
        ([100] * 20 + [90] * 12, "found", ["20"]),
        ([100] + [90] * 31, "found", ["1"]),
        ([100] * 31 + [90], "found", ["31"]),
        ([100, 90], "found", ["1"]),
        ([100] * 14 + [None] * 4 + [100] * 3 + [90] * 11, "found", ["21"]),
        ([100] * 5 + [None] * 2 + [90] * 5, "among_skipped", ["5", "6", "7"]),
        ([100 - 0.5 * number for number in range(32)], "gradual", None),
        ([100] * 32, "no_difference", []),
        ([100] * 5 + [120], "no_difference", []),
        ([None, 100, 90], "unsure", []),
        ([100, 90, None], "unsure", []),
    ],
)
def test_bisect(speeds, outcome, candidates):
    found = _search(Bisection(Path(), list(map(str, range(len(speeds))))), Sweeps(speeds))
    assert found.outcome == outcome
    assert candidates is None or found.candidates == candidates
    assert found.first_slow == (candidates[0] if outcome == "found" else None)


def steps_in(speeds, rng, noise, side=None):
    """Each commit has a sweep of its own, and the machine differs by `noise` between those."""
    results = (sweep_of({f"c{n}": s * rng.gauss(1, noise)}, rng, rounds=3) for n, s in speeds)
    sweeps = [Measured(str(n), n, result) for n, result in enumerate(results)]
    (series,) = gather(sweeps, "samples_per_sec", with_host=True)
    line = [f"c{number}" for number in range(len(speeds))]
    ancestors = {commit: set(line[:place]) - {side} for place, commit in enumerate(line)}
    mark_steps(series, ancestors, 0.03)
    return [point.commit for point in series.points if point.change and point.change.is_step]


def test_history_marks_a_step_in_the_order_of_commits_and_not_the_noise_between_sweeps():
    rng = random.Random(1)
    speeds = [(number, 100 if number < 7 else 80) for number in range(12)]
    assert steps_in(rng.sample(speeds, 12), rng, 0.01) == ["c7"]
    steady = [(number, 100) for number in range(12)]
    assert sum(bool(steps_in(steady, rng, 0.05)) for _ in range(40)) <= 2


def test_a_commit_is_not_compared_with_a_branch_that_was_never_merged():
    speeds = [(number, 25 if number == 3 else 100) for number in range(6)]
    assert steps_in(speeds, random.Random(1), 0.002, side="c3") == ["c3"]


def test_history_keeps_machines_and_configs_apart():
    rng = random.Random(1)
    kinds = [{}, {}, {"host": "b"}, {"batch_size": 64}]
    sweeps = [Measured(str(n), n, sweep_of({f"c{n}": 9}, rng, **k)) for n, k in enumerate(kinds)]
    for with_host, lengths in ((True, [1, 1, 2]), (False, [1, 3])):
        assert [
            len(each.points) for each in gather(sweeps, "samples_per_sec", with_host)
        ] == lengths
