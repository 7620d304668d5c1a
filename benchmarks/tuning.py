"""`tune` beside a full grid of the same settings, through the real command.

The best of a grid is flattered by chance, so the two winners then meet in fresh rounds.
Target: tune's is within 5% of the grid's, in a quarter of the grid's time.
"""

import json
import sys
import tempfile

from command import bench

START = ["device=emulated", "device.step_ms=40", "data_source=throttled"]
GRID = {
    "loader": "pytorch-cpu,dali-cpu,tf-data,fast-cpu",
    "dataset.format": "files,tfrecord,webdataset,tfrecord-raw",
    "loader.workers": "2,1,4,8,16",
}
# As in the rounds with which tune confirms.
WINDOW = "measure.seconds=3"
TARGET_RATIO, TARGET_SHARE = 0.95, 0.25


def main():
    with tempfile.TemporaryDirectory() as folder:
        grid = bench([*START, *map("=".join, GRID.items()), "sweep.rounds=1", WINDOW], folder)
        best = max(grid["cells"], key=lambda cell: cell["metrics"]["samples_per_sec"])["cell"]
        print(
            f"The grid of {len(grid['cells'])} cells took {grid['seconds']:.0f} s: {best}",
            flush=True,
        )
        # A little is kept back, since the budget is an aim and not a limit.
        budget = f"--budget={0.9 * TARGET_SHARE * grid['seconds']:.0f}s"
        output = f"--output={folder}/experiment/tuned.yaml"
        tuned = bench(["tune", *START, budget, output, "--keep=loader.prefetch"], folder)
        share = tuned["seconds"] / grid["seconds"]
        print(f"tune took {share:.0%} of that. {tuned['answer']}", flush=True)
        winner = [f"{key}={value}" for key, value in (tuned["winner"] or {}).items()]
        cells = [["label=grid", *best.split()], ["label=tune", *winner]]
        words = [
            f"sweep.cells={json.dumps(cells)}",
            "sweep.compare=label",
            "sweep.rounds=5",
            WINDOW,
        ]
        found = bench([*START, *words], folder)["cells"][1]["comparison"]
    print("Its winner runs at {ratio:.2f} [{low:.2f}, {high:.2f}] of the grid's.".format(**found))
    return int(found["ratio"] < TARGET_RATIO or share > TARGET_SHARE)


if __name__ == "__main__":
    sys.exit(main())
