"""Samples into any format, in parallel and a few at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.core.errors import InputError
from bench.data.description import DESCRIPTION, description
from bench.data.formats import shards
from bench.data.formats.record import Sample
from bench.data.index import Layout
from bench.data.listing import ARRAYS
from bench.data.work import Say, Tally, ahead, spans
from bench.host.cores import whole_cores
from bench.vision.images import as_file, pixels_of

DEFAULT_SHARD_SIZE = 1000
_SAMPLES_A_TASK = 256


@dataclass(frozen=True)
class Samples:
    count: int
    # Called from several threads.
    get: Callable[[int], Sample]


@dataclass(frozen=True)
class Target:
    layout: Layout
    classes: list[str]
    # For formats that hold pixels.
    channels: int = 3
    shard_size: int = DEFAULT_SHARD_SIZE


def write_dataset(root: Path, splits: dict[str, Samples], target: Target, say: Say) -> None:
    total = sum(samples.count for samples in splits.values())
    tally = Tally(say, f"Writing {total} samples as {target.layout.format}", total)
    write = {"files": _files, "memory": _arrays}.get(target.layout.format, _shards)
    for name, samples in splits.items():
        (root / name).mkdir()
        for written in write(root / name, samples, target):
            tally.add(written)
    describe(root, target.classes)


def describe(root: Path, classes: list[str]) -> None:
    (root / DESCRIPTION).write_bytes(description(classes))


def write_file(folder: Path, classes: list[str], stem: str, sample: Sample) -> None:
    content, ending = as_file(sample.image)
    if classes:
        folder = folder / classes[sample.label]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{stem}.{ending}").write_bytes(content)


def _files(folder: Path, samples: Samples, target: Target) -> Iterator[int]:
    def write(span: range) -> int:
        for number in span:
            write_file(folder, target.classes, f"{number:08d}", samples.get(number))
        return len(span)

    return ahead(write, spans(samples.count, _SAMPLES_A_TASK), whole_cores())


def _shards(folder: Path, samples: Samples, target: Target) -> Iterator[int]:
    def write(span: range) -> int:
        name = f"{folder.name}-{span.start // target.shard_size:06d}{shards.suffix(target.layout)}"
        # A sample's number in the split is its key in a tar.
        numbered = (samples.get(number)._replace(record=number) for number in span)
        shards.write(folder / name, numbered, target.layout, target.channels, bool(target.classes))
        return len(span)

    return ahead(write, spans(samples.count, target.shard_size), whole_cores())


def _arrays(folder: Path, samples: Samples, target: Target) -> Iterator[int]:
    shape = pixels_of(samples.get(0).image, target.channels).shape
    labels = np.zeros(samples.count, np.int64)

    def decode(number: int) -> bytes:
        sample = samples.get(number)
        pixels, labels[number] = pixels_of(sample.image, target.channels), sample.label
        if pixels.shape != shape:
            raise InputError(
                f"dataset.format=memory needs images of one size, and {sample.file} is "
                f"{pixels.shape[1]}×{pixels.shape[0]} where the first is {shape[1]}×{shape[0]}. "
                "Use tfrecord-raw for decoded images of any size."
            )
        return pixels.tobytes()

    tasks = spans(samples.count, max(1, 2**21 // int(np.prod(shape))))
    with (folder / ARRAYS[0]).open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (samples.count, *shape)}
        np.lib.format.write_array_header_1_0(file, header)
        for images in ahead(lambda span: list(map(decode, span)), tasks, whole_cores()):
            file.writelines(images)
            yield len(images)
    np.save(folder / ARRAYS[1], labels)
