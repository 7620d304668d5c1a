"""Unedited scripts under the real command, beside their own record of a bare run.

Targets: the rate is within 3%, and the counts are exact.
"""

import argparse
import sys

from script_cases import CASES
from script_runs import RunError, run_bare, run_under_bench, steady_rate

COUNTS = ("samples", "steps", "tokens", "optimizer_steps")
TARGET = 0.03


def true_rate(case):
    records = run_bare(case.command)
    return sum(steady_rate(record, case.batch_size, case.settle, case.cycle) for record in records)


def wrong_counts(case, counts):
    return [
        f"{name} is {counts.get(name)}, not {getattr(case, name)}"
        for name in COUNTS
        if counts.get(name) != getattr(case, name)
    ]


def bare_counts(case):
    records = run_bare([*case.command, *case.short])
    steps = [step for record in records for stretch in record["stretches"] for step in stretch]
    each_rank = len(steps) / len(records)
    return {
        "samples": sum(samples for _, samples, _ in steps),
        "steps": each_rank,
        "tokens": sum(tokens or 0 for _, _, tokens in steps) or None,
        # The record has none for Keras, whose optimiser steps with every batch.
        "optimizer_steps": records[0]["optimizer_steps"] or each_rank,
    }


def check_bare(case):
    rate = true_rate(case)
    wrong = wrong_counts(case, bare_counts(case))
    print_row(case, case.nominal_rate, rate, wrong)
    return not wrong and abs(rate / case.nominal_rate - 1) <= TARGET


def check(case):
    truth = true_rate(case)
    metrics, _ = run_under_bench(case.command)
    rate = metrics.get("samples_per_sec") or 0
    work = "measure.epochs=1" if case.has_epochs else f"measure.steps={case.steps}"
    counts, _ = run_under_bench(case.command, [work])
    wrong = wrong_counts(case, counts)
    print_row(case, truth, rate, wrong)
    return not wrong and abs(rate / truth - 1) <= TARGET


def print_row(case, expected, rate, wrong):
    counts = "; ".join(wrong) or "exact"
    row = f"| {case.name} | {expected:.1f} | {rate:.1f} | {rate / expected:.3f} | {counts} |"
    print(row, flush=True)


def main():
    cases = {case.name: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {', '.join(cases)}")
    parser.add_argument("--bare", action="store_true", help="check the cases, without bench")
    args = parser.parse_args()
    if unknown := set(args.names) - set(cases):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")

    if args.bare:
        passes, columns = check_bare, "Nominal samples/s | Bare"
    else:
        passes, columns = check, "True samples/s | Reported"
    print(f"| Script | {columns} | Ratio | Counts |\n|---|---|---|---|---|")
    missed = []
    for name in args.names or cases:
        try:
            if not passes(cases[name]):
                missed.append(name)
        except RunError as error:
            print(f"{name} failed: {error}", flush=True)
            missed.append(name)
    if missed:
        print(f"\nMissed: {', '.join(missed)}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
