"""Loaders of the kinds that people write, whose true speed is set by their sleeps."""

import itertools
import os
import random
import signal
import time

import numpy as np


def zeros(size=32):
    return np.zeros((size, 2), np.float32), np.zeros(size, np.int64)


class Timed:
    """`ms` a batch, times `growth` for each batch so far, and `stall_ms` more every `every`.

    The factory takes `setup_ms`.
    """

    def __init__(self, context):
        self.context, self.options = context, context.options
        time.sleep(self.options.get("setup_ms", 0) / 1000)

    def __iter__(self):
        get = self.options.get
        for number in itertools.islice(itertools.count(), get("batches")):
            ms = get("ms", 20) * get("growth", 1) ** number
            if number % get("every", 1) == get("at", 0):
                ms += get("stall_ms", 0)
            time.sleep(ms / 1000)
            yield zeros(get("size", self.context.batch_size))


class Shuffled:
    """Cheap and costly batches in equal numbers, 30 ms on average. `salt` changes the order."""

    def __init__(self, context):
        self.costs = [0.005, 0.055] * 2000
        seed = context.options.get("own_seed", context.seed)
        random.Random(f"{seed} {context.options['salt']}").shuffle(self.costs)

    def __iter__(self):
        for cost in self.costs:
            time.sleep(cost)
            yield zeros()


def prepared(context):
    """40 batches of 50 ms, of which the factory makes `early`."""
    early = context.options["early"]
    time.sleep(0.05 * early)
    return Sized(itertools.chain([0] * early, [0.05] * (40 - early)))


class Sized:
    def __init__(self, costs):
        self.costs = list(costs)

    def __len__(self):
        return len(self.costs)

    def __iter__(self):
        for cost in self.costs:
            time.sleep(cost)
            yield zeros()


class TimeFirst:
    """Tokens as (time, batch): 10 ms, and 1 ms for each sequence."""

    def __init__(self, context):
        self.size = context.batch_size

    def __iter__(self):
        while True:
            time.sleep(0.01 + 0.001 * self.size)
            yield (np.zeros((50, self.size), np.int64),) * 2


class TimeFirstCounted(TimeFirst):
    def samples_in(self, batch):
        return batch[0].shape[1]


class Continued(Timed):
    """Its process loses a second inside the window and is sent SIGCONT, as after a stop."""

    def __iter__(self):
        for number, batch in enumerate(super().__iter__()):
            if number == 200:
                time.sleep(1)
                os.kill(os.getpid(), signal.SIGCONT)
            yield batch


class Unread:
    """Like a slice of an HDF5 file, whose 30 ms are spent when it is read."""

    __module__, shape, dtype = "h5py", (32, 2), np.float32

    def __len__(self):
        return 32

    def __array__(self, dtype=None, copy=None):
        time.sleep(0.03)
        return zeros()[0]


def unread(context):
    return [(Unread(), zeros()[1])] * 1000


def importing(context):
    """Its first call imports a module that takes 3 s."""
    __import__(context.options["module"])
    return Timed(context)


def as_listed(context):
    """Epochs of 21 images that are not stacked, 8 to a batch."""
    image, target = np.zeros((3, 5, 5)), {"boxes": np.zeros((3, 4))}
    arrange = {
        "zipped": lambda samples: tuple(zip(*samples, strict=True)),
        "samples": lambda samples: samples,
        "records": lambda samples: [{"image": x, **y} for x, y in samples],
        "columns": lambda samples: {"images": [x for x, _ in samples], "n": [0] * len(samples)},
        "views": lambda samples: ([np.zeros((len(samples), 3))] * 6, np.zeros(len(samples))),
        "stacked": lambda samples: {"x": np.zeros((len(samples), 3)), "y": np.zeros(len(samples))},
    }[context.options["form"]]
    return [arrange([(image, target)] * size) for size in (8, 8, 5)]


class Blocks:
    """Three readers each take 500 samples at a time, so the gaps between stalls vary."""

    num_workers = 1

    def __init__(self, context):
        self.ms = context.options.get("ms", 2)

    def __iter__(self):
        in_hand = 0
        while True:
            time.sleep(self.ms / 2)
            in_hand += 500
            while in_hand >= 32:
                in_hand -= 32
                yield from [zeros()] * 3
