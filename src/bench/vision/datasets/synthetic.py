"""Noise of any shape, in classes that a model can learn."""

from pathlib import Path

import numpy as np

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.formats import format_named
from bench.core.groups import DatasetConfig
from bench.data.cache import built_once, hash_of, need_room
from bench.data.formats.codec import Sample, Samples, Target, write_dataset
from bench.data.index import Layout
from bench.data.work import Say
from bench.vision.datasets import sample
from bench.vision.images import encode
from bench.vision.options import ARRAY_FORMAT

# Part of the cache's name: raise it whenever the pictures change.
_VERSION = 1
_CELLS = 4


def check(config: TrialConfig) -> None:
    sample.check(config)
    if config.dataset.shape is None:
        raise InputError("dataset=synthetic needs dataset.shape, such as dataset.shape=[3,64,64].")


def generate(config: DatasetConfig, say: Say) -> Path:
    """JPEG files, unless the format that is wanted holds pixels."""
    count, classes, (channels, height, width) = (
        config.count or 0,
        config.classes or 0,
        _shape(config),
    )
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


def _shape(config: DatasetConfig) -> list[int]:
    assert config.shape
    return config.shape
