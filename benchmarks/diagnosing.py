"""`diagnose` on planted bottlenecks, and its prediction beside a run with the fault removed.

Targets: 19 of 20 are named, each in under a minute, and predictions are within 10%.
"""

import sys
import tempfile
from pathlib import Path

from command import bench

CUSTOM = f"loader=custom loader.factory='{Path(__file__).with_name('planted.py')}:loader'"
SLOW = "data_source=throttled data_source.latency_ms={} data_source.mb_per_sec={}".format

# By bottleneck: the milliseconds of a step, and further overrides.
SET_UPS = {
    "storage": [
        (150, SLOW(30, 100)),
        (20, SLOW(20, 100)),
        (120, SLOW(0, 8)),
        (130, f"{SLOW(15, 100)} loader=dali-cpu"),
        (160, f"{SLOW(5, 6)} dataset.format=webdataset dataset.shard_size=64"),
        (100, f"{SLOW(25, 100)} loader.workers=0 batch_size=16"),
        (200, f"{SLOW(60, 100)} aug_load=2"),
        (180, f"{SLOW(40, 100)} {CUSTOM}"),
    ],
    "preprocessing": [
        (160, "aug_load=24"),
        (200, "aug_load=12 loader=dali-cpu"),
        (125, "aug_load=16 batch_size=16 loader.workers=1"),
        (180, "aug_load=24 dataset.format=tfrecord dataset.shard_size=128"),
        (20, f"aug_load=36 {SLOW(0, 15)} loader.workers=4 batch_size=16"),
        (200, f"aug_load=24 {CUSTOM}"),
    ],
    "compute": [
        (300, ""),
        (400, "loader=dali-cpu"),
        (600, "aug_load=4"),
        (500, SLOW(8, 100)),
        (300, "loader.workers=0 batch_size=16"),
        (400, CUSTOM),
    ],
}
FIXES = {
    "storage": "data_source=local",
    "preprocessing": "aug_load=0",
    "compute": "device.step_ms={:g}",
}
TARGET_ERROR, TARGET_SECONDS = 0.10, 60


def try_one(planted, step_ms, more, folder):
    words = ["device=emulated", f"device.step_ms={step_ms}", *more.split()]
    found = bench(["diagnose", *words, f"--step-ms={step_ms / 2}"], folder)
    predicted = found["predicted_if_free"][planted]
    if planted == "compute":
        predicted = found["what_if"][-1]["samples_per_sec"]
    fix = FIXES[planted].format(step_ms / 2)
    kept = [word for word in words if not word.startswith(fix.partition("=")[0])]
    (trial,) = bench([*kept, fix, "sweep.rounds=1"], folder)["trials"]
    measured = trial["metrics"]["samples_per_sec"]
    name = " ".join(word for word in words[1:] if "factory" not in word)
    print(
        f"| {name} | {planted} | {found['bottleneck']} | {found['seconds']:.0f} | "
        f"{predicted:.0f} | {measured:.0f} | {predicted / measured - 1:+.1%} |",
        flush=True,
    )
    return found["bottleneck"] == planted, found["seconds"], abs(predicted / measured - 1)


def main():
    print("| Set-up | Planted | Named | s | Predicted | Measured | Error |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        results = [try_one(name, *each, folder) for name in SET_UPS for each in SET_UPS[name]]
    named, seconds, errors = zip(*results, strict=True)
    close = sum(error <= TARGET_ERROR for error in errors)
    print(
        f"\nNamed: {sum(named)} of {len(named)}, in {min(seconds):.0f} to {max(seconds):.0f} s. "
        f"Within {TARGET_ERROR:.0%}: {close}; the worst is off by {max(errors):.1%}."
    )
    return int(sum(named) < len(named) - 1 or max(seconds) > TARGET_SECONDS or close < len(errors))


if __name__ == "__main__":
    sys.exit(main())
