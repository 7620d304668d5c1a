"""The GPU loaders beside `pytorch-cpu` and `cached`: ResNet-18, batch 32, aug_load=12, 8 cores.

Targets: 73% less time for an epoch than pytorch-cpu, with the same work, and 90% of cached.
A short first sweep finds the speeds, and the dataset is then copied until an epoch is long enough.
"""

import argparse
import math
import os
import sys
import tempfile
import time

from command import bench, describe_gpu, require_gpu

SWEEP = ["loader=pytorch-cpu,pytorch-gpu,dali-gpu,cached", "model=resnet18", "batch_size=32"]
SWEEP += ["aug_load=12", "device=cuda"]
CORES, TARGET_SAVING, TARGET_SHARE = 8, 0.73, 0.9
# For the fastest loader. An epoch also pays for its loader's start, which a real one hardly feels.
EPOCH_SECONDS, SHORT_EPOCH_SECONDS = 6, 3
# For the check of the loaders, and for copying the dataset.
PREPARING_SECONDS = 45


def size_the_sweep(first, seconds_left):
    """How many copies of the dataset, and how many rounds, from the short sweep's speeds."""
    cells = [cell["metrics"] for cell in first["cells"] if cell["n"]]
    epochs = [metrics["epoch_samples"] / metrics["samples_per_sec"] for metrics in cells]
    overhead = first["seconds"] - sum(metrics["window_sec"] for metrics in cells)
    wanted = math.ceil(EPOCH_SECONDS / min(epochs))

    def affordable(rounds):
        return int(((seconds_left - PREPARING_SECONDS) / rounds - overhead) / sum(epochs))

    for rounds in (3, 2):
        if affordable(rounds) >= wanted:
            return wanted, rounds
    # Epochs that are too short would give a wrong ratio, and one round only a rough one.
    return max(1, min(wanted, affordable(1))), 1


def report(result):
    """Return whether every GPU loader that could run met both targets."""
    baseline, *on_gpu, cached = result["cells"]
    samples, rounds = baseline["metrics"]["epoch_samples"], baseline["n"]
    print(f"{describe_gpu(result)}. Epochs of {samples:.0f} images; rounds: {rounds}.\n")
    headings = ["Loader", "Same work", "Epoch, s", "Less time (target 73%)"]
    headings += ["Of cached (target 90%)", "GPU busy", "J a sample"]
    print(f"| {' | '.join(headings)} |\n" + "|---" * len(headings) + "|")
    met = []
    for cell in result["cells"]:
        if not cell["n"]:
            continue
        metrics, same = cell["metrics"], cell["same_work"] and baseline["same_work"]
        saving = 1 - metrics["epoch_sec"] / baseline["metrics"]["epoch_sec"]
        share = cached["metrics"]["epoch_sec"] / metrics["epoch_sec"]
        busy, joules = (
            metrics.get(name, math.nan) for name in ("gpu_busy_fraction", "joules_per_sample")
        )
        name = cell["cell"] + (" (simulated)" if cell["emulated"] else "")
        row = [name, "not checked" if same is None else str(same), f"{metrics['epoch_sec']:.1f}"]
        row += [f"{saving:.0%}", f"{share:.0%}", f"{busy:.0%}", f"{joules:.2g}"]
        print(f"| {' | '.join(row)} |")
        if cell in on_gpu:
            met.append(same and saving >= TARGET_SAVING and share >= TARGET_SHARE)
    print()
    for note in notes(result):
        print(f"- {note}")
    if cached["metrics"]["epoch_sec"] < SHORT_EPOCH_SECONDS:
        print("- There was no time for longer epochs, so a loader's start counts against it.")
    return bool(met) and all(met)


def notes(result):
    """Once for each cell and cause."""
    found = {}
    for trial in result["trials"]:
        if trial["reason"]:
            found[trial["cell"], None] = f"{trial['status']}. {trial['reason']}"
        for warning in trial["warnings"]:
            found[trial["cell"], warning["code"]] = warning["message"]
    return [f"{cell}: {text}" for (cell, _), text in found.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="such as dataset=imagenette")
    parser.add_argument("--seconds", type=float, default=900, help="about how long it may take")
    options = parser.parse_args()
    require_gpu()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    deadline, words = time.monotonic() + options.seconds, [*SWEEP, *options.overrides]
    with tempfile.TemporaryDirectory() as folder:
        bench(["data", "prepare", *(word for word in words if word.startswith("dataset"))], folder)
        first = bench([*words, "measure.seconds=1", "sweep.rounds=1", "sweep.check=false"], folder)
        copies, rounds = size_the_sweep(first, deadline - time.monotonic())
        epoch = [f"dataset.copies={copies}", "measure.epochs=1", "eval.final=false"]
        result = bench([*words, *epoch, f"sweep.rounds={rounds}"], folder)
    return int(not report(result))


if __name__ == "__main__":
    sys.exit(main())
