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
    transform = v2.Compose(
        [
            *turn * context.aug_load,
            v2.RandomResizedCrop(context.image_size),
            v2.PILToTensor(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    return DataLoader(
        datasets.ImageFolder(context.root, transform),
        batch_size=context.batch_size,
        shuffle=True,
        num_workers=context.workers,
        persistent_workers=context.workers > 0,
    )
