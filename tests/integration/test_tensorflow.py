"""Keras models and steps, beside their PyTorch twins."""

import re
import shlex
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import trainer_parts
from bench.core.code import load_function
from bench.core.errors import CannotRunError
from bench.frameworks.pytorch import handover
from bench.frameworks.pytorch import stepper as torch_stepper
from bench.frameworks.tensorflow import runtime
from bench.frameworks.tensorflow import stepper as keras_stepper
from bench.frameworks.tensorflow.runtime import WatcherClock
from bench.workload.batches import counted
from support import PARTS, SMALL_DATA, make_job, planned

IMAGES = np.random.default_rng(0).standard_normal((6, 32, 32, 3)).astype(np.float32)
LABELS = np.arange(6) % 3
SMALL = ["model=small-cnn", "image_size=32"]
TINY = [*SMALL_DATA, *SMALL, "batch_size=8", "loader.workers=2", "framework=tensorflow"]


@pytest.fixture(autouse=True)
def restore_keras():
    yield
    keras.mixed_precision.set_global_policy("float32")


def stepper(*overrides):
    keras.utils.set_random_seed(0)
    return keras_stepper.KerasStepper(make_job("framework=tensorflow", *SMALL, *overrides))


def twin_of(made, *overrides):
    """The PyTorch stepper, with its weights copied into the Keras model."""
    torch.manual_seed(0)
    twin = torch_stepper.TorchStepper(make_job(*SMALL, *overrides))
    layers = [layer for layer in made.model.layers if layer.weights]
    # Keras lists layers by depth; their names tell the order in which they were made.
    layers.sort(key=lambda layer: int("".join(re.findall(r"_(\d+)$", layer.name)) or 0))
    kinds = {torch.nn.Conv2d: "Conv2D", torch.nn.Linear: "Dense"}
    for kind, name in kinds.items():
        modules = [module for module in twin.model.modules() if isinstance(module, kind)]
        alike = [layer for layer in layers if type(layer).__name__ == name]
        for module, layer in zip(modules, alike, strict=True):
            kernel, *bias = (weight.detach().numpy() for weight in module.parameters())
            if kernel.shape == (512, 1250):  # after a flattening in the other order
                kernel = kernel.reshape(512, 50, 25).transpose(0, 2, 1).reshape(512, -1)
            layer.set_weights(
                [kernel.transpose(2, 3, 1, 0) if kernel.ndim == 4 else kernel.T, *bias]
            )
    return twin


@pytest.mark.parametrize(
    ("model", "parameters"),
    [("resnet34", 21_797_672), ("resnet101", 44_549_160), ("resnet152", 60_192_808)],
)
def test_the_deeper_resnets_have_torchvisions_size(model, parameters):
    job = make_job("framework=tensorflow", f"model={model}", "model.num_classes=1000")
    with keras.StatelessScope(initialize_variables=False):
        built = load_function(job.config.entry(job.config.model))(job)
    assert sum(np.prod(weight.shape) for weight in built.trainable_weights) == parameters


@pytest.mark.parametrize(
    ("overrides", "steps"),
    [
        ("optimizer=sgd optimizer.weight_decay=0.5", 8),
        ("optimizer=adam optimizer.weight_decay=0.5", 4),
        ("optimizer=adamw optimizer.weight_decay=5", 4),
        ("model=resnet18 optimizer.lr=0.0001", 2),
    ],
)
def test_from_the_same_weights_both_frameworks_give_the_same_losses(overrides, steps):
    made = stepper(*overrides.split())
    twin = twin_of(made, *overrides.split())
    found = [float(made.step(counted((IMAGES, LABELS)))) for _ in range(steps)]
    expected = [
        float(twin.step(counted((IMAGES.transpose(0, 3, 1, 2), LABELS)))) for _ in range(steps)
    ]
    assert found == pytest.approx(expected, rel=0.01)


def test_from_the_same_weights_both_resnet50s_give_the_same_loss():
    """Without a step: tracing its gradients is slow, and a first loss does not depend on them."""
    made = stepper("model=resnet50")
    twin = twin_of(made, "model=resnet50")
    with torch.no_grad():
        theirs = twin.model(torch.tensor(IMAGES.transpose(0, 3, 1, 2)))
    ours = torch.tensor(made.model(IMAGES, training=True).numpy())
    found, expected = (
        float(torch.nn.functional.cross_entropy(scores, torch.tensor(LABELS)))
        for scores in (ours, theirs)
    )
    assert found == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("setting", ["precision=bf16", "precision=fp16", "compile=true"])
def test_training_lowers_the_loss(setting):
    made = stepper(setting)
    before = made.digest()
    first, *_, last = [float(made.step(counted((IMAGES, LABELS)))) for _ in range(8)]
    assert last < 0.8 * first
    assert made.digest() != before
    assert (made.model.layers[1].compute_dtype == "float32") == (setting == "compile=true")


def test_labels_in_a_column_are_the_same_and_one_that_is_no_class_is_not_hidden():
    losses = [
        float(stepper().step(counted((IMAGES, y)))) for y in (LABELS, LABELS[:, None], LABELS + 1)
    ]
    assert losses[0] == losses[1] and np.isnan(losses[2])


def test_a_short_batch_is_not_traced_again_and_inference_changes_nothing():
    made = stepper("task=infer")
    before = made.model.get_weights()
    assert [made.step(counted((IMAGES[:size], LABELS[:size]))) for size in (6, 2)] == [None, None]
    assert len(made._graphs) == 1
    assert all(map(np.array_equal, before, made.model.get_weights()))


def test_batches_pass_between_frameworks_without_a_copy():
    lent = torch.zeros(4, 8)
    borrowed = keras_stepper._borrowed(lent)
    assert np.from_dlpack(borrowed).ctypes.data == lent.data_ptr()
    own = tf.ones((4, 8)) * 2
    assert handover.borrowed(own).data_ptr() == np.from_dlpack(own).ctypes.data
    misaligned = np.arange(9, dtype=np.float32)[1:]
    assert list(keras_stepper._borrowed(misaligned) + 1) == list(misaligned + 1)


def test_a_users_loader_may_give_either_order_of_axes():
    custom = ["loader=custom", f"loader.factory={PARTS}:Loader"]
    turned = IMAGES.transpose(0, 3, 1, 2)
    made, again = stepper(*custom), stepper(*custom)
    twin = twin_of(made, *custom)
    twin_of(again, *custom)
    losses = [made.step(counted((IMAGES, LABELS))), again.step(counted((turned, LABELS)))]
    assert np.allclose(
        losses, float(twin.step(counted((tf.constant(IMAGES), tf.constant(LABELS)))))
    )


def test_a_rehearsal_is_undone():
    batch = np.random.default_rng(0).normal(size=(6, 8)).astype("f"), np.arange(6) % 3
    model = ["model=custom", f"model.factory='{trainer_parts.__file__}:keras_net'"]
    digests = set()
    for rehearses in (False, True):
        keras.utils.set_random_seed(0)
        made = stepper("optimizer=adam", *model)
        made.step(counted(batch))
        if rehearses:
            made.rehearse(counted((batch[0][:2], batch[1][:2])))
        made.step(counted(batch))
        digests.add(made.digest())
    assert len(digests) == 1


def test_the_advice_for_a_gpu_is_an_environment_of_its_own(monkeypatch):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    with pytest.raises(CannotRunError) as skip:
        runtime.select_gpu(0)
    words = shlex.split(re.search(r"add (.+)\. Or", str(skip.value))[1])
    (cell,) = planned("framework=tensorflow", *words).cells
    assert cell.config.requirements == [f"tensorflow[and-cuda]=={tf.__version__}"]


def test_dalis_batches_reach_tensorflow_without_pytorch():
    """On the CPU here. The pipeline is the one with which `dali-gpu` tries the GPU."""
    from bench.vision.loaders import dali

    (output,) = dali.one_kernel(None).run()
    borrowed = dali.as_tensorflow(output.as_tensor())
    assert tf.is_tensor(borrowed) and np.array_equal(borrowed, output.as_array())


def test_the_watcher_marks_when_work_ends_and_not_when_it_was_started():
    clock, release = WatcherClock(), threading.Event()
    start = clock.mark()
    loss = clock.watch(lambda: release.wait() and 2.5)
    end = clock.mark()
    assert not clock.ready(end)
    threading.Timer(0.2, release.set).start()
    clock.synchronize()
    assert (clock.ready(end), float(loss)) == (True, 2.5)
    assert clock.seconds(start, end) > 0.19


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_any_loader_teaches_either_framework(project, device):
    cells = "['framework=tensorflow loader=pytorch-cpu,dali-cpu','loader=tf-data']"
    settings = [f"device={device}", "dataset.count=100", "measure.epochs=3", "sweep.rounds=1"]
    settings += ["sweep.check=false"]
    trials = project.json(*TINY[:-1], *settings, f"sweep.cells={cells}")["trials"]
    assert [trial["metrics"]["samples"] for trial in trials] == [300] * 3
    assert min(trial["metrics"]["accuracy"] for trial in trials) > 0.9


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_strict_rounds_are_bit_identical_and_unseeded_ones_are_not(project, device):
    settings = [f"device={device}", "loader=tf-data", "aug_load=1", "measure.steps=3"]
    trials = project.json(*TINY, *settings, "determinism=strict,unseeded", "sweep.rounds=2")[
        "trials"
    ]
    digests = {(trial["params"]["determinism"], trial["digest"]) for trial in trials}
    assert sorted(mode for mode, _ in digests) == ["strict", "unseeded", "unseeded"]
    assert "tensorflow" in trials[0]["environment"]["packages"]


@pytest.mark.gpu
@pytest.mark.parametrize("framework", ["tensorflow", "pytorch"])
@pytest.mark.parametrize(
    "loader",
    [
        pytest.param("loader=dali-gpu", marks=pytest.mark.needs("nvidia.dali")),
        "loader=tf-data loader.prefetch_to_gpu=true",
    ],
)
def test_batches_that_are_on_the_gpu_already(project, framework, loader):
    settings = [f"framework={framework}", "dataset.count=100", "measure.epochs=3", "sweep.rounds=1"]
    (trial,) = project.json(*TINY, *loader.split(), *settings, "device=cuda")["trials"]
    assert trial["metrics"]["accuracy"] > 0.9
    assert trial["metrics"]["peak_gpu_mb"] > 100


def test_what_tensorflow_lacks_is_skipped_with_the_reason(project):
    settings = ["model=torchvision", "model.arch=vgg11", "sweep.rounds=1"]
    (trial,) = project.json(*TINY, *settings, code=1)["trials"]
    assert trial["status"] == "skipped" and "Use framework=pytorch" in trial["reason"]
