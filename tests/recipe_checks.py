"""What every built-in loader must do, in whichever environment it runs."""

import random

import numpy as np
import pytest
from PIL import Image
from torchvision.transforms import v2

from bench.vision.recipe import Recipe
from probes import COUNT, HEIGHT, SIZE, WIDTH, load, save

RECIPE = Recipe(training=True, size=SIZE, repeats=0)
QUANTILES = [0.1, 0.5, 0.9]


def geometry(image):
    """The crop's share of the area, whether it is mirrored, and its angle in degrees."""
    v, u = np.mgrid[:SIZE, :SIZE]
    inside = (abs(image[2] - np.median(image[2])) < 2) & (u % (SIZE - 1) > 0) & (v % (SIZE - 1) > 0)
    design = np.stack([u[inside], v[inside], np.ones(inside.sum())], axis=1)
    (xu, yu), (xv, yv), _ = np.linalg.lstsq(design, image[:2, inside].T, rcond=None)[0]
    determinant = xu * yv - xv * yu
    area = abs(determinant) * SIZE**2 / (WIDTH * HEIGHT)
    return area, determinant < 0, np.degrees(np.arctan(yu / xu))


def assert_recipe(images, load_):
    areas, mirrored, angles = np.array([geometry(image) for image in images]).T
    rng = random.Random(0)
    drawn = [
        np.prod(RECIPE.draw_crop(rng, HEIGHT, WIDTH)[2:]) / WIDTH / HEIGHT for _ in range(5000)
    ]
    assert np.quantile(areas, QUANTILES) == pytest.approx(np.quantile(drawn, QUANTILES), abs=0.07)
    assert mirrored.mean() == pytest.approx(0.5 if load_ else 0, abs=0.1)
    # A sum of `load_` angles, each uniform in ±5°.
    assert angles.std() == pytest.approx(5 * np.sqrt(load_ / 3), rel=0.15, abs=0.2)
    # Crops fall anywhere, so on average they are centred.
    assert images[:, :2].mean(axis=(0, 2, 3)) == pytest.approx([WIDTH / 2, HEIGHT / 2], rel=0.08)


def assert_endless_stream(name, probes):
    numbers = load(name, probes, epochs=None, batches=7).numbers
    assert len(numbers) == 7 * 16
    assert sorted(numbers[:COUNT]) == sorted(numbers[COUNT : 2 * COUNT]) == list(range(COUNT))


def assert_crops_flips_and_angles(name, probes):
    assert_recipe(load(name, probes, "aug_load=4", epochs=6).images, 4)


def assert_seed_decides(name, probes):
    first, again, other = (load(name, probes, "aug_load=1", f"seed={seed}") for seed in (1, 1, 2))
    assert np.array_equal(first.images, again.images)
    assert first.numbers != other.numbers


def assert_evaluation_matches(name, tmp_path):
    noise = np.random.default_rng(0).integers(0, 80, (256, 384, 1))
    y, x = np.mgrid[:256, :384]
    picture = Image.fromarray((np.stack([x // 3, y // 2, x // 4], -1) + noise).astype(np.uint8))
    save(picture, tmp_path / "a" / "0.jpg")
    save(picture, tmp_path / "a" / "1.png")
    reference = np.array(v2.CenterCrop(SIZE)(v2.Resize(64)(picture))).transpose(2, 0, 1)
    images = load(name, tmp_path, "task=infer").images
    assert np.abs(images - reference).mean(axis=(1, 2, 3)) == pytest.approx([0, 0], abs=1)


def assert_cifar_recipe(name, tmp_path):
    y, x = np.mgrid[:32, :32]
    save(Image.fromarray(np.dstack([x, y, x * 0 + 200]).astype(np.uint8)), tmp_path / "a" / "0.png")
    settings = ["dataset.recipe=cifar10", "image_size=32", "dataset.format=memory"]
    images = load(name, tmp_path, *settings, epochs=None, batches=20).images.round()
    left, right, down = images[:, 0, 16, 15], images[:, 0, 16, 16], images[:, 1, 16, 16]
    across = np.minimum(left, right) - 15
    assert set(across) == set(down - 16) == set(range(-4, 5))
    assert (left > right).mean() == pytest.approx(0.5, abs=0.1)
    seen = (32 - abs(across)) * (32 - abs(down - 16))
    assert np.array_equal(np.count_nonzero(images[:, 2], axis=(1, 2)), seen)
