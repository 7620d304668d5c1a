"""How far two samples of numbers are apart."""

import numpy as np
from numpy.typing import ArrayLike


def largest_gap(own: ArrayLike, other: ArrayLike, slack: float) -> float:
    """Between their cumulative distributions, once each value may move by `slack`."""

    def ahead(first: np.ndarray, second: np.ndarray) -> float:
        reached = np.searchsorted(second, first + slack, "right") / len(second)
        return float((np.arange(1, len(first) + 1) / len(first) - reached).max())

    own, other = np.sort(own), np.sort(other)
    return max(ahead(own, other), ahead(other, own))
