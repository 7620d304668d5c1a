"""How often sweeps of identical cells call a difference, simulated with noise and drift.

The simulated trials go through the planner's own order and the analysis's own verdicts.
Target: at most about 5% of sweeps, however many cells they compare.
"""

import math
import random
import sys

from bench.analysis.sweep import reduce_sweep
from bench.analysis.trial import TrialResult
from bench.core.config import TrialConfig
from bench.core.spec import Design, TrialSpec
from bench.sweep.plan.grid import schedule
from bench.sweep.plan.schema import SweepConfig

NOISE, DRIFT = 0.02, 0.01
SWEEPS = 4000
# 5%, and three standard errors of the simulation itself.
LIMIT = 0.05 + 3 * math.sqrt(0.05 * 0.95 / SWEEPS)
CONFIG = TrialConfig()

DRIFTS = {
    "random walk": lambda rng: rng.gauss(0, DRIFT),
    "steady slowing": lambda rng: -DRIFT,
}


def trial(cell, round_, rate, look=1):
    axes, design = {"label": str(cell)}, Design("label", SweepConfig.margin, "random", look)
    spec = TrialSpec("", 0, round_, f"label={cell}", cell, axes, design, CONFIG, "", "")
    return TrialResult(spec, {}, "finished", metrics={"samples_per_sec": rate})


def calls_a_difference(rng, cells, looks, order, drift, gain=1.0):
    """Every cell but the baseline is truly `gain` times as fast.

    `looks` are the rounds in all at each. There is another only while the sweep is inconclusive.
    """
    level, trials, had = 0.0, [], 0
    for look, rounds in enumerate(looks, 1):
        settings = SweepConfig(rounds=rounds - had, order=order, seed=rng.getrandbits(32))
        for cell, round_ in schedule(cells, settings):
            level += DRIFTS[drift](rng)
            rate = 1000 * math.exp(level + rng.gauss(0, NOISE)) * (gain if cell else 1)
            trials.append(trial(cell, had + round_, rate, look))
        had, found = rounds, {cell.comparison.verdict for cell in reduce_sweep(trials).cells[1:]}
        if found != {"inconclusive"}:
            break
    return bool(found & {"faster", "slower"})


def share_with_a_difference(sweeps, *design, **options):
    rng = random.Random(0)
    return sum(calls_a_difference(rng, *design, **options) for _ in range(sweeps)) / sweeps


def main():
    worst = 0.0
    print("| Sweeps that call a difference | 3 rounds | 6 | 10 |\n|---|---|---|---|")
    rows = [(cells, "random", drift, 1.0) for drift in DRIFTS for cells in (2, 6)]
    rows += [(2, order, "steady slowing", 1.0) for order in ("interleave", "sequential")]
    rows += [(2, "random", "random walk", 1.05)]
    for cells, order, drift, gain in rows:
        shares = [
            share_with_a_difference(SWEEPS, cells, [rounds], order, drift, gain=gain)
            for rounds in (3, 6, 10)
        ]
        if order == "random" and gain == 1:
            worst = max(worst, *shares)
        what = f"{cells} identical cells" if gain == 1 else "A true 5% difference"
        figures = " | ".join(f"{share:.1%}" for share in shares)
        print(f"| {what}, {order} order, {drift} | {figures} |", flush=True)
    for times in (1, 2):
        plans = ([rounds + 5 * added for added in range(times + 1)] for rounds in (3, 6, 10))
        shares = [share_with_a_difference(SWEEPS, 2, p, "random", "random walk") for p in plans]
        worst = max(worst, *shares)
        figures = " | ".join(f"{share:.1%}" for share in shares)
        what = f"5 rounds added {'once' if times == 1 else 'up to twice'} if inconclusive"
        print(f"| 2 identical cells, random order, random walk, {what} | {figures} |", flush=True)
    print(f"\nWorst in random order: {worst:.1%}; limit {LIMIT:.1%}.")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
