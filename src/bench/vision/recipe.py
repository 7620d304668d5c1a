"""The one augmentation recipe, as data. Each loader translates it into its own library."""

import math
import random
from dataclasses import dataclass
from typing import Any

from bench.core.config import TrialConfig
from bench.core.groups import RECIPES
from bench.data.index import Split
from bench.workload.job import Job

Box = tuple[int, int, int, int]

# Where the recipes for small images differ from ImageNet's.
_SMALL: dict[str, dict[str, Any]] = {
    "cifar10": {"mean": (0.4914, 0.4822, 0.4465), "std": (0.247, 0.2435, 0.2616), "padding": 4},
    "fashion-mnist": {"mean": (0.286,), "std": (0.353,)},
    "plain": {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)},
    "plain-grey": {"mean": (0.5,), "std": (0.5,)},
}


@dataclass(frozen=True)
class Recipe:
    """Decode to RGB; `repeats` blocks of [flip, flip, rotate]; random resized crop; normalise.

    Rotation is nearest-neighbour on the same canvas with black fill, and every resize is
    antialiased bilinear. Without `training`: resize the shorter side, crop the centre, normalise.
    A `small` image is resized whole instead of being cropped.
    """

    training: bool
    size: int
    repeats: int
    channels: int = 3
    small: bool = False
    # If any, a small image is padded with black, cropped at random to its size, and maybe mirrored.
    padding: int = 0
    flip_probability: float = 0.5
    degrees: float = 5.0
    area: tuple[float, float] = (0.08, 1.0)
    aspect: tuple[float, float] = (3 / 4, 4 / 3)
    crop_attempts: int = 10
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    @staticmethod
    def of(config: TrialConfig, training: bool) -> "Recipe":
        name = config.dataset.recipe or "imagenet"
        own = dict(_SMALL.get(name, {}))
        if not training:
            own["padding"] = 0
        repeats = config.aug_load if training else 0
        return Recipe(training, config.image_size, repeats, RECIPES[name], name in _SMALL, **own)

    @property
    def crops_first(self) -> bool:
        """With nothing before the random crop, only the crop need be decoded."""
        return self.training and not self.small and not self.repeats

    @property
    def shorter_side(self) -> int:
        return round(self.size * 8 / 7)

    @property
    def byte_mean(self) -> list[float]:
        return [255 * value for value in self.mean]

    @property
    def byte_std(self) -> list[float]:
        return [255 * value for value in self.std]

    def draw_block(self, rng: random.Random) -> tuple[bool, bool, float]:
        """Whether to flip horizontally and vertically, and the angle in degrees."""
        return (
            rng.random() < self.flip_probability,
            rng.random() < self.flip_probability,
            rng.uniform(-self.degrees, self.degrees),
        )

    def draw_crop(self, rng: random.Random, height: int, width: int) -> Box:
        """Top, left, height and width of a random crop."""
        low, high = self.aspect
        for _ in range(self.crop_attempts):
            area = height * width * rng.uniform(*self.area)
            aspect = math.exp(rng.uniform(math.log(low), math.log(high)))
            rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < rows <= height and 0 < columns <= width:
                return rng.randint(0, height - rows), rng.randint(0, width - columns), rows, columns
        rows, columns = min(height, round(width / low)), min(width, round(height * high))
        return (height - rows) // 2, (width - columns) // 2, rows, columns


def recipe_for(job: Job, split: Split) -> Recipe:
    return Recipe.of(job.config, job.is_training(split))
