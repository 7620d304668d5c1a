"""How often sweeps of identical cells call a difference, simulated with noise and drift.

The simulated trials go through the planner's own order and the analysis's own verdicts.
Target: at most about 5% of sweeps, however many cells they compare.
"""

import math
import random
import sys

from bench.analysis.sweep import reduce_sweep
from bench.analysis.trial import TrialResult
from bench.contract.config import TrialConfig
from bench.contract.spec import Design, TrialSpec
from bench.plan.order import schedule
from bench.plan.schema import SweepConfig

NOISE, DRIFT = 0.02, 0.01
SWEEPS = 4000
# 5%, and three standard errors of the simulation itself.
LIMIT = 0.05 + 3 * math.sqrt(0.05 * 0.95 / SWEEPS)
CONFIG = TrialConfig()

DRIFTS = {
    "random walk": lambda rng: rng.gauss(0, DRIFT),
    "steady slowing": lambda rng: -DRIFT,
}


def simulate(rng, cells, rounds, order, drift, gain=1.0):
    """One sweep's verdicts. Every cell but the baseline is truly `gain` times as fast."""
    settings = SweepConfig(rounds=rounds, order=order, seed=rng.getrandbits(32))
    design = Design("label", settings.margin, order)
    level, trials = 0.0, []
    for index, (cell, round_) in enumerate(schedule(cells, settings)):
        level += DRIFTS[drift](rng)
        rate = 1000 * math.exp(level + rng.gauss(0, NOISE)) * (gain if cell else 1)
        axes = {"label": str(cell)}
        spec = TrialSpec("", index, round_, f"label={cell}", cell, axes, design, CONFIG, "", "")
        trials.append(TrialResult(spec, {}, "finished", metrics={"samples_per_sec": rate}))
    return [cell.comparison.verdict for cell in reduce_sweep(trials).cells[1:]]


def share_with_a_difference(sweeps, *design, **options):
    rng = random.Random(0)
    verdicts = (simulate(rng, *design, **options) for _ in range(sweeps))
    return sum("faster" in found or "slower" in found for found in verdicts) / sweeps


def main():
    worst = 0.0
    print("| Sweeps that call a difference | 3 rounds | 6 | 10 |\n|---|---|---|---|")
    rows = [(cells, "random", drift, 1.0) for drift in DRIFTS for cells in (2, 6)]
    rows += [(2, order, "steady slowing", 1.0) for order in ("interleave", "sequential")]
    rows += [(2, "random", "random walk", 1.05)]
    for cells, order, drift, gain in rows:
        shares = [
            share_with_a_difference(SWEEPS, cells, rounds, order, drift, gain=gain)
            for rounds in (3, 6, 10)
        ]
        if order == "random" and gain == 1:
            worst = max(worst, *shares)
        what = f"{cells} identical cells" if gain == 1 else "A true 5% difference"
        figures = " | ".join(f"{share:.1%}" for share in shares)
        print(f"| {what}, {order} order, {drift} | {figures} |", flush=True)
    print(f"\nWorst in random order: {worst:.1%}; limit {LIMIT:.1%}.")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
