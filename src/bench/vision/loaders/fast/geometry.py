"""The recipe's random draws for an image, and where they put the crop.

Positions count from the middle of the canvas, about which every flip and rotation is made.
"""

import math
import random
from typing import NamedTuple

from bench.vision.images import Pixels
from bench.vision.loaders.fast.decoding import Picture
from bench.vision.recipe import Recipe

# Its rows in turn: how x, and then y, of an earlier canvas follow from those of the last.
Matrix = tuple[float, float, float, float]
# Left, top, width and height. A negative width mirrors it.
Crop = tuple[float, float, float, float]

_SAME: Matrix = (1.0, 0.0, 0.0, 1.0)


class Draws(NamedTuple):
    # Whether each flips horizontally and vertically, and its angle in degrees.
    blocks: list[tuple[bool, bool, float]]
    crop: Crop


def draw(recipe: Recipe, rng: random.Random, picture: Picture) -> Draws:
    blocks = [recipe.draw_block(rng) for _ in range(recipe.repeats)]
    return Draws(blocks, _crop(recipe, rng, picture.width, picture.height))


class Placement:
    def __init__(self, picture: Picture, draws: Draws, recipe: Recipe) -> None:
        self.picture, self._is_training = picture, recipe.training
        self.canvases = _canvases(draws.blocks)
        half_width, half_height = picture.width / 2, picture.height / 2
        left, top, width, height = draws.crop
        left, top = left - half_width, top - half_height
        # The image's pixels for one of the output, and the middle of the output's first.
        self.step_x, self.step_y = width / recipe.size, height / recipe.size
        self.x, self.y = left + self.step_x / 2, top + self.step_y / 2
        # The crop's corners on the last canvas, and their columns and rows in the image.
        self.corners = [(x, y) for x in (left, left + width) for y in (top, top + height)]
        a, b, c, d = self.canvases[-1]
        self.across = [a * x + b * y + half_width for x, y in self.corners]
        self.down = [c * x + d * y + half_height for x, y in self.corners]
        # How far beyond those the blur reads.
        self.reach = 2 + max(abs(self.step_x), self.step_y)

    def decode(self) -> tuple[Pixels, int]:
        """The rows that the crop needs, and how many times smaller they have been made."""
        # The decoder shrinks with another filter, so for evaluation the blur is left more to do.
        shrink = min(abs(self.step_x), self.step_y) / (1 if self._is_training else 2)
        return self.picture.decode(math.ceil(max(0, *self.down) + self.reach), shrink)


def _canvases(blocks: list[tuple[bool, bool, float]]) -> list[Matrix]:
    """From the last canvas back to the image itself."""
    found = [_SAME]
    for horizontal, vertical, degrees in reversed(blocks):
        a, b, c, d = found[-1]
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        x, y = -1 if horizontal else 1, -1 if vertical else 1
        across = x * (cos * a - sin * c), x * (cos * b - sin * d)
        found.append((*across, y * (sin * a + cos * c), y * (sin * b + cos * d)))
    return found


def _crop(recipe: Recipe, rng: random.Random, width: int, height: int) -> Crop:
    size = recipe.size
    if recipe.small:
        if not recipe.padding:
            return 0, 0, width, height
        x, y = (rng.randint(-recipe.padding, recipe.padding) / size for _ in range(2))
        mirrored = rng.random() < recipe.flip_probability
        return (x + mirrored) * width, y * height, -width if mirrored else width, height
    if recipe.training:
        top, left, rows, columns = recipe.draw_crop(rng, height, width)
        return left, top, columns, rows
    across, down = (side * recipe.shorter_side // min(width, height) for side in (width, height))
    x, y = width / across, height / down
    return round((across - size) / 2) * x, round((down - size) / 2) * y, size * x, size * y
