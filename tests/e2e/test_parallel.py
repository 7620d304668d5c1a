"""One trial on several devices."""

import json

import psutil
import pytest
import torch

import trainer_parts
from bench.analysis.scaling import scalings
from bench.analysis.sweep import reduce_sweep
from bench.analysis.trial import TrialResult
from bench.core.config import TrialConfig
from bench.core.groups import DeviceConfig
from bench.worker.rank_launcher import first_to_die
from probes import COUNT, LOADERS, load
from standin import ON_STANDIN
from support import SMALL_DATA, make_spec
from trainer import PARTS, POINTS, hooks, net

ONCE = ["sweep.rounds=1", "sweep.order=interleave"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_two_ranks_give_the_gradients_of_one_process_on_the_joined_batch(project, device):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    cells = [
        # The last step has one sample on rank 0, and none on rank 1.
        "+loader.options.train=33 +model.options.norm=false parallel.sync_batch_norm=false",
        # The last step has 4 samples and 3.
        "+loader.options.train=39 +model.options.norm=true parallel.sync_batch_norm=true",
        f"forward.factory={PARTS}:bypass",
    ]
    settings = [f"device={device}", "device.count=2", "measure.epochs=1", "eval.final=true", *ONCE]
    others = [
        *hooks("Gradients"),
        "+loader.options.slow_rank=1",
        f"sweep.cells={json.dumps(cells)}",
    ]
    sweep = project.json(
        *(word for word in POINTS if word != "device=cpu"), *settings, *others, code=1
    )
    assert "gradients were not exchanged" in sweep["trials"].pop()["reason"]
    for trial, count in zip(sweep["trials"], (33, 39), strict=True):
        (folder,) = project.path.glob(f"outputs/sweeps/*/trials/{trial['index']:04d}/artifacts")
        model = net(norm=trial["params"]["model.options.norm"])
        inputs, labels = map(torch.from_numpy, trainer_parts.points("train", count))
        for rank in (0, 1):
            steps = torch.load(folder / f"gradients-{rank}.pt", map_location="cpu")
            batches = zip(inputs.split(16), labels.split(16), strict=True)
            for (weights, gradients), (x, y) in zip(steps, batches, strict=True):
                model.load_state_dict(weights)
                loss = torch.nn.functional.cross_entropy(model(x), y)
                torch.testing.assert_close(gradients, torch.autograd.grad(loss, model.parameters()))
        metrics = trial["metrics"]
        assert ("slowest_rank" in metrics) != trial["params"]["parallel.sync_batch_norm"]
        assert (metrics["samples"], metrics["steps"]) == (count, 3) and "test_top1" in metrics
        assert [rank["samples"] for rank in trial["ranks"]] == [count // 2 + 1, count // 2]
        assert metrics["samples_per_sec"] == pytest.approx(count / metrics["window_sec"])


def test_the_experiment_reports_scaling_and_the_slowest_rank(project):
    emulated = ["device=emulated", "device.step_ms=1", "+loader.options.slow_rank=1", *ONCE]
    own = [word for word in POINTS if not word.startswith(("device", "model"))]
    sweep = project.json("+experiment=data-parallel", *own, *emulated, "+loader.options.undealt=1")
    (one, two), (_, scaling) = sweep["trials"], (cell["scaling"] for cell in sweep["cells"])
    assert (one["metrics"]["samples"], two["metrics"]["samples"]) == (30 * 8, 2 * 30 * 8)
    speeds = [trial["metrics"]["samples_per_sec"] for trial in (one, two)]
    assert scaling["efficiency"] == pytest.approx(speeds[1] / speeds[0] / 2)
    assert scaling["slowest_rank"] == 1
    waits = [rank["data_wait_fraction"] for rank in two["ranks"]]
    assert waits[0] < waits[1] / 2 and two["metrics"]["data_wait_fraction"] == waits[1]
    assert "same_batches" in [warning["code"] for warning in two["warnings"]]
    assert "scaling efficiency" in project.run("show").stdout


def test_a_dead_or_hung_rank_ends_the_trial_with_a_stack_dump(project):
    settings = [word for word in POINTS if not word.startswith(("device", "model"))]
    settings += ["device=emulated", "device.count=2", "measure.steps=9", "timeout=8", *ONCE]
    strike = [*hooks("Strike", rank=1, at=3), "+hooks.options.how=kill,hang"]
    dead, hung = project.json(*settings, *strike, code=1)["trials"]
    assert dead["reason"].startswith("Rank 1 was killed by SIGKILL (Killed) in the window phase")
    assert hung["reason"].startswith("Rank 1 hung: no progress for 8 s")
    assert "in hang_here" in hung["log_tail"].rpartition("Rank 1, most recent call first")[2]
    assert "samples_per_sec" not in dead["metrics"] | hung["metrics"]
    commands = (" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
    assert not [command for command in commands if str(project.path) in command]


def test_a_rank_that_torchrun_ended_is_not_blamed_for_the_death_of_another():
    assert first_to_die([0, 1], {0: -15, 1: -9}) == 1
    assert first_to_die([0, 1, 2], {0: -15, 1: -15, 2: 3}) == 2
    assert first_to_die([0, 1], {1: -15}) == 1
    assert first_to_die([1], {}) == 1


def test_a_spot_job_on_two_hosts_goes_on_from_its_checkpoint(project, aws):
    aws.faults = ["spot"]
    images = [*SMALL_DATA, "model=small-cnn", "image_size=16", "batch_size=5", "loader.workers=0"]
    run = ["measure.epochs=2", "checkpoint.enabled=true", *hooks("Strike", how="hang", at=4)]
    job = [
        "sagemaker.instance_type=ml.m5.large",
        "sagemaker.instance_count=2",
        "sagemaker.spot=true",
    ]
    (trial,) = project.json(*images, *run, *ON_STANDIN, *job, *ONCE)["trials"]
    metrics, (told,) = trial["metrics"], (job.describe() for job in aws.jobs.values())
    assert (metrics["samples"], metrics["steps"], metrics["resumed_epoch"]) == (48, 6, 1)
    assert [rank["samples"] for rank in trial["ranks"]] == [24, 24]
    assert metrics["billable_sec"] == 2 * told["BillableTimeInSeconds"]
    warnings = {warning["code"]: warning["message"] for warning in trial["warnings"]}
    assert "went on from a checkpoint" in warnings["spot_interrupted"]
    losses = project.mlflow().get_metric_history(trial["run_id"], "step_loss")
    assert sorted(point.step for point in losses) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize(
    "format", ["files", "tfrecord", "tfrecord dataset.gzip=true", "webdataset", "memory"]
)
def test_each_sample_goes_to_exactly_one_rank(probes, loader, format):
    settings = f"dataset.format={format}".split()
    settings += ["dataset.shard_size=8"] * (format not in ("files", "memory"))
    hands = [load(loader, probes, *settings, workers=0, rank=rank) for rank in range(3)]
    pairs = [pair for hand in hands for pair in zip(hand.numbers, hand.labels, strict=True)]
    assert sorted(pairs) == [(number, number % 5) for number in range(COUNT)]
    assert all(16 <= len(hand.labels) <= 18 for hand in hands)


def test_efficiency_is_beside_the_cell_with_the_fewest_devices():
    speeds = {2: (200, 202, 198), 8: (600, 612, 588)}
    trials = [
        TrialResult(
            make_spec({"device.count": str(n)}, cell, r, TrialConfig(device=DeviceConfig(count=n))),
            {},
            "finished",
            metrics={"samples_per_sec": speed},
        )
        for cell, n in enumerate(speeds)
        for r, speed in enumerate(speeds[n])
    ]
    two, eight = scalings(reduce_sweep(trials)).values()
    assert (two.efficiency, eight.reference) == (None, "device.count=2")
    assert (
        0.72 < eight.low < eight.efficiency == pytest.approx(0.75, abs=0.001) and eight.high < 0.78
    )
