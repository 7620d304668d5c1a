"""Every built-in loader does the one recipe. Its work is read back from probe images."""

import itertools
import random
from contextlib import closing

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

from bench.contract.code import load_function
from bench.contract.errors import WorkloadError
from bench.data.folder import scan
from bench.workloads.loaders import dali, pytorch_gpu, tensor_recipe
from bench.workloads.recipe import Recipe
from support import make_job

COUNT, WIDTH, HEIGHT, SIZE = 50, 240, 180, 56
RECIPE = Recipe(training=True, size=SIZE, repeats=0)
ON_CPU_TENSORS = "pytorch-gpu on CPU tensors"
LOADERS = [
    "pytorch-cpu",
    "dali-cpu",
    ON_CPU_TENSORS,
    pytest.param("pytorch-gpu", marks=pytest.mark.gpu),
    pytest.param("dali-gpu", marks=pytest.mark.gpu),
]


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=100, subsampling=0, **options)


@pytest.fixture(scope="module")
def probes(tmp_path_factory):
    """Red is x, green is y, and blue is the sample's number."""
    root = tmp_path_factory.mktemp("probes")
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    for number in range(COUNT):
        pixels = np.stack([x, y, np.full_like(x, 50 + 4 * number)], axis=-1).astype(np.uint8)
        save(Image.fromarray(pixels), root / f"class {number % 5}" / f"{number}.jpg")
    return scan(root)


def load(name, dataset, *overrides, epochs=1, batches=None, workers=2):
    """Batches of pixels from 0 to 255, with their labels."""
    option = "pytorch-gpu" if name == ON_CPU_TENSORS else name
    settings = [f"loader={option}", "batch_size=16", f"image_size={SIZE}", *overrides]
    job = make_job(*settings, dataset=dataset, workers=workers)
    arguments = (job, job.timed_split, epochs)
    if name == ON_CPU_TENSORS:
        loader = closing(pytorch_gpu.batches_on(torch.device("cpu"), *arguments))
    else:
        loader = load_function(job.config.loader.impl.entry)(*arguments)
    with loader as stream:
        # Kept uncopied until the end, which shows a loader that overwrites what it has lent.
        held = list(itertools.islice(stream, batches))
        pairs = [[np.array(x.cpu() if torch.is_tensor(x) else x) for x in pair] for pair in held]
    assert all(x.dtype == np.float32 and x.shape[1:] == (3, SIZE, SIZE) for x, _ in pairs)
    mean, std = (np.reshape(values, (3, 1, 1)) for values in (RECIPE.byte_mean, RECIPE.byte_std))
    return [(inputs * std + mean, labels) for inputs, labels in pairs]


def number_of(image):
    return round((np.median(image[2]) - 50) / 4)


def geometry(image):
    """The crop's share of the area, whether it is mirrored, and its angle in degrees."""
    v, u = np.mgrid[:SIZE, :SIZE]
    inside = (abs(image[2] - np.median(image[2])) < 2) & (u % (SIZE - 1) > 0) & (v % (SIZE - 1) > 0)
    design = np.stack([u[inside], v[inside], np.ones(inside.sum())], axis=1)
    (xu, yu), (xv, yv), _ = np.linalg.lstsq(design, image[:2, inside].T, rcond=None)[0]
    determinant = xu * yv - xv * yu
    area = abs(determinant) * SIZE**2 / (WIDTH * HEIGHT)
    return area, determinant < 0, np.degrees(np.arctan(yu / xu))


@pytest.mark.parametrize("name", LOADERS)
def test_each_sample_comes_once_an_epoch_with_its_label_in_a_new_order(name, probes):
    batches = load(name, probes, epochs=2)
    assert [len(labels) for _, labels in batches] == [16, 16, 16, 2] * 2
    numbers = [number_of(image) for images, _ in batches for image in images]
    assert [label for _, labels in batches for label in labels] == [n % 5 for n in numbers]
    assert sorted(numbers[:COUNT]) == sorted(numbers[COUNT:]) == list(range(COUNT))
    assert numbers[:COUNT] != numbers[COUNT:]


@pytest.mark.parametrize("name", LOADERS)
def test_an_endless_stream_has_full_batches_and_repeats_nothing_early(name, probes):
    batches = load(name, probes, epochs=None, batches=7)
    numbers = [number_of(image) for images, _ in batches for image in images]
    assert len(numbers) == 7 * 16
    assert sorted(numbers[:COUNT]) == sorted(numbers[COUNT : 2 * COUNT]) == list(range(COUNT))


@pytest.mark.parametrize("load_", [0, 1, 4])
@pytest.mark.parametrize("name", LOADERS)
def test_crops_flips_and_angles_follow_the_recipe(name, load_, probes):
    batches = load(name, probes, f"aug_load={load_}", epochs=6)
    areas, mirrored, angles = np.array([geometry(x) for images, _ in batches for x in images]).T
    rng = random.Random(0)
    drawn = [
        np.prod(RECIPE.draw_crop(rng, HEIGHT, WIDTH)[2:]) / WIDTH / HEIGHT for _ in range(5000)
    ]
    quantiles = [0.1, 0.5, 0.9]
    assert np.quantile(areas, quantiles) == pytest.approx(np.quantile(drawn, quantiles), abs=0.07)
    assert mirrored.mean() == pytest.approx(0.5 if load_ else 0, abs=0.1)
    # A sum of `load_` angles, each uniform in ±5°.
    assert angles.std() == pytest.approx(5 * np.sqrt(load_ / 3), rel=0.15, abs=0.2)


@pytest.mark.parametrize("name", LOADERS)
def test_the_seed_decides_the_batches(name, probes):
    first, again, other = (load(name, probes, "aug_load=1", f"seed={seed}") for seed in (1, 1, 2))
    assert all(np.array_equal(a[0], b[0]) for a, b in zip(first, again, strict=True))
    assert [number_of(x) for x in first[0][0]] != [number_of(x) for x in other[0][0]]


@pytest.mark.parametrize("name", LOADERS)
def test_evaluation_matches_an_antialiased_upright_reference(name, tmp_path):
    noise = np.random.default_rng(0).integers(0, 80, (256, 384, 1))
    y, x = np.mgrid[:256, :384]
    picture = Image.fromarray((np.stack([x // 3, y // 2, x // 4], -1) + noise).astype(np.uint8))
    sideways = Image.Exif()
    sideways[0x0112] = 6
    save(picture, tmp_path / "a" / "0.jpg")
    save(picture.transpose(Image.Transpose.ROTATE_90), tmp_path / "a" / "1.jpg", exif=sideways)
    save(picture, tmp_path / "a" / "2.png")
    reference = np.array(v2.CenterCrop(SIZE)(v2.Resize(64)(picture))).transpose(2, 0, 1)
    ((images, _),) = load(name, scan(tmp_path), "task=infer")
    assert np.abs(images - reference).mean(axis=(1, 2, 3)) == pytest.approx([0, 0, 0], abs=1)


def test_pytorch_needs_no_workers(probes):
    assert sum(len(y) for _, y in load("pytorch-cpu", probes, workers=0)) == COUNT


def test_cached_reuses_one_batch_for_whole_epochs(probes):
    batches = load("cached", probes)
    assert [len(labels) for _, labels in batches] == [16, 16, 16, 2]
    assert np.array_equal(batches[0][0], batches[2][0])


def test_a_damaged_image_is_named(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "broken.jpg").write_bytes(b"\xff\xd8\xff nothing")
    with pytest.raises(WorkloadError, match=r"broken\.jpg"):
        load("pytorch-cpu", scan(tmp_path), workers=0)


def test_the_few_kernel_turns_are_torchvisions():
    image = torch.randint(1, 256, (3, 61, 90), dtype=torch.uint8, generator=torch.manual_seed(0))
    turns = [(True, False, 4.0), (False, True, -2.5), (True, True, 1.0)]
    expected = image
    for horizontal, vertical, degrees in turns:
        flipped = expected.flip([d for d, on in ((2, horizontal), (1, vertical)) if on])
        expected = v2.functional.rotate(flipped, degrees, v2.InterpolationMode.NEAREST)
    found = tensor_recipe.apply_turns(image, tensor_recipe.turn_matrices([turns])[0])
    assert (found == expected).float().mean() > 0.995


@pytest.mark.parametrize("load_", [0, 2])
def test_dalis_gpu_graph_decodes_with_nvjpeg_and_stays_on_the_gpu(probes, load_):
    job = make_job("loader=dali-gpu", f"aug_load={load_}", dataset=probes)
    images, labels = dali.define(job, job.timed_split, None, gpu=0)._graph_out
    devices = []
    while images.source.inputs:
        devices.append(images.device)
        images = images.source.inputs[0]
    assert devices == ["gpu"] * (3 + 2 * load_)
    assert labels.device == "gpu"
