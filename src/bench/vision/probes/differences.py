"""How a loader's samples, order, augmentation and evaluation pixels differ from the recipe's.

Random draws are judged by the size of the gap: a test of significance would also flag how two
correct libraries round.
"""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from bench.measure.distributions import largest_gap
from bench.vision.images import Pixels
from bench.vision.loaders.pillow_recipe import transform
from bench.vision.probes.images import COUNT
from bench.vision.probes.readback import Convention, Draws, recipe_draws
from bench.vision.recipe import Recipe

# Of a sample's successors, a shuffle makes 3% its neighbours in storage.
_MOST_NEIGHBOURS = 0.3
# The least gap that counts: between two shares, or two cumulative distributions. With few
# draws it is widened, so that chance alone crosses it once in a million checks.
_LEAST_GAP, _CHANCE = 0.14, 1e-6
_LEAST_SPREAD_GAP = 0.2
_MOST_OVERHANGING = 0.03
# At most this share of the outputs repeats an earlier draw by chance.
_MOST_REPEATED = 0.3
_BATCHES_BACK = 8
_CROP_MEASURES = {
    "crop_area": "Its crops' share of the area",
    "crop_aspect": "Its crops' ratio of width to height",
    "crop_place": "Its crops' distance from the middle, as a share of the sides,",
}
# The mean error, in levels of 255.
TOLERANCE = 2.5


@dataclass(frozen=True)
class Difference:
    """One way in which a loader's work is not the recipe's."""

    code: str
    message: str
    # The message's chief figure, and what the recipe gives.
    measured: float | None = None
    expected: float | None = None


def compare_colours(convention: Convention, images: np.ndarray) -> Iterator[Difference]:
    if convention.order != (0, 1, 2):
        order = "".join("RGB"[convention.order.index(channel)] for channel in range(3))
        yield Difference("channel_order", f"Its channels are in the order {order}, not RGB.")
    if convention.name:
        yield Difference(
            "normalisation",
            f"Its pixels are {convention.name}, and not normalised with the recipe's mean and "
            f"deviation. They run from {images.min():.3g} to {images.max():.3g}.",
        )


def epochs_of(total: int, epochs: int, was_cut: bool, count: int = COUNT) -> list[slice]:
    """A pass that never ends is taken to go through the dataset again and again."""
    length = count if was_cut else max(1, total // epochs)
    return [slice(start, start + length) for start in range(0, total - length + 1, length)]


def compare_counts(
    numbers: np.ndarray, epochs: list[slice], workers: int, count: int = COUNT, ranks: int = 1
) -> Iterator[Difference]:
    length = len(numbers[epochs[0]])
    counts = np.array(
        [np.bincount(n[n >= 0], minlength=count) for n in (numbers[e] for e in epochs)]
    )
    # One that could not be read may have been any sample.
    unread = np.array([(numbers[epoch] < 0).sum() for epoch in epochs])
    missing = float(np.maximum(0, (counts == 0).sum(axis=1) - unread).mean())
    repeated = float((counts > 1).sum(axis=1).mean())
    if length > count:
        times = length / count
        cause = ""
        if times in (workers, ranks, workers * ranks):
            sharer = "rank" if times == ranks else "worker"
            cause = f" That is once for each {sharer}: give each its own share."
        yield Difference(
            "repeated_samples",
            f"An epoch has {length} samples where the dataset has {count}, so each comes "
            f"{times:.3g} times.{cause}",
            length,
            count,
        )
    elif repeated:
        yield Difference(
            "repeated_samples",
            f"In an epoch, {repeated:.3g} of the {count} samples come more than once.",
            repeated,
            0,
        )
    if missing := max(missing, count - length):
        yield Difference(
            "dropped_samples",
            f"In an epoch, {missing:.3g} of the {count} samples do not come at all.",
            missing,
            0,
        )


def compare_labels(
    numbers: np.ndarray, given: np.ndarray, labels: list[int]
) -> Iterator[Difference]:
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


def compare_order(
    numbers: np.ndarray, epochs: list[slice], count: int = COUNT
) -> Iterator[Difference]:
    orders = np.array([numbers[epoch] for epoch in epochs])
    before, after = orders[:, :-1], orders[:, 1:]
    known = (before >= 0) & (after >= 0)
    if known.sum() < COUNT // 2:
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
            f"storage, where a shuffle leaves {2 / count:.0%}.",
            neighbours,
            2 / count,
        )
    elif again > 0.5:
        yield Difference(
            "same_order",
            f"It does not shuffle anew for each epoch: {again:.0%} of the samples follow the same "
            "one as in the epoch before.",
            again,
            1 / count,
        )


def compare_draws(
    found: Draws, recipe: Recipe, size: tuple[int, int], fresh: float
) -> Iterator[Difference]:
    """`fresh` is the share of the draws that repeat no other."""
    own = found.only(~np.isnan(found.width))
    wanted = recipe_draws(recipe, size)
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
    yield from _compare_angles(own.degrees, wanted.degrees, _angle_error(recipe, size), gap, count)
    for (code, subject), values, usual in zip(
        _CROP_MEASURES.items(), _crops(own, size), _crops(wanted, size), strict=True
    ):
        # A pixel or so of rounding.
        if largest_gap(values, usual, 1.5 / min(size)) > gap:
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


def compare_fill(outside: np.ndarray) -> Iterator[Difference]:
    if len(outside) > 30 and (level := float(np.median(abs(outside).max(axis=1)))) > 8:
        message = f"What lies outside the image is filled at level {level:.0f}, and not with black."
        yield Difference("fill", message, level, 0)


def compare_freshness(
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
    same_sample = np.full(len(numbers), -1)
    last: dict[int, int] = {}
    for place, number in enumerate(numbers):
        same_sample[place] = last.get(number, -1)
        last[number] = place
    causes = {
        "shared_seed": (in_epoch, "another batch of the epoch", "Give each worker its own seed."),
        "same_draws": ([places - length, same_sample], "the epoch before", "Seed each epoch anew."),
    }
    differences, fresh = [], 1.0
    for code, (earlier, where, remedy) in causes.items():
        shares = {
            what: _repeated_share(values, near, earlier)
            for what, values, near in _random_parts(found, recipe, size)
        }
        if shares and (share := max(shares.values())) > _MOST_REPEATED:
            what = " and ".join(name for name, each in shares.items() if each > _MOST_REPEATED)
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
    """The draws that vary, with their tolerance. A fixed one is reported elsewhere. Flips are
    added to the angle as large offsets, so that one number stands for all three."""
    if np.isnan(found.width).all():
        return
    crop = np.stack([found.width, found.height, found.across, found.down], axis=1)
    if np.nanstd(crop, axis=0).max() > 1.5:
        yield "crop", crop, 0.4 if recipe.small else 1.0
    if recipe.repeats and not recipe.small and np.nanstd(abs(found.degrees)) > 0.5:
        turn = found.degrees + 1000 * found.mirrored + 2000 * found.upside_down
        yield "turn", turn[:, None], 0.1 * math.sqrt(recipe.repeats)


def _repeated_share(values: np.ndarray, near: float, candidates: list[np.ndarray]) -> float:
    is_repeated, has_candidate = np.zeros((2, len(values)), bool)
    for earlier in candidates:
        gaps = abs(values - values[earlier.clip(0)]).max(axis=1)
        usable = (earlier >= 0) & ~np.isnan(gaps)
        has_candidate |= usable
        is_repeated |= usable & (gaps <= near)
    return float(is_repeated.sum() / max(1, has_candidate.sum()))


def _angle_error(recipe: Recipe, size: tuple[int, int]) -> float:
    """In degrees. A nearest-neighbour rotation moves whole pixels, which in a small image shows."""
    return 0.3 + (40 / min(size) * math.sqrt(recipe.repeats) if recipe.small else 0)


def _compare_angles(
    own: np.ndarray, wanted: np.ndarray, error: float, gap: float, count: float
) -> Iterator[Difference]:
    spread_gap = max(_LEAST_SPREAD_GAP, 5 / math.sqrt(2 * count)) * wanted.std() + error / 2
    # Which way is positive depends on the flips, so a fixed angle shows in the sizes alone.
    if (
        largest_gap(abs(own), abs(wanted), error) > gap
        or abs(_rms(own) - _rms(wanted)) > spread_gap
    ):
        yield _spread("angle", "The size of its angles", abs(own), abs(wanted), "{:.1f}°")


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt((values**2).mean()))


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


def evaluation_error(pixels: np.ndarray, picture: Pixels, recipe: Recipe) -> tuple[float, float]:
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


def compare_evaluation(error: float, roughness: float) -> Iterator[Difference]:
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
