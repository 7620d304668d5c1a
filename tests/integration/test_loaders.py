"""Every built-in loader does the one recipe. Its work is read back from probe images."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

import recipe_checks
from bench.vision.loaders import dali, tensor_recipe
from probes import LOADERS, SIZE, assert_whole_epochs, load, probe, save
from recipe_checks import RECIPE, assert_recipe
from support import folder, make_job


@pytest.mark.parametrize("name", LOADERS)
def test_each_sample_comes_once_an_epoch_with_its_label_in_a_new_order(name, probes):
    assert_whole_epochs(load(name, probes, epochs=2), 2)


@pytest.mark.parametrize("name", LOADERS)
def test_an_endless_stream_has_full_batches_and_repeats_nothing_early(name, probes):
    recipe_checks.assert_endless_stream(name, probes)


@pytest.mark.parametrize("name", LOADERS)
def test_crops_flips_and_angles_follow_the_recipe(name, probes):
    recipe_checks.assert_crops_flips_and_angles(name, probes)


@pytest.mark.parametrize("name", LOADERS)
def test_a_sideways_photograph_is_cropped_upright(name, tmp_path):
    sideways = Image.Exif()
    sideways[0x0112] = 6
    save(probe(0).transpose(Image.Transpose.ROTATE_90), tmp_path / "a" / "0.jpg", exif=sideways)
    assert_recipe(load(name, tmp_path, epochs=None, batches=20).images, 0)


@pytest.mark.parametrize("name", LOADERS)
def test_the_seed_decides_the_batches(name, probes):
    recipe_checks.assert_seed_decides(name, probes)


@pytest.mark.parametrize("name", LOADERS)
def test_evaluation_matches_an_antialiased_reference(name, tmp_path):
    recipe_checks.assert_evaluation_matches(name, tmp_path)


@pytest.mark.parametrize("name", LOADERS)
def test_cifars_recipe_shifts_by_up_to_four_pixels_and_mirrors(name, tmp_path):
    recipe_checks.assert_cifar_recipe(name, tmp_path)


@pytest.mark.parametrize("format", ["files", "tfrecord-raw", "memory"])
@pytest.mark.parametrize("name", LOADERS)
def test_small_grey_images_come_as_they_are(name, format, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (28, 28), np.uint8)
    save(Image.fromarray(pixels), tmp_path / "a" / "0.png")
    settings = ["dataset.recipe=fashion-mnist", "image_size=28", f"dataset.format={format}"]
    assert load(name, tmp_path, *settings).images[0, 0] == pytest.approx(pixels, abs=0.01)


@pytest.mark.parametrize("name", LOADERS)
def test_tensorflow_is_given_the_same_images_channels_last(name, probes):
    usual, turned = (load(name, probes, f"framework={f}") for f in ("pytorch", "tensorflow"))
    assert not turned.job.channels_first
    assert np.allclose(usual.images, turned.images, atol=0.01)


def test_cached_reuses_one_batch_for_whole_epochs(probes):
    batches = load("cached", probes, "dataset.format=tfrecord")
    assert batches.sizes == [16, 16, 16, 2]
    assert np.array_equal(batches[0][0], batches[2][0])


def turned_in_turn(image, blocks):
    for horizontal, vertical, degrees in blocks:
        flipped = image.flip([d for d, on in ((2, horizontal), (1, vertical)) if on])
        image = v2.functional.rotate(flipped, degrees, v2.InterpolationMode.NEAREST)
    return image


def noise(*shape):
    return torch.randint(1, 256, shape, dtype=torch.uint8, generator=torch.manual_seed(0))


def test_the_batched_turns_are_torchvisions_on_images_of_several_sizes():
    images, rng = [noise(3, 61, 90), noise(3, 80, 47)], random.Random(0)
    blocks = [[RECIPE.draw_block(rng) for _ in range(3)] for _ in images]
    canvas = tensor_recipe.flip_and_rotate(*tensor_recipe.padded(images), blocks)
    expected, _ = tensor_recipe.padded(list(map(turned_in_turn, images, blocks)))
    assert (canvas == expected).float().mean() > 0.995


def test_the_batched_crops_are_torchvisions_also_beside_a_huge_image():
    images, rng = [noise(3, 61, 90), noise(3, 700, 900), noise(3, 180, 47)], random.Random(0)
    batch = tensor_recipe.transform(images, RECIPE, random.Random(0))
    for image, found in zip(images, batch, strict=True):
        box = RECIPE.draw_crop(rng, *image.shape[1:])
        crop = v2.functional.resized_crop(image.float(), *box, [SIZE, SIZE])
        expected = v2.functional.normalize(crop, RECIPE.byte_mean, RECIPE.byte_std)
        assert (found - expected).abs().max() < 0.01


@pytest.mark.parametrize("load_", [0, 2])
def test_dalis_gpu_graph_decodes_with_nvjpeg_and_stays_on_the_gpu(probes, load_):
    job = make_job(*folder(probes), "loader=dali-gpu", f"aug_load={load_}")
    split = job.timed_split
    images, _ = dali.define(job, split, 0, lambda: dali.read_natively(job, split, False))._graph_out
    devices = []
    while images.source.inputs:
        devices.append(images.device)
        images = images.source.inputs[0]
    assert devices == ["gpu"] * (3 + 2 * load_)
