"""A model and a loader of your own. docs/own-code.md has the command that runs them."""

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets
from torchvision.transforms import v2


def model(context):
    width = context.options.get("width", 16)
    return nn.Sequential(
        nn.Conv2d(3, width, kernel_size=8, stride=8),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(width, context.num_classes),
    )


def loader(context):
    turn = [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(), v2.RandomRotation(5)]
    geometry = [*turn * context.aug_load, v2.RandomResizedCrop(context.image_size)]
    if context.split != "train":
        geometry = [v2.Resize(round(context.image_size * 8 / 7)), v2.CenterCrop(context.image_size)]
    transform = v2.Compose(
        [
            *geometry,
            v2.PILToTensor(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    return DataLoader(
        datasets.ImageFolder(context.root, transform),
        batch_size=context.batch_size,
        shuffle=context.split == "train",
        num_workers=context.workers,
        persistent_workers=context.workers > 0,
    )
