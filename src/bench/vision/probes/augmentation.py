"""A loader's draws beside the recipe's. They are judged by the size of the gap: a test of
significance would also flag how two honest libraries round."""

import math
from collections.abc import Iterator

import numpy as np

from bench.vision.probes.difference import Difference
from bench.vision.probes.geometry import Draws, recipe_draws
from bench.vision.recipe import Recipe

# The least gap that counts: between two shares, or two cumulative distributions. With few
# draws it is widened, so that chance alone crosses it once in a million checks.
_LEAST_GAP, _CHANCE = 0.14, 1e-6
_LEAST_SPREAD_GAP = 0.2
_MOST_OVERHANGING = 0.03
# Of the outputs: so many have a twin by chance at the most.
_MOST_TWINS = 0.3
_BATCHES_BACK = 8
_OF_CROPS = {
    "crop_area": "Its crops' share of the area",
    "crop_aspect": "Its crops' ratio of width to height",
    "crop_place": "Its crops' distance from the middle, as a share of the sides,",
}


def of_draws(
    found: Draws, recipe: Recipe, size: tuple[int, int], fresh: float
) -> Iterator[Difference]:
    """`fresh` is the share of the draws that repeat no other."""
    own, wanted = found.only(~np.isnan(found.width)), recipe_draws(recipe, size)
    count = max(1.0, len(own.width) * fresh)
    gap = max(_LEAST_GAP, math.sqrt(math.log(2 / _CHANCE) / 2 / count))
    for code, how in (("mirrored", "from left to right"), ("upside_down", "upside down")):
        share, expected = (float(getattr(draws, code).mean()) for draws in (own, wanted))
        expected = round(expected, 1)
        if abs(share - expected) > (gap if expected else 0.02):
            yield Difference(
                "flips",
                f"It flips {share:.0%} of its samples {how}, and the recipe {expected:.0%}.",
                share,
                expected,
            )
    yield from _of_angles(own.degrees, wanted.degrees, _angle_error(recipe, size), gap, count)
    for (code, subject), values, usual in zip(
        _OF_CROPS.items(), _crops(own, size), _crops(wanted, size), strict=True
    ):
        # A pixel or so of rounding.
        if _distance(values, usual, 1.5 / min(size)) > gap:
            yield _spread(code, subject, values, usual, "{:.2f}")
    beyond = np.maximum(
        abs(own.across) + (own.width - size[0]) / 2, abs(own.down) + (own.height - size[1]) / 2
    )
    allowed = recipe.padding + 1.5 + 0.5 * math.sqrt(recipe.repeats)
    if (share := float((beyond > allowed).mean())) > _MOST_OVERHANGING:
        yield Difference(
            "canvas",
            f"{share:.0%} of its crops reach past the image's own canvas, by up to "
            f"{beyond.max() / min(size):.0%} of a side. It pads, or its rotations grow it.",
            share,
            0,
        )


def of_fill(outside: np.ndarray) -> Iterator[Difference]:
    if len(outside) > 30 and (level := float(np.median(abs(outside).max(axis=1)))) > 8:
        message = f"What lies outside the image is filled at level {level:.0f}, and not with black."
        yield Difference("fill", message, level, 0)


def of_freshness(
    found: Draws,
    numbers: np.ndarray,
    epochs: list[slice],
    batch: int,
    recipe: Recipe,
    size: tuple[int, int],
) -> tuple[list[Difference], float]:
    """Also returns the share of the draws that are fresh."""
    places = np.arange(len(numbers))
    length = epochs[0].stop
    # For each output, the earlier ones whose random numbers it might have been given again.
    in_epoch = [
        np.where(places % length >= back * batch, places - back * batch, -1)
        for back in range(1, _BATCHES_BACK + 1)
    ]
    same_sample, last = np.full(len(numbers), -1), dict[int, int]()
    for place, number in enumerate(numbers):
        same_sample[place], last[number] = last.get(number, -1), place
    causes = {
        "shared_seed": (in_epoch, "another batch of the epoch", "Give each worker its own seed."),
        "same_draws": ([places - length, same_sample], "the epoch before", "Seed each epoch anew."),
    }
    differences, fresh = [], 1.0
    for code, (earlier, where, remedy) in causes.items():
        shares = {
            what: _twins(values, near, earlier)
            for what, values, near in _random_parts(found, recipe, size)
        }
        if shares and (share := max(shares.values())) > _MOST_TWINS:
            what = " and ".join(name for name, each in shares.items() if each > _MOST_TWINS)
            message = f"{share:.0%} of its samples get the very {what} of one in {where}. {remedy}"
            differences.append(Difference(code, message, share, 0))
            fresh *= max(1 - share, 1 / len(epochs))
    return differences, fresh


def _crops(draws: Draws, size: tuple[int, int]) -> list[np.ndarray]:
    place = np.hypot(draws.across / size[0], draws.down / size[1])
    return [draws.width * draws.height / math.prod(size), draws.width / draws.height, place]


def _random_parts(
    found: Draws, recipe: Recipe, size: tuple[int, int]
) -> Iterator[tuple[str, np.ndarray, float]]:
    """Those that vary at all, since a fixed one is a difference of its own. Flips go with the
    angle, and are set far apart."""
    if np.isnan(found.width).all():
        return
    crop = np.stack([found.width, found.height, found.across, found.down], axis=1)
    if np.nanstd(crop, axis=0).max() > 1.5:
        yield "crop", crop, 0.4 if recipe.small else 1.0
    if recipe.repeats and not recipe.small and np.nanstd(abs(found.degrees)) > 0.5:
        turn = found.degrees + 1000 * found.mirrored + 2000 * found.upside_down
        yield "turn", turn[:, None], 0.1 * math.sqrt(recipe.repeats)


def _twins(values: np.ndarray, near: float, candidates: list[np.ndarray]) -> float:
    has_twin, has_candidate = np.zeros((2, len(values)), bool)
    for earlier in candidates:
        gaps = abs(values - values[earlier.clip(0)]).max(axis=1)
        usable = (earlier >= 0) & ~np.isnan(gaps)
        has_candidate |= usable
        has_twin |= usable & (gaps <= near)
    return float(has_twin.sum() / max(1, has_candidate.sum()))


def _angle_error(recipe: Recipe, size: tuple[int, int]) -> float:
    """In degrees. A nearest-neighbour rotation moves whole pixels, which in a small image shows."""
    return 0.3 + (40 / min(size) * math.sqrt(recipe.repeats) if recipe.small else 0)


def _of_angles(
    own: np.ndarray, wanted: np.ndarray, error: float, gap: float, count: float
) -> Iterator[Difference]:
    spread_gap = max(_LEAST_SPREAD_GAP, 5 / math.sqrt(2 * count)) * wanted.std() + error / 2
    # Which way is positive depends on the flips, so a fixed angle shows in the sizes alone.
    if _distance(abs(own), abs(wanted), error) > gap or abs(_rms(own) - _rms(wanted)) > spread_gap:
        yield _spread("angle", "The size of its angles", abs(own), abs(wanted), "{:.1f}°")


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt((values**2).mean()))


def _distance(own: np.ndarray, wanted: np.ndarray, slack: float) -> float:
    """The largest gap between the cumulative distributions, once each value may move by `slack`."""

    def ahead(first: np.ndarray, second: np.ndarray) -> float:
        first, second = np.sort(first), np.sort(second)
        reached = np.searchsorted(second, first + slack, "right") / len(second)
        return float((np.arange(1, len(first) + 1) / len(first) - reached).max())

    return max(ahead(own, wanted), ahead(wanted, own))


def _spread(code: str, subject: str, own: np.ndarray, wanted: np.ndarray, form: str) -> Difference:
    def described(values: np.ndarray) -> str:
        low, middle, high = map(form.format, np.quantile(values, (0.1, 0.5, 0.9)))
        return f"always {middle}" if low == high else f"{middle}, mostly {low} to {high}"

    return Difference(
        code,
        f"{subject} is {described(own)}. The recipe's is {described(wanted)}.",
        float(np.median(own)),
        float(np.median(wanted)),
    )
