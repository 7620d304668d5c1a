"""An honest PyTorch loader, and the faults that `+loader.options.fault=NAME` plants in it."""

import random

import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

# By fault: the codes of the differences that `check` must name.
FAULTS = {
    "published": {"flips", "angle", "canvas"},
    "no-shuffle": {"not_shuffled"},
    "once-per-worker": {"repeated_samples"},
    "shared-seed": {"shared_seed"},
    "bgr": {"channel_order"},
    "no-normalisation": {"normalisation"},
    "shifted-labels": {"labels"},
    "dropped": {"dropped_samples"},
    "one-shuffle": {"same_order"},
    "seeded-by-index": {"same_draws"},
    "growing-canvas": {"canvas"},
    "half-the-load": {"angle"},
    "white-fill": {"fill"},
    "large-crops": {"crop_area"},
    "aliased": {"antialiasing"},
    "augmented-evaluation": {"evaluation_pixels"},
    "half-precision": {"type"},
    "other-size": {"shape"},
}


def _geometry(context, fault):
    size = context.image_size + 8 * (fault == "other-size")
    if context.split != "train" and fault != "augmented-evaluation":
        resize = v2.Resize(round(size * 8 / 7), antialias=fault != "aliased")
        return [v2.PILToTensor(), resize, v2.CenterCrop(size)]
    chance, degrees = (1, (5, 5)) if fault == "published" else (0.5, 5)
    grows = fault in ("published", "growing-canvas")
    turn = [
        v2.RandomHorizontalFlip(chance),
        v2.RandomVerticalFlip(chance),
        v2.RandomRotation(degrees, expand=grows, fill=255 * (fault == "white-fill")),
    ]
    repeats = context.aug_load // (2 if fault == "half-the-load" else 1)
    area = (0.35 if fault == "large-crops" else 0.08, 1)
    return [*turn * repeats, v2.PILToTensor(), v2.RandomResizedCrop(size, area)]


class Images:
    def __init__(self, context, fault):
        self.samples, self.fault = ImageFolder(context.root).samples, fault
        self.geometry, self.classes = v2.Compose(_geometry(context, fault)), context.num_classes
        self.normalise = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        if fault == "dropped":
            del self.samples[5::16]

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, number):
        (path, label), fault = self.samples[number], self.fault
        if fault == "seeded-by-index":
            torch.manual_seed(number)
        image = self.geometry(Image.open(path).convert("RGB")) / 255
        image = image.flip(0) if fault == "bgr" else image
        image = image if fault == "no-normalisation" else self.normalise(image)
        image = image.half() if fault == "half-precision" else image
        return image, (label + (fault == "shifted-labels")) % self.classes


class EveryWorkerReadsAll(IterableDataset):
    def __init__(self, images):
        self.images = images

    def __iter__(self):
        return (self.images[n] for n in random.sample(range(len(self.images)), len(self.images)))


def loader(context):
    fault = context.options.get("fault")
    images = Images(context, fault)
    order = {"shuffle": fault != "no-shuffle"}
    if fault == "once-per-worker":
        images, order = EveryWorkerReadsAll(images), {}
    elif fault == "one-shuffle":
        order = {"sampler": random.sample(range(len(images)), len(images))}
    return DataLoader(
        images,
        context.batch_size,
        num_workers=context.workers,
        persistent_workers=context.workers > 0,
        worker_init_fn=(lambda _: torch.manual_seed(0)) if fault == "shared-seed" else None,
        **order,
    )
