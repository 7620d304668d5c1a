"""One sweep against another, the gate, and added rounds."""

import json
import math
import random

import pytest
from scipy import stats

from bench.analysis.between import contrast
from made_up import result_of
from support import QUICK
from trainer import POINTS


def noisy(rng, mean, rounds=6):
    return {"a": [mean * rng.gauss(1, 0.02) for _ in range(rounds)]}


def test_the_interval_is_welchs_corrected_for_cells_and_looks():
    first, second = [100, 104, 97], [90, 91, 88, 93]
    reference = stats.ttest_ind(*(list(map(math.log, v)) for v in (second, first)), equal_var=False)
    for cells, look, alpha in ((["a"], 1, 0.05), (["a", "b"], 1, 0.025), (["a"], 2, 0.0125)):
        sweeps = (result_of(dict.fromkeys(cells, v), look=look) for v in (first, second))
        match = contrast(*sweeps).matches[0].judgement
        expected = map(math.exp, reference.confidence_interval(1 - alpha))
        assert (match.low, match.high) == pytest.approx(tuple(expected))


def test_six_rounds_catch_a_tenth_and_never_fail_an_unchanged_run():
    rng = random.Random(0)

    def gates(mean):
        pairs = ((result_of(noisy(rng, 100)), result_of(noisy(rng, mean))) for _ in range(100))
        return [contrast(*pair, threshold=0.05).gate for pair in pairs]

    slowed, unchanged = gates(90), gates(100)
    assert slowed.count("failed") >= 90 and "passed" not in slowed
    assert unchanged.count("passed") >= 90 and "failed" not in unchanged


@pytest.mark.parametrize(
    ("metric", "second", "verdict", "gate"),
    [
        ("samples_per_sec", [120, 121, 119], "faster", "passed"),
        ("samples_per_sec", [96, 96.1, 95.9], "slower", "passed"),
        ("samples_per_sec", [90, 99, 96], "inconclusive", "unsure"),
        ("peak_rss_mb", [120, 121, 119], "higher", "failed"),
        ("first_batch_sec", [80, 81, 79], "faster", "passed"),
        ("samples_per_sec", [50], None, "unsure"),
        ("samples_per_sec", [100, "failed", 100.1], "equivalent", "failed"),
        ("samples_per_sec", ["skipped"] * 3, None, "unsure"),
        ("data_wait_fraction", [0, 0, 0], None, "unsure"),
    ],
)
def test_the_gate_knows_which_way_is_worse_and_passes_nothing_unseen(metric, second, verdict, gate):
    sweeps = (result_of({"a": v, "b": ["skipped"]}, metric) for v in ([100, 100.1, 99.9], second))
    found = contrast(*sweeps, metric, 0.05)
    assert (found.matches[0].judgement.verdict, found.gate) == (verdict, gate)


def test_cells_match_by_their_values_in_any_order():
    first, second = (
        result_of({"a": [1], "b": [2], "c": [3]}),
        result_of({"d": [9], "b": [4], "a": [3]}),
    )
    found = contrast(first, second)
    assert [(m.other.name, m.judgement.ratio) for m in found.matches] == [
        ("label=a", pytest.approx(3)),
        ("label=b", 2),
    ]
    assert (found.only_in_baseline, found.only_in_other) == (["label=c"], ["label=d"])
    assert [match.baseline.name for match in contrast(first, result_of({"c": [1]})).matches] == [
        "label=c"
    ]


def test_the_commands_gate_and_add_rounds(project):
    first = project.json(*QUICK, "label=a,b", "sweep.rounds=1")["sweep_id"]
    second = project.json(*QUICK, "label=a,b", "sweep.rounds=2", "device.step_ms=60")["sweep_id"]
    gate = ["compare", first, second, "--fail-if-slower", "5%"]
    said = project.run(*gate, code=3).stdout
    assert f"resume {first[:8]} sweep.rounds=3" in said and "device.step_ms" in said

    assert project.json("resume", first, "sweep.rounds=3")["looks"] == 1
    grown = project.json("resume", "sweep.rounds=4")
    assert (grown["sweep_id"], grown["looks"], [c["n"] for c in grown["cells"]]) == (
        second,
        2,
        [4, 4],
    )
    assert grown["command"].endswith("device.step_ms=60 sweep.rounds=4")
    assert [run.info.status for run in project.runs()] == ["FINISHED"] * (2 + 6 + 8)
    assert (
        "widened for 2 looks" in project.mlflow().get_run(second).data.tags["mlflow.note.content"]
    )
    for words, said in (("sweep.rounds=2", "has 4 rounds"), ("batch_size=4", "bench rerun")):
        assert said in project.run("resume", words, code=2).stderr

    # What the steps took is not for a test to rely on.
    for path in project.path.glob("outputs/sweeps/*/trials/*/journal.jsonl"):
        events = list(map(json.loads, path.read_text().splitlines()))
        spec = events[0]["spec"]
        for values in (e["values"] for e in events if "samples_per_sec" in e.get("values", ())):
            values["samples_per_sec"] = (
                1000 / spec["config"]["device"]["step_ms"] + spec["round"] / 9
            )
        path.write_text("".join(f"{json.dumps(event)}\n" for event in events))
    failed = project.json(*gate, code=1)
    assert [(c["verdict"], c["gate"]) for c in failed["cells"]] == [("slower", "failed")] * 2
    assert failed["cells"][0]["config_differences"] == [
        {"name": "device.step_ms", "baseline": 2, "own": 60}
    ]
    assert "Passed" in project.run("compare", second, first, "--fail-if-slower=0.05").stdout
    assert project.json(*gate[:3], "--metric=memory")["metric"] == "peak_rss_mb"
    for words, said in (
        ([*gate[:4], "5"], "as in 5%"),
        ([*gate, "--metric=cost"], "cost.usd_per_hour"),
        ([*gate, "--metric=steps"], "better or worse"),
        (["compare", first, first], "share their trials"),
    ):
        assert said in project.run(*words, code=2).stderr


def test_one_seed_is_one_observation_of_the_loss(project):
    def gate(*overrides, code):
        training = [*POINTS, "measure.steps=5", "sweep.rounds=2", *overrides]
        first, second = (project.json(*training, f"seed={seed}") for seed in (1, 2))
        words = ["compare", first["sweep_id"], second["sweep_id"], "--metric", "loss"]
        words += ["--fail-if-worse", "0.1%"]
        return second, project.json(*words, code=code), project.run(*words, code=code).stdout

    sweep, found, said = gate(code=3)
    (cell,) = found["cells"]
    assert sweep["cells"][0]["repeatability"]["identical"] and cell["ratio"] != 1
    assert (cell["verdict"], cell["low"], cell["withheld"]["code"]) == (None, None, "one_seed")
    assert "vary_seed=true" in said and "More rounds would not" in said and "resume" not in said

    sweep, found, said = gate("vary_seed=true", code=3)
    (cell,) = found["cells"]
    assert sweep["cells"][0]["repeatability"] is None and len(set(cell["points"])) == 2
    assert cell["low"] < 1 < cell["high"] and cell["withheld"] is None
