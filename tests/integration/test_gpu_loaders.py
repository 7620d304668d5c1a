"""How each loader's batches reach the GPU."""

import gc
import io
import itertools
import subprocess
import sys

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from bench.core.code import load_function
from bench.core.errors import CannotRunError, WorkloadError
from bench.vision.images import has_usual_subsampling
from bench.workload.batches import counted
from bench.workload.job import Device
from gpu_support import SMALL_MODEL, any_gpu, count_in_windows
from probes import load
from support import SMALL_DATA, folder, make_job
from trainer import ran

pytestmark = pytest.mark.usefixtures("restore_torch")
GPU = Device("cuda", "cuda:0")
CPU_LOADERS = [
    "pytorch-cpu",
    pytest.param("dali-cpu", marks=pytest.mark.needs("nvidia.dali")),
    pytest.param("tf-data", marks=pytest.mark.needs("tensorflow")),
    pytest.param("fast-cpu", marks=pytest.mark.needs("cv2", "simplejpeg")),
]


def started(job, epochs=None):
    return load_function(job.config.loader.option.entry)(job, job.timed_split, epochs)


def take(job, count):
    with started(job) as batches:
        return list(itertools.islice(batches, count))


@pytest.mark.simulated
@pytest.mark.parametrize("loader", CPU_LOADERS)
def test_no_cpu_loader_makes_the_host_wait_for_a_copy(tmp_path, machine, monkeypatch, loader):
    counts = count_in_windows(machine, monkeypatch)
    settings = [f"loader={loader}", "loader.workers=1", "image_size=64", "measure.steps=4"]
    assert ran(tmp_path, *SMALL_MODEL, *settings).metrics["samples"] == 32
    assert (counts["pageable_copies"], counts["synchronizations"]) == (0, 1)


@pytest.mark.simulated
@pytest.mark.parametrize("loader", CPU_LOADERS)
def test_every_cpu_loader_leaves_the_copy_to_the_step(loader):
    job = make_job(f"loader={loader}", "image_size=64", workers=1, device=GPU)
    with started(job) as batches:
        gc.collect()
        before = torch.cuda.memory_allocated()
        held = list(itertools.islice(batches, 3))
        assert torch.cuda.memory_allocated() <= before
        assert all(labels.is_pinned() and len(inputs) == 32 for inputs, labels in held)


@pytest.mark.gpu
@pytest.mark.parametrize("loader", CPU_LOADERS)
def test_pinning_and_copying_leave_the_images_as_they_were(loader):
    settings = [f"loader={loader}", "image_size=64"]
    on_host, on_gpu = (take(make_job(*settings, device=device), 2) for device in (None, GPU))
    for (images, _), batch in zip(on_host, on_gpu, strict=True):
        assert np.allclose(images, counted(batch).content[0].cpu(), atol=1e-4)


@pytest.mark.simulated
def test_the_joined_last_batch_of_shards_is_pinned_too():
    shards = ["dataset.count=40", "dataset.format=webdataset", "dataset.shard_size=10"]
    job = make_job(*shards, "batch_size=16", "image_size=32", workers=2, device=GPU)
    with started(job, epochs=1) as batches:
        found = [(len(inputs), inputs.is_pinned()) for inputs, _ in batches]
    assert found == [(16, True), (16, True), (8, True)]


@any_gpu
def test_loaders_that_pin_give_back_their_descriptors():
    job = make_job("image_size=32", workers=2, device=GPU)
    counts = []
    for _ in range(5):
        take(job, 1)
        gc.collect()
        counts.append(psutil.Process().num_fds())
    assert counts[-1] < counts[0] + 4


@any_gpu
def test_new_gpu_loaders_use_the_memory_of_the_old():
    job = make_job("loader=pytorch-gpu", "aug_load=1", "batch_size=24", device=GPU)
    torch.cuda.empty_cache()
    reserved = [torch.cuda.memory_reserved()]
    for _ in range(5):
        take(job, 2)
        torch.cuda.synchronize()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[5] - reserved[1] < reserved[1] - reserved[0]


@pytest.mark.simulated
def test_under_strict_no_fill_is_still_queued_when_nvjpeg_writes(machine):
    job = make_job("loader=pytorch-gpu", "batch_size=4", device=GPU)
    take(job, 1)
    torch.use_deterministic_algorithms(True)
    machine.kernel_seconds = 0.002
    decodes, races = machine.decodes, machine.racing_decodes
    take(job, 2)
    assert machine.decodes > decodes and machine.racing_decodes == races


@pytest.mark.gpu
def test_under_strict_the_images_are_those_of_any_other_mode(probes):
    usual = load("pytorch-gpu", probes, epochs=4).images
    torch.use_deterministic_algorithms(True)
    assert np.allclose(load("pytorch-gpu", probes, epochs=4).images, usual, atol=1)


@pytest.mark.simulated
def test_strict_is_skipped_if_the_decoders_stream_is_not_known(monkeypatch):
    from bench.vision.loaders import pytorch_gpu

    job = make_job("loader=pytorch-gpu", "batch_size=4", device=GPU)
    take(job, 1)
    # torchvision has its stream by now, and takes none that could be found.
    monkeypatch.setattr(pytorch_gpu, "_find_stream", pytorch_gpu._find_stream.__wrapped__)
    assert len(take(job, 1)) == 1
    torch.use_deterministic_algorithms(True)
    with pytest.raises(CannotRunError, match="fill_memory=false"):
        take(job, 1)


def jpeg_sampled(luma, chroma=0x11, width=64):
    """A grey picture, each of whose blocks is coded alike, so that any sampling factors fit it."""
    file = io.BytesIO()
    Image.new("RGB", (width, 96), (128, 128, 128)).save(file, "JPEG", subsampling=0)
    content = bytearray(file.getvalue())
    frame = content.index(b"\xff\xc0")
    content[frame + 11], content[frame + 14], content[frame + 17] = luma, chroma, chroma
    scan = content.index(b"\xff\xda")
    for place in (6, 8, 10):  # all three with the first Huffman tables
        content[scan + place] = 0
    # In those, 00 is no change of brightness and 1010 ends a block.
    blocks = int("001010" * 4, 2).to_bytes(3, "big") * 300
    return bytes(content[: scan + 14] + blocks + b"\xff\xd9")


def dataset_of(root, **files):
    (root / "a").mkdir()
    for name, content in files.items():
        (root / "a" / f"{name}.jpg").write_bytes(content)
    return [*folder(root), "loader=pytorch-gpu", f"batch_size={len(files)}", "image_size=32"]


def test_only_the_usual_chroma_subsampling_is_left_to_nvjpeg():
    assert all(has_usual_subsampling(jpeg_sampled(luma)) for luma in (0x11, 0x21, 0x22, 0x42))
    unusual = [jpeg_sampled(0x31), jpeg_sampled(0x14), jpeg_sampled(0x22, 0x12), b"\xff\xd8\xff"]
    assert not any(map(has_usual_subsampling, unusual))


@any_gpu
def test_jpegs_of_unusual_subsampling_are_decoded_on_the_cpu_and_that_is_said(tmp_path):
    files = {
        "usual": jpeg_sampled(0x22),
        "third": jpeg_sampled(0x31),
        "odd": jpeg_sampled(0x22, 0x12),
    }
    job = make_job(*dataset_of(tmp_path, **files), device=GPU)
    ((images, _),) = take(job, 1)
    assert images.shape == (3, 3, 32, 32) and "decoded_on_cpu" in job.report.warnings


@pytest.mark.simulated
def test_any_other_jpeg_that_nvjpeg_refuses_is_named(tmp_path, machine):
    machine.refused_width = 72
    files = {"fine": jpeg_sampled(0x11), "refused": jpeg_sampled(0x11, width=72)}
    with pytest.raises(WorkloadError, match=r"a/refused\.jpg is refused by nvJPEG"):
        take(make_job(*dataset_of(tmp_path, **files), device=GPU), 1)


@pytest.mark.simulated
def test_a_torchvision_that_cannot_decode_batches_is_a_skip(monkeypatch):
    monkeypatch.setattr("torchvision.__version__", "0.19.1+cu121")
    with pytest.raises(CannotRunError, match=r"Use 0\.20 or later"):
        take(make_job("loader=pytorch-gpu", device=GPU), 1)


@pytest.mark.simulated
@pytest.mark.needs("nvidia.dali")
@pytest.mark.parametrize(
    ("cuda_version", "words"), [(12020, "only up to CUDA 12.2"), (13000, "cannot use the GPU")]
)
def test_a_dali_that_the_driver_cannot_run_is_a_skip(project, machine, cuda_version, words):
    """The simulated driver lacks most of what DALI's own CUDA runtime asks for."""
    machine.cuda_version = cuda_version
    settings = [*SMALL_DATA, "loader=dali-gpu", "task=load", "sweep.rounds=1"]
    (trial,) = project.json(*settings, code=1)["trials"]
    assert trial["status"] == "skipped"
    assert words in trial["reason"] and "dali-cuda12" in trial["reason"]


@pytest.mark.simulated
@pytest.mark.needs("nvidia.dali")
def test_doctor_does_not_pass_such_a_dali(project, machine):
    machine.cuda_version = 12020
    options = {row["option"]: row for row in project.json("doctor")["options"]}
    assert "only up to CUDA 12.2" in options["loader=dali-gpu"]["reason"]
    assert options["loader=pytorch-gpu"]["available"] and options["loader=dali-cpu"]["available"]


@pytest.mark.simulated
@pytest.mark.needs("tensorflow")
def test_tensorflows_gpu_tensors_are_taken_without_a_stream_and_kept_until_copied(monkeypatch):
    """TensorFlow cannot use the simulated GPU. So its tensor here only says that it is on one,
    and the memory that it lends is PyTorch's."""
    import tensorflow as tf

    from bench.frameworks.pytorch.stepper import TorchStepper

    tensor, export = tf.zeros(1), type(tf.zeros(1)).__dlpack__

    def lend(self, **options):
        export(self, **options)  # with TensorFlow's own refusal
        return torch.empty(8, 3, 32, 32, device="cuda").__dlpack__()

    monkeypatch.setattr(type(tensor), "__dlpack_device__", lambda self: (2, 0))
    monkeypatch.setattr(type(tensor), "__dlpack__", lend)
    stepper = TorchStepper(make_job(*SMALL_MODEL, device=GPU))
    gc.collect()
    before = torch.cuda.memory_allocated()
    stepper.clock.delay(0.3)
    inputs, _ = stepper.placed(counted((tensor, np.zeros(8, np.int64)))).content
    assert inputs.is_cuda
    del inputs, _
    assert torch.cuda.memory_allocated() - before == 8 * 3 * 32 * 32 * 4


@pytest.mark.simulated
@pytest.mark.parametrize(("visible", "index", "byte"), [(None, 1, "a0"), ("1,0", 1, "a1")])
def test_beside_tensorflow_the_chosen_card_is_number_0_for_all(monkeypatch, visible, index, byte):
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    code = (
        "from unittest.mock import Mock\n"
        "from bench.host.gpus import cuda_uuid\n"
        "from bench.scenarios.trial import _resolve\n"
        "from support import prepared, trial_config\n"
        f"words = 'loader=tf-data loader.prefetch_to_gpu=true device=cuda device.index={index}'\n"
        "device, _ = _resolve(trial_config(*words.split()), prepared(), Mock(), 0)\n"
        "print(device.target, cuda_uuid(0))"
    )
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.splitlines()[-1].startswith(f"cuda:0 GPU-{byte}")
