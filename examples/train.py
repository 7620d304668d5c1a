"""An ordinary training script, which knows nothing of bench.

Its model is small, so that even a CPU trains faster than the loader delivers.
"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms


def main():
    augment = transforms.Compose(
        [
            transforms.ColorJitter(0.4, 0.4, 0.4, 0.1),
            transforms.RandomResizedCrop(64),
            transforms.ToTensor(),
        ]
    )
    data = datasets.ImageFolder(sys.argv[1], augment)
    loader = DataLoader(data, batch_size=16, shuffle=True, num_workers=0)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    features = [nn.Conv2d(3, 16, 5, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(4), nn.Flatten()]
    model = nn.Sequential(*features, nn.Linear(256, len(data.classes))).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(90):
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        torch.save(model.state_dict(), "model.pt")


if __name__ == "__main__":
    main()
