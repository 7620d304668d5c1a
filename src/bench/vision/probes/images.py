"""Probe images, written in the layout of the user's dataset.

In a training probe red is x, green is y and blue is the sample's number. So any crop of one,
however it is flipped or rotated, shows where it came from.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.core.groups import DatasetConfig
from bench.data.formats.codec import Sample, Samples, Target, write_dataset
from bench.data.index import DatasetIndex, Layout
from bench.data.listing import list_files
from bench.data.recognise import recognise
from bench.data.scan import scan
from bench.data.storage import Storage
from bench.vision.images import Pixels, Stored, encode
from bench.vision.recipe import Recipe

COUNT, BATCH = 64, 8
# Red and green run over this range. Black, which fills a rotation's corners, lies outside it.
RAMP = (16, 240)
# Blue is so much for the first sample, and so much more for each. JPEG moves it by under 1.
FIRST_LEVEL, LEVEL_STEP = 48, 3
_CLASSES = 8
# At this scale, a resize that is not antialiased keeps all of a one-pixel chequerboard.
_SCALE, _CHEQUER = 3, 16


@dataclass(frozen=True)
class Probes:
    index: DatasetIndex
    width: int
    height: int
    # By the sample's number. None if the dataset has no labels.
    labels: list[int] | None
    # Every held-out sample is this one.
    held_out: Pixels


def write_probes(root: Path, like: DatasetIndex, recipe: Recipe) -> Probes:
    """With the dataset's format, class names and file endings, which a user's loader may expect."""
    classes = [f"class{n}" for n in range(_CLASSES)] if like.classes is None else like.classes
    classes = classes[:_CLASSES]
    width, height = (recipe.size, recipe.size) if recipe.small else (240, 180)
    labels = [number * len(classes) // COUNT for number in range(COUNT)]
    picture = _held_out(recipe)
    held_out = stored_like(like, picture)

    def numbered(number: int) -> Sample:
        return Sample(stored_like(like, _numbered(number, width, height)), labels[number])

    splits = {
        "train": Samples(COUNT, numbered),
        "val": Samples(BATCH, lambda n: Sample(held_out, labels[n * COUNT // BATCH])),
    }
    index = write_like(root, like, splits, classes, BATCH)
    return Probes(index, width, height, labels if classes else None, picture)


def _ending(like: DatasetIndex) -> str:
    return Path(like.splits["train"].files[0]).suffix if like.layout.has_a_file_per_sample else ""


def stored_like(like: DatasetIndex, pixels: Pixels) -> Stored:
    if like.layout.option.decoded:
        return pixels
    if _ending(like).lower() == ".png":
        return encode(pixels, 3, "PNG", compress_level=1)
    return encode(pixels, 3, "JPEG", quality=100, subsampling=0)


def write_like(
    root: Path, like: DatasetIndex, splits: dict[str, Samples], classes: list[str], shard_size: int
) -> DatasetIndex:
    layout, ending = Layout(like.layout.format, like.layout.gzip), _ending(like)
    root.mkdir()
    write_dataset(root, splits, Target(layout, classes, shard_size=shard_size), _quiet)
    if ending.lower() in (".jpg", ".jpeg", ".png"):
        for path in list(root.glob("*/**/*.[jp][pn]g")):
            path.rename(path.with_suffix(ending))
    storage = Storage(str(root))
    listing = list_files(storage, layout.content, _quiet)
    return scan(recognise(storage, listing, DatasetConfig()), storage, False, _quiet)


def _quiet(_: str) -> None:
    pass


def _ramps(width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    y, x = np.mgrid[:height, :width]
    return (x + 0.5) / width, (y + 0.5) / height


def _numbered(number: int, width: int, height: int) -> Pixels:
    low, high = RAMP
    red, green = (low + (high - low) * ramp for ramp in _ramps(width, height))
    blue = np.full_like(red, FIRST_LEVEL + LEVEL_STEP * number)
    return np.dstack([red, green, blue]).round().astype(np.uint8)


def _held_out(recipe: Recipe) -> Pixels:
    """Slopes and waves, which show a wrong crop, under a chequerboard, which shows aliasing."""
    width = height = recipe.size
    if not recipe.small:
        width = _SCALE * (recipe.size + 2 * (recipe.size // 4))
        height = _SCALE * recipe.shorter_side
    x, y = _ramps(width, height)
    # Gentle enough, at any size, that half a pixel of rounding in the crop hardly counts.
    waves = np.sin(2 * math.pi * x * recipe.size / 75) * np.sin(2 * math.pi * y * recipe.size / 75)
    slope = min(150, 2 * recipe.size)
    smooth = np.dstack([40 + slope * x, 200 - slope * y, 128 + 0 * x]) + 20 * waves[..., None]
    chequer = _CHEQUER * (2 * (np.indices((height, width)).sum(axis=0) % 2) - 1)
    pixels: Pixels = (smooth + chequer[..., None]).round().astype(np.uint8)
    return pixels
