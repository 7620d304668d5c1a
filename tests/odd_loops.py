"""Training loops whose counts are easy to get wrong. Run as `python odd_loops.py NAME`."""

import itertools
import sys
import time

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

torch.set_num_threads(1)
model = nn.Linear(4, 1)


def loader(count=203, size=8, **options):
    return DataLoader(TensorDataset(torch.randn(count, 4)), size, **options)


def learn(loss):
    time.sleep(0.004)
    loss.backward()


def endless(batches):
    while True:
        yield from batches


def two_loaders():
    for (labelled,), (unlabelled,) in zip(
        endless(loader(80, 2)), endless(loader(60, 6)), strict=True
    ):
        learn(model(labelled).sum() + model(unlabelled).sum())


def summed_losses():
    losses = []
    for (inputs,) in endless(loader(400)):
        losses.append(model(inputs).sum())
        if len(losses) == 4:
            learn(sum(losses))
            losses.clear()


def cycled():
    """itertools.cycle keeps the first epoch, and never asks the loader again."""
    for (inputs,) in itertools.cycle(loader(16)):
        learn(model(inputs).sum())


def time_first():
    network = nn.ModuleList([nn.Embedding(10, 4), nn.LSTM(4, 4)])

    class Language(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = network

        def forward(self, tokens):
            return self.layers[1](self.layers[0](tokens))[0]

    language = Language()
    while True:
        learn(language(torch.randint(10, (35, 3))).sum())


def ready_made():
    class Batches(IterableDataset):
        def __iter__(self):
            while True:
                yield {"inputs": torch.randn(12, 4), "names": ["a"] * 12}

    # Reentrant checkpointing has a backward pass inside the backward pass.
    for batch in DataLoader(Batches(), batch_size=None):
        learn(checkpoint(model, batch["inputs"].requires_grad_(), use_reentrant=True).sum())


def compiled_step():
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    @torch.compile(backend="eager")
    def step(inputs):
        model(inputs).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    while True:
        time.sleep(0.004)
        step(torch.randn(7, 4))


globals()[sys.argv[1]]()
