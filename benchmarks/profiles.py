"""Where the time goes in the two places whose targets are missed: an image in `fast-cpu`, and a
step of 2 ms. usage: profiles.py FOLDER, which holds any photographs."""

import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np

import bare_loop
from bench.core.config import MeasureConfig, TrialConfig
from bench.measure.meter import Meter
from bench.measure.reporter import Reporter
from bench.scenarios.loop import Start, take_steps
from bench.vision.loaders.fast.decoding import Picture
from bench.vision.loaders.fast.warp import transform
from bench.vision.recipe import Recipe
from bench.workload import custom_loader
from bench.workload.batches import all_counted
from bench.workload.devices import EmulatedStepper
from loaders import Unheard, write_images
from paced import Serial

TURNS = 7


def medians(parts):
    """In turns, since the machine drifts. Each part returns its seconds."""
    turns = [{name: part() for name, part in parts.items()} for _ in range(TURNS)]
    return {name: statistics.median(turn[name] for turn in turns) for name in parts}


def of_image(photos):
    with tempfile.TemporaryDirectory() as folder:
        write_images(photos, Path(folder))
        files = [path.read_bytes() for path in sorted(Path(folder).glob("*/*"))[:150]]
    cv2.setNumThreads(0)
    rng, table = random.Random(0), np.ones((256, 1, 3), np.float32)
    batches, crop = np.ones((len(files), 224, 224, 3), np.float32), np.ones((224, 224, 3), np.uint8)

    def each(work):
        def timed():
            began = time.perf_counter()
            for number, content in enumerate(files):
                work(number, content)
            return (time.perf_counter() - began) / len(files)

        return timed

    def recipe(load):
        return each(lambda _, file: transform(Picture(file, 3), Recipe(True, 224, load), rng))

    parts = {
        "a whole decode": each(lambda _, file: Picture(file, 3).decode(10**5, 1)),
        "the same at an eighth of the size": each(
            lambda _, file: Picture(file, 3).decode(10**5, 8)
        ),
        "decoding and the warp, aug_load=0": recipe(0),
        "decoding and the warp, aug_load=12": recipe(12),
        "normalising": each(lambda number, _: cv2.LUT(crop, table, batches[number])),
    }
    for name, seconds in medians(parts).items():
        print(f"{name}: {1000 * seconds:.2f} ms")


def of_step():
    loader, stepper = Serial(SimpleNamespace(batch_size=32, options={})), EmulatedStepper(2)
    job = SimpleNamespace(config=TrialConfig(), epoch=0, source=Unheard(), report=Unheard())
    reporter = Reporter(os.open(os.devnull, os.O_WRONLY))

    def in_loop(batches):
        meter = Meter(stepper.clock, reporter)
        meter.open(MeasureConfig(0.6))
        take_steps(Start(all_counted(batches)), stepper, meter)
        steps, seconds = meter.close()
        return seconds / steps

    parts = {
        "a bare loop": lambda: 32 / bare_loop.timed(loader, stepper.step, 0.6),
        "bench's loop and reporting": lambda: in_loop(iter(loader)),
        "with its checks of a custom loader": lambda: in_loop(
            custom_loader._passes(job, loader, None)
        ),
    }
    for name, seconds in medians(parts).items():
        print(f"{name}: {1e6 * seconds - 2000:.0f} µs over 2 ms")


if __name__ == "__main__":
    of_image(Path(sys.argv[1]))
    of_step()
