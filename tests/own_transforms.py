"""A user's transforms, steps, and loaders that use those transforms."""

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler, default_collate
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2


def rand_augment(context):
    size, magnitude = context.image_size, context.options.get("magnitude", 9)
    augment = [v2.RandomResizedCrop(size), v2.RandAugment(magnitude=magnitude)]
    if context.split != "train":
        augment = [v2.Resize((size, size))]
    return v2.Compose([*augment, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])


def as_array(context):
    size = context.image_size
    return lambda image: np.asarray(image.resize((size, size)), np.float32)


def faulty(context):
    return {
        "dict": lambda image: {"image": np.asarray(image)},
        "sizes": lambda image: np.asarray(image, np.float32),
        "bytes": lambda image: np.asarray(image.resize((8, 8))),
        "none": None,
    }[context.options["fault"]]


def loader(context):
    options, data = context.options, ImageFolder(context.root, rand_augment(context))
    count = len(data)
    if options.get("fault") == "drops":
        data = torch.utils.data.Subset(data, range(count * 3 // 4))
    if options.get("fault") == "labels":
        data.target_transform = lambda label: (label * 37 + 5) % len(data.classes)
    collate = default_collate
    if options.get("mixup") and context.split == "train":
        mix = v2.MixUp(num_classes=context.num_classes)

        def collate(samples):
            return mix(*default_collate(samples))

    rank = 0 if options.get("fault") == "one-rank" else context.rank
    sampler = DistributedSampler(data, context.world_size, rank, seed=context.seed)
    return DataLoader(data, context.batch_size, sampler=sampler, collate_fn=collate)


def step(context):
    """Two updates for each batch."""

    def take(batch):
        for _ in range(2):
            loss = torch.nn.functional.cross_entropy(context.model(batch[0]), batch[1])
            loss.backward()
            context.optimizer.step()
            context.optimizer.zero_grad()
        return loss

    return take
