"""Training loops whose counts are easy to get wrong. Run as `python odd_loops.py NAME`."""

import itertools
import sys
import time

import torch
from torch import nn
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
    for (labelled,), (unlabelled,) in zip(endless(loader(80, 2)), endless(loader(60, 6))):  # noqa: B905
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


def statistics_first():
    batches = loader(200)
    mean = sum(inputs.mean() for (inputs,) in batches) / len(batches)
    next(iter(loader(50, 5)))
    for (inputs,) in endless(batches):
        learn(model(inputs - mean).sum())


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


def time_first_from_loader():
    network = nn.Sequential(nn.LSTM(4, 4))
    samples = [torch.randn(5 + number % 7, 4) for number in range(60)]
    for inputs in endless(DataLoader(samples, 3, collate_fn=nn.utils.rnn.pad_sequence)):
        learn(network(inputs)[0].sum())


def ready_made():
    class Batches(IterableDataset):
        def __iter__(self):
            while True:
                yield {"inputs": torch.randn(12, 4), "names": ["a"] * 12}

    for batch in DataLoader(Batches(), batch_size=None):
        learn(model(batch["inputs"]).sum())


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


def checkpointed():
    """Reentrant checkpointing has a backward pass inside the backward pass."""
    from torch.utils.checkpoint import checkpoint

    for (inputs,) in endless(loader(200)):
        learn(checkpoint(model, inputs.requires_grad_(), use_reentrant=True).sum())


globals()[sys.argv[1]]()
