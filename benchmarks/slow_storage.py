"""Whether `data_source=throttled` gives each kind of reader the latency and rate that were set.

The true speed is what those settings allow a reader that does nothing else. Target: within 10%.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

FILES, FILE_BYTES, MAPPED_BYTES, BATCH = 200, 100_000, 64_000_000, 4
# Latency in milliseconds, and MB/s.
LINKS = [(20, 100), (2, 100), (20, 10), (0, 500)]
MOST_ERROR = 0.1


class Batches:
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        while True:
            samples = iter(self.samples())
            for batch in zip(*[samples] * BATCH, strict=False):
                yield np.stack(batch), np.zeros(BATCH, int)


def in_python(context):
    paths = sorted(context.root.iterdir())
    return Batches(lambda: (np.frombuffer(path.read_bytes(), np.uint8) for path in paths))


def in_c(context):
    import pyarrow as pa

    paths = sorted(map(str, context.root.iterdir()))
    return Batches(lambda: (np.frombuffer(pa.OSFile(path).read(), np.uint8) for path in paths))


def mapped(context):
    rows = np.memmap(context.root / "all.bin", np.uint8, "r").reshape(-1, FILE_BYTES)
    return Batches(lambda: rows)


def measure(folder, reader, latency, rate):
    data = "mapped" if reader is mapped else "files"
    words = ["dataset=folder", f"dataset.path={data}", "loader=custom", "task=load"]
    words += [f"loader.factory='{Path(__file__).resolve()}:{reader.__name__}'", "loader.workers=0"]
    words += ["data_source=throttled", f"data_source.latency_ms={latency}", f"batch_size={BATCH}"]
    words += [f"data_source.mb_per_sec={rate}", "sweep.rounds=1", "measure.seconds=3", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "bench", *words], cwd=folder, capture_output=True, check=True
    )
    (trial,) = json.loads(done.stdout)["trials"]
    assert trial["params"]["data_source.slows"] == "mount"
    seconds = FILE_BYTES / (rate * 1e6) + (0 if reader is mapped else latency / 1000)
    return trial["metrics"]["samples_per_sec"] * seconds


def main():
    readers, is_met = (in_python, in_c, mapped), True
    print(f"| Latency and rate | {' | '.join(reader.__name__ for reader in readers)} |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in ("files", "mapped"):
            Path(folder, name).mkdir()
        for number in range(FILES):
            Path(folder, "files", f"{number}.bin").write_bytes(os.urandom(FILE_BYTES))
        Path(folder, "mapped/all.bin").write_bytes(os.urandom(MAPPED_BYTES))
        for latency, rate in LINKS:
            ratios = [measure(folder, reader, latency, rate) for reader in readers]
            figures = " | ".join(f"{ratio:.3f}" for ratio in ratios)
            print(f"| {latency} ms, {rate} MB/s | {figures} |", flush=True)
            is_met = is_met and all(abs(ratio - 1) <= MOST_ERROR for ratio in ratios)
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
