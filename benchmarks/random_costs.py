"""A loader whose costs are drawn at random, with its true speed, for `coverage_of_intervals.py`."""

import itertools
import math
import random
import time

import numpy as np

KINDS = ("steady", "stalls", "bursts", "drift", "heavy tails", "eager set-up")
_BATCH = np.zeros((32, 4), np.float32), np.zeros(32, np.int64)
# No batch takes longer than so many usual ones, or a trial could time out.
_LONGEST = 200


def between(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def draw(kind, rng):
    """The loader's options. `sec` is what a batch takes, apart from its kind's own costs."""
    options = {"kind": kind, "sec": between(rng, 0.005, 0.06), "jitter": rng.uniform(0, 0.1)}
    # Some loaders shuffle with a seed of their own, and so give each round the same order.
    options["own_seed"] = rng.randrange(1, 10**6) if rng.random() < 0.3 else 0
    if kind == "stalls":
        period, share = between(rng, 0.3, 15), rng.uniform(0.05, 0.4)
        options["stall_sec"] = share * period
        options["every"] = max(2, round((1 - share) * period / options["sec"]))
        options["place"] = rng.choice(["first", "last", "anywhere", "by chance"])
    elif kind == "bursts":
        options["workers"] = rng.randint(2, 16)
    elif kind == "drift":
        options["at_first"] = 1 + rng.choice([-1, 1]) * rng.uniform(0.1, 0.5)
        options["settles_in"] = between(rng, 1, 60) / options["sec"]
    elif kind == "heavy tails":
        options["sigma"] = rng.uniform(0.5, 2)
    elif kind == "eager set-up":
        options["batches"] = round(between(rng, 1, 6) / options["sec"])
        options["early_share"] = rng.uniform(0.2, 1)
    return options


def true_seconds(options, step_sec):
    """For a batch and its step, in a long job. With eager set-up, in a job of one epoch."""
    sec = options["sec"]
    if options["kind"] == "bursts":
        return max(sec, step_sec)
    if options["kind"] == "stalls":
        sec += options["stall_sec"] / options["every"]
    if options["kind"] == "heavy tails":
        sigma, top = options["sigma"], math.log(_LONGEST)
        below = (1 + math.erf((top - sigma**2 / 2) / sigma / 2**0.5)) / 2
        above = math.erfc((top + sigma**2 / 2) / sigma / 2**0.5) / 2
        sec *= below + _LONGEST * above
    return sec + step_sec


class Loader:
    def __init__(self, context):
        self.options, self.late = context.options, 0.0
        self.rng = random.Random(f"{self.options['own_seed'] or context.seed} {self.options}")
        if self.options["kind"] == "eager set-up":
            options = self.options
            self.work(options["early_share"] * options["batches"] * options["sec"])

    def work(self, seconds):
        """A sleep ends a little late, so the next is shortened by as much."""
        began, due = time.perf_counter(), seconds - self.late
        time.sleep(max(0.0, due))
        self.late = min(time.perf_counter() - began - due, 0.002)

    def __iter__(self):
        if self.options["kind"] == "bursts":
            yield from self.from_workers()
        for seconds in self.costs():
            self.work(seconds)
            yield _BATCH

    def usual(self):
        return self.options["sec"] * (1 + self.options["jitter"] * self.rng.uniform(-1, 1))

    def costs(self):
        options, rng = self.options, self.rng
        kind, every = options["kind"], options.get("every", 1)
        place = {"first": 0, "last": every - 1}.get(options.get("place"), rng.randrange(every))
        for number in itertools.islice(itertools.count(), options.get("batches")):
            seconds = self.usual()
            if kind == "stalls":
                is_due = number % every == place
                if options["place"] == "by chance":
                    is_due = rng.random() < 1 / every
                seconds += options["stall_sec"] if is_due else 0
            elif kind == "drift":
                seconds *= 1 + (options["at_first"] - 1) * math.exp(-number / options["settles_in"])
            elif kind == "heavy tails":
                sigma = options["sigma"]
                seconds *= min(_LONGEST, rng.lognormvariate(-(sigma**2) / 2, sigma))
            elif kind == "eager set-up":
                seconds *= 1 - options["early_share"]
            yield seconds

    def from_workers(self):
        """Each makes a batch in turn, and may be two ahead."""
        workers, began = self.options["workers"], time.perf_counter()
        made, taken = [began] * workers, [began] * (2 * workers)
        while True:
            made.append(max(made[-workers], taken[-2 * workers]) + workers * self.options["sec"])
            time.sleep(max(0.0, made[-1] - time.perf_counter()))
            taken.append(time.perf_counter())
            yield _BATCH
