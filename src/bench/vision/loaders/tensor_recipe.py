"""The recipe on tensors of any device. Images of about one size share a padded canvas, so that a
whole batch takes a few kernels for each block, and two matrix products for its crops."""

import math
import random
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from bench.vision.recipe import Recipe

# Whether to flip horizontally and vertically, and the angle.
Block = tuple[bool, bool, float]
# Along one axis: the first pixel that may be used and how many; where the first output pixel
# begins, and how far apart they are. A negative step mirrors.
Stretch = tuple[float, float, float, float]

_MOST_PADDED_PIXELS = 16_000_000


def transform(images: list[Tensor], recipe: Recipe, rng: random.Random) -> Tensor:
    """Turn decoded C×H×W byte images of any sizes into one normalised batch."""
    device = images[0].device
    blocks = [[recipe.draw_block(rng) for _ in range(recipe.repeats)] for _ in images]
    crops = [_crop(recipe, rng, *image.shape[1:]) for image in images]
    batch = torch.empty(len(images), recipe.channels, recipe.size, recipe.size, device=device)
    for group in _groups(images):
        canvas, sides = padded([images[n] for n in group])
        if recipe.repeats:
            canvas = flip_and_rotate(canvas, sides, [blocks[n] for n in group])
        stretches = to_device([crops[n] for n in group], device)
        down = _weights(stretches[:, 0], recipe.size, canvas.shape[2])
        across = _weights(stretches[:, 1], recipe.size, canvas.shape[3])
        cropped = down[:, None] @ canvas.float() @ across.mT[:, None]
        batch.index_copy_(0, to_device(group, device, torch.int64), cropped)
    mean, std = to_device([recipe.byte_mean, recipe.byte_std], device)[..., None, None]
    return batch.sub_(mean).div_(std)


def to_device(
    values: Sequence[object], device: torch.device, kind: torch.dtype = torch.float32
) -> Tensor:
    """A copy from memory that is not pinned would spin until the stream had caught up."""
    tensor = torch.tensor(values, dtype=kind)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def _groups(images: list[Tensor]) -> Iterator[list[int]]:
    """One huge image must not make all the others as large."""
    group: list[int] = []
    rows = columns = real = 0
    for n in sorted(range(len(images)), key=lambda n: max(images[n].shape[1:])):
        height, width = images[n].shape[1:]
        whole = (len(group) + 1) * max(rows, height) * max(columns, width)
        if group and whole > min(_MOST_PADDED_PIXELS, 2.5 * (real + height * width)):
            yield group
            group, rows, columns, real = [], 0, 0, 0
        group.append(n)
        rows, columns, real = max(rows, height), max(columns, width), real + height * width
    yield group


def padded(images: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Each at the top left of a black canvas; and each one's width and height."""
    sides = [(image.shape[2], image.shape[1]) for image in images]
    columns, rows = map(max, zip(*sides, strict=True))
    canvas = images[0].new_zeros(len(images), len(images[0]), rows, columns)
    for place, image in zip(canvas, images, strict=True):
        place[:, : image.shape[1], : image.shape[2]] = image
    return canvas, to_device(sides, canvas.device)


def flip_and_rotate(canvas: Tensor, sides: Tensor, blocks: list[list[Block]]) -> Tensor:
    """Resample once for each block, about each image's own middle. Flips are part of the grid."""
    _, channels, rows, columns = canvas.shape
    device = canvas.device
    # Image, block, the output's x or y, the source's x or y. grid_sample counts from -1 to 1.
    scale = to_device([2 / columns, 2 / rows], device)
    steps = to_device([list(map(_matrix, of_image)) for of_image in blocks], device) * scale

    def along(axis: int, length: int) -> Tensor:
        places, side = torch.arange(0.5, length, device=device), sides[:, axis, None]
        moved = (places - side / 2)[:, None, :, None] * steps[:, :, None, axis]
        # The padding looks far outside the canvas, and so stays black.
        return moved + 100 * (places > side)[:, None, :, None]

    by_column, by_row = along(0, columns), along(1, rows) + (sides / 2 * scale - 1)[:, None, None]
    # A float holds three bytes exactly, and a nearest neighbour moves them as one.
    shifts = 8 * torch.arange(channels, dtype=torch.int32, device=device).view(1, -1, 1, 1)
    packed = (canvas.int() << shifts).sum(1, keepdim=True, dtype=torch.float32)
    for across, down in zip(by_column.unbind(1), by_row.unbind(1), strict=True):
        grid = across[:, None] + down[:, :, None]
        packed = grid_sample(packed, grid, mode="nearest", align_corners=False)
    return ((packed.int() >> shifts) & 255).to(torch.uint8)


def _matrix(block: Block) -> list[list[float]]:
    horizontal, vertical, degrees = block
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    x, y = -1 if horizontal else 1, -1 if vertical else 1
    return [[x * cos, y * sin], [-x * sin, y * cos]]


def _crop(recipe: Recipe, rng: random.Random, height: int, width: int) -> tuple[Stretch, Stretch]:
    size = recipe.size
    if recipe.small:
        y, x = (rng.randint(-recipe.padding, recipe.padding) / size for _ in range(2))
        mirrored = bool(recipe.padding) and rng.random() < recipe.flip_probability
        step = width / size * (-1 if mirrored else 1)
        return (0, height, y * height, height / size), (0, width, (x + mirrored) * width, step)
    if recipe.training:
        top, left, rows, columns = recipe.draw_crop(rng, height, width)
        return (top, rows, top, rows / size), (left, columns, left, columns / size)

    def centred(side: int) -> Stretch:
        resized = side * recipe.shorter_side // min(height, width)
        return 0, side, round((resized - size) / 2) * side / resized, side / resized

    return centred(height), centred(width)


def _weights(stretches: Tensor, size: int, length: int) -> Tensor:
    """Image × output × source: an antialiased bilinear resize. What lies outside gets none."""
    first, count, start, step = stretches[..., None, None].unbind(1)
    middles = start + step * torch.arange(0.5, size, device=step.device)[:, None]
    places = torch.arange(0.5, length, device=step.device)
    weights = (1 - (places - middles).abs_() / step.abs().clamp(min=1)).clamp_(min=0)
    weights *= (places > first) & (places < first + count)
    inside = (middles > first) & (middles < first + count)
    return weights * (inside / weights.sum(2, keepdim=True).clamp_(min=1e-6))
