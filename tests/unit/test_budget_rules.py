"""Which cells a budget measures again, what an open result advises, and the clock of turns."""

import dataclasses
import math
import random
import time
from unittest.mock import patch

import pytest

from bench.analysis.statistics import for_every_round, for_gate, interval, paired
from bench.analysis.sweep import reduce_sweep
from bench.analysis.trial import Caveat
from bench.core.errors import InputError
from bench.core.events import End, Metrics, Turns
from bench.core.journal import JournalWriter
from bench.host.memory import available_mb
from bench.measure.turn_clock import TurnClock
from bench.report.settling import advice, minutes_to_settle
from bench.sweep.control.budget import Budget
from bench.sweep.plan.studies import diagnosis_plan
from bench.sweep.store.create import next_design
from made_up import result_of, sweep_in
from support import planned


def test_only_open_comparisons_get_another_round(tmp_path):
    # The eighth cell is as fast as the first, and the others are two to seven times as fast.
    sweep = sweep_in(tmp_path, list("abcdefgh"))
    design = dataclasses.replace(sweep.trial(0).read_spec().design, budget_sec=3600)
    said = []
    added = Budget(design, 3600, 3).next_round(sweep, said.append)
    specs = [sweep.trial(index).read_spec() for index in added]
    assert sorted((spec.cell, spec.round) for spec in specs) == [("label=a", 3), ("label=h", 3)]
    assert specs[0].design.budget_sec == 3600 and sweep.manifest.trials == 26
    assert "After 3 rounds" in said[0]


def test_a_cell_that_cannot_run_is_not_tried_again(tmp_path):
    sweep = sweep_in(tmp_path, ["a", "b", "failed", "skipped"], rounds=1)
    added = Budget(sweep.trial(0).read_spec().design, 3600, 3).next_round(sweep, print)
    assert {sweep.trial(index).read_spec().cell for index in added} == {"label=a", "label=b"}


@pytest.mark.parametrize(
    ("code", "rounds", "is_settled"),
    [("drift", 3, False), ("drift", 6, True), ("one_seed", 3, True)],
)
def test_a_drift_that_may_be_chance_does_not_end_a_comparison(code, rounds, is_settled):
    (found,) = result_of({"a": [100] * rounds, "b": [90] * rounds}).comparisons
    withheld = dataclasses.replace(found, verdict=None, withheld=Caveat(code, ""))
    assert withheld.is_settled == is_settled


def test_looking_after_every_round_gives_few_false_verdicts():
    rng = random.Random(0)

    def is_ever_called(factor):
        rates = [math.exp(rng.gauss(0, 0.1)) for _ in range(15)]
        looks = (interval(paired([1] * n, rates[:n]), factor(n)) for n in range(2, 16))
        return any(not low <= 1 <= high for low, high in looks)

    assert sum(is_ever_called(for_every_round) for _ in range(1000)) <= 50
    assert sum(is_ever_called(lambda rounds: 1) for _ in range(200)) > 30
    ends = {5: 1, 10: 2, 15: 3}
    assert sum(is_ever_called(lambda n: for_gate(n, ends.get(n, 0))) for _ in range(1000)) <= 60


def gated(rates, ends):
    trials = result_of({"a": [100] * len(rates), "b": rates}).trials
    for trial in trials:
        design = dataclasses.replace(
            trial.spec.design, threshold=0.05, budget_sec=60, ends_budget=trial.spec.round in ends
        )
        trial.spec = dataclasses.replace(trial.spec, design=design)
    return reduce_sweep(trials)


def test_a_gate_is_surest_at_the_end_of_its_first_budget():
    rates = [85, 95, 87, 93, 90, 88, 92, 90]
    assert gated(rates, ends=[]).gate == "unsure"
    assert gated(rates, ends=[7]).gate == "failed"
    assert gated(rates, ends=[3]).gate == "unsure"
    first, second, none = (gated(rates, ends).comparisons[0].high for ends in ([7], [3, 7], []))
    assert first < second < none
    assert not next_design(gated(rates, ends=[7])).ends_budget


def run_gate(folder, seconds, round_sec):
    """Of a change that stays at the limit. Return for each round whether it was to be the last."""
    sweep, now = sweep_in(folder, ["a", "b"], rounds=1), 0.0
    design = dataclasses.replace(
        sweep.trial(0).read_spec().design, budget_sec=seconds, threshold=0.05
    )
    lengths, added, ends = iter(round_sec), sweep.indices, []
    with patch("bench.sweep.control.budget.time.monotonic", lambda: now):
        budget = Budget(design, seconds, 3)
        while added:
            length = next(lengths)
            for trial in map(sweep.trial, added):
                spec = trial.read_spec()
                if not spec.round:
                    spec = dataclasses.replace(spec, design=design)
                    trial.write_spec(spec)
                    trial.journal.unlink()
                rate = 95 + 9 * (-1) ** spec.round if spec.cell_index else 100
                with JournalWriter(trial.journal, spec) as journal:
                    journal.write(Metrics({"samples_per_sec": rate, "window_sec": 1, "steps": 99}))
                    journal.write(End("finished", time=time.time() + length / 2))
            ends.append(spec.design.ends_budget)
            now += length
            added = budget.next_round(sweep, print)
        assert not Budget(design, seconds, 3).next_round(sweep, print) or not ends[-1]
    return ends


@pytest.mark.parametrize(
    ("round_sec", "ends"),
    [
        ([20] * 9, [False] * 4 + [True]),
        # The fourth is slow, and the last then no longer quite fits.
        ([20, 20, 20, 28, 28], [False] * 4 + [True]),
        ([20, 20, 20, 60], [False] * 4),
        # The last is quick, and leaves room for one that would not count as the last.
        ([20, 20, 20, 20, 2], [False] * 4 + [True]),
    ],
)
def test_a_gate_plans_its_last_round_beforehand(tmp_path, round_sec, ends):
    assert run_gate(tmp_path, 105, round_sec) == ends


def test_page_faults_that_differ_between_rounds_are_named_while_the_result_is_open():
    def codes(speeds, faults):
        trials = result_of({"a": [100] * 3, "b": speeds}).trials
        for trial, rate in zip(trials, [0, 0, 0, *faults], strict=True):
            trial.metrics["page_fault_rate"] = rate
        return [caveat.code for caveat in reduce_sweep(trials).warnings]

    assert codes([99, 80, 101], [20, 50_000, 0]) == ["uneven_page_faults"]
    assert codes([99, 80, 101], [20, 900, 0]) == []
    assert codes([99, 80, 101], [50_000, 70_000, 60_000]) == []
    assert codes([10, 9, 10], [20, 50_000, 0]) == []
    failed = gated([50, 51, 50, 49], ends=[])
    for trial in failed.trials:
        trial.metrics["page_fault_rate"] = 20_000 * trial.spec.round
    assert [caveat.code for caveat in reduce_sweep(failed.trials).warnings] == [
        "uneven_page_faults"
    ]


@pytest.mark.parametrize(("ratios", "is_named"), [((0.86, 0.8), True), ((0.8, 1.02), False)])
def test_a_cost_of_turns_that_the_cells_share_is_named(ratios, is_named):
    result = result_of({"a": [100] * 3, "b": [90] * 3})
    for cell, ratio in zip(result.cells, ratios, strict=True):
        for trial in cell.trials:
            trial.turns = Turns(25, 5.0, unbroken_ratio=None if trial.spec.round else ratio)
    messages = [caveat.message for caveat in reduce_sweep(result.trials).warnings]
    assert any("about 0.83× their speed" in message for message in messages) == is_named
    assert len(messages) == is_named


def test_an_open_result_names_a_budget_or_blames_the_noise():
    within_reach = result_of({"a": [100, 100, 100], "b": [104, 110, 119]})
    for trial in within_reach.trials:
        trial.started, trial.ended = 0, 59
    needed = within_reach.comparisons[0].rounds_with_budget
    assert minutes_to_settle(within_reach) == 2 * (needed - 3) > 0
    assert f"About {2 * (needed - 3)} min more" in next(advice(within_reach))
    hopeless = result_of({"a": [100, 100, 100], "b": [70, 101, 140]})
    assert minutes_to_settle(hopeless) is None and "too noisy" in next(advice(hopeless))


def test_the_interval_allows_for_turns_that_only_one_cell_took():
    result = result_of({"a": [1000, 1001, 1002], "b": [965, 966, 967]})
    assert result.comparisons[0].verdict == "slower" and not result.comparisons[0].doubts
    high = result.comparisons[0].high
    for trial in result.cells[1].trials:
        trial.turns = Turns(25, 5.0)
    (mixed,) = reduce_sweep(result.trials).comparisons
    assert [doubt.code for doubt in mixed.doubts] == ["turns_differ"]
    assert mixed.high == pytest.approx(high * math.exp(0.03))
    result.cells[1].trials[0].turns.unbroken_ratio = 0.98 * 0.98
    assert reduce_sweep(result.trials).comparisons[0].high == pytest.approx(high / 0.98 / 0.98)
    for trial in result.cells[0].trials:
        trial.turns = Turns(25, 5.0)
    assert reduce_sweep(result.trials).comparisons[0].high == high


@pytest.mark.parametrize(
    ("typed", "seconds"), [("90s", 90), ("5m", 300), ("1.5h", 5400), ("45", 45)]
)
def test_a_budget_plans_one_round(typed, seconds):
    plan = planned("label=a,b", f"sweep.budget={typed}")
    assert (plan.design.budget_sec, len(plan.order)) == (seconds, 2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sweep.budget=soon"], "no length of time"),
        (["sweep.budget=0"], "no length of time"),
        (["sweep.budget=5m", "sweep.order=sequential"], "Use sweep.rounds"),
    ],
)
def test_a_budget_that_cannot_be_kept_is_refused(words, message):
    with pytest.raises(InputError, match=message):
        planned("label=a,b", *words)


def test_a_diagnosis_has_no_budget():
    with pytest.raises(InputError, match="plain sweep"):
        diagnosis_plan(planned("sweep.budget=5m"), [], may_have_gpu=False)


def test_the_clock_of_turns_stands_still_in_a_stop(tmp_path):
    keeper, clock = TurnClock.create(tmp_path / "c", False), TurnClock.find(tmp_path / "c")
    keeper.add_stop(10, 13)
    assert [clock.at(moment) for moment in (9, 11, 14)] == [9, 10, 11]
    keeper.add_stop(15, 20)
    assert [clock.at(moment) for moment in (14, 17, 21)] == [11, 12, 13]
    assert [clock.stopped_before(own) for own in (9, 11, 13)] == [0, 3, 8]
    with patch("time.perf_counter", lambda: 21):
        assert (clock.now(), clock.first_stop()) == (13, 10)


def test_a_containers_limit_bounds_the_memory_for_another_trial(tmp_path):
    (tmp_path / "memory.stat").write_text("anon 3000000\nfile 9000000\nshmem 1000000\n")
    (tmp_path / "memory.max").write_text("10000000\n")
    assert available_mb(tmp_path) == 6
    (tmp_path / "memory.max").write_text("max\n")
    assert available_mb(tmp_path) > 100
