"""The gate and `bisect`, on a repository with a training script that is bound by the CPU.

The slow commits add two layers, which cost a tenth of the throughput, so no timer or sleep plants
the slowdown. Two commands run at a time. Each keeps to one core, as two CI runners on one host
would.
"""

import argparse
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from command import bench

TRAIN = """\
import torch
from torch.utils.data import DataLoader, TensorDataset

from model import Classifier

torch.set_num_threads(1)
data = TensorDataset(torch.randn(60_000, 1, 12, 12), torch.randint(10, (60_000,)))
model = Classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
for epoch in range(100):
    for images, labels in DataLoader(data, 32, shuffle=True):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
"""
MODEL = """\
# Revision {number}.
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(1, 16, 3, padding=1), nn.Linear(16, 10)
        self.blocks = nn.ModuleList(nn.Conv2d(16, 16, 3, padding=1) for _ in range({depth}))

    def forward(self, images):
        features = self.stem(images)
        for block in self.blocks:
            features = features + 0.1 * block(features).relu()
        return self.head(features.mean((2, 3)))
"""
# Taking turns in one process, the slow model has 0.90 to 0.91 of the other's throughput.
DEPTH, SLOW_DEPTH = 16, 18
COMMAND = ["--", sys.executable, "train.py"]
COMMITS = 32


def make_repository(folder, slow):
    """A commit for each of `slow`, which says whether it is. Return their hashes."""

    def git(*words):
        identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.com"]
        return subprocess.check_output(["git", *identity, *words], text=True).strip()

    os.chdir(folder)
    os.environ["BENCH_CACHE"] = f"{folder}/cache"
    git("init", "--quiet")
    Path("train.py").write_text(TRAIN)
    commits = []
    for number, is_slow in enumerate(slow):
        depth = SLOW_DEPTH if is_slow else DEPTH
        Path("model.py").write_text(MODEL.format(number=number, depth=depth))
        git("add", ".")
        git("commit", "--quiet", "-m", f"Revision {number}")
        commits.append(git("rev-parse", "HEAD"))
    return commits


def take_core(cores):
    os.sched_setaffinity(0, {cores.get()})


def gate(is_slow):
    with tempfile.TemporaryDirectory() as folder:
        make_repository(folder, [False, is_slow])
        words = ["code.rev=HEAD~1,HEAD", "sweep.fail_if_slower=5%", "sweep.budget=160s", *COMMAND]
        sweep = bench(words, f"{folder}/outputs", codes=(0, 1, 3))
    found = sweep["cells"][1]["comparison"]
    said = f"{sweep['gate']} at {found['ratio']:.3f} in {found['rounds']} rounds"
    print(f"{'slow' if is_slow else 'unchanged'}: {said}, {sweep['seconds']:.0f} s", flush=True)
    return sweep["gate"], found["ratio"], sweep["seconds"]


def bisect(seed):
    planted = random.Random(seed).randrange(1, COMMITS + 1)
    with tempfile.TemporaryDirectory() as folder:
        commits = make_repository(folder, [number >= planted for number in range(COMMITS + 1)])
        words = ["bisect", commits[0], "HEAD", *COMMAND]
        found = bench(words, f"{folder}/outputs", codes=(0, 3))
    is_right = found["first_slow"] == commits[planted]
    ratios = " ".join(f"{step['comparison']['ratio']:.3f}" for step in found["steps"])
    said = f"{found['outcome']}, {'right' if is_right else 'WRONG'}, {found['seconds']:.0f} s"
    print(f"bisect, planted at {planted}: {said}; {ratios}", flush=True)
    return is_right, found["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gates", type=int, default=10, help="of each kind")
    parser.add_argument("--bisections", type=int, default=5)
    parser.add_argument("--same-cores", action="store_true", help="let both use every core")
    options = parser.parse_args()
    kinds = [True, False] * options.gates
    cores = multiprocessing.Queue()
    for core in sorted(os.sched_getaffinity(0))[:2]:
        cores.put(core)
    sharing = {} if options.same_cores else {"initializer": take_core, "initargs": (cores,)}
    with ProcessPoolExecutor(2, **sharing) as pool:
        bisections = pool.map(bisect, range(options.bisections))
        gates = list(zip(kinds, pool.map(gate, kinds), strict=True))
        bisections = list(bisections)
    is_met = True
    for is_slow in (True, False) if gates else ():
        verdicts, ratios, seconds = zip(*(g for kind, g in gates if kind == is_slow), strict=True)
        counts = ", ".join(f"{verdicts.count(v)} {v}" for v in ("failed", "unsure", "passed"))
        print(
            f"{'Slow' if is_slow else 'Unchanged'}: {counts}; median ratio "
            f"{statistics.median(ratios):.3f}; {statistics.median(seconds):.0f} s in the median, "
            f"{max(seconds):.0f} s at most"
        )
        failed = verdicts.count("failed")
        is_met &= max(seconds) <= 180 and (failed >= 0.9 * len(verdicts) if is_slow else not failed)
    if bisections:
        right, seconds = zip(*bisections, strict=True)
        print(
            f"bisect: {sum(right)} of {len(right)}, in {min(seconds):.0f} to {max(seconds):.0f} s"
        )
        is_met &= all(right)
    sys.exit(0 if is_met else "A target was missed.")


if __name__ == "__main__":
    main()
