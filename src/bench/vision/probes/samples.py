"""Which samples a loader gave, with what labels, and in what order."""

import itertools
from collections.abc import Iterator

import numpy as np

from bench.vision.probes.difference import Difference
from bench.vision.probes.images import COUNT

# Of a sample's successors, a shuffle makes 3% its neighbours in storage.
_MOST_NEIGHBOURS = 0.3


def epochs_of(total: int, epochs: int, was_cut: bool) -> list[slice]:
    """A pass that never ends is taken to go through the dataset again and again."""
    length = COUNT if was_cut else max(1, total // epochs)
    return [slice(start, start + length) for start in range(0, total - length + 1, length)]


def of_counts(numbers: np.ndarray, epochs: list[slice], workers: int) -> Iterator[Difference]:
    length = len(numbers[epochs[0]])
    counts = np.array(
        [np.bincount(n[n >= 0], minlength=COUNT) for n in (numbers[e] for e in epochs)]
    )
    # One that could not be read may have been any sample.
    unread = np.array([(numbers[epoch] < 0).sum() for epoch in epochs])
    missing = float(np.maximum(0, (counts == 0).sum(axis=1) - unread).mean())
    repeated = float((counts > 1).sum(axis=1).mean())
    if length > COUNT:
        times = length / COUNT
        cause = " That is once for each worker: give each its own share." * (times == workers)
        yield Difference(
            "repeated_samples",
            f"An epoch has {length} samples where the dataset has {COUNT}, so each comes "
            f"{times:.3g} times.{cause}",
            length,
            COUNT,
        )
    elif repeated:
        yield Difference(
            "repeated_samples",
            f"In an epoch, {repeated:.3g} of the {COUNT} samples come more than once.",
            repeated,
            0,
        )
    if missing := max(missing, COUNT - length):
        yield Difference(
            "dropped_samples",
            f"In an epoch, {missing:.3g} of the {COUNT} samples do not come at all.",
            missing,
            0,
        )


def of_labels(numbers: np.ndarray, given: np.ndarray, labels: list[int]) -> Iterator[Difference]:
    true, given = np.array(labels)[numbers[numbers >= 0]], given[numbers >= 0]
    if (wrong := given != true).any():
        first, share = int(wrong.argmax()), float(wrong.mean())
        yield Difference(
            "labels",
            f"{100 * share:.3g}% of its labels are wrong, such as {given[first]} for a sample of "
            f"class {true[first]}. Classes count from 0, in the order of their names.",
            share,
            0,
        )


def of_order(numbers: np.ndarray, epochs: list[slice]) -> Iterator[Difference]:
    orders = np.array([numbers[epoch] for epoch in epochs])
    before, after = orders[:, :-1], orders[:, 1:]
    known = (before >= 0) & (after >= 0)
    if known.sum() < COUNT:
        return
    neighbours = float((abs(after - before) == 1)[known].mean())
    # By successors, since workers that deliver out of turn move whole batches about.
    pairs = [
        set(zip(b[k], a[k], strict=True)) for b, a, k in zip(before, after, known, strict=True)
    ]
    kept = sum(len(a & b) for a, b in itertools.pairwise(pairs))
    again = kept / max(1, sum(map(len, pairs[1:])))
    if neighbours > _MOST_NEIGHBOURS:
        yield Difference(
            "not_shuffled",
            f"It does not shuffle: {neighbours:.0%} of the samples follow their neighbour in "
            f"storage, where a shuffle leaves {2 / COUNT:.0%}.",
            neighbours,
            2 / COUNT,
        )
    elif again > 0.5:
        yield Difference(
            "same_order",
            f"It does not shuffle anew for each epoch: {again:.0%} of the samples follow the same "
            "one as in the epoch before.",
            again,
            1 / COUNT,
        )
