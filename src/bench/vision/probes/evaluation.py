"""The evaluation path's pixels beside those of Pillow's."""

import itertools
import random
from collections.abc import Iterator

import numpy as np
from PIL import Image

from bench.vision.images import Pixels
from bench.vision.loaders.pillow_recipe import transform
from bench.vision.probes.difference import Difference
from bench.vision.recipe import Recipe

# The mean error, in levels of 255.
TOLERANCE = 2.5


def error_of(pixels: np.ndarray, picture: Pixels, recipe: Recipe) -> tuple[float, float]:
    """The worst sample's mean error, and how much that changes from one pixel to the next.

    Libraries round a centre crop differently, so it may be off by a pixel.
    """
    wanted = np.asarray(transform(Image.fromarray(picture), recipe, random.Random(0)), np.float32)
    inner = wanted.transpose(2, 0, 1)[:, 1:-1, 1:-1]
    _, rows, columns = inner.shape

    def least(image: np.ndarray) -> tuple[float, float]:
        shifts = itertools.product((1,) if recipe.small else range(3), repeat=2)
        errors = (image[:, y : y + rows, x : x + columns] - inner for y, x in shifts)
        error = min(errors, key=lambda each: abs(each).mean())
        return float(abs(error).mean()), float(abs(np.diff(error)).mean())

    return max(map(least, pixels))


def of_pixels(error: float, roughness: float) -> Iterator[Difference]:
    if error <= TOLERANCE:
        return
    found = f"pixels are {error:.1f} of 255 levels from the recipe's, and {TOLERANCE} are allowed"
    if roughness > 2 * TOLERANCE and error < 20:
        message = f"Its resize is not antialiased: in evaluation, {found}."
        yield Difference("antialiasing", message, error, TOLERANCE)
    else:
        message = (
            f"In evaluation, its {found}. When context.split is not train, resize the shorter side "
            "to 8/7 of image_size, crop the centre, and do not augment."
        )
        yield Difference("evaluation_pixels", message, error, TOLERANCE)
