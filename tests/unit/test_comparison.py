"""One comparison, for every metric, pairing and threshold."""

import math

import pytest
from scipy import stats

from bench.analysis.comparison import Question, judge, overall_gate
from made_up import result_of

# The machine drifts by far more than the cells differ.
DRIFT = [100, 140, 70, 120]
NOISE = [1.002, 0.998, 1.001, 0.999]


def drifting(ratio):
    return [ratio * level * noise for level, noise in zip(DRIFT, NOISE, strict=True)]


def pairs_of(baseline, *others, metric="samples_per_sec"):
    first, *rest = result_of(dict(enumerate([baseline, *others])), metric).cells
    return [(first.trials, cell.trials) for cell in rest]


def judged(baseline, other, metric="samples_per_sec", **question):
    return judge(pairs_of(baseline, other, metric=metric), Question(0.03, metric, **question))[0]


@pytest.mark.parametrize(
    ("metric", "ratio", "verdict", "gate"),
    [
        ("samples_per_sec", 0.9, "slower", "failed"),
        ("samples_per_sec", 0.96, "slower", "passed"),
        ("samples_per_sec", 1.0, "equivalent", "passed"),
        ("tokens_per_sec", 0.9, "slower", "failed"),
        ("peak_rss_mb", 1.1, "higher", "failed"),
        ("peak_rss_mb", 0.9, "lower", "passed"),
        ("first_batch_sec", 1.1, "slower", "failed"),
        ("latency_ms_p99", 0.9, "faster", "passed"),
        ("val_top1", 0.9, "lower", "failed"),
    ],
)
def test_pairing_decides_a_gate_that_drift_would_leave_open(metric, ratio, verdict, gate):
    paired = judged(DRIFT, drifting(ratio), metric, threshold=0.05)
    assert (paired.estimate.method, paired.verdict, paired.gate) == ("paired", verdict, gate)
    assert paired.ratio == pytest.approx(ratio, rel=1e-4)
    unpaired = judged(DRIFT, drifting(ratio), metric, threshold=0.05, paired=False)
    assert (unpaired.estimate.method, unpaired.gate) == ("welch", "unsure")


def test_the_paired_interval_of_any_metric_is_corrected_for_cells_and_looks():
    other = [111, 150, 79, 131]
    pairs = pairs_of(DRIFT, other, other, [5], metric="peak_rss_mb")
    found = judge(pairs, Question(0.03, "peak_rss_mb", looks=3))[0]
    reference = stats.ttest_rel(list(map(math.log, other)), list(map(math.log, DRIFT)))
    # The cell with one round has no interval, and so does not count.
    expected = map(math.exp, reference.confidence_interval(1 - 0.05 / (2 * 3**2)))
    assert (found.low, found.high) == pytest.approx(tuple(expected))
    assert found.gate is None


def test_an_open_gate_says_how_many_rounds_would_decide_it():
    found = judged([100, 100, 100], [91, 99, 97], threshold=0.05)
    assert found.gate == "unsure" and found.rounds_for_gate > found.rounds_if_resumed > 3
    single = judged([100], [50], threshold=0.05)
    assert (single.ratio, single.gate, single.rounds_for_gate) == (0.5, "unsure", 3)


@pytest.mark.parametrize(
    ("baseline", "other", "problem", "gate"),
    [
        ([9, 9], ["failed", "failed"], "2 of 2 trials failed in B", "failed"),
        (["failed", "failed"], [9, 9], "failed in A", "unsure"),
        ([9, "pending"], ["pending", 9], "not measured in any round that A was", "unsure"),
        ([9, 9], [9, 0], "not above 0 in B", "unsure"),
        (["skipped"], ["skipped"], "skipped in B", None),
    ],
)
def test_a_paired_gate_passes_nothing_that_it_did_not_see(baseline, other, problem, gate):
    found = judged(baseline, other, "peak_rss_mb", threshold=0.05)
    assert (found.problem, found.gate, found.ratio) == (problem, gate, None)


def test_a_metric_that_some_rounds_lack_is_not_compared():
    ((baseline, cell),) = pairs_of(DRIFT, drifting(2), metric="time_to_target_sec")
    del cell[1].metrics["time_to_target_sec"]
    (found,) = judge([(baseline, cell)], Question(0.03, "time_to_target_sec", threshold=0.05))
    assert (found.problem, found.gate) == ("not measured in every round of B", "unsure")


def test_rounds_on_different_hosts_are_not_paired():
    ((baseline, cell),) = pairs_of(DRIFT, drifting(0.9))
    cell[0].environment["host"] = "another"
    (found,) = judge([(baseline, cell)], Question(0.03, threshold=0.05))
    assert (found.estimate.method, found.gate) == ("welch", "unsure")


@pytest.mark.parametrize(
    ("gates", "overall"),
    [
        (["passed", None], "passed"),
        (["passed", "unsure"], "unsure"),
        (["unsure", "failed"], "failed"),
        ([None], "unsure"),
    ],
)
def test_the_gate_of_several_cells_is_the_worst(gates, overall):
    assert overall_gate(gates) == overall
