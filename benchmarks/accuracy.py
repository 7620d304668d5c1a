"""Reported throughput beside the known truth, through the real command. Target: within 3%."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from command import bench

PACED = Path(__file__).with_name("paced.py")
BATCH = 32
TARGET = 0.03


def loader(name, workers=0, prefetch=2, **options):
    return [
        "loader=custom",
        f"loader.factory='{PACED}:{name}'",
        f"loader.workers={workers}",
        f"loader.prefetch={prefetch}",
        *(f"+loader.options.{key}={value}" for key, value in options.items()),
    ]


def step(ms):
    return ["device=emulated", f"device.step_ms={ms}"]


def slow_start(ms):
    factory = f"model.factory='{PACED}:model'"
    options = [f"+model.options.ms={ms}", "+model.options.first_ms=3000"]
    return ["device=cpu", "model=custom", factory, *options]


# The case, its true milliseconds a batch, and its overrides.
CASES = [
    ("Step alone, 20 ms", 20, loader("Serial") + step(20)),
    ("Step alone, 2 ms", 2, loader("Serial") + step(2)),
    ("Loader alone", 25, [*loader("Serial", ms=25), "task=load"]),
    ("No prefetch: loader, then step", 50, loader("Serial", ms=30) + step(20)),
    ("Queue of 4, step-bound", 40, loader("Eager", ms=10, depth=4) + step(40)),
    ("Queue of 256, step nearly as slow", 50, loader("Eager", ms=50, depth=256) + step(45)),
    ("Queue of 256, slow first step", 40, loader("Eager", ms=40, depth=256) + slow_start(5)),
    (
        "The same, 10 ms to take a batch",
        40,
        loader("Eager", ms=40, depth=256, take_ms=10) + slow_start(5),
    ),
    (
        "The same, measure.steps=10",
        160,
        [*loader("Eager", ms=160, depth=256), *slow_start(5), "measure.steps=10"],
    ),
    (
        "Slow first batch in a pool",
        50,
        loader("Straggler", 4, ms=200, first_ms=2000, depth=64) + step(10),
    ),
    ("Bursts from 8 workers", 100, loader("processes", 8, ms=800) + step(10)),
    ("Bursts from 16 workers", 100, loader("processes", 16, ms=1600) + step(10)),
    ("Bursts, step nearly as slow", 100, loader("processes", 8, ms=800) + step(85)),
    # Not DataLoader: it spends about 3 ms a batch in the training process, so the truth is unknown.
    ("Bursts from threads, step-bound", 60, loader("Threads", 8, ms=320) + step(60)),
    (
        "Bursts, measure.seconds=1",
        100,
        [*loader("processes", 8, ms=800), *step(10), "measure.seconds=1"],
    ),
    (
        "Bursts, measure.steps=32",
        50,
        [*loader("processes", 8, ms=400), *step(10), "measure.steps=32"],
    ),
    (
        "Bursts, prefetch 16, slow first step",
        50,
        loader("processes", 8, 16, ms=400) + slow_start(5),
    ),
    (
        "Whole epochs, measure.epochs=2",
        50,
        [*loader("Serial", ms=30, batches=30), *step(20), "measure.epochs=2"],
    ),
    (
        "An epoch made in the factory",
        50,
        [*loader("prepared", ms=30, batches=60), *step(20), "measure.epochs=1"],
    ),
    (
        "A stall of 0.6 s in each 60 batches",
        40,
        loader("Stalling", ms=10, stall_ms=600, every=60, at=25) + step(20),
    ),
    (
        "A block of 300 batches read in 1.5 s",
        25,
        [*loader("Stalling", ms=20, stall_ms=1500, every=300, at=0), "task=load"],
    ),
    ("Time first, with samples_in", 25, [*loader("TimeFirst", ms=25), "task=load"]),
]


def sweep(overrides, folder):
    return bench(["dataset.count=10", *overrides], folder)


def measure(overrides, folder):
    """As a sweep of two cells, which take turns if they may. Also returns whether any did."""
    trials = sweep([*overrides, "label=a,b", "sweep.rounds=1"], folder)["trials"]
    took_turns = any(trial["turns"] and trial["turns"]["count"] for trial in trials)
    return [trial["metrics"]["samples_per_sec"] for trial in trials], took_turns


def slices_beside_copies(folder):
    """How fast memory is cannot be known beforehand, but both must read every byte.

    They do so by different code, and in turns a few percent between them can be seen.
    """
    path = Path(folder, "images.npy")
    np.save(path, np.ones((20 * BATCH, 3, 224, 224), np.uint8))
    found = sweep([*loader("mapped", path=f"'{path}'", copies="true,false"), "task=load"], folder)
    return found["cells"][1]["comparison"]


def main():
    worst = 0.0
    print("| Case | True samples/s | Worse error of 2 cells | In turns |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, true_ms, overrides in CASES:
            truth = BATCH * 1000 / true_ms
            rates, took_turns = measure(overrides, folder)
            error = max((rate / truth - 1 for rate in rates), key=abs)
            worst = max(worst, abs(error))
            print(
                f"| {name} | {truth:.0f} | {error:+.1%} | {'yes' if took_turns else ''} |",
                flush=True,
            )
        found = slices_beside_copies(folder)
    interval = f"[{found['low']:.2f}, {found['high']:.2f}]"
    print(
        f"\nSlices of a memory map beside copies: {found['ratio']:.2f}× {interval}; truly near 1."
    )
    print(f"\nWorst: {worst:.1%}; target {TARGET:.0%}.")
    return int(worst > TARGET or abs(found["ratio"] - 1) > 0.1)


if __name__ == "__main__":
    sys.exit(main())
