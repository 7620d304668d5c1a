"""A plain loop of short steps, each with a sleep or a fixed amount of CPU work."""

import argparse
import time

import torch
import truth
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--sleep-ms", type=float, default=4.5)
parser.add_argument("--products", type=int, default=0, help="matrix products in each step")
args = parser.parse_args()
torch.set_num_threads(1)

dataset = TensorDataset(torch.randn(3200, 20), torch.randint(4, (3200,)))
loader = DataLoader(dataset, batch_size=8, shuffle=True)
model = nn.Sequential(nn.Linear(20, 16), nn.ReLU(), nn.Linear(16, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
matrix, product = torch.randn(128, 128), torch.empty(128, 128)

for _ in range(args.epochs):
    for inputs, labels in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        if args.sleep_ms:
            time.sleep(args.sleep_ms / 1000)
        for _ in range(args.products):
            torch.mm(matrix, matrix, out=product)
        loss.backward()
        optimizer.step()
        truth.step(len(inputs))
    truth.pause()
