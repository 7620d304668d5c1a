"""How a thread turns its part of a batch into images: with the native kernel, or with OpenCV."""

import os
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from bench.data.formats.codec import Sample
from bench.data.index import Split
from bench.data.work import ahead
from bench.vision.loaders.fast.decoding import Picture
from bench.vision.loaders.fast.geometry import Draws, draw
from bench.vision.loaders.fast.jpeg_index import JpegIndex
from bench.vision.loaders.fast.kernel.binding import NO_INDEX, Kernel, KernelMissingError, Outcome
from bench.vision.options import FastKeys
from bench.vision.recipe import Recipe, recipe_for
from bench.workload.job import Job
from bench.workload.prefetcher import open_order

# Fixed, so that the random draws do not depend on the number of workers.
SAMPLES_A_SEED = 4


class Task(NamedTuple):
    # Of the whole batch: each sample's number, or the sample as read from a shard.
    wanted: Sequence[int | Sample]
    images: np.ndarray
    labels: np.ndarray
    places: range
    seeds: list[int]


class _Image(NamedTuple):
    place: int
    sample: Sample
    picture: Picture
    draws: Draws


class Filler:
    def __init__(self, job: Job, split: Split) -> None:
        self._job, self._split = job, split
        self._recipe, self._reader = recipe_for(job, split), job.reader(split)

    def fill(self, task: Task) -> Task:
        """Any thread may call it."""
        raise NotImplementedError

    def finish(self) -> None:
        """The threads have stopped."""

    def _images(self, task: Task) -> Iterator[_Image]:
        recipe, reader = self._recipe, self._reader
        for number, place in enumerate(task.places):
            if number % SAMPLES_A_SEED == 0:
                rng = random.Random(task.seeds[number // SAMPLES_A_SEED])
            sample = self._sample(task.wanted[place])
            with reader.naming(sample):
                picture = Picture(sample.content, recipe.channels, reader.ranges)
            task.labels[place] = sample.label
            yield _Image(place, sample, picture, draw(recipe, rng, picture))

    def _sample(self, which: int | Sample) -> Sample:
        return which if isinstance(which, Sample) else self._reader.sample(which)


def filler_for(job: Job, split: Split, epochs: int | None, as_bytes: bool) -> Filler:
    try:
        kernel = Kernel(recipe_for(job, split), as_bytes)
    except KernelMissingError as error:
        job.report.params({"loader.kernel": "opencv"})
        message = (
            f"fast-cpu is slower than it could be, for its native kernel is not in use: {error}."
        )
        job.report.warn("no_kernel", message)
        return _WithOpenCv(job, split)
    job.report.params({"loader.kernel": "native"})
    return _WithKernel(job, split, epochs, kernel)


class _WithOpenCv(Filler):
    def __init__(self, job: Job, split: Split) -> None:
        from bench.vision.loaders.fast.warp import OpenCvWarp

        super().__init__(job, split)
        self._warp = OpenCvWarp(self._recipe)

    def fill(self, task: Task) -> Task:
        for image in self._images(task):
            with self._reader.naming(image.sample):
                self._warp.write(image.picture, image.draws, task.images[image.place])
        return task


class _WithKernel(Filler):
    def __init__(self, job: Job, split: Split, epochs: int | None, kernel: Kernel) -> None:
        super().__init__(job, split)
        self._kernel = kernel
        self._index: JpegIndex | None = None
        mode = job.config.loader.keys_as(FastKeys).jpeg_index
        # How far a window of seconds gets depends on the machine and the cell. So that it does not
        # hold a varying share of the faster epochs, all of it is done as the first.
        is_open_ended = epochs is None and not job.config.measure.fixed_work
        self._always_first = is_open_ended and mode != "prebuilt"
        if mode == "none" or job.dataset.layout.option.decoded or self._recipe.channels != 3:
            return
        # An endless loader keeps its index to itself, since it may only be the warm-up's.
        kept = job.kept if epochs is not None or mode == "prebuilt" else {}
        name = f"JPEG index of {split.name}"
        if name not in kept or kept[name].process != os.getpid():
            kept[name] = JpegIndex(job.scratch)
            if mode == "prebuilt":
                self._index_everything(kept[name])
        self._index = kept[name]

    def fill(self, task: Task) -> Task:
        jpegs = []
        for image in self._images(task):
            if image.picture.jpeg:
                jpegs.append(image)
            else:  # at once, so that a thread holds only one decoded image
                self._write_alone(image, task)
        index, wanted = self._index, [task.wanted[image.place] for image in jpegs]
        requests = [
            (image.picture, image.draws, image.place, index.find(which) if index else NO_INDEX)
            for image, which in zip(jpegs, wanted, strict=True)
        ]
        file = index.file if index else None
        results = self._kernel.write_jpegs(requests, task.images, file, self._always_first)
        if index:
            index.record(zip(wanted, results, strict=True), is_timed=True)
        for image, result in zip(jpegs, results, strict=True):
            if result.outcome == Outcome.REFUSED:
                self._write_alone(image, task)
        return task

    def _write_alone(self, image: _Image, task: Task) -> None:
        with self._reader.naming(image.sample):
            self._kernel.write(image.picture, image.draws, task.images[image.place])

    def _index_everything(self, index: JpegIndex) -> None:
        """An image is indexed down to its crop, so each gets a crop of its last pixel."""
        job, began = self._job, time.perf_counter()
        kernel = Kernel(Recipe(training=True, size=1, repeats=0), as_bytes=True)

        def add(wanted: Sequence[int | Sample]) -> None:
            for which in wanted:
                sample = self._sample(which)
                if picture := Picture.of_plain_jpeg(sample.content):
                    draws = Draws([], (picture.width - 1, picture.height - 1, 1, 1))
                    pixel = np.empty((1, 1, 1, 3), np.uint8)
                    (result,) = kernel.write_jpegs(
                        [(picture, draws, 0, NO_INDEX)], pixel, index.file
                    )
                    index.record([(which, result)], is_timed=False)

        with open_order(job, self._split) as order:
            epoch: Iterator[Sequence[int | Sample]] = order.batches(1)
            with closing(ahead(add, epoch, max(1, job.workers))) as added:
                for _ in added:
                    job.report.tick()
        if self._split.name == job.timed_split.name:
            job.report.metrics(jpeg_index_sec=time.perf_counter() - began)

    def finish(self) -> None:
        job, index = self._job, self._index
        if not (index and index.file.end):
            return
        if self._split.name == job.timed_split.name:
            job.report.metrics(**index.metrics())
        if index.failed_to_write:
            job.report.warn(
                "jpeg_index_not_written",
                f"fast-cpu could not write its JPEG index in {job.scratch}, so later epochs are no "
                "faster than the first. Make room there.",
            )
