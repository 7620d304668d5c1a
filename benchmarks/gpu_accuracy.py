"""Throughput, data wait and `diagnose` on a GPU, real or simulated, beside the known truth.

usage: gpu_accuracy.py [--quick]
Targets: throughput within 2%, data wait within 0.02 of the window, and each bottleneck named.
"""

import json
import sys
import tempfile

from accuracy import BATCH, PACED, loader
from command import bench, describe_gpu, require_gpu

TARGET = 0.02


def gpu_step(**options):
    model = ["device=cuda", "model=custom", f"model.factory='{PACED}:gpu_model'"]
    return [*model, *(f"+model.options.{key}={value}" for key, value in options.items())]


# The case; the true milliseconds of a batch, of its kernels and of its wait; and its overrides.
CASES = [
    ("The host runs ahead", 20, 20, 0, loader("Serial") + gpu_step(kernel_ms=20)),
    (
        "Queue of 4, loader-bound",
        50,
        20,
        30,
        loader("Eager", ms=50, depth=4) + gpu_step(kernel_ms=20),
    ),
    ("No prefetch, hidden by the GPU", 40, 40, 0, loader("Serial", ms=20) + gpu_step(kernel_ms=40)),
    (
        "A slow host starves the GPU",
        200,
        4,
        0,
        loader("Serial") + gpu_step(kernel_ms=4, host_ms=200),
    ),
    (
        "Each step synchronises",
        200,
        80,
        120,
        loader("Serial", ms=120) + gpu_step(kernel_ms=80, sync=True),
    ),
    ("Bursts from 8 workers", 100, 10, 90, loader("Threads", 8, ms=800) + gpu_step(kernel_ms=10)),
    (
        "Bursts, step nearly as slow",
        100,
        85,
        15,
        loader("Threads", 8, ms=800) + gpu_step(kernel_ms=85),
    ),
    ("Bursts, step-bound", 60, 60, 0, loader("Threads", 8, ms=320) + gpu_step(kernel_ms=60)),
    (
        "Queue of 256, step nearly as slow",
        50,
        45,
        5,
        loader("Eager", ms=50, depth=256) + gpu_step(kernel_ms=45),
    ),
    (
        "measure.steps=100",
        50,
        20,
        30,
        [*loader("Eager", ms=50, depth=4), *gpu_step(kernel_ms=20), "measure.steps=100"],
    ),
    (
        "measure.epochs=2",
        40,
        40,
        0,
        [*loader("Serial", batches=50), *gpu_step(kernel_ms=40), "measure.epochs=2"],
    ),
]
OWN_DATA = ["dataset=none", *loader("Serial")]
# The bottleneck, the overrides that plant it, and the key without which it is gone.
SET_UPS = [
    ("launch", OWN_DATA + gpu_step(kernel_ms=10, host_ms=40), "host_ms"),
    ("compute", OWN_DATA + gpu_step(kernel_ms=100, host_ms=40), "kernel_ms"),
    ("preprocessing", ["aug_load=48", *gpu_step(kernel_ms=100, host_ms=20)], "aug_load"),
    ("launch", gpu_step(kernel_ms=100, host_ms=300), "host_ms"),
    ("compute", gpu_step(kernel_ms=300, host_ms=100), "kernel_ms"),
    ("launch", OWN_DATA + gpu_step(kernel_ms=20, host_ms=60, sync=True), "host_ms"),
    (
        "compute",
        ["dataset=none", *loader("Serial", ms=40), *gpu_step(kernel_ms=200, sync=True)],
        "kernel_ms",
    ),
    # The step waits for the loader's 30 ms as well as for its own 50.
    (
        "launch",
        ["dataset=none", *loader("Serial", ms=30), *gpu_step(kernel_ms=10, host_ms=50)],
        "host_ms",
    ),
]


def accuracy(cases, rounds, folder):
    cells = [" ".join([*overrides, f"label={n}"]) for n, (*_, overrides) in enumerate(cases)]
    settings = ["dataset=none", f"sweep.rounds={rounds}", "sweep.check=false"]
    sweep = bench([*settings, f"sweep.cells={json.dumps(cells)}"], folder)
    print(f"{describe_gpu(sweep)}. Each figure is the worst of {rounds}.\n")
    print(
        "| Case | True samples/s | Error | Data wait (true) | GPU busy (true) |\n"
        + "|---" * 5
        + "|"
    )
    errors = []
    for number, (name, batch_ms, kernel_ms, wait_ms, _) in enumerate(cases):
        found = [t["metrics"] for t in sweep["trials"] if t["params"]["label"] == str(number)]
        rate, wait, busy = BATCH * 1000 / batch_ms, wait_ms / batch_ms, kernel_ms / batch_ms
        error = furthest(found, "samples_per_sec", rate) / rate - 1
        waited = furthest(found, "data_wait_fraction", wait)
        errors += [abs(error), abs(waited - wait)]
        loads = f"{furthest(found, 'gpu_busy_fraction', busy):.3f} ({busy:.2f})"
        print(f"| {name} | {rate:.0f} | {error:+.1%} | {waited:.3f} ({wait:.2f}) | {loads} |")
    watts = [
        t["metrics"]["energy_joules"] / t["metrics"]["window_sec"]
        for t in sweep["trials"]
        if "energy_joules" in t["metrics"]
    ]
    if watts:
        print(f"\nThe energy comes to {min(watts):.0f} to {max(watts):.0f} W, by case.")
    print(f"\nWorst: {max(errors):.1%}; target {TARGET:.0%}.\n", flush=True)
    return max(errors) <= TARGET


def furthest(trials, metric, truth):
    values = [metrics[metric] for metrics in trials if metric in metrics]
    return max(values, key=lambda value: abs(value - truth), default=float("nan"))


def diagnosing(set_ups, is_quick, folder):
    print("| Set-up | Planted | Named | Predicted without it | Measured |\n" + "|---" * 5 + "|")
    named = 0
    for planted, words, cause in set_ups:
        found = bench(["diagnose", *words, *(["measure.seconds=1"] if is_quick else [])], folder)
        named += found["bottleneck"] == planted
        predicted, measured = found["predicted_if_free"].get(planted, float("nan")), ""
        if not is_quick:
            kept = [word for word in words if f"{cause}=" not in word]
            (trial,) = bench([*kept, "sweep.rounds=1"], folder)["trials"]
            measured = f"{trial['metrics']['samples_per_sec']:.0f}"
        name = " ".join(
            word.rpartition("options.")[2] for word in words if "options" in word or "aug" in word
        )
        print(
            f"| {name} | {planted} | {found['bottleneck']} | {predicted:.0f} | {measured} |",
            flush=True,
        )
    print(f"\nNamed: {named} of {len(set_ups)}.")
    return named == len(set_ups)


def main():
    require_gpu()
    with tempfile.TemporaryDirectory() as folder:
        if "--quick" in sys.argv:
            met = [accuracy(CASES[:4], 1, folder), diagnosing(SET_UPS[:3], True, folder)]
        else:
            met = [accuracy(CASES, 3, folder), diagnosing(SET_UPS, False, folder)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
