"""What watching adds to a script's steps of 5 ms, by the script's own clock. Target: under 1%."""

import argparse
import sys

import numpy as np
from scipy import stats

from script_runs import read_truth, run_bare, run_under_bench, steady_rate

SCRIPT = ["python", "short_steps.py"]
BATCH = 8
STEP_MS = 5
TARGET = 1.01


def step_ms(records):
    return 1000 * BATCH / steady_rate(records[0], BATCH)


def bare(command, epochs=4):
    return step_ms(run_bare([*command, "--epochs", str(epochs)]))


def watched(command):
    _, log = run_under_bench(command, ["measure.seconds=6"], SCRIPT_TRUTH="-")
    return step_ms(read_truth(log))


def cpu_work():
    """The command whose steps take about STEP_MS on this CPU."""
    command = [*SCRIPT, "--sleep-ms", "0", "--products"]
    empty, loaded = bare([*command, "0"], epochs=2), bare([*command, "50"], epochs=2)
    return [*command, str(round(50 * (STEP_MS - empty) / (loaded - empty)))]


def compare(name, command, rounds):
    times = {bare: [], watched: []}
    order = [bare, watched]
    for _ in range(rounds):
        for measure in order:
            times[measure].append(measure(command))
        order.reverse()
    logs = np.log(times[watched]) - np.log(times[bare])
    margin = stats.t.ppf(0.975, rounds - 1) * stats.sem(logs)
    low, ratio, high = np.exp(logs.mean() + np.array([-margin, 0, margin]))
    print(
        f"| {name} | {np.mean(times[bare]):.3f} | {np.mean(times[watched]):.3f} "
        f"| {ratio:.4f} [{low:.4f}, {high:.4f}] |",
        flush=True,
    )
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=8)
    rounds = parser.parse_args().rounds
    if rounds < 2:
        parser.error("an interval needs at least 2 rounds")
    print("| Step | Bare ms | Watched ms | Ratio, with 95% interval |\n|---|---|---|---|")
    ratios = [compare("A sleep", SCRIPT, rounds), compare("CPU work", cpu_work(), rounds)]
    return int(max(ratios) >= TARGET)


if __name__ == "__main__":
    sys.exit(main())
