"""The records of a training script, from a model of PyTorch's DataLoader on a clock of its own.

As in PyTorch, workers take the batches in turn, `prefetch` requests for each are outstanding, and
taking a batch sends the next request.
"""

import random
from dataclasses import dataclass

from bench.core.config import TrialConfig
from bench.scenarios.script.steps import Steps
from bench.scenarios.script.window import WindowFinder

SIZE = 8


@dataclass
class Script:
    step: float = 0.01
    # One worker's seconds for a batch.
    batch: float = 0.04
    workers: int = 2
    prefetch: int = 2
    epoch: int = 10_000
    epochs: int = 1000
    first_step: float = 0.0
    worker_start: float = 0.05
    # Validation takes `pause` seconds, after so many steps and after each epoch.
    pause: float = 0.5
    pause_every: int = 0
    # Batches that the loop takes at once, as Hugging Face's Trainer does.
    group: int = 1
    # The mean time to take a batch that is ready, which varies much on a busy machine.
    handover: float = 0.0
    noise: float = 0.0
    seed: int = 0

    @property
    def true_rate(self):
        if not self.workers:
            return SIZE / (self.batch + self.step + self.handover)
        return SIZE / max(self.step + self.handover, self.batch / self.workers)

    def records(self):
        rng, now, steps = random.Random(self.seed), 0.0, 0

        def varied(seconds):
            return seconds * (1 + self.noise * rng.uniform(-1, 1))

        for number in range(self.epochs):
            yield ["iter", now, now, number, -1]
            free = [now + varied(self.worker_start) for _ in range(self.workers)]
            done = []

            def request(at, done=done, free=free):
                if self.workers and len(done) < self.epoch:
                    worker = len(done) % self.workers
                    free[worker] = max(at, free[worker]) + varied(self.batch)
                    done.append(free[worker])

            for _ in range(self.workers * self.prefetch):
                request(now)
            for first in range(0, self.epoch, self.group):
                places = range(first, min(self.epoch, first + self.group))
                for place in places:
                    ready = sum(time <= now for time in done[place:])
                    is_ending = ready and len(done) == self.epoch
                    got = max(now, done[place]) if self.workers else now + varied(self.batch)
                    got += self.handover * rng.expovariate(1)
                    yield ["batch", now, got, number, SIZE, 0, None if is_ending else ready, 1, 1]
                    request(now := got)
                for _ in places:
                    now += varied(self.step) + (0 if steps else self.first_step)
                    steps += 1
                    yield ["backward", now, now, 1]
                yield ["optimizer", now, now]
                if self.pause_every and steps % self.pause_every < self.group:
                    yield ["evaluation", now, now := now + self.pause]
            yield ["end", now, now, number]
            yield ["evaluation", now, now := now + self.pause]


def steps_of(records):
    steps = Steps()
    for record in records:
        steps.add(record)
    steps.finish()
    return steps.done


def window_of(records, workers, config=None):
    """As a trial finds it, which looks every 0.3 s."""
    steps, finder, due = Steps(), WindowFinder(config or TrialConfig(), workers), 0.0
    for record in records:
        steps.add(record)
        if record[2] >= due and steps.done:
            due = record[2] + 0.3
            if window := finder.find(steps.done, has_ended=False):
                return window
    steps.finish()
    return finder.find(steps.done, has_ended=True)


def rate_of(window):
    return sum(step.samples for step in window.timed) / window.meter.totals.seconds


def random_script(seed):
    rng = random.Random(seed)
    step, workers = rng.choice([0.005, 0.02, 0.05, 0.2]), rng.choice([0, 1, 2, 4, 8])
    return Script(
        step=step,
        batch=max(1, workers) * step * rng.choice([0.2, 0.7, 1.3, 2, 5]),
        workers=workers,
        prefetch=rng.choice([2, 2, 4, 8]),
        epoch=rng.choice([20, 50, 300, 100_000]),
        first_step=rng.choice([0, 1, 10]),
        worker_start=rng.choice([0.02, 1.0]),
        pause=rng.choice([0.3, 2]),
        pause_every=rng.choice([0, 0, 40, 200]),
        group=rng.choice([1, 1, 4]) if workers else 1,
        noise=rng.choice([0, 0.1]),
        seed=seed,
    )
