"""MXNet in the environment that bench builds for it, and other environments."""

import sys

import numpy as np
import pytest
import torch

import in_mxnet
import recipe_checks
from bench.core.errors import InputError
from bench.executors.local.environments import python_for
from bench.frameworks.pytorch.stepper import TorchStepper
from bench.workload.batches import counted
from probes import assert_whole_epochs, load
from support import QUICK, make_job, planned

MXNET = ["framework=mxnet", "loader=gluon"]


def test_the_experiment_trains_one_network_in_three_frameworks(project):
    small = ["dataset.count=320", "measure.epochs=3", "sweep.rounds=1", "task=train"]
    trials = project.json("+experiment=gluon-cnn", *small, "loader.workers=1")["trials"]
    by_framework = {trial["params"]["framework"]: trial for trial in trials}
    assert sorted(by_framework) == ["mxnet", "pytorch", "tensorflow"]
    for trial in trials:
        assert (trial["metrics"]["samples"], trial["metrics"]["accuracy"] > 0.8) == (960, True)
    versions = by_framework["mxnet"]["environment"]["packages"]
    assert (versions["mxnet"], versions["numpy"]) == ("1.9.1", "1.23.5") and "torch" not in versions
    table = project.run("show").stdout
    assert "window s" in table and f"numpy 1.23.5 → {np.__version__}" in table


def test_the_models_have_the_sizes_of_their_twins():
    job = make_job(*MXNET, "model.num_classes=1000", "image_size=28")
    expected = {
        "small_cnn": 1520 + 25_050 + 801 * 512 + 513 * 1000,
        "resnet34": 21_797_672,
        "resnet50": 25_557_032,
        "resnet101": 44_549_160,
        "resnet152": 60_192_808,
    }
    assert in_mxnet.call(job, in_mxnet.sizes, list(expected)) == list(expected.values())


@pytest.mark.parametrize(("model", "optimizer"), [("small-cnn", "adam"), ("resnet18", "sgd")])
def test_from_the_same_weights_it_takes_pytorchs_steps(model, optimizer, tmp_path):
    settings = [f"model={model}", f"optimizer={optimizer}", "image_size=64", "optimizer.lr=0.0002"]
    torch.manual_seed(0)
    stepper = TorchStepper(make_job(*settings, "channels_last=false"))
    batch = np.random.default_rng(0).normal(size=(6, 3, 64, 64)).astype("f"), np.arange(6) % 3
    weights = [weight.detach().numpy() for weight in stepper.model.parameters()]
    np.savez(tmp_path / "given.npz", *batch, *weights)
    expected = [float(stepper.step(counted(batch))) for _ in range(2)]
    job = make_job(*settings, *MXNET)
    losses = in_mxnet.call(job, in_mxnet.first_losses, str(tmp_path / "given.npz"))
    assert abs(expected[1] / expected[0] - 1) > 0.03
    assert losses == pytest.approx(expected, rel=0.005)


def test_a_rehearsal_leaves_the_weights_and_the_running_means():
    job = make_job(*MXNET, "model=resnet18", "image_size=32", "compile=true")
    before, after = in_mxnet.call(job, in_mxnet.digests_around_a_rehearsal)
    assert before == after


def test_the_gluon_loader_follows_the_recipe(probes, tmp_path_factory):
    assert_whole_epochs(load("gluon", probes, "dataset.format=tfrecord", epochs=2), 2)
    recipe_checks.assert_endless_stream("gluon", probes)
    recipe_checks.assert_crops_flips_and_angles("gluon", probes)
    recipe_checks.assert_seed_decides("gluon", probes)
    for test in (
        recipe_checks.assert_evaluation_matches,
        recipe_checks.assert_cifar_recipe,
    ):
        test("gluon", tmp_path_factory.mktemp("images"))


def test_interpreters_sweep_and_the_result_says_what_differs(project):
    other = python_for(planned(*MXNET).cells[0].config, print)
    sweep = [*QUICK, "sweep.rounds=1", "sweep.order=interleave"]
    result = project.json(*sweep, f"env.python=null,'{other}'")
    assert [trial["status"] for trial in result["trials"]] == ["finished"] * 2
    found = {
        d["name"]: (d["baseline"], d["own"]) for d in result["cells"][1]["environment_differences"]
    }
    assert found["numpy"] == (np.__version__, "1.23.5") and found["mxnet"] == (None, "1.9.1")
    assert found["mlflow"][1] is None and "python" not in found

    done = project.run(
        *sweep, "loader=pytorch-cpu", "env.requirements=['numpy==1.23.5','mxnet==1.9.1']", code=1
    )
    assert "needs torchvision, which the trial's own environment lacks" in done.stdout
    assert "Building" not in done.stderr


def test_an_environment_that_cannot_be_had_stops_the_sweep_before_it_starts(project):
    refused = project.run(*QUICK, "env.requirements=[no-such-thing]", code=2).stderr
    assert "pip could not install no-such-thing" in refused and "No matching" in refused
    assert not list(project.path.glob("outputs/sweeps/*"))
    with pytest.raises(InputError, match="is no program"):
        planned("env.python=/no/such/python")
    with pytest.raises(InputError, match="does not run as a Python"):
        python_for(planned("env.python=/bin/false").cells[0].config, print)
    assert python_for(planned().cells[0].config, print) == sys.executable
