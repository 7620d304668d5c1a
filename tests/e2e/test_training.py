"""Real models on real JPEGs, through the real command."""

import pytest

from support import PARTS, QUICK, SMALL_DATA

SMALL = [*SMALL_DATA, "model=small-cnn", "image_size=32", "batch_size=8", "loader.workers=2"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def by_cell(sweep, value):
    cells = {}
    for trial in sweep["trials"]:
        cells.setdefault(trial["cell"], []).append(value(trial))
    return cells


@pytest.mark.parametrize("device", DEVICES)
def test_seeded_rounds_are_bit_identical_and_unseeded_ones_are_not(project, device):
    # A machine with a GPU may lack DALI.
    other = "pytorch-gpu" if device == "cuda" else "dali-cpu"
    cells = f"['determinism=strict','determinism=unseeded','determinism=strict loader={other}']"
    settings = [f"device={device}", "aug_load=1", "measure.steps=3", "sweep.rounds=2"]
    sweep = project.json(*SMALL, *settings, f"sweep.cells={cells}")
    distinct = {cell: len(set(d)) for cell, d in by_cell(sweep, lambda t: t["digest"]).items()}
    assert distinct == {
        "determinism=strict loader=pytorch-cpu": 1,
        "determinism=unseeded loader=pytorch-cpu": 2,
        f"determinism=strict loader={other}": 1,
    }
    found = [
        (cell["repeatability"]["identical"], cell["repeatability"]["cause"])
        for cell in sweep["cells"]
    ]
    assert found == [(True, None), (False, "data"), (True, None)]


@pytest.mark.parametrize("device", DEVICES)
def test_the_sample_can_be_learnt(project, device):
    settings = [f"device={device}", "dataset.count=100", "measure.epochs=3", "sweep.rounds=1"]
    (trial,) = project.json(*SMALL, *settings)["trials"]
    metrics = trial["metrics"]
    assert (metrics["samples"], metrics["steps"]) == (300, 39)
    assert metrics["accuracy"] > 0.9
    assert metrics["epoch_sec"] == pytest.approx(metrics["train_sec"] / 3)
    assert trial["params"]["device.kind"] == device


def test_each_task_reports_only_what_it_measured(project):
    model = ["device=cpu", "model=custom", f"model.factory={PARTS}:model"]
    sweep = project.json(*QUICK, *model, "task=train,infer,load", "sweep.rounds=1")
    special = {"train_sec", "infer_sec", "loss", "accuracy", "data_wait_fraction", "peak_gpu_mb"}
    assert by_cell(sweep, lambda trial: special & set(trial["metrics"])) == {
        "task=train": [{"train_sec", "loss", "data_wait_fraction"}],
        "task=infer": [{"infer_sec", "data_wait_fraction"}],
        "task=load": [set()],
    }
    assert [trial["cell"] for trial in sweep["trials"] if trial["digest"]] == ["task=train"]


def test_compile_compiles(project):
    (project.path / "net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def forward(self, x):\n"
        "        assert torch.compiler.is_compiling()\n"
        "        return super().forward(x)\n"
        "def build(context):\n"
        "    return Net(4, 3)\n"
    )
    model = ["device=cpu", "model=custom", "model.factory=net:build", "task=infer"]
    sweep = project.json(*QUICK, *model, "compile=false,true", "sweep.rounds=1", code=1)
    statuses = by_cell(sweep, lambda trial: trial["status"])
    assert statuses == {"compile=false": ["failed"], "compile=true": ["finished"]}


def test_without_a_gpu_its_cells_are_skipped_and_never_run_elsewhere(project):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    settings = ["task=load", "measure.steps=2", "sweep.rounds=1"]
    sweep = project.json(*SMALL, *settings, "loader=dali-cpu,dali-gpu,pytorch-gpu", env=hidden)
    assert [cell["n"] for cell in sweep["cells"]] == [1, 0, 0]
    for trial in (trial for trial in sweep["trials"] if "gpu" in trial["cell"]):
        assert (trial["status"], trial["metrics"]) == ("skipped", {})
        assert "needs a CUDA GPU" in trial["reason"] and "or use loader=" in trial["reason"]
    assert "device=cuda needs" in project.run(*SMALL, "device=cuda", code=1, env=hidden).stdout
