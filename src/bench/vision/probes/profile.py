"""What a loader made of the probes, in figures that do not presume the recipe.

Two loaders with the same augmentation give the same distributions, whatever that is. Since red
runs along x and green along y, their slopes show crops, flips and rotations.
"""

from typing import Any

import numpy as np

from bench.vision.probes.readback import Outputs, spread_over

_QUANTILES = (np.arange(50) + 0.5) / 50
_CHANNELS = ("the first channel", "the second channel", "the third channel")
_EVALUATION_GRID = 6


def profile_of(seen: Outputs) -> dict[str, Any]:
    images = np.nan_to_num(np.array(seen.images, np.float64))
    across, down = np.diff(images, axis=3), np.diff(images, axis=2)
    of_channels = {
        "the mean": images.mean(axis=(2, 3)),
        "the deviation": images.std(axis=(2, 3)),
        "the change from left to right": across.mean(axis=(2, 3)) * across.shape[3],
        "the change from top to bottom": down.mean(axis=(2, 3)) * down.shape[2],
        "the sharpest edge": abs(across).max(axis=(2, 3)),
    }
    measures = {
        f"{name} of {channel}": values[:, number]
        for name, values in of_channels.items()
        for number, channel in enumerate(_CHANNELS)
    }
    low, high = np.quantile(images, (0.01, 0.99))
    # In the pixels' scale, like the others.
    measures["the mixing of labels"] = np.array(seen.mixed) * (high - low)
    sides = " or ".join(f"{columns}×{rows}" for rows, columns in sorted(seen.sides))
    return {
        "form": f"{sides} in {' or '.join(sorted(seen.types))}",
        "range": float(high - low),
        "draws": {name: _draws(values, seen.batch_sizes) for name, values in measures.items()},
        "measures": {name: _short(np.quantile(v, _QUANTILES)) for name, v in measures.items()},
    }


def _draws(values: np.ndarray, batch_sizes: list[int]) -> int:
    """How many independent values they are worth. Mixup, for one, draws once for a whole batch."""
    ranks = np.searchsorted(np.sort(values), values)
    means = [part.mean() for part in np.split(ranks, np.cumsum(batch_sizes)[:-1])]
    if not np.var(means):
        return len(values)
    return int(np.clip(len(means) * np.var(ranks) / np.var(means), len(means), len(values)))


def evaluation_profile(seen: Outputs) -> dict[str, Any] | None:
    """Every held-out probe is the same picture."""
    if len(seen.sides) != 1:
        return None
    images = np.nan_to_num(np.array(seen.images, np.float64))
    rows, columns = (spread_over(side, _EVALUATION_GRID) for side in images.shape[2:])
    return {
        "is_random": not np.allclose(images, images[0], atol=1e-3),
        "pixels": _short(images[0][:, rows[:, None], columns].ravel()),
        "roughness": float(abs(np.diff(images[0])).mean()),
    }


def _short(values: np.ndarray) -> list[float]:
    return [float(f"{value:.4g}") for value in values]
