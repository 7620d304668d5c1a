"""`dataset.format=memory`: a split is one array of images and one of labels."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from bench.core.errors import InputError
from bench.data.formats.codec import Codec, Findings, Samples, Target
from bench.data.index import Integers, Split
from bench.data.labels import MOST_CLASSES
from bench.data.storage import Storage
from bench.data.work import ahead, spans
from bench.host.cores import whole_cores
from bench.vision.images import Pixels, pixels_of

ARRAYS = ("images.npy", "labels.npy")


class Arrays(Codec):
    def load_split(
        self, storage: Storage, split: Split, mapped: bool = False
    ) -> tuple[Pixels, Integers]:
        images, labels = self._arrays(storage, split, mapped)
        if not split.labelled:
            labels = np.zeros(len(labels), np.int64)
        return (images, labels) if split.rows is None else (images[split.rows], labels[split.rows])

    def _arrays(self, storage: Storage, split: Split, mapped: bool) -> tuple[Pixels, Integers]:
        names = list(split.files)
        try:
            if [name.rpartition("/")[2] for name in names] != list(ARRAYS):
                raise ValueError(f"a split is one {ARRAYS[0]} and one {ARRAYS[1]}")
            if storage.is_folder:
                mode: Literal["r"] | None = "r" if mapped else None
                images, labels = (np.load(storage.path(name), mode) for name in names)
            else:
                images, labels = (np.load(io.BytesIO(storage.read(name))) for name in names)
            has_shape = images.ndim == 4 and images.shape[3] <= 4 and images.size
            if images.dtype != np.uint8 or not has_shape:
                raise ValueError(
                    "the images are not bytes shaped samples × height × width × channels"
                )
            if labels.dtype.kind not in "iu" or labels.shape != images.shape[:1]:
                raise ValueError("the labels are not one whole number a sample")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot use {storage.path(names[0])}: {error}.") from None
        return images, labels

    def scan_split(self, storage: Storage, split: Split, thorough: bool) -> Iterator[Findings]:
        images, labels = self._arrays(storage, split, mapped=True)
        found = Findings(size=split.bytes)
        found.kinds[self.layout.content.kind_of_array(images[0], {})] = len(images)
        if split.labelled and (labels != -1).any():
            if labels.min() < 0 or labels.max() >= MOST_CLASSES:
                raise InputError(
                    f"{storage.path(split.files[1])} has labels outside 0 to {MOST_CLASSES}. To "
                    "read it without labels, add dataset.labels=false."
                )
            found.labels.add(int(labels.max()))
        yield found

    def write_split(self, folder: Path, samples: Samples, target: Target) -> Iterator[int]:
        shape = pixels_of(samples.get(0).content, target.channels).shape
        labels = np.zeros(samples.count, np.int64)

        def decode(number: int) -> bytes:
            sample = samples.get(number)
            pixels = pixels_of(sample.content, target.channels)
            labels[number] = sample.label if samples.labelled or not target.classes else -1
            if pixels.shape != shape:
                raise InputError(
                    f"dataset.format=memory needs images of one size, and {sample.file} is "
                    f"{pixels.shape[1]}×{pixels.shape[0]} where the first is "
                    f"{shape[1]}×{shape[0]}. Use tfrecord-raw for decoded images of any size."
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
