"""A detector, bound by its step: 4 samples / 32 ms = 125 samples/s."""

import argparse

import torch
import truth
from pace import Pace
from torch import nn
from torch.utils.data import DataLoader

from .data import BackgroundGenerator, Scenes, collate_fn

pace = Pace(0.008)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Linear(3, 8)
        self.boxes = nn.Linear(8, 4)
        self.classes = nn.Linear(8, 5)

    def forward(self, images, targets):
        pace.wait(len(images))
        features = self.backbone(torch.stack([image.mean((1, 2)) for image in images]))
        counts = torch.tensor([len(target["labels"]) for target in targets])
        features = features.repeat_interleave(counts, dim=0)
        boxes = torch.cat([target["boxes"] for target in targets])
        labels = torch.cat([target["labels"] for target in targets])
        return {
            "loss_box": nn.functional.smooth_l1_loss(self.boxes(features), boxes),
            "loss_class": nn.functional.cross_entropy(self.classes(features), labels),
        }


def train_one_epoch(model, optimizer, loader):
    model.train()
    for images, targets in BackgroundGenerator(loader):
        loss = sum(model(images, targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        truth.step(len(images))
    truth.pause()
    pace.restart()
    return loss.item()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=22)
    args = parser.parse_args()
    torch.set_num_threads(1)

    loader = DataLoader(Scenes(), batch_size=4, shuffle=True, collate_fn=collate_fn)
    model = Detector()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.005, momentum=0.9)
    for epoch in range(args.epochs):
        print(f"Epoch {epoch}: loss {train_one_epoch(model, optimizer, loader):.3f}")


if __name__ == "__main__":
    main()
