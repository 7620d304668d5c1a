import math

import numpy as np
import pytest
from scipy import stats

from bench.analysis import statistics
from bench.analysis.sweep import Comparison, reduce_sweep
from bench.analysis.trial import TrialResult
from bench.analysis.warnings import trial_warnings
from bench.core.config import TrialConfig
from bench.core.events import WindowEvidence
from bench.core.groups import DataSourceConfig
from bench.report.numbers import mean_and_spread, ratio_and_interval
from false_verdicts import share_with_a_difference
from support import make_spec

A, B = [100.0, 104.0, 98.0, 101.0], [151.0, 160.0, 143.0, 155.0]


def trials_of(*cells, hosts=None, **design):
    """Each cell is its axes and a throughput a round; None is a failed trial."""
    return [
        TrialResult(
            make_spec(axes, index, round_, **design),
            {},
            "finished" if rate else "failed",
            metrics={"samples_per_sec": rate} if rate else {},
            environment={"host": hosts[index] if hosts else "h"},
        )
        for index, (axes, rates) in enumerate(cells)
        for round_, rate in enumerate(rates)
    ]


def compare(a, b, **options):
    return reduce_sweep(trials_of(({"k": "a"}, a), ({"k": "b"}, b), **options)).cells[1].comparison


def test_the_paired_interval_is_scipys():
    expected = np.exp(stats.ttest_rel(np.log(B), np.log(A)).confidence_interval())
    found = compare(A, B)
    assert (found.low, found.high) == pytest.approx(expected)
    assert (found.method, found.verdict, found.baseline) == ("paired", "faster", "k=a")


def test_trials_on_different_hosts_get_welchs_interval():
    test = stats.ttest_ind(np.log(B), np.log(A), equal_var=False)
    found = compare(A, B, hosts=["one", "two"])
    assert (found.low, found.high) == pytest.approx(np.exp(test.confidence_interval()))
    assert found.method == "welch"


def test_more_comparisons_widen_each_interval():
    cells = reduce_sweep(trials_of(({"k": "a"}, A), ({"k": "b"}, B), ({"k": "c"}, B))).cells
    expected = np.exp(stats.ttest_rel(np.log(B), np.log(A)).confidence_interval(0.975))
    assert (cells[1].comparison.low, cells[1].comparison.high) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (1.01, 1.2, "faster"),
        (0.5, 0.99, "slower"),
        (0.98, 1.02, "equivalent"),
        (1.005, 1.02, "equivalent"),
        (0.96, 1.02, "inconclusive"),
    ],
)
def test_verdicts(low, high, verdict):
    assert statistics.verdict(low, high, 0.03) == verdict


def test_one_round_gives_a_ratio_and_no_verdict():
    found = compare([100.0], [150.0])
    assert found.ratio == pytest.approx(1.5)
    assert (found.low, found.high, found.verdict) == (None, None, None)


def test_a_failed_trial_loses_only_its_pair():
    found = compare([100.0, None, 10.0], [200.0, 5.0, 20.0])
    assert (found.ratio, found.rounds) == (pytest.approx(2), 2)
    assert compare([None, None], [1.0, 2.0]) is None


def test_noisier_results_need_more_rounds():
    quiet = compare([100.0] * 3, [102.0, 108.0, 105.0])
    noisy = compare([100.0] * 3, [95.0, 115.0, 105.0])
    assert quiet.verdict == noisy.verdict == "inconclusive"
    assert 3 < quiet.rounds_needed < 8 < noisy.rounds_needed


def test_a_baseline_shares_the_cells_other_keys():
    grid = [({"k": k, "load": load}, A) for k in "ab" for load in "01"]
    along_k = [c.comparison and c.comparison.baseline for c in reduce_sweep(trials_of(*grid)).cells]
    assert along_k == [None, None, "k=a load=0", "k=a load=1"]
    cells = reduce_sweep(trials_of(*grid), compare="load").cells
    assert [c.baseline and c.baseline.spec.cell for c in cells] == [
        None,
        "k=a load=0",
        None,
        "k=b load=0",
    ]


@pytest.mark.parametrize("cells", [2, 5])
@pytest.mark.parametrize("drift", ["random walk", "steady slowing"])
def test_identical_cells_seldom_differ_under_drift(cells, drift):
    sweeps = 1000
    limit = 0.05 + 2 * math.sqrt(0.05 * 0.95 / sweeps)
    assert share_with_a_difference(sweeps, cells, [3], "random", drift) < limit


def test_the_simulation_can_tell_a_bad_design_and_a_real_difference():
    assert share_with_a_difference(200, 2, [6], "sequential", "steady slowing") > 0.5
    assert share_with_a_difference(200, 2, [6], "random", "random walk", gain=1.05) > 0.8


def test_a_fixed_order_and_a_changed_library_are_warned_of():
    trials = trials_of(({"k": "a"}, A), ({"k": "b"}, B), order="sequential")
    trials[1].environment["packages"] = {"torch": "9"}
    codes = [caveat.code for caveat in reduce_sweep(trials).warnings]
    assert codes == ["fixed_order", "environment_changed"]
    assert reduce_sweep(trials_of(({"k": "a"}, A), ({"k": "b"}, B))).warnings == []


@pytest.mark.parametrize(
    ("change", "code", "evidence"),
    [
        ({}, None, None),
        ({"other_cores": 1.5}, "busy_machine", "1.5 of 4 cores"),
        ({"other_gpu_percent": 70}, "busy_gpu", "70%"),
        ({"steps": 3}, "short_window", "3 steps"),
        ({"window_sec": 0.4}, "short_window", "0.4 s"),
        ({"longest_wait_sec": 1.0}, "short_window", "20%"),
        ({"longest_wait_sec": 1.0, "closing_wait_sec": 0.9}, None, None),
        ({"longest_wait_sec": 2.0, "closing_wait_sec": 2.0}, "short_window", "40%"),
        ({"loader.workers": 5}, "too_many_workers", "4 usable cores"),
    ],
)
def test_warnings_carry_their_evidence(change, code, evidence):
    facts = {"steps": 100, "window_sec": 5.0, "longest_wait_sec": 0.0, "closing_wait_sec": 0.0}
    facts |= {"loader.workers": 4, "allowed_cores": 4, "usable_cores": 4.0, **change}
    window = WindowEvidence(facts["longest_wait_sec"], facts["closing_wait_sec"])
    trial = TrialResult(make_spec(), facts, metrics=facts, environment=facts, window=window)
    found = trial_warnings(trial)
    assert [caveat.code for caveat in found] == ([code] if code else [])
    assert all(evidence in caveat.message for caveat in found)


@pytest.mark.parametrize(
    ("axis", "cache", "resident", "repeated", "evidence"),
    [
        ("dataset.format", None, 0.9, 0, "90% of the dataset"),
        ("data_source", "cold", 1, 0, "could not be evicted"),
        ("loader", "cold", 0, 0.5, "50% of the window's samples"),
        ("data_source", "cold", None, 0.8, "80% of the window's samples"),
        ("data_source", None, None, 0, "would not say"),
        ("data_source", None, None, None, None),
        ("dataset.format", "cold", 0, 0, None),
        ("dataset.format", "warm", 1, 0.5, None),
        ("loader", None, 1, 0.5, None),
    ],
)
def test_a_storage_comparison_that_read_from_ram(axis, cache, resident, repeated, evidence):
    config = TrialConfig(data_source=DataSourceConfig("local", cache=cache))
    facts = {"metrics": {"resident_fraction": resident}, "window": WindowEvidence(0, 0, repeated)}
    found = trial_warnings(TrialResult(make_spec({axis: "x"}, config=config), {}, **facts))
    assert [evidence in caveat.message for caveat in found] == ([True] if evidence else [])


def test_formats_that_lie_on_different_disks_are_warned_of():
    trials = trials_of(({"dataset.format": "files"}, A), ({"dataset.format": "tfrecord"}, B))
    for trial in trials:
        trial.spec.config.data_source.name = "local"
        trial.params["data_source.mount"] = ["/data", "/home"][trial.spec.cell_index]
    assert "(/data, /home)" in reduce_sweep(trials).warnings[0].message


@pytest.mark.parametrize(
    ("points", "text"),
    [
        ([801.234], "801"),
        ([780.0, 820.0, 809.0], "800 ± 20"),
        ([801.0, 803.0, 806.0], "803 ± 3"),
        ([8.35, 8.26, 8.57], "8.4 ± 0.2"),
    ],
)
def test_digits_follow_the_noise(points, text):
    assert mean_and_spread(points) == text


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((1.5412, 1.4711, 1.6092), "1.54× [1.47, 1.61]"),
        ((1.3, 1.004, 1.68), "1.300× [1.004, 1.680]"),
        ((0.4812, 0.4701, 0.4925), "0.48× [0.47, 0.50]"),
        ((1.5412, None, None), "1.54×"),
    ],
)
def test_intervals_are_rounded_outwards_and_never_onto_one(numbers, text):
    assert ratio_and_interval(Comparison("", *numbers, None, "paired", 3, None)) == text
