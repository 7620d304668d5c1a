"""The recipe on tensors of any device, in few enough kernels that launching them is cheap."""

import math
import random

import torch
from torch import Tensor
from torch.nn.functional import grid_sample
from torchvision.transforms.v2 import functional

from bench.workloads.recipe import Recipe

Turn = tuple[bool, bool, float]


def transform(images: list[Tensor], recipe: Recipe, rng: random.Random) -> Tensor:
    """Turn decoded C×H×W byte images of any sizes into one normalised batch."""
    if recipe.repeats:
        turns = [[recipe.draw_turn(rng) for _ in range(recipe.repeats)] for _ in images]
        images = list(map(apply_turns, images, turn_matrices(turns).to(images[0].device)))
    if recipe.small:
        crops = [_shifted(image, recipe, rng) for image in images]
    elif recipe.training:
        crops = [_random_crop(image, recipe, rng) for image in images]
    else:
        crops = [_centre_crop(image, recipe) for image in images]
    batch: Tensor = functional.normalize(
        torch.stack(crops), recipe.byte_mean, recipe.byte_std, inplace=True
    )
    return batch


def turn_matrices(turns: list[list[Turn]]) -> Tensor:
    """For each image and block, how the source position moves with the output's x and its y."""

    def matrix(horizontal: bool, vertical: bool, degrees: float) -> list[list[float]]:
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        x, y = -1 if horizontal else 1, -1 if vertical else 1
        return [[x * cos, y * sin], [-x * sin, y * cos]]

    return torch.tensor([[matrix(*turn) for turn in blocks] for blocks in turns])


def apply_turns(image: Tensor, matrices: Tensor) -> Tensor:
    """Resample once for each block. Its two flips are part of the rotation's grid."""
    _, height, width = image.shape
    columns = torch.arange((1 - width) / 2, width / 2, device=image.device).view(1, 1, -1, 1)
    rows = torch.arange((1 - height) / 2, height / 2, device=image.device).view(1, -1, 1, 1)
    # grid_sample wants positions from -1 to 1.
    scaled = torch.stack([matrices[..., 0] * (2 / width), matrices[..., 1] * (2 / height)], dim=-1)
    by_column, by_row = columns * scaled[:, None, None, 0], rows * scaled[:, None, None, 1]
    pixels = image.float()[None]
    for across, down in zip(by_column.split(1), by_row.split(1), strict=True):
        pixels = grid_sample(pixels, across + down, mode="nearest", align_corners=False)
    return pixels[0].to(torch.uint8)


def _random_crop(image: Tensor, recipe: Recipe, rng: random.Random) -> Tensor:
    top, left, height, width = recipe.draw_crop(rng, *image.shape[1:])
    crop = image[:, top : top + height, left : left + width].float()
    resized: Tensor = functional.resize(crop, [recipe.size, recipe.size], antialias=True)
    return resized


def _shifted(image: Tensor, recipe: Recipe, rng: random.Random) -> Tensor:
    size, padding = recipe.size, recipe.padding
    image = functional.resize(image.float(), [size, size], antialias=True)
    if padding:
        # What lies outside the image is filled with black.
        top, left = rng.randint(-padding, padding), rng.randint(-padding, padding)
        image = functional.crop(image, top, left, size, size)
        image = image.flip(2) if rng.random() < recipe.flip_probability else image
    return image


def _centre_crop(image: Tensor, recipe: Recipe) -> Tensor:
    resized = functional.resize(image.float(), [recipe.shorter_side], antialias=True)
    crop: Tensor = functional.center_crop(resized, [recipe.size, recipe.size])
    return crop
