"""The short last batch of an epoch is tuned and compiled for before the window."""

import pytest
import torch

from bench.core.errors import CannotRunError
from bench.frameworks.pytorch.stepper import TorchStepper
from bench.workload.availability import skip_reason
from bench.workload.job import Device
from gpu_support import SMALL_MODEL, any_gpu, count_in_windows
from support import SMALL_DATA, codes, make_job, trial_config
from trainer import PARTS, POINTS, ran

pytestmark = pytest.mark.usefixtures("restore_torch")
ONE_EPOCH = ["measure.epochs=1", "eval.final=false"]


def own_loader(name, **options):
    loader = ["dataset=none", "loader=custom", f"loader.factory='{PARTS}:{name}'"]
    return [*loader, *(f"+loader.options.{key}={value}" for key, value in options.items())]


# cuDNN's choices last as long as the process, so each case has its own batch size.
@pytest.mark.simulated
@pytest.mark.parametrize(
    "settings",
    [
        ["batch_size=7", *ONE_EPOCH],
        ["batch_size=9", "loader=pytorch-gpu", "determinism=unseeded", *ONE_EPOCH],
        ["batch_size=10", "measure.epochs=2", "checkpoint.enabled=true"],
        ["batch_size=11", "task=infer", "image_size=36", *ONE_EPOCH],
        ["batch_size=13", *own_loader("pictures", count=18), "measure.seconds=0.2"],
    ],
    ids=["pytorch-cpu", "pytorch-gpu", "epoch by epoch", "infer", "own DataLoader"],
)
def test_nothing_is_autotuned_in_the_window(tmp_path, machine, monkeypatch, settings):
    counts, before = count_in_windows(machine, monkeypatch), machine.tunings
    found = ran(tmp_path, *SMALL_MODEL, "loader.workers=0", *settings)
    size = int(settings[0].partition("=")[2])
    assert found.metrics["samples"] < size * found.metrics["steps"]
    assert machine.tunings > before and counts["tunings"] == 0


@pytest.mark.simulated
def test_shapes_that_cannot_be_foreseen_get_a_warning_if_they_cost_time(tmp_path, machine):
    machine.tuning_seconds = 0.1
    settings = [*SMALL_MODEL, *own_loader("ragged"), *ONE_EPOCH]
    assert "(2 of them)" in ran(tmp_path, *settings).warnings["new_shapes"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("model", ["net", "restless"])
def test_the_rehearsal_leaves_the_digest_as_it_was(tmp_path, monkeypatch, device, model):
    settings = [*POINTS, f"device={device}", f"model.factory='{PARTS}:{model}'", "optimizer=adam"]
    settings += ["+model.options.norm=true", "+model.options.dropout=0.3", "precision=fp16"]
    settings += ["dataset=sample", "dataset.count=27", "+loader.options.train=27"]
    digests, rehearsed, rehearse = set(), [], TorchStepper.rehearse

    def noting(stepper, batch):
        rehearse(stepper, batch)
        rehearsed.append(batch.samples)

    monkeypatch.setattr(TorchStepper, "rehearse", noting)
    for tunes in (False, True):
        monkeypatch.setattr("bench.scenarios.shapes.tunes_for_each_shape", lambda _, t=tunes: t)
        digests.add(ran(tmp_path, *settings, "measure.epochs=2", "eval.final=false").digest)
    assert rehearsed == [3, 8] and len(digests) == 1


def test_a_batch_that_cannot_be_cut_does_not_fail_the_trial(tmp_path, monkeypatch):
    """The dataset's size suggests a last batch of one, which batch norm refuses."""
    monkeypatch.setattr("bench.scenarios.shapes.tunes_for_each_shape", lambda _: True)
    settings = [*POINTS, "dataset=sample", "dataset.count=25", "+model.options.norm=true"]
    assert ran(tmp_path, *settings, *ONE_EPOCH).metrics["steps"] == 5


def test_the_compiler_is_done_before_the_window(tmp_path, monkeypatch):
    """With a backend that only counts, since Inductor would take a minute."""
    compiled, compile_ = [], torch.compile

    def backend(graph, inputs):
        compiled.append((tmp_path / "0000/journal.jsonl").read_text().count('"window"'))
        return graph

    monkeypatch.setattr(torch, "compile", lambda model, **_: compile_(model, backend=backend))
    torch._dynamo.reset()
    settings = [*own_loader("pictures", count=19), "model=small-cnn", "image_size=32"]
    found = ran(tmp_path, *settings, "device=cpu", "batch_size=8", "compile=true", *ONE_EPOCH)
    assert found.metrics["samples"] == 19 and compiled == [0, 0]


@any_gpu
def test_cuda_graphs_are_recorded_before_the_window(project):
    settings = [*SMALL_DATA, *SMALL_MODEL, "batch_size=7", "loader=cached", *ONE_EPOCH]
    watch = f"hooks.factories=['{PARTS}:Graphs']"
    (trial,) = project.json(*settings, "cuda_graphs=true", watch, "sweep.rounds=1")["trials"]
    assert trial["status"] == "finished" and "graphs_skipped" not in codes(trial)
    (counts,) = project.path.glob("outputs/sweeps/*/trials/0000/artifacts/graphs.txt")
    before, after = counts.read_text().split()
    assert before == after != "0"


def test_cuda_graphs_need_pytorch_on_a_gpu():
    with pytest.raises(CannotRunError, match="needs a GPU"):
        TorchStepper(make_job("cuda_graphs=true", device=Device("cpu")))
    assert "needs framework=pytorch" in skip_reason(
        trial_config("cuda_graphs=true", "framework=tensorflow")
    )
