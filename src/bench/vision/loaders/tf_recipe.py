"""The recipe in TensorFlow's graph operations. Each sample brings the seed of its own draws."""

import math
from typing import Any

import tensorflow as tf

from bench.vision.recipe import Recipe


def transform(stored: Any, seed: Any, recipe: Recipe, only_jpegs: bool) -> Any:
    """From a JPEG, a PNG or H×W×C bytes to one normalised image."""
    size = [recipe.size, recipe.size]
    for_blocks = 3 * recipe.repeats
    draws = tf.random.stateless_uniform([for_blocks + 2 * recipe.crop_attempts + 2], seed)
    blocks, draws = draws[:for_blocks], draws[for_blocks:]
    encoded = stored.dtype == tf.string

    def whole() -> Any:
        # It tells a PNG from a JPEG by the content.
        image = tf.io.decode_jpeg(stored, **_decoding(recipe)) if encoded else stored
        return _flip_and_rotate(image, blocks, recipe) if recipe.repeats else image

    def cropped() -> Any:
        image = whole()
        top, left, height, width = tf.unstack(_box(tf.shape(image), draws, recipe))
        return tf.slice(image, [top, left, 0], [height, width, -1])

    def decoded_cropped() -> Any:
        box = _box(tf.image.extract_jpeg_shape(stored), draws, recipe)
        return tf.io.decode_and_crop_jpeg(stored, box, **_decoding(recipe))

    if recipe.small:
        image = _shifted(_resized(whole(), size), draws, recipe)
    elif not recipe.training:
        image = _centre(whole(), recipe)
    elif not (recipe.crops_first and encoded):
        image = _resized(cropped(), size)
    elif only_jpegs:
        image = _resized(decoded_cropped(), size)
    else:
        image = _resized(tf.cond(tf.io.is_jpeg(stored), decoded_cropped, cropped), size)
    image = tf.ensure_shape(image, [*size, recipe.channels])
    # Whole rows of constants, so that the innermost loop is not over three channels.
    mean, std = (
        tf.constant([values] * recipe.size) for values in (recipe.byte_mean, recipe.byte_std)
    )
    return (image - mean) / std


def _decoding(recipe: Recipe) -> dict[str, Any]:
    # The default is a rougher transform than the other loaders use.
    return {"channels": recipe.channels, "dct_method": "INTEGER_ACCURATE"}


def _resized(image: Any, size: Any) -> Any:
    return tf.image.resize(image, size, antialias=True)


def _flip_and_rotate(image: Any, draws: Any, recipe: Recipe) -> Any:
    """Resample once for each block. Its two flips are part of the rotation's matrix."""
    shape = tf.shape(image)[:2]
    middle_y, middle_x = tf.unstack((tf.cast(shape, tf.float32) - 1) / 2)
    flip_x, flip_y, share = tf.unstack(tf.reshape(draws, (3, -1)))
    x, y = (tf.where(flip < recipe.flip_probability, -1.0, 1.0) for flip in (flip_x, flip_y))
    angle = (2 * share - 1) * math.radians(recipe.degrees)
    cos, sin = tf.cos(angle), tf.sin(angle)
    rows = [(x * cos, -x * sin, middle_x), (y * sin, y * cos, middle_y)]
    terms = [term for a, b, c in rows for term in (a, b, c - a * middle_x - b * middle_y)]
    images = image[None]
    for matrix in tf.split(tf.stack([*terms, 0 * cos, 0 * cos], axis=1), recipe.repeats):
        images = tf.raw_ops.ImageProjectiveTransformV3(
            images=images,
            transforms=matrix,
            output_shape=shape,
            fill_value=0.0,
            interpolation="NEAREST",
        )
    return images[0]


def _box(shape: Any, draws: Any, recipe: Recipe) -> Any:
    """`Recipe.draw_crop`, all attempts at once. TensorFlow's own favours other areas."""
    height, width = tf.unstack(tf.cast(shape[:2], tf.float32))
    for_area, for_aspect, for_place = tf.split(draws, [recipe.crop_attempts] * 2 + [2])
    (least, most), (low, high) = recipe.area, recipe.aspect
    area = height * width * (least + for_area * (most - least))
    aspect = low * (high / low) ** for_aspect
    whole = tf.stack([height, width])
    sides = tf.round(tf.sqrt(tf.stack([area / aspect, area * aspect], axis=1)))
    fits = tf.reduce_all((sides > 0) & (sides <= whole), axis=1)
    first = tf.argmax(fits)
    central = tf.minimum(whole, tf.round(tf.stack([width / low, height * high])))
    sides = tf.where(fits[first], sides[first], central)
    room = whole - sides
    place = tf.where(fits[first], tf.minimum(for_place * (room + 1), room), room / 2)
    return tf.cast(tf.concat([place, sides], 0), tf.int32)


def _centre(image: Any, recipe: Recipe) -> Any:
    shape = tf.shape(image)[:2]
    shape = shape * recipe.shorter_side // tf.reduce_min(shape)
    top, left = tf.unstack(tf.cast(tf.round((shape - recipe.size) / 2), tf.int32))
    return tf.slice(_resized(image, shape), [top, left, 0], [recipe.size, recipe.size, -1])


def _shifted(image: Any, draws: Any, recipe: Recipe) -> Any:
    if not (padding := recipe.padding):
        return image
    top, left = tf.unstack(tf.cast(draws[:2] * (2 * padding + 1), tf.int32))
    image = tf.pad(image, [(padding, padding), (padding, padding), (0, 0)])
    image = tf.slice(image, [top, left, 0], [recipe.size, recipe.size, -1])
    return tf.where(draws[2] < recipe.flip_probability, tf.reverse(image, [1]), image)
