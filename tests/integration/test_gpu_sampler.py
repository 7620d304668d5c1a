"""What is made of NVML's answers. It is the simulated one, whose load a test can set."""

import time

import pytest

import simulated_gpu
from bench.host import cores, gpus
from bench.measure.gpu_sampler import GpuSampler
from gpu_accuracy import gpu_step
from gpu_support import SMALL_MODEL, paced_loader
from simulated_gpu import BUSY_WATTS, IDLE_WATTS, keep_busy
from support import SMALL_DATA, codes

pytestmark = pytest.mark.simulated
# CUDA's second card, which the other tests in this process leave idle.
CARD = 0
# One sample period, and a little more.
PERIOD = 0.25


def watching(*cards):
    sampler = GpuSampler()
    sampler.look_before_trial()
    sampler.watch([gpu.uuid for gpu in gpus.list_gpus() if gpu.index in cards])
    return sampler


def window(sampler, seconds, load):
    """Return how long it really was. The card is that busy in each hundredth of a second."""
    began = time.monotonic()
    for number in range(round(100 * seconds)):
        keep_busy(CARD, began + number / 100, load / 100)
    sampler.set_window(is_open=True)
    while time.monotonic() < began + seconds:
        sampler.sample()
        time.sleep(0.01)
    sampler.set_window(is_open=False)
    return time.monotonic() - began


def test_only_the_trials_gpu_is_sampled():
    assert (watching().sample(), watching().summary(), watching().why_missing()) == ({}, {}, None)
    names = {f"gpu_{CARD}_{name}" for name in ("percent", "memory_mb", "power_watts")}
    assert set(watching(CARD).sample()) == names


def test_the_load_and_the_energy_are_the_windows_alone():
    sampler = watching(CARD)
    # A warm-up at full load, which NVML still shows as the window opens.
    keep_busy(CARD, time.monotonic() - 1, 0.85)
    seconds = window(sampler, 3, load=0.25)
    keep_busy(CARD, time.monotonic(), PERIOD)
    time.sleep(PERIOD)
    sampler.sample()
    assert sampler.summary()["gpu_busy_fraction"] == pytest.approx(0.25, abs=0.02)
    energy = sampler.energy({"window_sec": seconds, "samples": 1000})
    watts = IDLE_WATTS + 0.25 * (BUSY_WATTS - IDLE_WATTS)
    assert energy["energy_joules"] == pytest.approx(watts * seconds, rel=0.05)
    assert energy["joules_per_sample"] == energy["energy_joules"] / 1000
    # A resumed trial's samples are also those of an earlier process.
    assert sampler.energy({"window_sec": 2 * seconds, "samples": 2000}) == {}


def test_a_window_too_short_for_nvml_has_no_load_or_energy():
    sampler = watching(CARD)
    seconds = window(sampler, 0.1, load=1)
    assert "gpu_busy_fraction" not in sampler.summary()
    assert sampler.energy({"window_sec": seconds, "samples": 10}) == {}


def test_the_trial_before_is_not_taken_for_a_neighbour():
    time.sleep(PERIOD)
    keep_busy(CARD, time.monotonic() - 1, 1)
    assert watching(CARD).summary()["other_gpu_percent"] == 0
    keep_busy(CARD, time.monotonic() - 1, 2)
    assert watching(CARD).summary()["other_gpu_percent"] == 100
    time.sleep(1)


def test_a_card_without_an_energy_counter_says_so(machine):
    machine.capability = 60
    sampler = watching(CARD)
    window(sampler, 0.01, load=0)
    assert "does not offer this GPU's energy" in sampler.why_missing()


def test_without_nvml_a_trial_says_what_it_lacks(monkeypatch):
    monkeypatch.setattr("bench.host.gpus.nvml", lambda: None)
    monkeypatch.setattr("bench.measure.gpu_sampler.nvml", lambda: None)
    sampler = watching()
    sampler.watch(["GPU-1234"])
    assert sampler.summary() == {} and "Install nvidia-ml-py" in sampler.why_missing()


def test_the_windows_peak_leaves_out_the_workspace_of_autotuning(project, machine):
    machine.tuning_seconds = 0.3
    settings = [*SMALL_DATA, *SMALL_MODEL, "loader=cached", "measure.steps=3", "sweep.rounds=1"]
    sweep = project.json(*settings, "determinism=seeded,cudnn")
    tuned, untuned = (cell["metrics"] for cell in sweep["cells"])
    assert tuned["peak_gpu_mb"] > untuned["peak_gpu_mb"] + 2000
    assert tuned["window_peak_gpu_mb"] == pytest.approx(untuned["window_peak_gpu_mb"], abs=50)


@pytest.mark.parametrize("mode", [simulated_gpu.MIG, simulated_gpu.MIG_IN_CONTAINER])
def test_under_mig_memory_is_measured_and_the_rest_is_said_to_be_missing(project, machine, mode):
    machine.mig = mode
    settings = [*paced_loader(), *gpu_step(), "measure.seconds=0.6", "sweep.rounds=1"]
    (trial,) = project.json(*settings)["trials"]
    assert trial["metrics"]["window_peak_gpu_mb"] > 500
    assert not {"gpu_busy_fraction", "energy_joules"} & set(trial["metrics"])
    assert "gpu_metrics_missing" in codes(trial)
    assert any("MIG instance" in warning["message"] for warning in trial["warnings"])
    assert all(gpu["uuid"].startswith("MIG-") for gpu in trial["environment"]["gpus"])
    assert all(share.gpu.startswith("MIG-") for share in cores.divide(2))
