import math

import numpy as np
import pytest
import torch

from bench.core.code import load_function
from bench.core.errors import WorkloadError
from bench.frameworks.pytorch.stepper import TorchStepper
from bench.workload.batches import counted
from bench.workload.job import Device
from support import PARTS, make_job

pytestmark = pytest.mark.usefixtures("restore_torch")

DEVICES = [Device("cpu"), pytest.param(Device("cuda", "cuda:0"), marks=pytest.mark.gpu)]
BATCH = (
    np.random.default_rng(0).standard_normal((6, 3, 32, 32)),
    np.arange(6, dtype=np.int32) % 3,
)


def stepper(*overrides, device=None):
    torch.manual_seed(0)
    return TorchStepper(make_job("model=small-cnn", "image_size=32", *overrides, device=device))


def losses(made, steps):
    values = [made.step(counted(BATCH)) for _ in range(steps)]
    made.clock.synchronize()
    return [float(value) for value in values]


@pytest.mark.parametrize(
    ("overrides", "parameters"),
    [
        ("model=resnet18", 11_689_512),
        ("model=resnet34", 21_797_672),
        ("model=resnet50", 25_557_032),
        ("model=resnet101", 44_549_160),
        ("model=resnet152", 60_192_808),
        ("model=torchvision model.arch=squeezenet1_1", 1_235_496),
        ("model=small-cnn image_size=28", 1520 + 25_050 + 801 * 512 + 513 * 1000),
    ],
)
def test_models_have_their_published_size(overrides, parameters):
    job = make_job(*overrides.split(), "model.num_classes=1000")
    with torch.device("meta"):
        model = load_function(job.config.entry(job.config.model))(job)
    assert sum(weight.numel() for weight in model.parameters()) == parameters


@pytest.mark.parametrize("arch", ["googlenet", "vit_b_32"])
def test_classifiers_with_special_needs_give_plain_scores(arch):
    job = make_job("model=torchvision", f"model.arch={arch}", "image_size=64")
    with torch.device("meta"):
        assert load_function(job.config.entry(job.config.model))(job)(
            torch.ones(2, 3, 64, 64)
        ).shape == (
            2,
            3,
        )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "setting",
    ["optimizer=sgd", "optimizer=adam", "optimizer=adamw", "precision=fp16", "channels_last=false"],
)
def test_training_lowers_the_loss(setting, device):
    first, *_, last = losses(stepper(setting, device=device), 20)
    assert first == pytest.approx(math.log(3), abs=0.1)
    assert last < 0.8 * first


@pytest.mark.parametrize(
    ("overrides", "dtype", "channels_last", "grad"),
    [
        ("", torch.float32, True, True),
        ("precision=bf16 channels_last=false", torch.bfloat16, False, True),
        ("task=infer", torch.float32, True, False),
    ],
)
def test_settings_reach_the_layers(overrides, dtype, channels_last, grad):
    made, seen = stepper(*overrides.split()), []
    made.model[0].register_forward_hook(lambda layer, _, out: seen.append((layer.training, out)))
    made.step(counted(BATCH))
    ((training, output),) = seen
    assert (output.dtype, output.requires_grad, training) == (dtype, grad, grad)
    assert output.is_contiguous(memory_format=torch.channels_last) == channels_last


@pytest.mark.parametrize(
    ("mode", "flags"),
    [
        ("unseeded", (False, True, False)),
        ("seeded", (False, True, False)),
        ("cudnn", (True, False, False)),
        ("strict", (True, False, True)),
    ],
)
def test_determinism_flags(mode, flags):
    stepper(f"determinism={mode}")
    cudnn = torch.backends.cudnn
    assert (
        cudnn.deterministic,
        cudnn.benchmark,
        torch.are_deterministic_algorithms_enabled(),
    ) == flags


def test_the_digest_follows_the_weights():
    one, other = stepper(), stepper()
    assert one.digest() == other.digest()
    one.step(counted(BATCH))
    assert one.digest() != other.digest()


def test_a_factory_must_return_a_module():
    with pytest.raises(WorkloadError, match="returned str"):
        stepper("model=custom", f"model.factory={PARTS}:not_a_model")
