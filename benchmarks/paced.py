"""Loaders and a model whose speed is set by sleeping, so that the true throughput is known."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def _batch(context):
    return np.zeros((context.batch_size, 4), np.float32), np.zeros(context.batch_size, np.int64)


def _sleep(context, name):
    if name in context.options:
        time.sleep(context.options[name] / 1000)


class Serial:
    """No prefetching: each batch takes `ms` in the training process."""

    def __init__(self, context):
        self.context = context

    def __iter__(self):
        for _ in range(self.context.options.get("batches", 10**9)):
            _sleep(self.context, "ms")
            yield _batch(self.context)


class Eager:
    """A thread that starts filling a queue as soon as the loader is made."""

    def __init__(self, context):
        self.context = context
        self.queue = queue.Queue(context.options["depth"])
        threading.Thread(target=self.produce, daemon=True).start()

    def produce(self):
        while True:
            _sleep(self.context, "ms")
            self.queue.put(_batch(self.context))

    def __iter__(self):
        while True:
            batch = self.queue.get()
            _sleep(self.context, "take_ms")
            yield batch


class Straggler:
    """A pool that delivers in order, and whose first batch holds up all the others."""

    def __init__(self, context):
        self.context = context

    def make(self, number):
        _sleep(self.context, "ms" if number else "first_ms")
        return _batch(self.context)

    def __iter__(self):
        depth = self.context.options["depth"]
        pool = ThreadPoolExecutor(self.context.workers)
        pending = [pool.submit(self.make, number) for number in range(depth)]
        try:
            while True:
                pending.append(pool.submit(self.make, depth))
                yield pending.pop(0).result()
        finally:
            pool.shutdown(cancel_futures=True)


class _Batches:
    def __init__(self, context):
        self.context = context

    def __len__(self):
        return self.context.options.get("batches", 10**6)

    def __getitem__(self, number):
        _sleep(self.context, "ms")
        return _batch(self.context)


def processes(context):
    """PyTorch's DataLoader. Each worker takes `ms` a batch, so they deliver in bursts."""
    from torch.utils.data import DataLoader

    return DataLoader(
        _Batches(context),
        batch_size=None,
        num_workers=context.workers,
        prefetch_factor=context.prefetch,
    )


class Threads:
    """A pool whose workers each take `ms` a batch. Handing one over costs the step nothing."""

    def __init__(self, context):
        self.context = context

    def __iter__(self):
        batches, workers = _Batches(self.context), self.context.workers
        pool = ThreadPoolExecutor(workers)
        depth = workers * self.context.prefetch
        pending = [pool.submit(batches.__getitem__, 0) for _ in range(depth)]
        try:
            while True:
                yield pending.pop(0).result()
                pending.append(pool.submit(batches.__getitem__, 0))
        finally:
            pool.shutdown(cancel_futures=True)


def model(context):
    """Takes `first_ms` for its first step and `ms` for the others."""
    import torch

    class Paced(torch.nn.Linear):
        steps = 0

        def forward(self, inputs):
            _sleep(context, "ms" if self.steps else "first_ms")
            self.steps += 1
            return super().forward(inputs)

    return Paced(4, 2)


def gpu_model(context):
    """A step keeps the GPU busy for `kernel_ms`, after the host has slept for `host_ms`.

    With `sync`, the host then waits for the GPU, as it would for `.item()`.
    """
    import torch

    cycles = round(context.options.get("kernel_ms", 0) * _cycles_per_ms())

    class Paced(torch.nn.Linear):
        def forward(self, inputs):
            _sleep(context, "host_ms")
            torch.cuda._sleep(cycles)
            if context.options.get("sync"):
                torch.cuda.synchronize()
            return super().forward(inputs.flatten(1)[:, :4])

    return Paced(4, context.num_classes)


def _cycles_per_ms():
    """The first spin lets a real card's clock come up to speed. The second is queued behind it, so
    that its launch is not timed."""
    import torch

    cycles = 200_000_000
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(cycles)
    start.record()
    torch.cuda._sleep(cycles)
    end.record()
    end.synchronize()
    return cycles / start.elapsed_time(end)


def linear(context):
    import torch

    return torch.nn.Linear(4, 2)


def pooled(context):
    """Next to no work for a batch of images."""
    from torch import nn

    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, context.num_classes))


class Hook:
    """It does nothing, twice a step."""

    def __init__(self, context):
        pass

    def before_step(self, run):
        pass

    after_step = before_step


class Stalling:
    """`ms` a batch, and `stall_ms` more at number `at` of each `every`."""

    def __init__(self, context):
        self.context = context

    def __iter__(self):
        options = self.context.options
        for number, batch in enumerate(Serial(self.context)):
            if number % options["every"] == options["at"]:
                _sleep(self.context, "stall_ms")
            yield batch


def prepared(context):
    """It makes all its batches in the factory."""
    return list(Serial(context))


def mapped(context):
    """Batches of 4.8 MB from a memory map: as slices that are yet to be read, or as copies."""
    images = np.load(context.options["path"], mmap_mode="r")
    size, labels = context.batch_size, _batch(context)[1]

    class Slices:
        def __iter__(self):
            for start in range(0, len(images), size):
                part = images[start : start + size]
                yield (np.array(part) if context.options["copies"] else part), labels

    return Slices()


class TimeFirst(Serial):
    """Tokens as (time, batch)."""

    def __iter__(self):
        for _ in super().__iter__():
            yield (np.zeros((50, self.context.batch_size), np.int64),) * 2

    def samples_in(self, batch):
        return batch[0].shape[1]
