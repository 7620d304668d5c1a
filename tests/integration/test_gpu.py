"""Timing steps on a GPU, choosing one, and whole commands on one."""

import json
import shlex
import sys

import pytest
import torch

import simulated_gpu
from bench.core.errors import CannotRunError
from bench.frameworks.pytorch.gpu import CudaClock, select_gpu
from bench.frameworks.pytorch.stepper import TorchStepper
from bench.workload import devices
from bench.workload.batches import counted
from bench.workload.job import Device
from gpu_accuracy import gpu_step
from gpu_support import SMALL_MODEL, any_gpu, count_in_windows, paced_loader
from support import SMALL_DATA, codes, make_job, planned, statuses
from trainer import ran

pytestmark = pytest.mark.usefixtures("restore_torch")
ONCE = "sweep.rounds=1"


@any_gpu
def test_events_time_the_device_and_not_the_launch():
    clock = CudaClock()
    clock.synchronize()
    start = clock.mark()
    torch.cuda._sleep(1_000_000_000)  # clock cycles: half a second or more
    end = clock.mark()
    assert not clock.ready(end)
    clock.synchronize()
    assert clock.ready(end)
    assert clock.seconds(start, end) > 0.2


@any_gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_step_never_waits_for_the_device(precision):
    stepper = TorchStepper(make_job(f"precision={precision}", device=Device("cuda", "cuda:0")))
    batch = torch.randn(4, 3, 64, 64).pin_memory(), torch.zeros(4, dtype=torch.long).pin_memory()
    for _ in range(3):
        stepper.step(counted(batch))
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = stepper.step(counted(batch))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    stepper.clock.synchronize()
    assert loss.is_pinned()
    assert simulated_gpu.is_active() or 0 <= float(loss) < 100


@pytest.mark.simulated
def test_the_window_lasts_until_the_gpu_has_done_what_the_host_queued(tmp_path):
    found = ran(tmp_path, *paced_loader(), *gpu_step(kernel_ms=100), "measure.steps=10").metrics
    assert found["window_sec"] >= 1 and found["step_ms_p50"] >= 99.9
    assert 0 < found["host_step_ms"] < found["step_ms_p50"]


@pytest.mark.simulated
def test_a_wait_counts_only_while_the_gpu_has_nothing_to_do(tmp_path):
    """The host waits for each batch in both, and in the first the GPU works on meanwhile."""
    hidden, felt = (
        ran(tmp_path, *paced_loader(ms=ms), *gpu_step(kernel_ms=kernel_ms), "measure.steps=4")
        for ms, kernel_ms in ((10, 250), (250, 10))
    )
    assert hidden.metrics["data_wait_fraction"] < 0.5 < felt.metrics["data_wait_fraction"]


@pytest.mark.simulated
@pytest.mark.parametrize(
    "setting",
    [
        "measure.seconds=0.3",
        "measure.epochs=2",
        "determinism=strict measure.steps=5",
        "task=infer measure.steps=5",
    ],
)
def test_the_window_synchronises_only_as_it_closes(tmp_path, machine, monkeypatch, setting):
    counts = count_in_windows(machine, monkeypatch)
    ran(tmp_path, *SMALL_MODEL, "loader.workers=1", "eval.final=false", *setting.split())
    assert counts["launches"] > 0 and counts["synchronizations"] == 1


@any_gpu
def test_the_step_alone_gives_the_hosts_time_and_the_gpus_apart(tmp_path):
    alone = [*paced_loader(), "stage=step", "measure.steps=3"]
    ahead = ran(tmp_path, *alone, *gpu_step(kernel_ms=5, host_ms=50)).metrics
    assert ahead["kernel_ms"] < 50 <= ahead["launch_ms"]
    waiting = ran(tmp_path, *alone, *gpu_step(kernel_ms=5, sync=True)).metrics
    assert "launch_ms" in waiting and "kernel_ms" not in waiting


@any_gpu
@pytest.mark.parametrize(
    "loader",
    ["pytorch-cpu", pytest.param("fast-cpu", marks=pytest.mark.needs("cv2", "simplejpeg"))],
)
def test_the_copy_to_a_gpu_is_timed(tmp_path, loader):
    settings = [f"loader={loader}", "stage=transfer", "measure.steps=5", "loader.workers=0"]
    found = ran(tmp_path, *SMALL_MODEL, *settings).metrics
    assert found["samples"] == 8 * found["steps"] == 40


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("settings", "bottleneck"),
    [
        ([*paced_loader(), *gpu_step(kernel_ms=1, host_ms=50)], "launch"),
        ([*paced_loader(), *gpu_step(kernel_ms=50)], "compute"),
        ([*SMALL_DATA, "aug_load=24", "batch_size=8", *gpu_step(kernel_ms=1)], "preprocessing"),
    ],
    ids=["launch", "compute", "preprocessing"],
)
def test_diagnose_tells_launch_from_compute_and_from_preprocessing(project, settings, bottleneck):
    found = project.json("diagnose", *settings, "measure.seconds=0.02", "loader.workers=0")
    assert found["bottleneck"] == bottleneck
    assert {"launch", "compute", "transfer"} <= set(found["capacities"])


@pytest.mark.simulated
def test_a_starved_gpu_does_not_look_healthy(project):
    step = gpu_step(kernel_ms=1, host_ms=50)
    (trial,) = project.json(*paced_loader(), *step, "measure.seconds=1.5", ONCE)["trials"]
    assert trial["metrics"]["gpu_busy_fraction"] < 0.05 and trial["metrics"]["host_step_ms"] >= 50
    assert "gpu_starved" in codes(trial)


@pytest.mark.simulated
@pytest.mark.needs("mlflow")
def test_the_headline_command_runs_and_nothing_passes_for_a_real_cards_figure(project):
    command = "-m loader=pytorch-cpu,pytorch-gpu model=resnet18,resnet50 device=cuda"
    small = [*SMALL_DATA, "measure.seconds=2.1", "batch_size=8", ONCE]
    sweep = project.json(*shlex.split(command), *small)
    assert statuses(sweep) == ["finished"] * 4
    for trial in sweep["trials"]:
        assert trial["environment"]["forked"] and trial["emulated"]
        run = project.mlflow().get_run(trial["run_id"])
        assert run.data.tags["bench.emulated"] == "true"
        assert {"gpu_busy_fraction", "energy_joules", "joules_per_sample"} <= set(run.data.metrics)
        for reading in ("percent", "memory_mb", "power_watts"):
            series = project.mlflow().get_metric_history(run.info.run_id, f"system/gpu_1_{reading}")
            assert len(series) > 1
    shown = project.run("show").stdout
    assert "The GPU was simulated" in shown and "GPU joules a sample" in shown
    assert all(
        "(emulated)" in line
        for line in shown.splitlines()
        if line.startswith("loader=pytorch-cpu ")
    )
    project.run("report", "-o", "report.html")
    report = (project.path / "report.html").read_text()
    assert "no figure here is that of a real card" in report and "GPU busy" in report
    ids = [trial["run_id"] for trial in sweep["trials"][:2]]
    compared = project.json("compare", *ids, "--metric=energy")
    assert compared["metric"] == "joules_per_sample" and compared["cells"][0]["emulated"]


@any_gpu
@pytest.mark.parametrize("loader", ["pytorch-gpu", "cached"])
def test_a_trial_records_its_gpu(project, loader):
    settings = [f"loader={loader}", "aug_load=2", "measure.seconds=2.5", ONCE]
    (trial,) = project.json(*SMALL_DATA, *settings)["trials"]
    metrics = trial["metrics"]
    assert trial["params"]["device.kind"] == "cuda" and trial["environment"]["forked"]
    assert trial["params"]["device.gpu"] in {gpu["name"] for gpu in trial["environment"]["gpus"]}
    assert trial["emulated"] == simulated_gpu.is_active()
    assert "gpu_metrics_missing" not in codes(trial)
    assert metrics["peak_gpu_mb"] >= metrics["window_peak_gpu_mb"] > 100
    assert 0 <= metrics["data_wait_fraction"] < 1 and 0 < metrics["gpu_busy_fraction"] <= 1
    assert 10 < metrics["energy_joules"] / metrics["window_sec"] < 1500
    (journal,) = project.path.glob("outputs/sweeps/*/trials/0000/journal.jsonl")
    events = map(json.loads, journal.read_text().splitlines())
    series = {name for event in events if event["event"] == "system" for name in event["values"]}
    for reading in ("percent", "memory_mb", "power_watts"):
        assert any(name.startswith("system/gpu_") and name.endswith(reading) for name in series)


@pytest.mark.simulated
def test_each_index_is_its_own_card_whatever_nvml_calls_it(project):
    """The simulated CUDA counts the cards in the opposite order to NVML."""
    settings = [*paced_loader(), *gpu_step(kernel_ms=1), "measure.seconds=0.6", ONCE]
    trials = project.json(*settings, "device.index=0,1,2", "sweep.order=sequential")["trials"]
    for trial, card in zip(trials, (1, 0), strict=False):
        (journal,) = project.path.glob(f"outputs/sweeps/*/trials/000{trial['index']}/journal.jsonl")
        assert f"gpu_{card}_percent" in journal.read_text()
        assert f"gpu_{1 - card}_percent" not in journal.read_text()
        assert trial["metrics"]["peak_gpu_mb"] > 500
    assert trials[2]["status"] == "skipped" and "device.index=2 needs 3 GPUs" in trials[2]["reason"]


@any_gpu
def test_a_gpu_that_is_not_there_is_a_skip():
    with pytest.raises(CannotRunError, match=r"device\.index=99"):
        select_gpu(99)


@pytest.mark.simulated
def test_auto_does_not_fall_back_from_a_gpu_that_pytorch_cannot_use(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(CannotRunError, match="device=cpu"):
        devices.open_auto(planned().cells[0].config)


@pytest.mark.simulated
def test_a_card_that_this_pytorch_has_no_kernels_for_is_a_skip(project, machine):
    machine.capability = 60
    (trial,) = project.json(*paced_loader(), *gpu_step(), ONCE, code=1)["trials"]
    assert trial["status"] == "skipped" and "compute capability is 6.0" in trial["reason"]


@pytest.mark.simulated
def test_a_gpu_that_runs_out_of_memory_is_named_with_the_remedy(project):
    (project.path / "huge.py").write_text(
        "import torch\ndef model(context):\n    torch.empty(10**11, device=context.device)\n"
    )
    model = ["device=cuda", "model=custom", "model.factory=huge.py:model"]
    (trial,) = project.json(*paced_loader(), *model, ONCE, code=1)["trials"]
    assert (
        "GPU ran out of memory as 372.53 GiB" in trial["reason"] and "batch_size" in trial["reason"]
    )


@pytest.mark.simulated
def test_the_version_of_pytorch_need_not_know_a_cards_uuid(monkeypatch):
    """Before 2.5 it does not, and a trial's own environment may have such a one."""
    card = torch.cuda.get_device_properties(0)
    older = type("Properties", (), {"name": card.name, "major": card.major, "minor": card.minor})
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda index: older)
    assert select_gpu(0) == (f"GPU-{card.uuid}", card.name)


GPU_SCRIPT = """\
import time, torch

class Slow:
    def __len__(self):
        return 100_000

    def __getitem__(self, number):
        time.sleep(0.001)
        return torch.ones(4)

model = torch.nn.Linear(4, 1).cuda()
for inputs in torch.utils.data.DataLoader(Slow(), 2, pin_memory=True):
    torch.cuda._sleep(50_000_000)
    loss = model(inputs.cuda(non_blocking=True)).sum()
    loss.backward()
    if SYNCS:
        print(loss.item())
"""


@any_gpu
def test_a_script_is_timed_on_the_gpu_and_its_synchronising_line_is_named(project):
    """The host runs far ahead of the GPU, and waits for batches only while that is busy."""
    (project.path / "ahead.py").write_text(GPU_SCRIPT.replace("SYNCS", "False"))
    done = project.run(ONCE, "measure.steps=20", "--json", "--", sys.executable, "ahead.py")
    (trial,) = json.loads(done.stdout)["trials"]
    assert trial["params"]["device.kind"] == "cuda" and trial["metrics"]["samples"] == 40
    assert trial["metrics"]["step_ms_p50"] > 15 and trial["metrics"]["data_wait_fraction"] < 0.5

    (project.path / "syncs.py").write_text(GPU_SCRIPT.replace("SYNCS", "True"))
    words = [ONCE, "stage=transforms", "measure.seconds=0.2", "--", sys.executable, "syncs.py"]
    project.run(*words)
    journal = max(project.path.glob("outputs/sweeps/*/trials/0000/journal.jsonl")).read_text()
    (found,) = (
        e for e in map(json.loads, journal.splitlines()) if e["event"] == "synchronizations"
    )
    assert found["lines"] == [{"line": f"{project.path}/syncs.py:17", "per_step": 1}]
