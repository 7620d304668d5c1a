"""An image classifier, bound by its loader: 2 workers × 4 samples / 80 ms = 100 samples/s."""

import argparse
import time

import torch
import truth
from pace import Pace
from torch import nn
from torch.utils.data import DataLoader, Dataset

reading = Pace(0.02, slack=0)


class Photos(Dataset):
    def __init__(self, size):
        self.images = torch.randn(size, 3, 8, 8)
        self.labels = torch.randint(10, (size,))

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        reading.wait()
        return self.images[index], self.labels[index]


@torch.no_grad()
def validate(model, loader):
    model.eval()
    correct = 0
    for images, labels in loader:
        correct += (model(images).argmax(1) == labels).sum().item()
    return correct / len(loader.dataset)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--batch-size", type=int, default=4)
    args = parser.parse_args()
    torch.set_num_threads(1)

    train_loader = DataLoader(
        Photos(203), args.batch_size, shuffle=True, num_workers=2, prefetch_factor=8
    )
    val_loader = DataLoader(Photos(24), 6, num_workers=2)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10))
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 5)

    for epoch in range(args.epochs):
        model.train()
        for index, (images, labels) in enumerate(train_loader):
            optimizer.zero_grad()
            loss = criterion(model(images), labels)
            time.sleep(0.015)
            if epoch == 0 and index == 0:
                time.sleep(1.5)  # as when cuDNN picks its kernels
            loss.backward()
            optimizer.step()
            truth.step(len(images))
        truth.pause()
        scheduler.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}, accuracy {validate(model, val_loader):.3f}")
        torch.save({"epoch": epoch, "model": model.state_dict()}, "last.pt")


if __name__ == "__main__":
    main()
