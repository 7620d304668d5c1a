"""Each output's crop, flips and angle, from a least-squares fit; and the recipe's own draws."""

import math
import random
from dataclasses import dataclass

import numpy as np

from bench.vision.probes.images import FIRST_LEVEL, LEVEL_STEP, RAMP
from bench.vision.recipe import Recipe

_REFERENCE_DRAWS = 4000
# In pixel levels: how far blue may be off before a pixel counts as mixed with the fill.
_PURE = 2.5
_FEWEST_PIXELS = 40


@dataclass(frozen=True)
class Draws:
    """An array for each, with NaN where an output could not be read."""

    # The crop, in pixels of the turned canvas. Its middle counts from the canvas's.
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
    """Also returns the pixels that lie well outside the probe, which the fill should have."""
    rows, outside = np.full((len(pixels), 7), np.nan), [np.zeros((0, 3))]
    sides = np.array(size)
    for n in np.flatnonzero(numbers >= 0):
        v, u = np.meshgrid(*(place - 0.5 for place in places[n]), indexing="ij")
        design, colours = (
            np.stack([u, v, np.ones_like(u)], -1).reshape(-1, 3),
            pixels[n].reshape(3, -1).T,
        )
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
        turns = [recipe.draw_turn(rng) for _ in range(recipe.repeats)]
        mirrored, upside_down = (sum(bool(turn[n]) for turn in turns) % 2 for n in (0, 1))
        if recipe.small:
            top, left = (rng.randint(-recipe.padding, recipe.padding) for _ in range(2))
            width, height = size
            mirrored ^= bool(recipe.padding) and rng.random() < recipe.flip_probability
        else:
            top, left, height, width = recipe.draw_crop(rng, size[1], size[0])
        shift = left + (width - size[0]) / 2, top + (height - size[1]) / 2
        # A flip changes the sign of the angles before it, which are as likely either way.
        rows.append((width, height, *shift, mirrored, upside_down, sum(t[2] for t in turns)))
    return Draws(*np.array(rows, float).T)
