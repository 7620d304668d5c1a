"""The recipe's flips, rotations and crop as one warp, with the black border they would leave.

This is with OpenCV, for where the native kernel is missing. kernel/warp.c does the same.
"""

import math

import cv2
import numpy as np

from bench.vision.images import Pixels
from bench.vision.loaders.fast.decoding import Picture
from bench.vision.loaders.fast.geometry import Draws, Placement
from bench.vision.recipe import Recipe

_BILINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


class OpenCvWarp:
    def __init__(self, recipe: Recipe) -> None:
        # OpenCV's own threads would only get in the way of the loader's.
        cv2.setNumThreads(0)
        self._recipe = recipe
        levels = (np.arange(256).reshape(256, 1, 1) - recipe.byte_mean) / recipe.byte_std
        self._normalised = levels.astype(np.float32)

    def write(self, picture: Picture, draws: Draws, output: np.ndarray) -> None:
        """`output` is size × size × channels. Floats are normalised, and bytes are not."""
        image = _warp(Placement(picture, draws, self._recipe), self._recipe)
        if output.dtype == np.uint8:
            output[:] = image
        else:
            cv2.LUT(image, self._normalised, output)


def _warp(at: Placement, recipe: Recipe) -> Pixels:
    size, step_x, step_y = recipe.size, at.step_x, at.step_y
    pixels, times = at.decode()

    def span(places: list[float], length: int) -> tuple[int, int]:
        start = min(length - 1, max(0, int((min(places) - at.reach) / times)))
        return start, max(start + 1, math.ceil((max(places) + at.reach) / times))

    (x0, x1), (y0, y1) = span(at.across, pixels.shape[1]), span(at.down, pixels.shape[0])
    region = _antialiased(pixels[y0:y1, x0:x1], abs(step_x) / times, step_y / times)
    a, b, c, d = at.canvases[-1]
    x = a * at.x + b * at.y + at.picture.width / 2
    y = c * at.x + d * at.y + at.picture.height / 2
    to_source = [
        [a * step_x / times, b * step_y / times, x / times - 0.5 - x0],
        [c * step_x / times, d * step_y / times, y / times - 0.5 - y0],
    ]
    image: np.ndarray = cv2.warpAffine(
        region, np.array(to_source), (size, size), None, _BILINEAR, cv2.BORDER_REPLICATE
    )
    if len(at.canvases) > 1 or recipe.padding:
        image = _bordered(image, at)
    return image.reshape(size, size, -1)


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


def _bordered(image: np.ndarray, at: Placement) -> np.ndarray:
    """What has left any canvas is black. A row keeps the stretch between the sides it crosses."""
    halves = [[at.picture.width / 2], [at.picture.height / 2]]
    normals = (np.array(at.canvases).reshape(-1, 2, 2) / halves).reshape(-1, 2)
    normals = np.concatenate([normals, -normals])
    crossed = normals[(normals @ np.array(at.corners).T).max(axis=1) > 1 + 1e-9]
    if not len(crossed):
        return image
    places = np.arange(len(image))
    slope = crossed[:, :1] * at.step_x
    slope[slope == 0] = 1e-12
    limits = (1 - crossed[:, :1] * at.x - crossed[:, 1:] * (at.y + at.step_y * places)) / slope
    first = np.ceil(limits.max(axis=0, where=slope < 0, initial=0).clip(max=len(image)))
    last = np.floor(limits.min(axis=0, where=slope > 0, initial=len(image)).clip(min=-1))
    columns = places.astype(np.int16)
    kept = columns >= first.astype(np.int16)[:, None]
    kept &= columns <= last.astype(np.int16)[:, None]
    return cv2.copyTo(image, kept.view(np.uint8))
