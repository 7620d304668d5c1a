"""The order in which a sweep's trials run."""

import random

from bench.sweep.plan.schema import SweepConfig


def schedule(cells: int, sweep: SweepConfig) -> list[tuple[int, int]]:
    """Every trial's cell and round, in running order."""
    if sweep.order == "sequential":
        return [(cell, round_) for cell in range(cells) for round_ in range(sweep.rounds)]
    rng, order = random.Random(sweep.seed), []
    for round_ in range(sweep.rounds):
        turn = rng.sample(range(cells), cells) if sweep.order == "random" else range(cells)
        order += [(cell, round_) for cell in turn]
    return order
