"""What only `fast-cpu` does. The tests of all loaders cover the rest."""

import io
import random
from contextlib import closing

import numpy as np
import pytest
import torch
from PIL import Image

import bench
from bench.vision.images import UnreadableError, pixels_of
from bench.vision.loaders import pillow_recipe
from bench.vision.loaders.fast import loader
from bench.vision.loaders.fast.decoding import Picture
from bench.vision.loaders.fast.geometry import draw
from bench.vision.loaders.fast.kernel.binding import NO_INDEX, Kernel
from bench.vision.loaders.fast.loader import BufferPool
from bench.vision.loaders.fast.warp import OpenCvWarp
from bench.vision.recipe import Recipe
from probes import COUNT, SIZE, load, probe
from support import folder, make_job, planned


def jpeg(image, **options):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=95, **options)
    return file.getvalue()


def textured(width, height):
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(60, 200, (height // 24, width // 24, 3), np.uint8))
    grain = rng.integers(0, 40, (height, width, 1), np.uint8)
    return Image.fromarray(np.array(coarse.resize((width, height), Image.BICUBIC)) + grain)


@pytest.fixture(params=["native", "opencv"])
def transform(request):
    def transformed(picture, recipe, rng):
        draws, batch = draw(recipe, rng, picture), np.zeros((1, SIZE, SIZE, 3), np.uint8)
        if request.param == "opencv":
            OpenCvWarp(recipe).write(picture, draws, batch[0])
        elif picture.jpeg:
            Kernel(recipe, True).write_jpegs([(picture, draws, 0, NO_INDEX)], batch, None)
        else:
            Kernel(recipe, True).write(picture, draws, batch[0])
        return batch[0]

    return transformed


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_the_rows_that_are_decoded_are_those_of_the_whole(options):
    content = jpeg(textured(200, 300), **options)
    pixels, times = Picture(content, 3).decode(100, 1.9)
    assert times == 1 and 100 <= len(pixels) < 150
    assert np.abs(pixels[:100].astype(int) - pixels_of(content)[:100]).max() <= 1
    assert Picture(content, 3).decode(300, 5)[0].shape == (75, 50, 3)


def test_a_truncated_jpeg_is_damage_even_if_only_its_top_is_needed():
    content = jpeg(textured(200, 300))
    with pytest.raises(UnreadableError, match="truncated"):
        Picture(content[: len(content) * 3 // 4], 3).decode(20, 1)


@pytest.mark.parametrize(("size", "tolerance"), [((240, 180), 2), ((1100, 700), 2.5)])
def test_the_training_crop_is_antialiased_like_pillows(size, tolerance, transform):
    content, recipe = jpeg(textured(*size)), Recipe(True, SIZE, 0)
    for seed in range(10):
        found = transform(Picture(content, 3), recipe, random.Random(seed))
        wanted = pillow_recipe.transform(
            Image.open(io.BytesIO(content)), recipe, random.Random(seed)
        )
        assert np.abs(found.astype(int) - wanted).mean() < tolerance


def test_the_one_warp_leaves_the_black_border_of_twelve_rotations(transform):
    recipe, blacks = Recipe(True, SIZE, 12), []
    for seed in range(30):
        found = transform(Picture(np.array(probe(40)), 3), recipe, random.Random(seed))
        wanted = np.array(pillow_recipe.transform(probe(40), recipe, random.Random(seed)))
        own, theirs = found[..., 2] < 105, wanted[..., 2] < 105
        assert np.median(np.abs(found.astype(int) - wanted)) <= 2
        blacks.append([(own != theirs).sum(), theirs.sum()])
    wrong, black = np.sum(blacks, axis=0)
    assert wrong < 0.15 * black


def test_the_batches_do_not_depend_on_the_workers(probes):
    few, many = (load("fast-cpu", probes, "aug_load=2", workers=n).images for n in (0, 5))
    assert np.array_equal(few, many)


def test_memory_is_used_again_only_when_nothing_refers_to_it():
    pool = BufferPool((4, 4), np.float32)
    tensor = torch.from_numpy(pool.take()[:2].T)
    place = tensor.data_ptr()
    other = pool.take()
    assert other.ctypes.data != place
    del tensor
    assert pool.take().ctypes.data == place


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bytes_that_are_normalised_on_the_device_come_out_the_same(device, probes):
    job = make_job(*folder(probes), "loader=fast-cpu", f"image_size={SIZE}")
    with (
        closing(loader.stream(job, job.timed_split, 1, None)) as here,
        closing(loader.stream(job, job.timed_split, 1, device)) as there,
    ):
        for (images, labels), (moved, moved_labels) in zip(here, there, strict=True):
            assert np.allclose(images, moved.cpu(), atol=1e-5)
            assert labels.tolist() == moved_labels.tolist()


def test_a_sweep_notes_that_composing_makes_the_load_nearly_free():
    assert "nearly free" in planned("loader=fast-cpu", "aug_load=0,12").notes[0]


def test_it_serves_a_script_of_ones_own(probes):
    own = bench.FastLoader(probes, batch_size=16, image_size=SIZE, seed=3)
    first, second = ([(x.clone(), y) for x, y in own] for _ in range(2))
    assert (len(own), own.classes[0]) == (len(first), "class 0")
    assert (first[0][0].shape, first[0][0].dtype) == ((16, 3, SIZE, SIZE), torch.float32)
    assert not torch.equal(first[0][1], second[0][1])
    own.set_epoch(1)
    assert torch.equal(next(iter(own))[0], second[0][0])
    ranks = [bench.FastLoader(probes, device=None, rank=n, world_size=3) for n in range(3)]
    images = np.concatenate([images for rank in ranks for images, _ in rank])
    assert len(np.unique(np.median(images[..., 2], axis=(1, 2)))) == len(images) == COUNT


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "vaI"}, "no split"),
        ({"batch_size": 0}, "1 or more"),
        ({"rank": 1}, "world_size"),
        ({"device": "gpu"}, "cannot be used"),
    ],
)
def test_bad_arguments_are_named(arguments, message, probes):
    with pytest.raises(bench.InputError, match=message):
        bench.FastLoader(probes, **arguments)
