"""Prints the samples/s of a bare loop. usage: bare_loop.py sleep|resnet"""

import sys
import time
from types import SimpleNamespace


def timed(batches, step, seconds):
    samples, began = 0, time.perf_counter()
    for batch in batches:
        step(batch)
        samples += len(batch[0])
        if (spent := time.perf_counter() - began) >= seconds:
            break
    return samples / spent


def sleep():
    from bench.workload.devices import EmulatedStepper
    from paced import Serial

    batches, step = Serial(SimpleNamespace(batch_size=32, options={})), EmulatedStepper(2).step
    timed(batches, step, 0.5)
    return timed(batches, step, 3)


def resnet():
    import itertools

    import torch
    import torchvision

    model = torchvision.models.resnet18(num_classes=10).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    batches = itertools.repeat((torch.randn(8, 3, 224, 224), torch.arange(8)))

    def step(batch):
        images = batch[0].contiguous(memory_format=torch.channels_last)
        torch.nn.functional.cross_entropy(model(images), batch[1]).backward()
        optimizer.step()
        optimizer.zero_grad()

    timed(batches, step, 1.5)
    return timed(batches, step, 4)


if __name__ == "__main__":
    print({"sleep": sleep, "resnet": resnet}[sys.argv[1]]())
