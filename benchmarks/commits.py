"""The gate and `bisect`, on repositories with a training script that is bound by the CPU.

The slow commits do more work, which costs a tenth of the throughput, so no timer or sleep plants
the slowdown.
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
from functools import partial
from pathlib import Path

from bench.analysis.warnings import KEEP_MEMORY
from command import bench

BLOCKS_TRAIN = """\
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
BLOCKS_MODEL = """\
# Revision {number}.
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(1, 16, 3, padding=1), nn.Linear(16, 10)
        self.blocks = nn.ModuleList(nn.Conv2d(16, 16, 3, padding=1) for _ in range({work}))

    def forward(self, images):
        features = self.stem(images)
        for block in self.blocks:
            features = features + 0.1 * block(features).relu()
        return self.head(features.mean((2, 3)))
"""
RESNET_TRAIN = """\
import sys

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

from model import REPEAT_EVERY


class Photos(datasets.ImageFolder):
    def __getitem__(self, index):
        if REPEAT_EVERY and index % REPEAT_EVERY == 0:
            super().__getitem__(index)
        return super().__getitem__(index)


augment = [transforms.RandomResizedCrop(32), transforms.RandomHorizontalFlip()]
data = Photos(f"{sys.argv[1]}/train", transforms.Compose([*augment, transforms.ToTensor()]))
model = models.resnet18(num_classes=len(data.classes))
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
step = 0
for epoch in range(100):
    for images, labels in DataLoader(data, 8, shuffle=True):
        step += 1
        for _ in range(2 if REPEAT_EVERY and step % REPEAT_EVERY == 0 else 1):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
"""
RESNET_MODEL = "# Revision {number}.\nREPEAT_EVERY = {work}\n"
# By name: train.py, model.py, the work of a fast and of a slow commit, and the command's end.
SCRIPTS = {
    # Taking turns in one process, 18 layers have 0.90 to 0.91 of the throughput of 16.
    "blocks": (BLOCKS_TRAIN, BLOCKS_MODEL, 16, 18, []),
    # A slow commit decodes every ninth image twice, and takes every ninth step twice.
    "resnet": (RESNET_TRAIN, RESNET_MODEL, 0, 9, ["{data}"]),
}
COMMITS = 32
# The command also takes some seconds to start and to upload.
BUDGET = "sweep.budget=165s"


def command_for(options):
    variables = KEEP_MEMORY.split() if options.keep_memory else []
    arguments = SCRIPTS[options.script][-1]
    data = ["dataset=sample"] if arguments else []
    return [*data, "--", *variables, sys.executable, "train.py", *arguments]


def make_repository(folder, script, slow):
    """A commit for each of `slow`, which says whether it is. Return their hashes."""

    def git(*words):
        identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.com"]
        return subprocess.check_output(["git", *identity, *words], text=True).strip()

    os.chdir(folder)
    os.environ["BENCH_CACHE"] = f"{folder}/cache"
    git("init", "--quiet")
    train, model, fast_work, slow_work, _ = SCRIPTS[script]
    Path("train.py").write_text(train)
    commits = []
    for number, is_slow in enumerate(slow):
        work = slow_work if is_slow else fast_work
        Path("model.py").write_text(model.format(number=number, work=work))
        git("add", ".")
        git("commit", "--quiet", "-m", f"Revision {number}")
        commits.append(git("rev-parse", "HEAD"))
    return commits


def take_core(cores):
    os.sched_setaffinity(0, {cores.get()})


def gate(options, is_slow):
    with tempfile.TemporaryDirectory() as folder:
        make_repository(folder, options.script, [False, is_slow])
        words = ["code.rev=HEAD~1,HEAD", "sweep.fail_if_slower=5%", BUDGET, *command_for(options)]
        sweep = bench(words, f"{folder}/outputs", codes=(0, 1, 3))
    found = sweep["cells"][1]["comparison"]
    said = f"{sweep['gate']} at {found['ratio']:.3f} in {found['rounds']} rounds"
    print(f"{'slow' if is_slow else 'unchanged'}: {said}, {sweep['seconds']:.0f} s", flush=True)
    return sweep["gate"], found["ratio"], sweep["seconds"]


def bisect(options, seed):
    planted = random.Random(seed).randrange(1, COMMITS + 1)
    with tempfile.TemporaryDirectory() as folder:
        slow = [number >= planted for number in range(COMMITS + 1)]
        commits = make_repository(folder, options.script, slow)
        words = ["bisect", commits[0], "HEAD", *command_for(options)]
        found = bench(words, f"{folder}/outputs", codes=(0, 3))
    is_right = found["first_slow"] == commits[planted]
    ratios = " ".join(f"{step['comparison']['ratio']:.3f}" for step in found["steps"])
    said = f"{found['outcome']}, {'right' if is_right else 'WRONG'}, {found['seconds']:.0f} s"
    print(f"bisect, planted at {planted}: {said}; {ratios}", flush=True)
    return is_right, found["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--script", choices=SCRIPTS, default="blocks")
    parser.add_argument("--slow", type=int, default=10, help="gates on a slow commit")
    parser.add_argument("--unchanged", type=int, default=10, help="gates on an unchanged one")
    parser.add_argument("--bisections", type=int, default=5)
    parser.add_argument("--keep-memory", action="store_true", help=f"set {KEEP_MEMORY}")
    parser.add_argument("--pairs", action="store_true", help="two commands at once, a core each")
    options = parser.parse_args()
    kinds = [True] * options.slow + [False] * options.unchanged
    random.Random(0).shuffle(kinds)
    cores = multiprocessing.Queue()
    for core in sorted(os.sched_getaffinity(0))[:2]:
        cores.put(core)
    sharing = {"initializer": take_core, "initargs": (cores,)} if options.pairs else {}
    with ProcessPoolExecutor(2 if options.pairs else 1, **sharing) as pool:
        bisections = pool.map(partial(bisect, options), range(options.bisections))
        gates = list(zip(kinds, pool.map(partial(gate, options), kinds), strict=True))
        bisections = list(bisections)
    is_met = True
    for is_slow in sorted(set(kinds), reverse=True):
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
