"""The simulations behind `sweep.budget`: its stopping rule, its windows, and why it pools nothing.

A sweep is looked at after every round, and ends once its interval leaves out a ratio of 1.
Target: at most 5% of the sweeps of identical cells ever call a difference.
"""

import functools
import math
import sys

import numpy as np
from scipy.special import stdtrit

from bench.analysis.statistics import (
    ALPHA,
    MOST_ROUNDS,
    Estimate,
    for_every_round,
    for_gate,
    interval,
)

SWEEPS = 20_000
LIMIT = ALPHA + 3 * math.sqrt(ALPHA * (1 - ALPHA) / SWEEPS)
# What a trial costs beside its window.
OVERHEAD_SECONDS = 2.0
RNG = np.random.default_rng(1)


@functools.cache
def own_bounds(rounds, budget_ends=None):
    """For each number of rounds from 1, the half-width of bench's interval in standard errors.
    A gate has the numbers of rounds with which its budgets end."""

    def bound(count):
        factor = for_every_round(count)
        if budget_ends:
            factor = for_gate(count, budget_ends.index(count) + 1 if count in budget_ends else 0)
        estimate = Estimate("paired", 0.0, count, 0.001, count - 1)
        return 1000 * math.log(interval(estimate, factor)[1])

    return np.array([math.inf, *map(bound, range(2, rounds + 1))])


def mixture_bounds(rounds, precision=0.5):
    """The confidence sequence of Wang and Ramdas (arXiv 2310.03722), with a normal mixture."""
    count, square = np.arange(1, rounds + 1), precision**2
    root = (ALPHA**2 * square / (count + square)) ** (1 / count)
    below = np.maximum(root * (count + square) - square, 1e-300)
    return np.sqrt(np.maximum(count - 1, 1) * (count + square) * (1 - root) / below)


def fixed_bounds(rounds):
    return np.array([math.inf, *stdtrit(np.arange(1, rounds), 1 - ALPHA / 2)])


def stops(ratios, bounds):
    """For each row of log ratios: whether it got a verdict, and after how many rounds."""
    count = np.arange(1, ratios.shape[1] + 1)
    mean = ratios.cumsum(1) / count
    variance = ((ratios**2).cumsum(1) - count * mean**2)[:, 1:] / (count[1:] - 1)
    is_clear = np.abs(mean[:, 1:]) > bounds[1:] * np.sqrt(np.maximum(variance, 0) / count[1:])
    return is_clear.any(1), np.where(is_clear.any(1), is_clear.argmax(1) + 2, count[-1])


def drifting(shape):
    """The machine slows down steadily and wanders, and each round has a random order."""
    between_trials = RNG.normal(-1.0, 0.5, shape)
    return RNG.normal(size=shape) + RNG.choice([-1, 1], shape) * between_trials


def rare_slow_trials(shape):
    first, second = (RNG.normal(size=shape) - 10 * (RNG.random(shape) < 0.05) for _ in "ab")
    return second - first


NOISES = {
    "Normal noise": lambda shape: RNG.normal(size=shape),
    "Drift": drifting,
    "Heavy tails (Student, 2 degrees)": lambda shape: RNG.standard_t(2, shape),
    "One trial in 20 far too slow": rare_slow_trials,
}
RULES = {"bench": own_bounds, "Wang and Ramdas": mixture_bounds, "A plain t-interval": fixed_bounds}


def false_verdicts():
    print("| Identical cells | Up to 10 rounds | 100 | 1,000 |\n|---|---|---|---|")
    worst = 0.0
    for name, noise in NOISES.items():
        parts = [
            stops(noise((SWEEPS // 10, MOST_ROUNDS)), own_bounds(MOST_ROUNDS)) for _ in range(10)
        ]
        is_called, rounds = map(np.concatenate, zip(*parts, strict=True))
        shares = [np.mean(is_called & (rounds <= most)) for most in (10, 100, MOST_ROUNDS)]
        worst = max(worst, *shares)
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
    return worst


def rules():
    sizes, noise = (0.5, 1, 2, 5), RNG.normal(size=(SWEEPS // 4, 200))
    heads = " | ".join(f"Rounds for {size} SD" for size in sizes)
    print(f"\n| Rule | False, in 200 rounds | {heads} |\n" + "|---" * 6 + "|")
    for name, bounds in RULES.items():
        needed = (f"{stops(noise + size, bounds(200))[1].mean():.1f}" for size in sizes)
        print(f"| {name} | {stops(noise, bounds(200))[0].mean():.1%} | {' | '.join(needed)} |")


def gates():
    budgets = {"One of 10 rounds": (10,), "Of 100": (100,), "Five of 10": (10, 20, 30, 40, 50)}
    print(
        f"\n| Gates that decide, at the very limit | {' | '.join(budgets)} |\n" + "|---" * 4 + "|"
    )
    worst = 0.0
    for name, noise in NOISES.items():
        shares = [
            stops(noise((SWEEPS, ends[-1])), own_bounds(ends[-1], ends))[0].mean()
            for ends in budgets.values()
        ]
        worst = max(worst, *shares)
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |")
    sizes, noise = (1, 1.5, 2, 5), RNG.normal(size=(SWEEPS, 10))
    heads = " | ".join(f"{size} SD" for size in sizes)
    print(f"\n| Decided in 10 rounds, and the mean rounds | {heads} |\n" + "|---" * 5 + "|")
    for name, ends in (("The gate's rule", (10,)), ("That of other budgets", None)):
        found = (stops(noise + size, own_bounds(10, ends)) for size in sizes)
        cells = (f"{decided.mean():.0%} in {rounds.mean():.1f}" for decided, rounds in found)
        print(f"| {name} | {' | '.join(cells)} |")
    return worst


def windows():
    lengths, noise = (1, 2, 5, 10), RNG.normal(size=(SWEEPS // 4, 200))
    heads = " | ".join(f"{seconds} s" for seconds in lengths)
    print(f"\n| Seconds to a verdict on 5%, with windows of | {heads} |\n" + "|---" * 5 + "|")
    for between, within in ((0.01, 0.03), (0.03, 0.03), (0.01, 0.1), (0.03, 0.1)):
        times = []
        for seconds in lengths:
            spread = math.sqrt(between**2 + within**2 / seconds)
            rounds = np.maximum(3, stops(0.05 + spread * noise, own_bounds(200))[1])
            times.append(f"{rounds.mean() * 2 * (seconds + OVERHEAD_SECONDS):.0f}")
        name = f"Processes differ by {between:.0%}, and seconds by {within:.0%}"
        print(f"| {name} | {' | '.join(times)} |")


def pooling(cells=6, rounds=3):
    """One variance for all comparisons, from all cells' deviations from their rounds' means."""
    print("\n| Sweeps of 6 identical cells that call a difference | Pooled |\n|---|---|")
    for name, last in (("All equally noisy", 1), ("One five times as noisy", 5)):
        values = (
            RNG.normal(size=(SWEEPS, cells, rounds)) * np.array([1] * (cells - 1) + [last])[:, None]
        )
        means = values.mean(2)
        residuals = values - means[:, :, None]
        residuals -= residuals.mean(1, keepdims=True)
        freedom = (cells - 1) * (rounds - 1)
        error = np.sqrt(2 * (residuals**2).sum((1, 2)) / freedom / rounds)
        bound = stdtrit(freedom, 1 - ALPHA / 2 / (cells - 1)) * error
        print(f"| {name} | {(np.abs(means[:, 1:] - means[:, :1]).max(1) > bound).mean():.1%} |")


def main():
    worst = false_verdicts()
    rules()
    windows()
    pooling()
    worst = max(worst, gates())
    print(f"\nWorst share of false verdicts: {worst:.1%}; limit {LIMIT:.1%}.")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
