"""The recipe in Pillow, up to the normalisation."""

import random

from PIL import Image

from bench.vision.recipe import Recipe


def transform(image: Image.Image, recipe: Recipe, rng: random.Random) -> Image.Image:
    size = recipe.size
    smooth = Image.Resampling.BILINEAR
    for _ in range(recipe.repeats):
        horizontal, vertical, degrees = recipe.draw_block(rng)
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if horizontal else image
        image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if vertical else image
        image = image.rotate(degrees)
    if recipe.small:
        image = image.resize((size, size), smooth)
        if not recipe.padding:
            return image
        left, top = (rng.randint(-recipe.padding, recipe.padding) for _ in range(2))
        image = image.crop((left, top, left + size, top + size))
        mirrored = rng.random() < recipe.flip_probability
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else image
    if recipe.training:
        top, left, height, width = recipe.draw_crop(rng, image.height, image.width)
        return image.crop((left, top, left + width, top + height)).resize((size, size), smooth)
    width, height = (side * recipe.shorter_side // min(image.size) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    return image.resize((width, height), smooth).crop((left, top, left + size, top + size))
