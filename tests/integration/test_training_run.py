"""Hooks, meters, evaluation, schedules and plots."""

import itertools
import math
from pathlib import Path

import pytest
import torch
from PIL import Image

import trainer_parts
from bench.core.errors import InputError, WorkloadError
from bench.report.plots import draw_plots
from manual import PAGES, ROOT, sweeps_in
from support import SMALL_DATA, planned
from trainer import PARTS, POINTS, hooks, ran

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def test_the_examples_run_as_the_manual_says(project):
    (project.path / "examples").symlink_to(ROOT / "examples")
    (words,) = (w for w in sweeps_in(PAGES[ROOT / "docs/own-code.md"]) if "+experiment=text" in w)
    (trial,) = project.json(*words, "sweep.rounds=1")["trials"]
    metrics, client, run = trial["metrics"], project.mlflow(), trial["run_id"]
    assert metrics["samples"] == 3 * 4096 and metrics["test_top1"] > 0.99
    assert 0.9 < metrics["val_confidence"] < 1 and metrics["hook/waited"] == 0
    assert 0 < metrics["time_to_target_sec"] <= metrics["train_sec"]
    rates = [(point.step, point.value) for point in client.get_metric_history(run, "lr")]
    assert rates == [(128 * (n + 1), pytest.approx(0.002 * 0.8**n)) for n in range(3)]
    logged = Path(client.download_artifacts(run, "", str(project.path)))
    for name in ("text_workload.py", "hook_and_meter.py"):
        assert (logged / "source" / name).read_text() == (ROOT / "examples" / name).read_text()
    assert "384,test_confidence," in (logged / "records.csv").read_text()
    colours = {colour[:3] for _, colour in Image.open(logged / "plots/loss.png").getcolors(10**6)}
    assert {(0x00, 0x72, 0xB2), (0xD5, 0x5E, 0x00)} <= colours
    table = project.run("show").stdout
    assert "to target s" in table and "val_confidence" in table


def test_hooks_fire_around_everything_in_order(tmp_path):
    settings = ["measure.epochs=2", "eval.every_epochs=1", "+loader.options.train=16"]
    done = ran(tmp_path, *POINTS, *settings, *hooks("Spy"))
    steps, evaluation = ["before_step", "after_step"] * 2, ["before_eval", "after_eval"]
    epoch = ["before_epoch", *steps, *evaluation, "after_epoch"]
    assert [s[0] for s in done.seen] == ["before_run", *epoch, *epoch, *evaluation, "after_run"]
    evaluated = [(step, split) for moment, step, split, _ in done.seen if moment == "after_eval"]
    assert evaluated == [(2, "val"), (4, "val"), (4, "test")]


def test_hooks_are_timed_apart_and_only_a_steps_count_against_the_speed(tmp_path):
    naps = "{after_epoch:0.1,after_step:0.01}"
    done = ran(tmp_path, *POINTS, "measure.epochs=2", *hooks("Spy", sleep=naps))
    metrics = done.metrics
    assert metrics["window_sec"] >= metrics["step_hook_sec"] >= 0.1
    assert metrics["hook_sec"] - metrics["step_hook_sec"] >= 0.2 <= metrics["pause_sec"]
    assert "slow_hooks" in done.warnings
    phases = [(event.name, event.time) for event in done.phases]
    spans = [b[1] - a[1] for a, b in itertools.pairwise(phases) if a[0] == "window"]
    assert len(spans) == 2 and metrics["window_sec"] <= sum(spans) + 0.001


@pytest.mark.parametrize("length", ["measure.epochs=3", "measure.steps=20", "measure.seconds=60"])
def test_a_hook_stops_the_run_and_only_what_ran_is_counted(tmp_path, length):
    done = ran(tmp_path, *POINTS, length, *hooks("Spy", stop=7))
    assert (done.metrics["steps"], done.metrics["samples"]) == (7, 56)
    assert done.warnings["stopped_early"] == "The run was stopped after step 7: enough."
    assert done.metrics.get("epoch_samples", 40) == 40


@pytest.mark.parametrize("device", DEVICES)
def test_meters_agree_with_a_calculation_by_hand(tmp_path, device):
    meters = [
        f"meters.train=[top1,'{PARTS}:Counter']",
        f"meters.eval=[loss,top1,top5,'{PARTS}:Counter']",
    ]
    settings = ["measure.epochs=2", "eval.every_epochs=1", "checkpoint.enabled=true"]
    done = ran(tmp_path, *POINTS, *meters, *settings, f"device={device}")
    model = trainer_parts.net(type("Context", (), {"options": {}}))
    model.load_state_dict(torch.load(done.folder.checkpoints / "final.pt")["model"])
    inputs, labels = map(torch.from_numpy, trainer_parts.points("test"))
    scores = model(inputs).detach()
    expected = {
        "test_loss": float(torch.nn.functional.cross_entropy(scores, labels)),
        "test_top1": int((scores.argmax(1) == labels).sum()) / 12,
        "test_top5": int((scores.argmin(1) != labels).sum()) / 12,
        "test_counter": 12,
    }
    assert {name: done.metrics[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert done.series("train_counter", "epoch") == {1: 40, 2: 40}
    losses = done.series("step_loss")
    assert done.series("train_loss")[10] == pytest.approx(sum(losses[n] for n in range(6, 11)) / 5)


def test_evaluating_on_the_way_changes_no_weight_and_is_warned_of(tmp_path):
    noisy = [*POINTS, "+model.options={dropout:0.5,norm:true}", "+loader.options.shuffle=true"]
    plain = ran(tmp_path / "a", *noisy, "measure.steps=12")
    done = ran(tmp_path / "b", *noisy, "measure.steps=12", "eval.every_steps=4")
    assert done.digest == plain.digest and done.metrics["samples"] == plain.metrics["samples"]
    assert list(done.series("val_loss")) == [4, 8, 12] and list(done.series("test_loss")) == [12]
    assert "during 2 evaluations" in done.warnings["queue_refilled"]


def test_the_time_to_a_target_is_the_training_until_it_is_first_met(tmp_path):
    settings = [*POINTS, "+loader.options.train=400", "optimizer.lr=0.002", "measure.epochs=12"]
    missed = ran(tmp_path / "a", *settings, "eval.metric=loss", "eval.target=0.0001")
    assert "time_to_target_sec" not in missed.metrics and "target_missed" in missed.warnings
    target = missed.series("val_loss", "epoch")[4] + 1e-6
    aim = ["eval.metric=loss", f"eval.target={target}"]
    met = ran(tmp_path / "b", *settings, *aim)
    assert met.metrics["steps_to_target"] == 200
    assert met.metrics["time_to_target_sec"] == met.series("train_sec", "epoch")[4]
    assert met.metrics["best_val_loss"] == min(met.series("val_loss").values())
    assert ran(tmp_path / "c", *settings, *aim, "eval.stop_at_target=true").metrics["steps"] == 200


def test_a_value_that_is_no_longer_finite_is_not_reported_from_before(tmp_path):
    done = ran(
        tmp_path,
        *POINTS,
        "measure.epochs=3",
        "eval.every_epochs=1",
        *hooks("Strike", how="spoil", at=7),
    )
    assert list(done.series("val_loss", "epoch")) == [1] and "val_top1" in done.metrics
    assert not {"val_loss", "train_loss"} & done.metrics.keys()


def test_a_plateau_scheduler_hears_of_each_evaluation(tmp_path):
    settings = [
        *POINTS,
        "schedule=custom",
        f"schedule.factory='{PARTS}:plateau'",
        "measure.steps=6",
    ]
    done = ran(tmp_path / "a", *settings, "eval.every_steps=2", "eval.metric=loss", *hooks("Spy"))
    rates = [rate for moment, _, _, rate in done.seen if moment == "before_step"]
    assert rates == [0.01] * 4 + [0.005] * 2
    with pytest.raises(WorkloadError, match="follows evaluations"):
        ran(tmp_path / "b", *settings)


def test_inference_has_latencies(tmp_path):
    metrics = ran(tmp_path, *POINTS, "task=infer", "measure.steps=30", "eval.every_steps=5").metrics
    p50, p95, p99 = (metrics[f"latency_ms_p{p}"] for p in (50, 95, 99))
    assert 0 < p50 <= p95 <= p99 <= 1001 * metrics["infer_sec"] and p50 <= metrics["step_ms_p50"]


@pytest.mark.parametrize(
    ("settings", "factors"),
    [
        ("schedule=step schedule.period=2 schedule.gamma=0.5", [1, 1, 0.5, 0.5]),
        ("schedule.warmup=3", [0.25, 0.5, 0.75, 1]),
        ("schedule=cosine", [(1 + math.cos(math.pi * n / 4)) / 2 for n in range(4)]),
        (f"schedule=custom schedule.factory='{PARTS}:halving'", [1, 0.5, 0.25, 0.125]),
    ],
    ids=["step", "warmup", "cosine", "custom"],
)
@pytest.mark.parametrize(("length", "steps"), [("measure.steps=4", 1), ("measure.epochs=4", 5)])
def test_schedules_set_the_rate_of_each_step(tmp_path, settings, factors, length, steps):
    done = ran(
        tmp_path, *POINTS, *settings.split(" ", 2 - ("custom" in settings)), length, *hooks("Spy")
    )
    rates = [rate for moment, _, _, rate in done.seen if moment == "before_step"]
    assert rates == pytest.approx([0.01 * factor for factor in factors for _ in range(steps)])


@pytest.mark.parametrize("length", ["measure.epochs=3", "measure.steps=12"])
def test_a_plot_changes_neither_the_training_nor_its_timing(tmp_path, length):
    settings = [*POINTS, "+loader.options.shuffle=true", length]
    plain = ran(tmp_path / "a", *settings)
    plotted = ran(tmp_path / "b", *settings, "+plots.a={y:train_loss}")
    assert plotted.digest == plain.digest
    assert [phase.name for phase in plotted.phases] == [phase.name for phase in plain.phases]
    (*_, before, last), losses = [0, *plotted.series("train_loss")], plotted.series("step_loss")
    assert (before, last) == ((10, 15) if "epochs" in length else (0, 12))
    expected = sum(losses[step] for step in range(before + 1, last + 1)) / (last - before)
    assert plotted.series("train_loss")[last] == pytest.approx(expected)


def test_a_plot_names_the_series_that_it_lacks(tmp_path):
    plot = "+plots.a={x:epoch,y:[train_loss,train_los],title:'$1 and $\\\\nothing'}"
    done = ran(tmp_path, *POINTS, "measure.epochs=2", plot)
    (problem,) = draw_plots(done.folder)
    assert "has no train_los by epoch" in problem and "train_loss" in problem
    assert Image.open(done.folder.artifacts / "plots/a.png").width > 500


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (hooks("Misspelt"), "has after_epochs, which is never called.*after_epoch"),
        (hooks("Counter"), "has none of the methods"),
        ([f"meters.train=['{PARTS}:Misspelt']"], "lacks reset, update, compute"),
        ([f"forward.factory='{PARTS}:Misspelt'"], "must return a function"),
        ([f"output.factory='{PARTS}:Misspelt'"], "must have `write"),
        (["optimizer=custom", f"optimizer.factory='{PARTS}:net'"], "a torch.optim.Optimizer"),
        ([f"loader.factory='{PARTS}:train_only'", "eval.final=true"], "nothing to evaluate"),
        ([f"meters.eval=['{PARTS}:Counter']", "eval.target=0.5"], "loss was not measured"),
    ],
)
def test_a_part_that_breaks_its_contract_is_told_how(tmp_path, settings, said):
    with pytest.raises(WorkloadError, match=said):
        ran(tmp_path, *POINTS, "measure.epochs=1", *settings)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("eval.target=0.9", "needs whole epochs"),
        ("eval.target=90 measure.epochs=1", "is no accuracy"),
        ("eval.stop_at_target=true", "needs eval.target"),
        ("eval.every_steps=5", "needs fixed work"),
        ("schedule=cosine", "needs fixed work"),
        ("meters.eval=[top2]", "there is no meter top2"),
        ("loader=cached eval.final=true", "cannot evaluate"),
        ("+plots.a={x:step}", "has no y"),
        ("+plots.a={y:loss,titel:a}", "title"),
        ("weights.path=missing.pt", "there is no file"),
        ("weights.torchvision=IMAGENET", "IMAGENET1K_V1"),
        ("weights.reset_epoch=false", "needs weights.path"),
        ("parallel.hosts=2", "need parallel.rendezvous"),
        ("parallel.hosts=2 parallel.rendezvous=a:1 parallel.host_index=2", "Count from 0"),
    ],
)
def test_settings_that_do_not_go_together_are_refused_before_anything_runs(settings, said):
    with pytest.raises(InputError, match=said):
        planned(*SMALL_DATA, *settings.split())
