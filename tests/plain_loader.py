"""An honest loader in Pillow and NumPy alone, so that its trials start at once."""

import random

import numpy as np
from PIL import Image

from bench.vision.loaders.pillow_recipe import transform
from bench.vision.recipe import Recipe

CHANNELS = [0, 1, 2]


class Honest:
    def __init__(self, context):
        self.context, training = context, context.split == "train"
        self.recipe = Recipe(training, context.image_size, context.aug_load * training)
        classes = sorted(path for path in context.root.iterdir() if path.is_dir())
        self.files = [(path, n) for n, name in enumerate(classes) for path in name.iterdir()]

    def sample(self, path):
        pixels = np.array(transform(Image.open(path), self.recipe, random), np.float32)
        return ((pixels - self.recipe.byte_mean) / self.recipe.byte_std).astype(np.float32)

    def __iter__(self):
        files, size = random.sample(self.files, len(self.files)), self.context.batch_size
        for start in range(0, len(files), size):
            paths, labels = zip(*files[start : start + size], strict=True)
            yield np.stack(list(map(self.sample, paths)))[..., CHANNELS], np.array(labels)


class Endless(Honest):
    def __iter__(self):
        while True:
            yield from super().__iter__()


class Jittered(Honest):
    def sample(self, path):
        return super().sample(path) * np.float32(random.uniform(0.7, 1.3))


class Noise(Honest):
    def sample(self, path):
        return np.random.default_rng().random((32, 32, 3), np.float32)


class OwnData(Noise):
    def __iter__(self):
        return ((images, 0 * labels) for images, labels in super().__iter__())


class Unshuffled(Honest):
    def __iter__(self):
        state = random.getstate()
        random.seed(0)
        batches = super().__iter__()
        yield next(batches)
        random.setstate(state)
        yield from batches


def train_only(context):
    return Honest(context) if context.split == "train" else None
