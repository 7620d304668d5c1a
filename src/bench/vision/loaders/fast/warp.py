"""The recipe's flips, rotations and crop as one warp, with the black border they would leave.

Positions count from the middle of the canvas, about which every flip and rotation is made.
"""

import math
import random

import cv2
import numpy as np

from bench.vision.images import Pixels
from bench.vision.loaders.fast.decoding import Picture
from bench.vision.recipe import Recipe

# Its rows in turn: how x, and then y, of an earlier canvas follow from those of the last.
Matrix = tuple[float, float, float, float]
# Left, top, width and height. A negative width mirrors it.
Crop = tuple[float, float, float, float]

_SAME: Matrix = (1.0, 0.0, 0.0, 1.0)
_BILINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


def transform(picture: Picture, recipe: Recipe, rng: random.Random) -> Pixels:
    """Bytes, shaped size × size × channels."""
    canvases = _canvases([recipe.draw_block(rng) for _ in range(recipe.repeats)])
    crop = _crop(recipe, rng, picture.width, picture.height)
    return _warp(picture, canvases, crop, recipe)


def _warp(picture: Picture, canvases: list[Matrix], crop: Crop, recipe: Recipe) -> Pixels:
    size = recipe.size
    half_width, half_height = picture.width / 2, picture.height / 2
    left, top, width, height = crop
    left, top = left - half_width, top - half_height
    a, b, c, d = canvases[-1]
    corners = [(x, y) for x in (left, left + width) for y in (top, top + height)]
    across = [a * x + b * y + half_width for x, y in corners]
    down = [c * x + d * y + half_height for x, y in corners]
    step_x, step_y = width / size, height / size
    reach = 2 + max(abs(step_x), step_y)
    # The decoder shrinks with another filter, so for evaluation the blur is left more to do.
    shrink = min(abs(step_x), step_y) / (1 if recipe.training else 2)
    pixels, times = picture.decode(math.ceil(max(0, *down) + reach), shrink)

    def span(places: list[float], length: int) -> tuple[int, int]:
        start = min(length - 1, max(0, int((min(places) - reach) / times)))
        return start, max(start + 1, math.ceil((max(places) + reach) / times))

    (x0, x1), (y0, y1) = span(across, pixels.shape[1]), span(down, pixels.shape[0])
    region = _antialiased(pixels[y0:y1, x0:x1], abs(step_x) / times, step_y / times)
    # The middle of the first output pixel.
    x, y = left + step_x / 2, top + step_y / 2
    to_source = [
        [a * step_x / times, b * step_y / times, (a * x + b * y + half_width) / times - 0.5 - x0],
        [c * step_x / times, d * step_y / times, (c * x + d * y + half_height) / times - 0.5 - y0],
    ]
    image: np.ndarray = cv2.warpAffine(
        region, np.array(to_source), (size, size), None, _BILINEAR, cv2.BORDER_REPLICATE
    )
    if len(canvases) > 1 or recipe.padding:
        image = _bordered(image, canvases, corners, (x, y, step_x, step_y), picture)
    return image.reshape(size, size, -1)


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


def _antialiased(region: Pixels, step_x: float, step_y: float) -> np.ndarray:
    """A bilinear warp of this spreads each sample as widely as an antialiased resize does."""
    if max(step_x, step_y) <= 1.02:
        return region
    (columns, sigma_x), (rows, sigma_y) = _blur(step_x), _blur(step_y)
    return cv2.GaussianBlur(region, (columns, rows), sigma_x, None, sigma_y, cv2.BORDER_REPLICATE)


def _blur(step: float) -> tuple[int, float]:
    variance = max(1e-4, (step * step - 1) / 6)
    if step > 2:
        return 2 * math.ceil(2 * math.sqrt(variance)) + 1, math.sqrt(variance)
    # The Gaussian whose three taps have that variance.
    return 3, math.sqrt(-0.5 / math.log(variance / 2 / (1 - variance)))


def _bordered(
    image: np.ndarray,
    canvases: list[Matrix],
    corners: list[tuple[float, float]],
    grid: tuple[float, float, float, float],
    picture: Picture,
) -> np.ndarray:
    """What has left any canvas is black. A row keeps the stretch between the sides it crosses."""
    normals = np.array(canvases).reshape(-1, 2, 2) / [[picture.width / 2], [picture.height / 2]]
    normals = normals.reshape(-1, 2)
    normals = np.concatenate([normals, -normals])
    crossed = normals[(normals @ np.array(corners).T).max(axis=1) > 1 + 1e-9]
    if not len(crossed):
        return image
    (x, y, step_x, step_y), places = grid, np.arange(len(image))
    slope = crossed[:, :1] * step_x
    slope[slope == 0] = 1e-12
    limits = (1 - crossed[:, :1] * x - crossed[:, 1:] * (y + step_y * places)) / slope
    first = np.ceil(limits.max(axis=0, where=slope < 0, initial=0).clip(max=len(image)))
    last = np.floor(limits.min(axis=0, where=slope > 0, initial=len(image)).clip(min=-1))
    columns = places.astype(np.int16)
    kept = columns >= first.astype(np.int16)[:, None]
    kept &= columns <= last.astype(np.int16)[:, None]
    return cv2.copyTo(image, kept.view(np.uint8))
