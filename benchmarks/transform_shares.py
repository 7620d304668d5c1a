"""Each transform's share of a sample's time by `stage=transforms`, beside that by removing it.

Targets: the costly one of five is named in 10 of 10 set-ups, and shares are within 10 points.

The five keep the image's size and type, or else removing one would change the work of the others.
"""

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, default_collate
from torchvision import transforms as v1
from torchvision.transforms import v2

from command import bench

LIBRARIES = ("torchvision", "albumentations", "timm", "torchvision v2")
SET_UPS, SIZE, BATCH_SIZE, TARGET_POINTS = 10, 224, 4, 10


def of_torchvision(module, rng):
    costly = [
        module.ColorJitter(0.4, 0.4, 0.4, 0.1),
        module.GaussianBlur(15),
        module.RandomPerspective(p=1, interpolation=v1.InterpolationMode.BICUBIC),
        module.AugMix(),
    ]
    others = [
        module.RandomHorizontalFlip(),
        module.RandomRotation(15),
        module.RandomGrayscale(0.2),
        module.RandomAutocontrast(),
        module.RandomEqualize(),
        module.RandomSolarize(128),
        module.RandomAdjustSharpness(2),
    ]
    five = rng.sample([rng.choice(costly), *rng.sample(others, 4)], 5)
    steps = [module.RandomResizedCrop(SIZE), *five, module.PILToTensor()]
    return module.Compose, steps, five


def of_timm(rng):
    from timm.data.transforms_factory import transforms_imagenet_train

    policy, jitter = rng.choice(
        [("rand-m9-n1", (0.4, 0.4, 0.4, 0.1)), ("rand-m9-n5", 0.4), ("augmix-m5-w4", 0.4)]
    )
    steps = transforms_imagenet_train(
        SIZE,
        auto_augment=policy,
        color_jitter=jitter,
        force_color_jitter=True,
        re_prob=0.25,
        re_mode="pixel",
    ).transforms
    return v1.Compose, steps, [step for step in steps[1:] if "Tensor" not in name_of(step)]


def of_albumentations(rng):
    import albumentations as a
    import cv2

    cv2.setNumThreads(0)
    costly = [a.ElasticTransform(p=1), a.GlassBlur(p=0.7), a.ISONoise(p=1), a.MedianBlur(9, p=1)]
    others = [
        a.HorizontalFlip(),
        a.RandomBrightnessContrast(),
        a.HueSaturationValue(),
        a.Rotate(15),
        a.CoarseDropout(),
        a.CLAHE(),
        a.RandomGamma(),
    ]
    five = rng.sample([rng.choice(costly), *rng.sample(others, 4)], 5)
    return a.Compose, [a.RandomResizedCrop((SIZE, SIZE)), *five], five


def name_of(transform):
    return type(transform).__name__


class Photos:
    """One set-up, which `names` five of its `steps`."""

    def __init__(self, folder, seed):
        rng = random.Random(seed)
        self.library = LIBRARIES[seed % len(LIBRARIES)]
        if self.library == "albumentations":
            compose, steps, five = of_albumentations(rng)
        elif self.library == "timm":
            compose, steps, five = of_timm(rng)
        else:
            compose, steps, five = of_torchvision(v1 if self.library == "torchvision" else v2, rng)
        self.steps, self.names, self.transform = steps, list(map(name_of, five)), compose(steps)
        files = Path(folder).rglob("*")
        self.files = sorted(file for file in files if file.suffix.lower() in (".jpg", ".jpeg"))

    def __len__(self):
        return len(self.files)

    def __getitem__(self, number):
        return self.apply(self.transform, self.read(number)), 0

    def read(self, number):
        if self.library != "albumentations":
            return Image.open(self.files[number]).convert("RGB")
        import cv2

        return cv2.imread(str(self.files[number]), cv2.IMREAD_COLOR_RGB)

    def apply(self, transform, image):
        if self.library != "albumentations":
            return transform(image)
        return np.ascontiguousarray(transform(image=image)["image"])

    def without(self, name, number, seed):
        """A sample for which each step draws the same numbers, whichever is removed."""
        image = self.read(number)
        for place, step in enumerate(self.steps):
            seed_step(step, seed + place)
            if name_of(step) != name:
                image = self.apply(step, image)
        return image, 0


def seed_step(step, seed):
    if hasattr(step, "set_random_seed"):
        step.set_random_seed(seed)
    else:
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)


def loader(context):
    photos = Photos(context.options["images"], context.options["seed"])
    return DataLoader(photos, BATCH_SIZE, shuffle=True, num_workers=1)


def write_images(folder):
    rng = np.random.default_rng(0)
    for number in range(32):
        coarse = Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8))
        pixels = np.array(coarse.resize((500, 375))) + rng.normal(0, 8, (375, 500, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.jpg")


def by_command(images, seeds, seconds, folder):
    """For each seed, the share of each part."""
    result = bench(
        [
            *("stage=transforms", "loader=custom", "dataset=none", "sweep.rounds=1"),
            f"loader.factory='{Path(__file__).resolve()}:loader'",
            f"+loader.options.images='{images}'",
            f"+loader.options.seed={','.join(map(str, seeds))}",
            f"measure.seconds={seconds}",
        ],
        folder,
    )
    shares = {}
    for trial in Path(result["folder"]).glob("trials/*"):
        spec = json.loads((trial / "spec.json").read_text())
        events = map(json.loads, (trial / "journal.jsonl").read_text().splitlines())
        (split,) = (event for event in events if event["event"] == "time_split")
        seed = spec["config"]["loader"]["options"]["seed"]
        shares[seed] = {part["name"]: part["share"] for part in split["parts"]}
    return shares


def by_removing(images, seed, samples):
    """For each sample, the seconds without each of the five, and under None with all of them.

    The six take turns on the same image. Processor time leaves out the waits for other programs.
    """
    photos, rng, found = Photos(images, seed), random.Random(), []
    removed = [None, *photos.names]
    for _ in range(1 + samples):
        number, draws, spent = rng.randrange(len(photos)), rng.getrandbits(31), {}
        for name in rng.sample(removed, len(removed)):
            began = time.process_time()
            default_collate([photos.without(name, number, draws)])
            spent[name] = time.process_time() - began
        found.append(spent)
    return found[1:]


def compare(seed, turns, samples):
    """Whether the costly transform was named, and the largest difference in points."""
    names = [name for name in samples[0] if name]
    whole = statistics.fmean(sample[None] for sample in samples)
    saved = {name: [(sample[None] - sample[name]) / whole for sample in samples] for name in names}
    removal = {name: statistics.fmean(saved[name]) for name in names}
    error = 100 * max(map(statistics.stdev, saved.values())) / len(samples) ** 0.5
    split = {name: statistics.fmean(turn.get(name, 0) for turn in turns) for name in names}
    named, costly = max(names, key=split.get), max(names, key=removal.get)
    points = 100 * max(abs(split[name] - removal[name]) for name in names)
    print(
        f"| {seed} | {LIBRARIES[seed % len(LIBRARIES)]} | {costly} | {removal[costly]:.0%} | "
        f"{named} | {split[named]:.0%} | {points:.1f} | {error:.1f} |"
    )
    return named == costly, points


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, help="a folder of JPEG files; else some are made")
    parser.add_argument("--seed", type=int, default=0, help="that of the first set-up")
    parser.add_argument("--seconds", type=float, default=2, help="for a pipeline, in each turn")
    parser.add_argument("--samples", type=int, default=30, help="to remove from, in each turn")
    parser.add_argument("--turns", type=int, default=2)
    options = parser.parse_args()
    os.environ.update(
        MLFLOW_DISABLE_TELEMETRY="true",
        NO_ALBUMENTATIONS_UPDATE="1",
        HF_HUB_OFFLINE="1",
        HF_HUB_DISABLE_TELEMETRY="1",
    )
    torch.set_num_threads(1)
    seeds = range(options.seed, options.seed + SET_UPS)
    splits, removals = ({seed: [] for seed in seeds} for _ in range(2))
    with tempfile.TemporaryDirectory() as folder:
        images = (options.images or Path(folder, "images")).resolve()
        if not options.images:
            images.mkdir()
            write_images(images)
        for _ in range(options.turns):
            shares = by_command(images, seeds, options.seconds, folder)
            for seed in seeds:
                splits[seed].append(shares[seed])
                removals[seed] += by_removing(images, seed, options.samples)
    print(
        "| Seed | Library | Costly | By removing | Named | Share | Worst of five, points "
        "| Standard error of removing |"
    )
    print("|---" * 8 + "|")
    named, points = zip(*(compare(n, splits[n], removals[n]) for n in seeds), strict=True)
    print(
        f"\nNamed: {sum(named)} of {SET_UPS}. The worst share is off by {max(points):.1f} points."
    )
    return int(not all(named) or max(points) > TARGET_POINTS)


if __name__ == "__main__":
    sys.exit(main())
