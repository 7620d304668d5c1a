"""The native kernel of `fast-cpu`, against Pillow's pixels and against the path without it."""

import io
import os
import random
import struct
import subprocess
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import bench
from bench.vision.images import UnreadableError, pixels_of
from bench.vision.loaders.fast import loader
from bench.vision.loaders.fast.decoding import Picture
from bench.vision.loaders.fast.geometry import Draws, draw
from bench.vision.loaders.fast.jpeg_index import JpegIndex
from bench.vision.loaders.fast.kernel import binding, build
from bench.vision.loaders.fast.kernel.binding import NO_INDEX, Kernel, Outcome
from bench.vision.loaders.fast.warp import OpenCvWarp
from bench.vision.recipe import Recipe
from support import folder, make_job

SAMPLINGS = {
    name: getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{name}")
    for name in ("444", "422", "420", "440")
}


def photo(width, height, seed=0):
    """Smooth colour, with a noisy part that fills blocks, a flat part, and hard edges."""
    rng = np.random.default_rng(seed)
    coarse = rng.integers(0, 256, (height // 9 + 2, width // 9 + 2, 3), np.uint8)
    pixels = np.array(Image.fromarray(coarse).resize((width, height), Image.BICUBIC))
    noisy = pixels[: height // 2, : width // 2]
    noisy[:] = rng.integers(0, 256, noisy.shape, np.uint8)
    pixels[height * 2 // 3 :, : width // 3] = (250, 3, 120)
    return pixels


def jpeg(pixels, sampling="420", quality=90, restart=0, optimize=0, progressive=0):
    options = [
        *(cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, optimize),
        *(cv2.IMWRITE_JPEG_RST_INTERVAL, restart, cv2.IMWRITE_JPEG_PROGRESSIVE, progressive),
    ]
    if sampling == "grey":
        pixels = pixels[..., 0]
    else:
        options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, SAMPLINGS[sampling]]
    return cv2.imencode(".jpg", pixels, options)[1].tobytes()


def cut_out(content, left, top, size, index=None, index_at=NO_INDEX, times=1):
    """A square, which the warp leaves as the decoder gave it."""
    output = np.zeros((1, size, size, 3), np.uint8)
    draws = Draws([], (left * times, top * times, size * times, size * times))
    (result,) = Kernel(Recipe(True, size, 0), as_bytes=True).write_jpegs(
        [(Picture(content, 3), draws, 0, index_at)], output, index and index.file
    )
    return output[0], result


@pytest.mark.parametrize("sampling", [*SAMPLINGS, "grey"])
def test_any_crop_has_exactly_pillows_pixels_in_any_epoch(sampling):
    rng, index = random.Random(1), JpegIndex(None)
    for number in range(60):
        width, height = rng.randint(5, 200), rng.randint(1, 120)
        quality, restart = rng.choice([5, 50, 75, 96, 100]), rng.choice([0, 0, 1, 3, 50])
        content = jpeg(photo(width, height, number), sampling, quality, restart, number % 2)
        whole, index_at = pixels_of(content), NO_INDEX
        for epoch in range(6):
            size = rng.choice([min(width, height), rng.randint(1, min(width, height))])
            left, top = (
                rng.choice([side - size, rng.randint(0, side - size)]) for side in (width, height)
            )
            found, result = cut_out(content, left, top, size, index, index_at)
            assert result.outcome == (Outcome.FROM_INDEX if epoch else Outcome.INDEXED)
            assert np.array_equal(found, whole[top : top + size, left : left + size])
            index_at = result.index_at


@pytest.mark.parametrize("sampling", [*SAMPLINGS, "grey"])
@pytest.mark.parametrize("times", [2, 4, 8])
def test_a_large_crop_is_the_mean_of_each_box_of_pixels(sampling, times):
    smooth = np.array(Image.fromarray(photo(30, 26) // 2 + 60).resize((403, 350), Image.BICUBIC))
    content, size = jpeg(smooth, sampling, 95), 30
    wanted = np.array(Image.fromarray(pixels_of(content)).reduce(times))[3 : 3 + size, 5 : 5 + size]
    found, _ = cut_out(content, 5, 3, size, times=times)
    assert np.abs(found.astype(int) - wanted).mean() < 1.5


def test_a_changed_file_is_indexed_again():
    index, first = JpegIndex(None), jpeg(photo(160, 160), "444")
    _, result = cut_out(first, 100, 100, 60, index)
    _, neighbour = cut_out(first, 100, 100, 60, index)
    table = first.index(b"\xff\xdb") + 5
    same_length = first[:table] + bytes([first[table] + 1]) + first[table + 1 :]
    for content in (same_length, jpeg(photo(160, 160, 1), "444"), jpeg(photo(400, 400), "444")):
        found, again = cut_out(content, 90, 90, 60, index, result.index_at)
        assert again.outcome == Outcome.INDEXED
        assert np.array_equal(found, pixels_of(content)[90:150, 90:150])
    assert cut_out(first, 0, 9, 60, index, neighbour.index_at)[1].outcome == Outcome.FROM_INDEX


def pillows(pixels, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", **options)
    return file.getvalue()


def test_what_it_does_not_decode_it_refuses():
    pixels = photo(64, 64)
    sound = jpeg(pixels)
    unusual = [
        jpeg(pixels, progressive=1),
        pillows(pixels, keep_rgb=True),
        pillows(pixels, qtables=[[300] * 64] * 2),
        jpeg(pixels[:, :4]),
        sound[: len(sound) // 2],
        sound[: len(sound) // 2] + b"\xff\xd9",
    ]
    for content in unusual:
        assert cut_out(content, 0, 60, 4)[1].outcome == Outcome.REFUSED
    assert cut_out(sound + b"a video", 0, 60, 4)[1].outcome == Outcome.DECODED


RECIPES = {
    "crop": Recipe(True, 48, 0),
    "rotations": Recipe(True, 48, 12),
    "wider than a piece": Recipe(True, 300, 2),
    "evaluation": Recipe(False, 48, 0),
    "padded": Recipe(True, 32, 1, small=True, padding=4),
    "grey": Recipe(True, 28, 3, channels=1, small=True, mean=(0.3,), std=(0.4,)),
}


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("kind", [np.uint8, np.float32])
def test_the_warp_agrees_with_opencvs(name, kind):
    recipe, rng = RECIPES[name], random.Random(2)
    kernel, opencv = Kernel(recipe, kind == np.uint8), OpenCvWarp(recipe)
    level = 1 if kind == np.uint8 else 1 / min(recipe.byte_std)
    for width, height in [(1, 1), (2, 90), (33, 32), (120, 90), (90, 120), (700, 500)] * 2:
        picture = Picture(photo(width, height)[:, ::-1], recipe.channels)
        draws = draw(recipe, rng, picture)
        found, wanted = np.zeros((2, recipe.size, recipe.size, recipe.channels), kind)
        kernel.write(picture, draws, found)
        opencv.write(picture, draws, wanted)
        errors = np.abs(found.astype(float) - wanted) / level
        assert errors.mean() < 1 and np.quantile(errors, 0.99) < 6


def mutants(count):
    rng = random.Random(3)
    sound = [
        jpeg(photo(width, height), sampling, quality, restart, optimize=1)
        for sampling in [*SAMPLINGS, "grey"]
        for width, height, quality, restart in [(40, 24, 95, 0), (150, 130, 8, 0), (70, 20, 60, 2)]
    ]
    for _ in range(count):
        content = bytearray(rng.choice(sound))
        header = content.index(b"\xff\xda") + 14
        for _ in range(rng.choice([1, 1, 2, 8])):
            place = rng.randrange(min(len(content), rng.choice([header, len(content)])))
            byte = rng.choice([rng.randrange(256), content[place] ^ 1 << rng.randrange(8), 255, 0])
            content[place : place + rng.choice([0, 1, 1, 1, 1, 9])] = [byte]
        yield bytes(content)


def test_no_damage_makes_a_sanitizer_complain(tmp_path):
    program, sources = tmp_path / "fuzz", sorted(build.FOLDER.glob("*.c"))
    checks = [
        "-O1",
        "-fsanitize=address,undefined,float-cast-overflow",
        "-fno-sanitize-recover=all",
    ]
    harness = [Path(__file__).parents[1] / "fuzz_kernel.c", f"-I{build.FOLDER}", "-DEXACT_BUFFERS"]
    subprocess.run(
        ["cc", *build.FLAGS, *checks, *harness, *sources, "-lm", "-o", program], check=True
    )
    files = b"".join(struct.pack("<I", len(content)) + content for content in mutants(4000))
    # The leak check needs ptrace, which containers often forbid.
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
    done = subprocess.run([program], input=files, capture_output=True, env=environment)
    assert done.returncode == 0, done.stderr.decode()
    assert 400 < int(done.stdout) < 3600


def test_it_decodes_nothing_that_pillow_calls_damaged():
    damaged = 0
    for content in mutants(3000):
        try:
            picture = Picture.of_plain_jpeg(content)
            if not picture or picture.width * picture.height > 10**6:
                continue
            pixels_of(content)
        except UnreadableError:
            damaged += 1
            corner = picture.width - 1, picture.height - 1
            assert cut_out(content, *corner, 1)[1].outcome == Outcome.REFUSED
    assert damaged > 100


@pytest.fixture
def photos(tmp_path):
    """Baseline JPEGs, and some images that the kernel leaves to the libraries."""
    for number in range(21):
        path = tmp_path / "photos" / f"class{number % 2}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = photo(150, 140 + number, number)
        path.write_bytes(jpeg(pixels, progressive=int(number == 3)))
        if number == 5:
            Image.fromarray(pixels).save(path, "PNG")
    return tmp_path / "photos"


def run(photos, *words, epochs=3, count=9):
    job = make_job(*folder(photos), "loader=fast-cpu", "image_size=80", "batch_size=8", *words)
    with closing(loader.stream(job, job.timed_split, epochs, None)) as batches:
        images = np.concatenate([next(batches)[0].copy() for _ in range(count)])
    return images, job.report


def metrics(report):
    return {name for name in report.values if "." not in name}


@pytest.mark.parametrize("format", ["files", "webdataset"])
def test_the_index_changes_no_pixel_and_the_epochs_are_reported_apart(photos, format):
    words = ["aug_load=1", *([] if format == "files" else [f"dataset.format={format}"])]
    plain, of_plain = run(photos, *words, "loader.jpeg_index=none")
    built, of_built = run(photos, *words)
    prebuilt, of_prebuilt = run(photos, *words, "loader.jpeg_index=prebuilt")
    assert np.array_equal(plain, built) and np.array_equal(plain, prebuilt)
    assert not metrics(of_plain)
    assert metrics(of_built) == {"first_epoch_image_ms", "later_epoch_image_ms", "jpeg_index_mb"}
    assert metrics(of_prebuilt) == {"jpeg_index_sec", "later_epoch_image_ms", "jpeg_index_mb"}
    assert of_built.values["jpeg_index_mb"] == of_prebuilt.values["jpeg_index_mb"]


def test_a_window_of_seconds_is_all_first_epoch_however_far_it_gets(photos):
    _, short = run(photos, epochs=None, count=3)
    _, long = run(photos, epochs=None, count=30)
    assert metrics(long) == {"first_epoch_image_ms", "jpeg_index_mb"}
    assert long.values["jpeg_index_mb"] == short.values["jpeg_index_mb"]
    assert "later_epoch_image_ms" in run(photos, "measure.steps=9", epochs=None)[1].values


def test_a_full_disk_costs_only_speed(photos, monkeypatch):
    wanted, _ = run(photos)
    monkeypatch.setattr("tempfile.TemporaryFile", lambda dir: Path(os.devnull).open("rb"))  # noqa: SIM115
    found, report = run(photos)
    assert np.array_equal(found, wanted) and "jpeg_index_not_written" in report.warnings


def test_without_the_kernel_opencv_runs_and_the_result_says_so(photos, monkeypatch):
    wanted, report = run(photos, "aug_load=2")
    assert report.values["loader.kernel"] == "native" and not report.warnings
    monkeypatch.setattr(binding, "library_name", lambda: "absent.so")
    binding._library.cache_clear()
    found, report = run(photos, "aug_load=2")
    assert report.values["loader.kernel"] == "opencv" and "no_kernel" in report.warnings
    assert np.abs(found - wanted).mean() < 0.02
    with pytest.warns(RuntimeWarning, match="python -m bench.vision.loaders.fast.kernel.build"):
        next(iter(bench.FastLoader(photos, device=None)))


def test_a_script_sees_a_file_that_changes_between_epochs(photos):
    indexed, plain = (
        bench.FastLoader(photos, "train", image_size=80, seed=1, device=None, jpeg_index=choice)
        for choice in (True, False)
    )
    for epoch in range(3):
        assert np.array_equal(next(iter(indexed))[0], next(iter(plain))[0])
        (photos / "class0/0.jpg").write_bytes(jpeg(photo(150, 140, 50 + epoch)))
    (photos / "class0/0.jpg").write_bytes(jpeg(photo(150, 140))[:3000])
    with pytest.raises(bench.InputError, match=r"class0/0\.jpg.*truncated"):
        list(indexed)


def test_a_missing_compiler_is_named_and_leaves_no_file(tmp_path, monkeypatch):
    for compiler, problem in [("no-such-cc", "cannot be run"), ("false", "failed")]:
        monkeypatch.setenv("CC", compiler)
        with pytest.raises(build.BuildError, match=f"{compiler} {problem}"):
            build.build(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_sweep_gives_the_range_of_its_trials_and_a_check_gives_no_time(project, photos):
    words = ["loader=fast-cpu", *folder(photos), "task=load", "sweep.rounds=1", "sweep.check=false"]
    trials = project.json(*words, "image_size=16,256", "measure.epochs=2")["trials"]
    low, high = sorted(trial["metrics"]["first_epoch_image_ms"] for trial in trials)
    said = " ".join(project.run("show").stdout.split())
    assert f"took {low:.2f} to {high:.2f} ms of CPU time for a JPEG in the first epoch" in said
    assert "epoch" not in project.run("check", *words, "image_size=32").stdout.split("Sweep")[-1]
