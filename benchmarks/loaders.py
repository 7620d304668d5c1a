"""The CPU loaders beside each other, and each beside a script written by hand for its library.

usage: loaders.py FOLDER, which holds any photographs. They are cut to ImageNet's usual sizes.

A shared machine's speed drifts by more than the targets, so the loaders take many short turns in
one process, and each ratio is paired within turns. Memory comes from the real command.
"""

import contextlib
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from ctypes.util import find_library
from pathlib import Path

import psutil
from PIL import Image

import by_hand
from accuracy import PACED
from bench.analysis.statistics import interval, paired
from bench.core.code import load_function
from bench.data.sources.source import Source
from bench.host.cores import default_workers
from bench.sweep.control.start import start
from bench.sweep.store.datasets import Datasets
from bench.workload.job import Device, Job
from command import bench

IMAGES, TURNS, WORKERS = 992, 16, default_workers()
SIZES = [(500, 375)] * 5 + [(500, 333)] * 2 + [(375, 500)] * 2 + [(500, 400)]
SCRIPTS = {"pytorch-cpu": by_hand.pytorch, "dali-cpu": by_hand.dali, "tf-data": by_hand.tf_data}
AS_IMAGENET = {"quality": 96, "subsampling": 0}
AS_THE_WEB = {"quality": 85, "subsampling": 2, "optimize": True}
FIRST, LATER = "fast-cpu, first epoch", "fast-cpu, later epochs"
NO_INDEX, ONE_THREAD = "fast-cpu, no index", "fast-cpu, later epochs, one thread"


class Unheard:
    def __getattr__(self, name):
        return lambda *_, **__: None


def write_images(photos, root, **saving):
    rng, endings = random.Random(0), (".jpg", ".jpeg", ".png")
    paths = sorted(path for path in photos.rglob("*") if path.suffix.lower() in endings)[:IMAGES]
    if not paths:
        sys.exit(f"{photos} has no photographs.")
    for place, path in enumerate(paths):
        photo = Image.open(path).convert("RGB")
        for number in range(place, IMAGES, len(paths)):
            width, height = rng.choice(SIZES)
            scale = rng.uniform(0.7, 1) * min(photo.width / width, photo.height / height)
            x, y = (
                rng.random() * (a - scale * b)
                for a, b in zip(photo.size, (width, height), strict=True)
            )
            image = photo.resize((width, height), box=(x, y, x + scale * width, y + scale * height))
            (root / f"class{number % 10}").mkdir(parents=True, exist_ok=True)
            image.save(root / f"class{number % 10}/{number}.jpg", **(saving or AS_IMAGENET))
    return statistics.median(path.stat().st_size for path in root.glob("*/*"))


def built_in(name, words, stack, scratch, workers=WORKERS):
    config = start([*words, f"loader={name}", "dry_run=true"], []).plan.cells[0].config
    index = Datasets(print).index_of(config)
    job = Job(config, index, Device("cpu"), workers, 1, Source(index.root), scratch, Unheard())
    return stack.enter_context(
        load_function(config.loader.option.entry)(job, job.timed_split, None)
    )


def take_turns(loaders, turns, batches):
    """A turn empties the loader's queue, times whole rounds of its workers, and lets it refill."""
    rates = {name: [] for name in loaders}
    for _ in range(turns):
        for name in random.sample(list(loaders), len(loaders)):
            for _ in range(3 * WORKERS):
                next(loaders[name])
            count = batches * WORKERS * (4 if name.startswith("fast-cpu") else 1)
            began = time.perf_counter()
            samples = sum(len(next(loaders[name])[0]) for _ in range(count))
            rates[name].append(samples / (time.perf_counter() - began))
            wait_until_idle()
    return rates


def wait_until_idle():
    deadline = time.monotonic() + 5
    while psutil.cpu_percent(0.06) > 25 and time.monotonic() < deadline:
        pass


def row(what, rates, name, peer, target):
    estimate = paired(rates[peer], rates[name])
    (low, high), means = interval(estimate, 1), [statistics.fmean(rates[n]) for n in (name, peer)]
    ratio = (low * high) ** 0.5
    print(
        f"| {what}: {name} | {peer} | {means[0]:.0f}, {means[1]:.0f} | "
        f"{ratio:.2f} [{low:.2f}, {high:.2f}] | {target:g} |",
        flush=True,
    )
    return ratio >= target


def compare(root, aug_load):
    words = ["dataset=folder", f"dataset.path='{root}'", "task=load", f"aug_load={aug_load}"]
    scripts = {name: make for name, make in SCRIPTS.items() if not aug_load or name != "tf-data"}
    fast = {FIRST: ("build", WORKERS), LATER: ("prebuilt", WORKERS)}
    if not aug_load:
        fast |= {NO_INDEX: ("none", WORKERS), ONE_THREAD: ("prebuilt", 1)}
    with contextlib.ExitStack() as stack:
        loaders = {}
        for name in SCRIPTS:
            # PyTorch's come first, so that their workers are forked before any thread exists.
            loaders[name] = built_in(name, words, stack, root.parent)
            next(loaders[name])
            if name in scripts:
                loaders[f"{name} by hand"] = scripts[name](root, WORKERS, aug_load)
        for name, (index, workers) in fast.items():
            own = [*words, f"loader.jpeg_index={index}"]
            loaders[name] = built_in("fast-cpu", own, stack, root.parent, workers)
        if not aug_load and find_library("avfilter"):
            loaders["SPDL"] = stack.enter_context(
                contextlib.closing(by_hand.spdl(root, WORKERS, 0))
            )
        elif not aug_load:
            print("| SPDL is left out: its decoder needs FFmpeg's libraries |")
        rates = take_turns(loaders, *((TURNS // 2, 2) if aug_load else (TURNS, 6)))
    what = f"aug_load={aug_load}"
    met = [row(what, rates, name, f"{name} by hand", 0.97) for name in scripts]
    others = [name for name in rates if name in (*SCRIPTS, "SPDL")]
    print("|", ", ".join(f"{name} {statistics.fmean(rates[name]):.0f}" for name in others), "|")
    if not aug_load:
        others.remove("pytorch-cpu")
        met.append(row(what, rates, FIRST, "pytorch-cpu", 2.3))
        met.append(row(what, rates, LATER, "pytorch-cpu", 3))
        met.append(row(what, rates, LATER, NO_INDEX, 1.15))
        met.append(row(what, rates, LATER, ONE_THREAD, 0.95 * WORKERS))
    best = max(others, key=lambda name: statistics.fmean(rates[name]))
    met += [row(what, rates, name, best, 6 if aug_load else 2) for name in (FIRST, LATER)]
    return all(met)


def main():
    if len(sys.argv) not in (2, 4):
        sys.exit(__doc__)
    if len(sys.argv) == 4:
        # Some of the libraries' threads would never let it end.
        os._exit(int(not compare(Path(sys.argv[2]), int(sys.argv[3]))))
    with tempfile.TemporaryDirectory() as folder:
        codes = []
        for saving, loads in ((AS_THE_WEB, ["0"]), (AS_IMAGENET, ["0", "12"])):
            root = Path(folder, f"quality-{saving['quality']}")
            size = write_images(Path(sys.argv[1]), root, **saving)
            print(
                f"\n{IMAGES} images of median {size / 1000:.0f} KB, {saving}, {WORKERS} workers.\n"
            )
            print(
                "| Loader | Beside | samples/s | Ratio | Target |\n" + "|---" * 5 + "|", flush=True
            )
            # Each in a process of its own, for the sake of those forks.
            codes += [subprocess.call([sys.executable, *sys.argv, root, load]) for load in loads]
        # With a model, so that both trials hold PyTorch.
        words = ["loader=pytorch-cpu,fast-cpu", "dataset=folder", f"dataset.path='{root}'"]
        words += ["device=cpu", "model=custom", f"model.factory='{PACED}:pooled'"]
        cells = bench([*words, "sweep.rounds=1", "measure.seconds=3"], folder)["cells"]
    usual, fast = (cell["metrics"]["peak_rss_mb"] for cell in cells)
    print(f"| Peak MB: fast-cpu | pytorch-cpu | {fast:.0f}, {usual:.0f} | {fast / usual:.2f} | 1 |")
    return int(any(codes) or fast > usual)


if __name__ == "__main__":
    sys.exit(main())
