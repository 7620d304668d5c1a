"""Loaders that once got a tight interval around a wrong number. Their sleeps are skipped."""

import statistics

import numpy as np
import pytest
import torch

import known_costs
import without_sleeping
from bench.analysis.between import contrast
from bench.analysis.cost import project_costs
from bench.analysis.warnings import trial_warnings
from bench.report import answer, notes
from bench.report.limits import limits
from bench.workload.lazy import is_lazy, read_into_memory

EMULATED = ["device=emulated", "device.step_ms=20"]


def swept(name, *overrides):
    loader = ["loader=custom", f"loader.factory='{known_costs.__file__}:{name}'"]
    alone = [] if "device=emulated" in overrides else ["task=load"]
    return without_sleeping.sweep([*loader, "loader.workers=0", "sweep.seed=0", *alone, *overrides])


def options(**values):
    return [f"+loader.options.{name}={value}" for name, value in values.items()]


def warnings_of(result):
    caveats = [*result.warnings, *(c for trial in result.trials for c in trial_warnings(trial))]
    return {caveat.code: caveat.message for caveat in caveats}


def mean(cell, metric="samples_per_sec"):
    return statistics.fmean(cell.points(metric))


def test_steady_loaders_get_a_verdict_in_the_time_asked_and_no_warning():
    result = swept("Timed", *options(ms="20,22"))
    (found,) = result.comparisons
    assert found.verdict == "slower" and found.low < 20 / 22 < found.high < 0.92
    assert not warnings_of(result)
    assert all(trial.metrics["window_sec"] < 5.05 for trial in result.trials)
    assert "miss a stall or a slowdown later in the epoch" in limits(result)[-1]


def test_each_round_has_its_own_order_which_its_cells_share():
    result = swept("Shuffled", *options(salt="a,b"))
    (found,) = result.comparisons
    assert found.low < 1 < found.high
    first, second = ([t.params["round_seed"] for t in cell.trials] for cell in result.cells)
    assert first == second and len(set(first)) == 3 and first[0] == 1


@pytest.mark.parametrize("cause", [options(own_seed=5), ["vary_seed=false"], ["measure.steps=150"]])
def test_the_luck_of_an_order_that_all_rounds_share_is_in_the_interval(cause):
    result = swept("Shuffled", *options(salt="a,b"), *cause)
    (found,) = result.comparisons
    assert found.low < 0.95 and found.high > 1.05
    remedy = "context.seed" if "own_seed" in cause[0] else "vary_seed=true"
    assert remedy in warnings_of(result)["same_order"]


def test_the_rounds_of_one_seed_are_not_those_of_the_next():
    result = swept("Timed", "seed=1,2", "measure.seconds=0.1")
    assert len({trial.params["round_seed"] for trial in result.trials}) == 6


def test_a_window_of_epochs_holds_the_work_of_the_factory():
    result = swept("prepared", *EMULATED, "measure.epochs=1", *options(early="0,40"))
    lazy, eager = result.cells
    assert eager.comparison.verdict == "equivalent"
    assert mean(eager, "window_sec") == pytest.approx(2.8, rel=0.01)
    assert mean(eager, "loader_setup_sec") == pytest.approx(2, rel=0.01)
    assert mean(eager, "total_sec") >= 2.8 <= mean(lazy, "total_sec")


def test_work_before_a_window_of_seconds_leaves_no_verdict():
    result = swept("prepared", *EMULATED, *options(early="0,40"))
    (found,) = result.comparisons
    assert found.ratio > 3 and found.low < 1 and found.verdict is None
    assert "the ratio for a first epoch is 1.00×" in found.withheld.message


@pytest.mark.parametrize("at", [0, 60, 149])
@pytest.mark.parametrize("every", [150, 190])
def test_a_window_holds_whole_cycles_of_regular_stalls(every, at):
    result = swept("Timed", *options(stall_ms=1000, every=every, at=at), "sweep.rounds=1")
    assert mean(result.cells[0]) == pytest.approx(32 / (0.0201 + 1 / every), rel=0.005)
    assert not warnings_of(result)


def test_a_long_first_batch_lengthens_the_window_until_it_comes_again():
    blocks = "{ms:20,stall_ms:2000,every:400}"
    (found,) = swept("Timed", f"+loader.options={{ms:22}},{blocks}").comparisons
    assert found.verdict == "slower" and found.low < 22 / 25 < found.high < 0.89


@pytest.mark.parametrize(("at", "words"), [(0, "before the window"), (100, "too short to tell")])
def test_a_stall_that_no_window_can_average_is_warned_of(at, words):
    rare = options(stall_ms=2000, every=10**6, at=at)
    result = swept("Timed", *rare, "measure.max_seconds=12", "sweep.rounds=1")
    assert mean(result.cells[0], "window_sec") == pytest.approx(12, abs=0.05)
    assert words in warnings_of(result)["short_window"]


def test_a_loader_that_slows_down_is_warned_of_and_not_called_faster():
    result = swept("Timed", "+loader.options={ms:20},{ms:13,growth:1.0015}")
    (found,) = result.comparisons
    assert found.ratio > 1.03 and found.verdict is None
    assert "slowed down within every window" in warnings_of(result)["drift"]


def test_batches_with_time_first_get_no_verdict_until_they_are_counted():
    result = swept("TimeFirst", "batch_size=10,70")
    (found,) = result.comparisons
    assert (found.verdict, found.low, found.withheld.code) == (None, None, "other_unit")
    assert "(50, 70)" in " ".join(c.message for t in result.trials for c in trial_warnings(t))
    (found,) = swept("TimeFirstCounted", "batch_size=10,70").comparisons
    assert found.verdict == "faster" and found.ratio == pytest.approx(1.75, rel=0.005)


def test_a_loader_that_ignores_the_batch_size_gets_no_verdict_on_it():
    (found,) = swept("Timed", *options(size=8), "batch_size=16,64").comparisons
    assert (found.verdict, found.withheld.code) == (None, "batch_size_ignored")


def test_an_emulated_step_ranks_no_batch_sizes_by_speed_or_by_cost():
    sizes = ["batch_size=32,256", "cost.usd_per_hour=1", "measure.epochs=1"]
    result = swept("Timed", *EMULATED, *options(ms=0, batches=60), *sizes)
    (found,) = result.comparisons
    assert (found.verdict, found.withheld.code) == (None, "emulated_batch")
    assert "cannot be compared with" in " ".join(answer.sentences(result))
    for trial in result.trials:
        trial.metrics |= {"cost_per_epoch_usd": 1.0, "cost_overhead_usd": 1.0}
    assert len(project_costs(result).lines) == 2 and not project_costs(result).cheapest


def test_a_gate_cannot_tell_where_a_verdict_is_withheld():
    first, second = (swept("Timed", *EMULATED, f"batch_size={n}") for n in (256, 32))
    found = contrast(first, second, threshold=0.05)
    assert found.gate == "unsure" and found.matches[0].rounds_needed is None
    assert "whatever its batch" in found.doubts["emulated_batch"]


def test_loaders_that_tie_behind_the_step_are_not_sent_for_more_rounds():
    result = swept("Timed", *EMULATED, *options(ms="0.01,0.02"))
    for trial, noise in zip(result.cells[1].trials, (0.9, 1.0, 1.1), strict=True):
        trial.metrics["samples_per_sec"] *= noise
    result = without_sleeping.reduce_sweep(result.trials)
    (found,) = result.comparisons
    assert (found.verdict, found.rounds_needed) == ("inconclusive", None)
    said = " ".join([*answer.sentences(result), *limits(result), *notes.how_to_read(result)])
    assert "tie, because the step is the limit" in said and "would settle" not in said


def test_a_process_that_was_stopped_inside_its_window_is_warned_of():
    warnings = warnings_of(swept("Continued", "sweep.rounds=1"))
    assert "paused" in warnings and "short_window" not in warnings


def test_importing_a_library_is_no_hidden_work(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import time; time.sleep(3)")
    monkeypatch.syspath_prepend(tmp_path)
    result = swept("importing", *options(module="json,slow_to_import"), "sweep.rounds=1")
    assert not warnings_of(result) and mean(result.cells[1], "loader_setup_sec") < 0.01


def test_a_batch_counts_once_it_has_been_read():
    (cell,) = swept("unread", "sweep.rounds=1").cells
    assert mean(cell) == pytest.approx(32 / 0.03, rel=0.01)


@pytest.mark.parametrize("wrap", [lambda view: view, np.asarray, torch.from_numpy])
def test_slices_of_a_memory_map_are_read_and_arrays_in_ram_are_not_copied(tmp_path, wrap):
    in_ram = np.arange(4096.0).reshape(-1, 4)
    np.save(tmp_path / "x.npy", in_ram)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="c")
    batch = {"mapped": wrap(mapped[8:16]), "in ram": wrap(in_ram[8:16])}
    assert is_lazy(batch) and not is_lazy([batch["in ram"]])
    read = read_into_memory(batch)
    assert not is_lazy(read) and (np.asarray(read["mapped"]) == in_ram[8:16]).all()
    assert np.shares_memory(np.asarray(read["in ram"]), in_ram) or wrap is torch.from_numpy


@pytest.mark.parametrize("batch_size", [8, 32])
def test_samples_that_are_listed_are_not_counted_by_their_channels(batch_size):
    forms = options(form="zipped,samples,records,columns,views,stacked")
    words = [f"batch_size={batch_size}", "measure.epochs=1", "sweep.rounds=1"]
    assert {t.metrics["samples"] for t in swept("as_listed", *forms, *words).trials} == {21}


def test_stalls_whose_gaps_vary_a_little_are_whole_cycles_and_no_luck():
    result = swept("Blocks", *options(ms="2,2.2"), "loader.workers=1")
    (found,) = result.comparisons
    assert found.verdict == "slower" and 0.88 < found.low < 2 / 2.2 < found.high
    assert not warnings_of(result) and mean(result.cells[0], "window_sec") < 8


def test_a_loader_that_ignores_the_workers_gets_no_verdict_on_them():
    result = swept("Blocks", "loader.workers=2,64")
    (found,) = result.comparisons
    assert (found.verdict, found.withheld.code) == (None, "workers_ignored")
    assert set(warnings_of(result)) == {"workers_ignored"}
