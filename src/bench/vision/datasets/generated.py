"""The generated datasets, whose classes a model can learn."""

import colorsys
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.formats import format_named
from bench.core.groups import DatasetConfig
from bench.data.cache import built_once, hash_of, need_room
from bench.data.formats.codec import Sample, Samples, Target, write_dataset
from bench.data.index import Layout
from bench.data.work import Say
from bench.host.cores import whole_cores
from bench.vision.images import encode
from bench.vision.options import ARRAY_FORMAT

# Part of the caches' names: raise it whenever the pictures change.
_VERSION = 1
_TEXTURE_SIDE = 1024
# ImageNet's commonest sizes, in about its proportions.
_SIZES = [(500, 375)] * 5 + [(500, 333)] * 2 + [(375, 500)] * 2 + [(500, 400)]
# Along each side of a synthetic class's pattern.
_CELLS = 4


def check_sample(config: TrialConfig) -> None:
    count, classes = config.dataset.count or 0, config.dataset.classes or 0
    if count < classes:
        raise InputError(
            f"dataset.count={count} cannot fill dataset.classes={classes}. "
            "Raise the count or lower the classes."
        )


def sample(config: DatasetConfig, say: Say) -> Path:
    """As costly to decode as ImageNet's photographs."""
    count, classes, seed = config.count or 0, config.classes or 0, config.seed

    def build(root: Path) -> None:
        say(f"Generating the sample dataset ({count} images); later runs reuse it.")
        _write_sample(root, count, classes, seed)

    return built_once(f"sample-v{_VERSION}-{count}-{classes}-{seed}", build)


def _write_sample(root: Path, count: int, classes: int, seed: int) -> None:
    texture = _texture(np.random.default_rng(seed))
    validation = max(classes, count // 8)

    def write(number: int) -> None:
        label = number % classes
        folder = root / ("train" if number < count else "val") / f"class{label:03d}"
        folder.mkdir(parents=True, exist_ok=True)
        picture = _picture(np.random.default_rng([seed, number]), texture, label / classes)
        # Most of ImageNet is stored like this: high quality, colour not subsampled.
        picture.save(folder / f"{number:07d}.jpg", quality=89, subsampling=0)

    with ThreadPoolExecutor(whole_cores()) as pool:
        list(pool.map(write, range(count + validation)))


def _texture(rng: np.random.Generator) -> NDArray[np.float32]:
    """Noise whose amplitude falls as 1/frequency, as in photographs, and is mostly grey."""
    side = _TEXTURE_SIDE
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)[None, :])
    spectrum = np.fft.rfft2(rng.standard_normal((4, side, side))) / np.maximum(frequency, 0.01)
    fields = np.fft.irfft2(spectrum)
    fields /= fields.std()
    return np.ascontiguousarray((fields[0] + 0.15 * fields[1:]).transpose(1, 2, 0), np.float32)


def _picture(rng: np.random.Generator, texture: NDArray[np.float32], hue: float) -> Image.Image:
    """A class is a hue, which survives every flip, rotation and crop of the recipe."""
    width, height = _SIZES[rng.integers(len(_SIZES))]
    top, left = rng.integers(_TEXTURE_SIDE - 500, size=2)
    tint = colorsys.hsv_to_rgb(hue, rng.uniform(0.4, 0.7), rng.uniform(130, 200))
    contrast = np.float32(30 * math.exp(rng.normal(0, 0.3)))
    pixels = texture[top : top + height, left : left + width] * contrast
    pixels += np.array(tint, np.float32)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def check_synthetic(config: TrialConfig) -> None:
    check_sample(config)
    if config.dataset.shape is None:
        raise InputError("dataset=synthetic needs dataset.shape, such as dataset.shape=[3,64,64].")


def synthetic(config: DatasetConfig, say: Say) -> Path:
    """Noise of any shape, as JPEG files unless the format that is wanted holds pixels."""
    assert config.shape
    count, classes = config.count or 0, config.classes or 0
    channels, height, width = config.shape
    raw = format_named(config.format).decoded
    rows, columns = np.arange(height) * _CELLS // height, np.arange(width) * _CELLS // width

    def make(number: int) -> Sample:
        label = number % classes
        # A class is a coarse pattern over a colour; crops keep at least the colour.
        of_class = np.random.default_rng([config.seed, 0, label])
        pattern = of_class.integers(0, 96, (_CELLS, _CELLS, 1)) + of_class.integers(0, 96, channels)
        noise = np.random.default_rng([config.seed, 1, number])
        pixels = pattern.astype(np.uint8)[rows][:, columns]
        pixels += noise.integers(0, 64, pixels.shape, np.uint8)
        return Sample(pixels if raw else encode(pixels, channels, "JPEG", quality=90), label)

    def build(root: Path) -> None:
        say(f"Generating the synthetic dataset ({count} images); later runs reuse it.")
        held_out = max(classes, count // 8)
        need_room(root, (count + held_out) * memoryview(make(0).content).nbytes)  # type: ignore[arg-type]
        splits = {
            "train": Samples(count, make),
            "val": Samples(held_out, lambda n: make(count + n)),
        }
        names = [f"class{label:03d}" for label in range(classes)]
        layout = Layout(ARRAY_FORMAT) if raw else Layout()
        write_dataset(root, splits, Target(layout, names, channels), say)

    key = hash_of(_VERSION, count, classes, config.shape, config.seed, raw)
    return built_once(f"synthetic-{key}", build)
