"""From a loader's batches back to the probes' pixels, to which sample each is, and to its
crop, flips and angle."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bench.core.errors import CannotRunError
from bench.vision.probes.images import COUNT, FIRST_LEVEL, LEVEL_STEP, RAMP
from bench.vision.recipe import Recipe
from bench.workload.batches import Batches, is_array

# The pixels that are kept along each side of a training sample.
GRID = 24
# A sample with less than this share of picture, the rest being fill, cannot be read.
_LEAST_PICTURE = 0.15
# The share of samples that a convention must put within a pixel level of a probe's blue.
_LEAST_FIT = 0.95
_REFERENCE_DRAWS = 4000
# In pixel levels: how far blue may be off before a pixel counts as mixed with the fill.
_PURE = 2.5
_FEWEST_PIXELS = 40


@dataclass
class Outputs:
    # Each is 3 × rows × columns.
    images: list[np.ndarray] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    # Of each image: where its kept rows and columns lie, from 0 to 1.
    places: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    batch_sizes: list[int] = field(default_factory=list)
    sides: set[tuple[int, int]] = field(default_factory=set)
    types: set[str] = field(default_factory=set)
    # Whether the loader would have gone on.
    was_cut: bool = False
    # Of each image: the share of its label that is of other classes, as after mixup.
    mixed: list[float] = field(default_factory=list)


def collect(batches: Batches, most: int, tick: Callable[[], None], grid: int | None) -> Outputs:
    """`grid` is how many pixels are kept along each side of an image, if not all."""
    found = Outputs()
    for batch in batches:
        if len(found.images) >= most:
            found.was_cut = True
            break
        tick()
        inputs, labels = _pair(batch.content)
        found.types.add(_type_of(inputs))
        images, labels = _channels_first(_as_numpy(inputs)), _as_numpy(labels)
        found.batch_sizes.append(len(images))
        found.sides.add(sides := images.shape[2:])
        if grid:
            rows, columns = (spread_over(side, grid) for side in sides)
            images = images[:, :, rows[:, None], columns]
            found.places += [((rows + 0.5) / sides[0], (columns + 0.5) / sides[1])] * len(images)
        found.images += list(images.astype(np.float32))
        labels = labels.reshape(len(images), -1)
        found.labels += map(int, labels.argmax(axis=1) if labels.shape[1] > 1 else labels[:, 0])
        found.mixed += list(1 - labels.max(axis=1)) if labels.shape[1] > 1 else [0.0] * len(images)
    return found


def _pair(content: Any) -> tuple[Any, Any]:
    if not (isinstance(content, (tuple, list)) and len(content) == 2 and is_array(content[0])):
        raise CannotRunError("its batches are not pairs of images and labels")
    return content[0], content[1]


def _type_of(values: Any) -> str:
    kind = values.dtype
    name = getattr(kind, "name", None) or getattr(kind, "__name__", None) or str(kind)
    return str(name).removeprefix("torch.")


def _as_numpy(values: Any) -> np.ndarray:
    if hasattr(values, "is_cuda"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values  # NumPy has no bfloat16
    array = np.asarray(values.asnumpy() if hasattr(values, "asnumpy") else values)
    if array.dtype.kind in "OSU":
        raise CannotRunError("its images or labels are not numbers")
    return array


def _channels_first(images: np.ndarray) -> np.ndarray:
    """A built-in model takes either order of axes."""
    if images.ndim != 4 or 3 not in (images.shape[1], images.shape[3]):
        shape = "×".join(map(str, images.shape))
        raise CannotRunError(f"its inputs are {shape}, which is no batch of colour images")
    return images if images.shape[1] == 3 else images.transpose(0, 3, 1, 2)


def spread_over(side: int, count: int) -> np.ndarray:
    """The outermost pixels are left out, since libraries extend an edge in their own ways."""
    margin = min(max(1, side // 32), (side - 1) // 2)
    return np.linspace(margin, side - 1 - margin, count).round().astype(int)


@dataclass(frozen=True)
class Convention:
    """A way to normalise pixels."""

    # None for the recipe's.
    name: str | None
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # Which channel holds red, green and blue.
    order: tuple[int, ...] = (0, 1, 2)

    def pixels(self, images: np.ndarray) -> np.ndarray:
        mean, std = (np.reshape(values, (3, 1, 1)) for values in (self.mean, self.std))
        pixels: np.ndarray = (images * std + mean)[:, list(self.order)]
        return pixels


@dataclass(frozen=True)
class Reading:
    # None if no known one explains the numbers.
    convention: Convention | None
    # Of each output: the sample's number, or -1 if it cannot be told.
    numbers: np.ndarray


def recipe_convention(recipe: Recipe) -> Convention:
    return Convention(None, tuple(recipe.byte_mean), tuple(recipe.byte_std))


def read_colours(images: np.ndarray, recipe: Recipe) -> Reading:
    """Raises CannotRunError if the images are not made from the probes."""
    if not np.isfinite(images).all():
        raise CannotRunError("its output is not finite")
    picture = ~_is_fill(images)
    readable = picture.mean(axis=(1, 2)) >= _LEAST_PICTURE
    values = np.where(picture[readable, None], images[readable], np.nan)
    levels = np.nanmedian(values, axis=(2, 3))
    spreads = np.nanmedian(abs(values - levels[..., None, None]), axis=(2, 3))
    typical = np.median(spreads, axis=0) if readable.any() else np.zeros(3)
    blue, *others = map(int, np.argsort(typical))
    if not typical[blue] < typical[others[0]] / 5:
        raise CannotRunError(
            "what it gave is not made from the probe images under context.root, or is changed "
            "past recognition"
        )
    numbers = np.full(len(images), -1)
    for convention in _conventions(recipe, blue):
        level = levels[:, blue] * convention.std[blue] + convention.mean[blue]
        place = (level - FIRST_LEVEL) / LEVEL_STEP
        nearest = place.round().clip(0, COUNT - 1)
        if (fits := abs(place - nearest) * LEVEL_STEP < 1.2).mean() >= _LEAST_FIT:
            numbers[readable] = np.where(fits, nearest, -1)
            return Reading(convention, numbers)
    return Reading(None, numbers)


def _is_fill(images: np.ndarray) -> np.ndarray:
    """A probe has no two places of one colour, so a colour that covers an area is not from it."""
    near = 1e-3 * float(images.max() - images.min())

    def equals_neighbour(axis: int, shift: int) -> np.ndarray:
        same: np.ndarray = (abs(images - np.roll(images, shift, axis)) <= near).all(axis=1)
        return same

    down, across = (equals_neighbour(axis, 1) | equals_neighbour(axis, -1) for axis in (2, 3))
    fill: np.ndarray = down & across
    return fill


def _conventions(recipe: Recipe, blue: int) -> Iterator[Convention]:
    order = ((2, 1, 0), (0, 2, 1), (0, 1, 2))[blue]
    mean, std, ones = tuple(recipe.byte_mean), tuple(recipe.byte_std), (1.0,) * 3
    yield Convention(None, mean, std, order)
    # The channels may have changed places after they were normalised.
    yield Convention(None, tuple(mean[n] for n in order), tuple(std[n] for n in order), order)
    yield Convention("scaled to between 0 and 1", (0.0,) * 3, (255.0,) * 3, order)
    yield Convention("left between 0 and 255", (0.0,) * 3, ones, order)
    yield Convention("scaled to between -1 and 1", (127.5,) * 3, (127.5,) * 3, order)
    yield Convention("only centred on the mean", mean, ones, order)
    yield Convention("normalised without being divided by 255", recipe.mean, recipe.std, order)


@dataclass(frozen=True)
class Draws:
    """An array for each, with NaN where an output could not be read."""

    # The crop, in pixels of the rotated canvas. Its middle counts from the canvas's.
    width: np.ndarray
    height: np.ndarray
    across: np.ndarray
    down: np.ndarray
    # 1 if so, and else 0.
    mirrored: np.ndarray
    upside_down: np.ndarray
    degrees: np.ndarray

    def only(self, chosen: np.ndarray) -> "Draws":
        return Draws(*(values[chosen] for values in vars(self).values()))


def fit_draws(
    pixels: np.ndarray,
    places: list[tuple[np.ndarray, np.ndarray]],
    numbers: np.ndarray,
    size: tuple[int, int],
) -> tuple[Draws, np.ndarray]:
    """A least-squares fit. Also returns the pixels well outside the probe, which show the fill."""
    rows = np.full((len(pixels), 7), np.nan)
    outside = [np.zeros((0, 3))]
    sides = np.array(size)
    for n in np.flatnonzero(numbers >= 0):
        v, u = np.meshgrid(*(place - 0.5 for place in places[n]), indexing="ij")
        design = np.stack([u, v, np.ones_like(u)], -1).reshape(-1, 3)
        colours = pixels[n].reshape(3, -1).T
        source = ((colours[:, :2] - RAMP[0]) / (RAMP[1] - RAMP[0]) - 0.5) * sides
        pure = abs(colours[:, 2] - FIRST_LEVEL - LEVEL_STEP * numbers[n]) < _PURE
        if pure.sum() < _FEWEST_PIXELS:
            continue
        terms = np.linalg.lstsq(design[pure], source[pure], rcond=None)[0]
        along_u, along_v, middle = terms
        width, height = np.hypot(*along_u), np.hypot(*along_v)
        if min(width, height) < 1:
            continue
        degrees = math.degrees(math.atan2(along_u[1] * np.sign(along_u[0]), abs(along_u[0])))
        shift = middle @ along_u / width, middle @ along_v / height
        rows[n] = width, height, *shift, along_u[0] < 0, along_v[1] < 0, degrees
        outside.append(colours[(abs(design @ terms) > sides / 2 + 3).any(axis=1)])
    return Draws(*rows.T), np.concatenate(outside)


def recipe_draws(recipe: Recipe, size: tuple[int, int]) -> Draws:
    rng, rows = random.Random(0), []
    for _ in range(_REFERENCE_DRAWS):
        blocks = [recipe.draw_block(rng) for _ in range(recipe.repeats)]
        mirrored, upside_down = (sum(bool(block[n]) for block in blocks) % 2 for n in (0, 1))
        if recipe.small:
            top, left = (rng.randint(-recipe.padding, recipe.padding) for _ in range(2))
            width, height = size
            mirrored ^= bool(recipe.padding) and rng.random() < recipe.flip_probability
        else:
            top, left, height, width = recipe.draw_crop(rng, size[1], size[0])
        shift = left + (width - size[0]) / 2, top + (height - size[1]) / 2
        # A flip changes the sign of the angles before it, which are as likely either way.
        rows.append((width, height, *shift, mirrored, upside_down, sum(t[2] for t in blocks)))
    return Draws(*np.array(rows, float).T)
