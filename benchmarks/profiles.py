"""Where the time goes: in an image of `fast-cpu`, and in a step of 2 ms.

usage: profiles.py FOLDER, which holds any photographs.
"""

import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import bare_loop
from bench.core.config import MeasureConfig, TrialConfig
from bench.measure.meter import Meter
from bench.measure.reporter import Reporter
from bench.measure.stalls import LoaderLog
from bench.scenarios.loop import Start, take_steps
from bench.vision.loaders.fast.decoding import Picture
from bench.vision.loaders.fast.geometry import draw
from bench.vision.loaders.fast.jpeg_index import JpegIndex
from bench.vision.loaders.fast.kernel.binding import NO_INDEX, Kernel
from bench.vision.loaders.fast.warp import OpenCvWarp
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
    recipe, rng, index = Recipe(True, 224, 0), random.Random(0), JpegIndex(None)
    kernel, opencv = Kernel(recipe, as_bytes=False), OpenCvWarp(recipe)
    batch = np.ones((len(files), 224, 224, 3), np.float32)
    pictures = [Picture(file, 3) for file in files]
    decoded = [Picture(picture.decode(10**5, 1)[0].copy(), 3) for picture in pictures]
    draws = [draw(recipe, rng, picture) for picture in pictures]
    new = [(pictures[n], draws[n], n, NO_INDEX) for n in range(len(files))]
    results = kernel.write_jpegs(new, batch, index.file)
    known = [(*image[:3], result.index_at) for image, result in zip(new, results, strict=True)]

    def all_at_once(work):
        def timed():
            began = time.perf_counter()
            work()
            return (time.perf_counter() - began) / len(files)

        return timed

    def each(work):
        return all_at_once(lambda: [work(n) is None for n in range(len(files))])

    parts = {
        "a whole decode by libjpeg-turbo": each(lambda n: pictures[n].decode(10**5, 1)),
        "without the kernel": each(lambda n: opencv.write(pictures[n], draws[n], batch[n])),
        "the kernel, first epoch": all_at_once(lambda: kernel.write_jpegs(new, batch, index.file)),
        "the kernel, later": all_at_once(lambda: kernel.write_jpegs(known, batch, index.file)),
        "the kernel, on decoded pixels": each(
            lambda n: kernel.write(decoded[n], draws[n], batch[n])
        ),
    }
    for name, seconds in medians(parts).items():
        print(f"{name}: {1000 * seconds:.2f} ms")


def of_step():
    loader, stepper = Serial(SimpleNamespace(batch_size=32, options={})), EmulatedStepper(2)
    job = SimpleNamespace(config=TrialConfig(), epoch=0, source=Unheard(), report=Unheard())
    job.now = time.perf_counter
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
            custom_loader._passes(job, loader, None, LoaderLog(0.0, None))
        ),
    }
    for name, seconds in medians(parts).items():
        print(f"{name}: {1e6 * seconds - 2000:.0f} µs over 2 ms")


if __name__ == "__main__":
    of_image(Path(sys.argv[1]))
    of_step()
