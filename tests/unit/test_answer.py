"""The names of cells and sweeps, and the sentences that answer a sweep."""

import dataclasses
import shlex

import pytest

from bench.analysis.names import Described, name_cells
from bench.analysis.sweep import reduce_sweep
from bench.analysis.trial import Caveat, TrialResult
from bench.analysis.warnings import trial_warnings
from bench.core.config import TrialConfig
from bench.core.events import ScriptWatched, WindowEvidence
from bench.report.answer import answer
from bench.report.limits import limits, warning_lines
from bench.report.wrapping import wrapped, wrapped_command
from bench.sweep.store.naming import sweep_name
from bench.sweep.store.sweep_folder import Manifest
from bench.tracking.records import headline_metrics, trial_params
from made_up import result_of
from support import make_spec, trial_config


def steady(rate):
    return [rate, rate * 1.002, rate * 0.999]


def swept(cells, **metrics):
    """`cells` has each round's throughput by the cell's overrides."""
    trials = []
    for index, (overrides, points) in enumerate(cells.items()):
        axes = dict(word.split("=") for word in overrides.split())
        for round_, rate in enumerate(points):
            trial = TrialResult(make_spec(axes, index, round_, TrialConfig()), {}, "finished")
            trial.metrics = {"samples_per_sec": rate} | metrics
            trials.append(trial)
    return reduce_sweep(trials)


def names(*cells):
    return name_cells([Described("full name", axes, axes.get("label")) for axes in cells])


def test_a_label_is_the_name_and_options_that_were_not_passed_are_left_out():
    options = {f"loader.options.{key}": "null" for key in ("jitter", "blur", "erase", "mixup")}
    first, second = names(
        {"label": "base"} | options,
        {"label": "no jitter"} | options | {"loader.options.jitter": "0"},
    )
    assert (str(first), str(second)) == ("base", "no jitter")
    assert [key for key, value in second.settings.items() if value] == ["loader.options.jitter"]
    unlabelled = names({"a": "null", "b": "null"}, {"a": "1", "b": "null"}, {"a": "null", "b": "2"})
    assert list(map(str, unlabelled)) == ["the default", "a=1", "b=2"]


@pytest.mark.parametrize(
    "cells",
    [
        [{"label": label, "seed": seed} for label in "ab" for seed in "12"],
        [{"label": "a" * 100 + middle + "z" * 100} for middle in "xyz"],
        [{"label": "a  b"}, {"label": "a b"}],
        [{"label": "a", "x": "1"}, {"x": "2"}, {"x": "3"}],
        [{"dataset.path": f"/mnt/a/long/way/down/to/{name}/train"} for name in ("one", "two")],
        [{"model.options.size": a, "loader.options.size": b} for a in "12" for b in "12"],
        [{f"args.{key}{n}": f"{value}" * 30 for n in range(9) for key in "ab"} for value in "123"],
        [{"args.amp": ""}, {"args.amp": "null"}, {"args.amp": "--amp"}],
    ],
)
def test_names_are_short_and_tell_the_cells_apart(cells):
    texts = list(map(str, names(*cells)))
    assert len(set(texts)) == len(cells) and max(map(len, texts)) <= 60


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ({"a": steady(100), "b": steady(200)}, "b is fastest: 2.0"),
        ({"a": steady(100), "b": steady(50)}, "a is fastest: b runs at 0.50"),
        ({"a": steady(100), "b": steady(50), "c": steady(80)}, "the next, c, runs at 0.80"),
        ({"a": steady(100), "b": steady(101)}, "b and a are equally fast, within 3%."),
        ({"a": [100, 100], "b": [180, 400]}, "b looks fastest (2.7× as fast as a), but 2 rounds"),
        ({"a": [100], "b": [270]}, "but one round is too few to be sure. Measure at least three"),
        ({"a": [100] * 3, "b": [80, 100, 126]}, "b looks about as fast as a (1.00×)"),
        ({"a": steady(100), "b": steady(200), "c": steady(201)}, "c and b are equally fast"),
        ({"a": [100] * 3, "b": [190, 200, 210], "c": [215, 195, 200]}, "cannot tell it from b."),
        ({"a": steady(100), "b": steady(101), "c": steady(50)}, "c is slower, at 0.50"),
        ({"a": ["failed"] * 3, "b": steady(100)}, "b ran at 100"),
    ],
)
def test_the_answer_calls_a_cell_fastest_only_if_it_beat_all_others(rates, expected):
    said = answer(result_of(rates))
    assert expected in said
    assert (" is fastest" in said) == (" is fastest" in expected or "the next" in expected)


def test_only_a_change_that_leaves_the_training_alone_is_recommended_outright():
    def said(key, **metrics):
        return answer(swept({f"{key}=1": steady(100), f"{key}=2": steady(200)}, **metrics))

    assert said("loader.workers").endswith("Use loader.workers=2.")
    assert "still waits for data 40%" in said("loader.workers", data_wait_fraction=0.4)
    assert "Use batch_size=2 if it trains as well" in said("batch_size")
    assert "if it does the same work, which was not checked" in said("loader")
    assert "repay a 18 s download" in said("data_source", download_sec=18)


def test_a_grid_is_summed_up_without_hiding_an_open_gain():
    def grid(*seconds):
        cells = {}
        for size, second in enumerate(seconds):
            cells |= {
                f"compile=false size={size}": steady(100),
                f"compile=true size={size}": second,
            }
        return answer(swept(cells))

    agreed = grid(steady(150), steady(200), steady(300))
    assert "compile=true is fastest for all 3 values of size: 1.5× to 3.0× as fast as" in agreed
    assert agreed.endswith("Use compile=true.")
    mixed = grid(steady(150), steady(50), [100, 270, 729])
    assert "compile=true is fastest for 1 of the 3" in mixed and "Use" not in mixed
    assert "compile=false is fastest for 1 of the 3" in mixed and "looks fastest (2.7×" in mixed


def test_the_cached_loader_is_never_the_one_to_use():
    result = swept({f"loader={n}": steady(r) for n, r in (("a", 100), ("b", 200), ("cached", 900))})
    for trial in result.cells[2].trials:
        trial.spec = dataclasses.replace(trial.spec, config=trial_config("loader=cached"))
    assert answer(result).startswith("loader=b is fastest")
    assert headline_metrics(result)["best_samples_per_sec"] == pytest.approx(200, rel=0.01)


def test_a_withheld_ratio_is_in_neither_the_answer_nor_the_headline_metrics():
    result = result_of({"a": steady(100), "b": steady(300)})
    cell = result.cells[1]
    cell.comparison = dataclasses.replace(cell.comparison, verdict=None, withheld=Caveat("x", "y"))
    assert answer(result) == "b cannot be compared with a, and a warning says why."
    assert headline_metrics(result) == {"best_samples_per_sec": 100.0}


def test_a_warning_is_given_once_however_many_trials_raised_it():
    result = result_of({"a": steady(100), "b": steady(200)})
    for number, trial in enumerate(result.cells[1].trials):
        trial.reported = [Caveat("noisy_log", f"It printed {number} MB.")]
    assert list(warning_lines(result)) == [
        "Warning for 3 trials (b). One example: It printed 0 MB."
    ]
    assert (
        list(warning_lines(result, every_message=True))[2] == "  In round 3 of b: It printed 2 MB."
    )


@pytest.mark.parametrize(
    ("cells", "changes", "expected"),
    [
        (["loader.workers=2", "loader.workers=8"], {}, "workers: 2 vs 8"),
        (["loader=a seed=1", "loader=b seed=2"], {}, "loader × seed"),
        ([f"seed={seed}" for seed in range(30)], {}, "seed"),
        (["seed=1", "seed=2"], {"name": "my\nstudy"}, "my study"),
        (["seed=1", "seed=2"], {"arguments": ["--config-dir=/tmp/x", "+experiment=big"]}, "big"),
    ],
)
def test_a_sweep_is_named_for_what_it_varied(cells, changes, expected):
    manifest = dataclasses.replace(Manifest("k", 0, [], 1, {}, []), **changes)
    specs = [cell.spec for cell in swept({cell: [1] for cell in cells}).cells]
    assert sweep_name(manifest, specs) == expected


def test_params_with_no_effect_stay_out_of_mlflow_unless_they_were_swept():
    def logged(*overrides, axes=None):
        config = trial_config(*overrides)
        return trial_params(TrialResult(make_spec(axes, config=config), config.params())).keys()

    of_model = {"model", "optimizer", "optimizer.lr", "precision", "framework"}
    assert of_model <= logged() and not of_model & logged("device=emulated")
    assert "model" in logged("device=emulated", axes={"model": "resnet18"})
    assert "measure.seconds" in logged() - logged("measure.steps=3")


@pytest.mark.parametrize(("steps", "is_warned"), [(45, False), (21, True), (22, False)])
def test_a_burst_that_is_cut_off_is_a_warning_only_if_it_could_move_the_result(steps, is_warned):
    """Two workers, whose longest wait is as long as two steps."""
    trial = TrialResult(make_spec(), {"loader.workers": 2}, "finished")
    trial.metrics = {"steps": steps, "window_sec": 2.7}
    trial.window = WindowEvidence(2 * 2.7 / steps, 0.01)
    assert [caveat.code for caveat in trial_warnings(trial)] == ["short_window"] * is_warned


def of_script(start_secs, **metrics):
    """The second cell is twice as fast in its steady steps. An epoch has 10 of them."""
    result = swept({"loader.workers=0": steady(200), "loader.workers=2": steady(400)}, **metrics)
    for cell, start_sec in zip(result.cells, start_secs, strict=True):
        for trial in cell.trials:
            trial.script = ScriptWatched("Counted.", "steady")
            trial.window = WindowEvidence(0, 0, epoch_batches=10)
            steps = trial.rate / 32 * 5
            trial.metrics |= {"steps": steps, "window_sec": 5, "epoch_start_sec": start_sec}
    return reduce_sweep(result.trials)


def test_a_setting_that_moves_a_scripts_work_into_the_start_of_each_epoch_is_not_recommended():
    assert "Use loader.workers=2" in answer(of_script([0.0, 0.05]))
    slow_start = of_script([0.0, 1.6])
    assert "Use" not in answer(slow_start) and slow_start.comparisons[0].verdict is None
    # An epoch takes 1.6 s with no workers, and 0.8 + 1.6 s with two.
    assert "the ratio is about 0.67×" in next(warning_lines(slow_start))


def test_validation_that_takes_most_of_a_scripts_time_limits_the_answer():
    assert any("took up to 80%" in line for line in limits(of_script([0, 0], eval_sec=20)))
    assert not any("took up to" in line for line in limits(of_script([0, 0], eval_sec=0.5)))


def test_a_wrapped_command_is_the_same_command():
    words = ["python", "-m", "bench", *(f"key{n}=a value, with 'quotes' and \\" for n in range(9))]
    lines = wrapped(f"Run it: {shlex.join(words)}", 60).split("\n")
    assert lines[0] == "Run it:" and max(map(len, lines)) <= 60
    assert shlex.split("\n".join(lines[1:]).replace("\\\n", "")) == words
    assert wrapped_command("python -m bench list", 60) == "python -m bench list"
