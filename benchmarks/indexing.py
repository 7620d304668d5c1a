"""Indexing ten times the files, rows of a table of labels, or Parquet rows.

Targets: about ten times the time, and under 500 MB. The files are hard links to a few small JPEGs,
so that they need no room. Name some of `folders`, `table` and `parquet` to run only those.
"""

import io
import itertools
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

CLASSES = 1000
MOST_MB, MOST_RATIO = 500, 12


def jpeg(side):
    file = io.BytesIO()
    Image.effect_noise((side, side), 64).convert("RGB").save(file, "JPEG")
    return file.getvalue()


def link_all(paths):
    """A file may have only so many links."""
    while some := list(itertools.islice(paths, 10_000)):
        some[0].write_bytes(jpeg(8))
        for path in some[1:]:
            path.hardlink_to(some[0])


def folders(root, count):
    """With names as long as ImageNet's."""
    names = [f"n{label:08d}" for label in range(CLASSES)]
    for name in names:
        (root / "train" / name).mkdir(parents=True)
    pairs = itertools.product(names, range(count // CLASSES))
    link_all(root / "train" / name / f"{name}_{n:05d}.JPEG" for name, n in pairs)


def table(root, count):
    """A flat folder, and a CSV file of its labels."""
    (root / "train").mkdir(parents=True)
    link_all(root / "train" / f"{n:016x}.jpg" for n in range(count))
    with (root / "train.csv").open("w") as file:
        file.write("id,label\n")
        file.writelines(f"{n:016x},class {n % CLASSES}\n" for n in range(count))


def parquet(root, count):
    """One file, in row groups of 50,000 images of 3 KB. Each is stored, with no dictionary."""
    root.mkdir()
    rows = {"image": [{"bytes": jpeg(64), "path": "a"}] * 50_000, "label": list(range(1000)) * 50}
    group, options = pa.table(rows), {"use_dictionary": False, "compression": "none"}
    with pq.ParquetWriter(root / "train.parquet", group.schema, **options) as writer:
        for _ in range(count // 50_000):
            writer.write_table(group)


CASES = {folders: 150_000, table: 100_000, parquet: 100_000}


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
    print("| Dataset | Samples | First time | Again, unchanged | Peak memory |")
    print("|---|---|---|---|---|")
    is_met = True
    for lay_out, fewest in CASES.items():
        if sys.argv[1:] and lay_out.__name__ not in sys.argv:
            continue
        seconds = []
        for count in (fewest, 10 * fewest):
            with tempfile.TemporaryDirectory() as folder:
                root, cache = Path(folder, "data"), Path(folder, "cache")
                # In a process of its own, since a child's peak memory starts at its parent's.
                writer = multiprocessing.Process(target=lay_out, args=(root, count))
                writer.start()
                writer.join()
                first, again = inspect(root, cache), inspect(root, cache)
            assert (first[2], again[2]) == (count, count)
            seconds.append(first[0])
            peak = max(first[1], again[1])
            figures = f"{first[0]:.1f} s | {again[0]:.1f} s | {peak:.0f} MB"
            print(f"| {lay_out.__name__} | {count:,} | {figures} |", flush=True)
        is_met = is_met and seconds[1] <= MOST_RATIO * seconds[0] and peak <= MOST_MB
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
