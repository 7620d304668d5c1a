"""What watching adds to a script's steps of 5 ms, by the script's own clock. Target: under 1%."""

import argparse
import sys
import timeit

import numpy as np
import torch
from scipy import stats

from script_runs import read_truth, run_bare, run_under_bench, steady_rate

SCRIPT = ["python", "short_steps.py"]
BATCH = 8
WORK_MS = 4.5  # the rest of a step is the model's
TARGET = 1.01


def step_ms(records):
    return 1000 * BATCH / steady_rate(records[0], BATCH)


def bare(command):
    return step_ms(run_bare([*command, "--epochs", "4"]))


def watched(command):
    _, log = run_under_bench(command, ["measure.seconds=6"], SCRIPT_TRUTH="-")
    return step_ms(read_truth(log))


def cpu_work():
    """The command whose steps have WORK_MS of matrix products, when this CPU is at its fastest."""
    torch.set_num_threads(1)
    matrix = torch.randn(128, 128)
    seconds = min(timeit.repeat(lambda: matrix @ matrix, number=10, repeat=200)) / 10
    return [*SCRIPT, "--sleep-ms", "0", "--products", str(round(WORK_MS / 1000 / seconds))]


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
