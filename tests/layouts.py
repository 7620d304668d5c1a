"""Small datasets, laid out as people download them."""

import functools
import io
import tarfile

import numpy as np
from PIL import Image

from bench.data.reading import Reader
from bench.data.storage import Storage
from support import folder, prepared


@functools.cache
def picture(number=0, format="JPEG"):
    pixels = np.random.default_rng(number).integers(0, 255, (24, 24, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format)
    return file.getvalue()


def put(root, files):
    """`files` are names, of pictures unless their ending says otherwise, or names with contents."""
    if not isinstance(files, dict):
        files = {name: picture() if name.endswith(("g", "G")) else "x" for name in files}
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def pictures(folders, count=6):
    """So many in each of the folders, which are separated by spaces."""
    return [
        f"{place}/{n}.jpg".removeprefix("./") for place in folders.split() for n in range(count)
    ]


def tar(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in members:
            content = content.encode() if isinstance(content, str) else content
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return file.getvalue()


def read(root, *overrides):
    return prepared(*folder(root), *overrides)


def shape(index):
    """Such as `train:12 test:6?`, where ? marks a split without labels."""
    parts = []
    for name, split in index.splits.items():
        parts.append(f"{name}:{len(split)}{'' if index.has_labels(split) else '?'}")
    return " ".join(parts)


def samples(index, split="train"):
    return list(Reader(index, index.splits[split], Storage(index.root)).everything())


def class_names(index, split="train"):
    return [index.classes[sample.label] for sample in samples(index, split)]
