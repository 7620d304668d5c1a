"""From a loader's numbers back to the probes' pixels, and so to which sample each is."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bench.core.errors import CannotRunError
from bench.vision.probes.difference import Difference
from bench.vision.probes.images import COUNT, FIRST_LEVEL, LEVEL_STEP
from bench.vision.recipe import Recipe

# A sample with less than this share of picture, the rest being fill, cannot be read.
_LEAST_PICTURE = 0.15
# The share of samples that a convention must put within a pixel level of a probe's blue.
_LEAST_FIT = 0.95


@dataclass(frozen=True)
class Convention:
    """How pixel levels became numbers."""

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

    def differences(self, images: np.ndarray) -> Iterator[Difference]:
        if self.order != (0, 1, 2):
            order = "".join("RGB"[self.order.index(channel)] for channel in range(3))
            yield Difference("channel_order", f"Its channels are in the order {order}, not RGB.")
        if self.name:
            yield Difference(
                "normalisation",
                f"Its pixels are {self.name}, and not normalised with the recipe's mean and "
                f"deviation. They run from {images.min():.3g} to {images.max():.3g}.",
            )


@dataclass(frozen=True)
class Reading:
    # None if no known one explains the numbers.
    convention: Convention | None
    # Of each output: the sample's number, or -1 if it cannot be told.
    numbers: np.ndarray


def recipes_own(recipe: Recipe) -> Convention:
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
