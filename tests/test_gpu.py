"""What only a GPU can show. The loader, model and training tests have GPU cases too."""

import pytest

from support import SMALL_DATA

pytestmark = pytest.mark.gpu


def test_events_time_the_device_and_not_the_launch():
    import torch

    from bench.workloads.pytorch.gpu import CudaClock

    clock = CudaClock()
    clock.synchronize()
    start = clock.mark()
    torch.cuda._sleep(2_000_000_000)  # clock cycles: about a second
    end = clock.mark()
    assert not clock.ready(end)
    clock.synchronize()
    assert clock.ready(end)
    assert clock.seconds(start, end) > 0.2


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_step_never_waits_for_the_device(precision):
    import torch

    from bench.workloads.job import Device
    from bench.workloads.pytorch.stepper import TorchStepper
    from support import make_job

    stepper = TorchStepper(make_job(f"precision={precision}", device=Device("cuda", "cuda:0")))
    batch = torch.randn(4, 3, 64, 64).pin_memory(), torch.zeros(4, dtype=torch.long).pin_memory()
    for _ in range(3):
        stepper.step(batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = stepper.step(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    stepper.clock.synchronize()
    assert 0 <= float(loss) < 100


@pytest.mark.parametrize("loader", ["pytorch-cpu", "pytorch-gpu", "dali-gpu", "cached"])
def test_a_trial_records_its_gpu(project, loader):
    settings = [f"loader={loader}", "aug_load=2", "measure.seconds=2", "sweep.rounds=1"]
    (trial,) = project.json(*SMALL_DATA, *settings)["trials"]
    assert trial["params"]["device.kind"] == "cuda"
    assert trial["params"]["device.gpu"] in {gpu["name"] for gpu in trial["environment"]["gpus"]}
    assert trial["metrics"]["peak_gpu_mb"] > 100
    assert 0 <= trial["metrics"]["data_wait_fraction"] < 1
    logged = project.mlflow().get_run(trial["run_id"]).data.metrics
    for reading in ("percent", "memory_mb", "power_watts"):
        assert any(key.startswith("system/gpu_") and key.endswith(reading) for key in logged)


def test_a_gpu_that_is_not_there_is_a_skip(project):
    sweep = project.json(*SMALL_DATA, "device=cuda", "device.index=99", "sweep.rounds=1", code=1)
    assert sweep["trials"][0]["status"] == "skipped"
    assert "device.index=99" in sweep["trials"][0]["reason"]
