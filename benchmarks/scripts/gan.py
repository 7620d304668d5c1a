"""A GAN, bound by its step: 16 samples / 32 ms = 500 samples/s."""

import argparse

import torch
import truth
from pace import Pace
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

pace = Pace(0.002)


class PrefetchLoader:
    """Normalises the next batch before it hands over this one."""

    def __init__(self, loader):
        self.loader = loader

    def __len__(self):
        return len(self.loader)

    def __iter__(self):
        ready = None
        for images, labels in self.loader:
            upcoming = images.float().sub_(127.5).div_(127.5), labels
            if ready is not None:
                yield ready
            ready = upcoming
        yield ready


parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=25)
opt = parser.parse_args()
torch.set_num_threads(1)

pixels = torch.randint(256, (650, 1, 8, 8), dtype=torch.uint8)
dataset = TensorDataset(pixels, torch.zeros(650, dtype=torch.long))
dataloader = PrefetchLoader(DataLoader(dataset, batch_size=16, shuffle=True))

net_g = nn.Sequential(nn.Linear(10, 64), nn.Tanh(), nn.Unflatten(1, (1, 8, 8)))
net_d = nn.Sequential(nn.Flatten(), nn.Linear(64, 1))
criterion = nn.BCEWithLogitsLoss()
optimizer_d = torch.optim.Adam(net_d.parameters(), lr=2e-4, betas=(0.5, 0.999))
optimizer_g = torch.optim.Adam(net_g.parameters(), lr=2e-4, betas=(0.5, 0.999))
fixed_noise = torch.randn(64, 10)

for epoch in range(opt.epochs):
    for real, _ in dataloader:
        size = real.size(0)
        ones, zeros = torch.ones(size, 1), torch.zeros(size, 1)

        net_d.zero_grad()
        criterion(net_d(real), ones).backward()
        fake = net_g(torch.randn(size, 10))
        criterion(net_d(fake.detach()), zeros).backward()
        optimizer_d.step()

        net_g.zero_grad()
        loss_g = criterion(net_d(fake), ones)
        loss_g.backward()
        pace.wait(size)
        optimizer_g.step()
        truth.step(size)

    truth.pause()
    pace.restart()
    with torch.no_grad():
        print(f"[{epoch}] loss_g {loss_g.item():.3f}, spread {net_g(fixed_noise).std():.3f}")
