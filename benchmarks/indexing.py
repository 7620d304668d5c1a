"""Indexing 1.5 million files beside a tenth as many. Targets: in proportion, and under 500 MB.

The files are hard links to a few small JPEGs, so that they need no room.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

COUNTS, CLASSES = (150_000, 1_500_000), 1000
MOST_MB, MOST_RATIO = 500, 12


def lay_out(root, count):
    """With names as long as ImageNet's."""
    jpeg = io.BytesIO()
    Image.new("RGB", (8, 8)).save(jpeg, "JPEG")
    for label in range(CLASSES):
        folder = root / "train" / f"n{label:08d}"
        folder.mkdir(parents=True)
        first, *others = (folder / f"n{label:08d}_{n:05d}.JPEG" for n in range(count // CLASSES))
        first.write_bytes(jpeg.getvalue())
        for other in others:
            other.hardlink_to(first)


def inspect(root, cache):
    """Seconds, peak megabytes, and the samples that were found."""
    command = [sys.executable, "-m", "bench", "data", "inspect", str(root), "--json"]
    began, environment = time.perf_counter(), os.environ | {"BENCH_CACHE": str(cache)}
    process = subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    (found,) = json.load(process.stdout)["datasets"]
    peak = os.wait4(process.pid, 0)[2].ru_maxrss * 1024 / 1e6
    return time.perf_counter() - began, peak, found["splits"]["train"]["samples"]


def main():
    print("| Files | First time | Peak memory | Again, unchanged | Peak memory |")
    print("|---|---|---|---|---|")
    rows = []
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as folder:
            root, cache = Path(folder, "data"), Path(folder, "cache")
            lay_out(root, count)
            first, again = inspect(root, cache), inspect(root, cache)
            (root / "train/n00000007/n00000007_00003.JPEG").unlink()
            assert (first[2], again[2], inspect(root, cache)[2]) == (count, count, count - 1)
        rows.append((first[0], max(first[1], again[1])))
        figures = " | ".join(
            f"{seconds:.1f} s | {peak:.0f} MB" for seconds, peak, _ in (first, again)
        )
        print(f"| {count:,} | {figures} |", flush=True)
    ratio, peak = rows[1][0] / rows[0][0], rows[1][1]
    print(f"\nTen times the files took {ratio:.1f}× the time, in {peak:.0f} MB.")
    return int(ratio > MOST_RATIO or peak > MOST_MB)


if __name__ == "__main__":
    sys.exit(main())
