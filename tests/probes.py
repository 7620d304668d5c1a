"""Images from which a loader's work can be read back, and a way to run any loader on them."""

import itertools
from contextlib import closing
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import in_mxnet
from bench.core.code import load_function
from bench.core.formats import FORMATS
from bench.data.sharding import share_for_rank
from bench.vision.loaders import pytorch_gpu
from bench.vision.recipe import recipe_for
from support import folder, opened_job

COUNT, WIDTH, HEIGHT, SIZE = 50, 240, 180, 56
ON_CPU_TENSORS = "pytorch-gpu on CPU tensors"
CPU_LOADERS = ["pytorch-cpu", "dali-cpu", "tf-data", "fast-cpu"]
LOADERS = [
    *CPU_LOADERS,
    ON_CPU_TENSORS,
    pytest.param("pytorch-gpu", marks=pytest.mark.gpu),
    pytest.param("dali-gpu", marks=[pytest.mark.gpu, pytest.mark.needs("nvidia.dali")]),
]


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=100, subsampling=0, **options)


def probe(number):
    """Red is x, green is y, and blue is the sample's number."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    return Image.fromarray(np.dstack([x, y, np.full_like(x, 50 + 4 * number)]).astype(np.uint8))


def write_probes(root):
    for number in range(COUNT):
        save(probe(number), root / f"class {number % 5}" / f"{number}.jpg")
    return root


class Loaded(list):
    """Batches of N×C×H×W pixels from 0 to 255, with their labels."""

    job = None

    @property
    def images(self):
        return np.concatenate([images for images, _ in self])

    @property
    def labels(self):
        return [label for _, labels in self for label in labels]

    @property
    def sizes(self):
        return [len(labels) for _, labels in self]

    @property
    def numbers(self):
        return [round((np.median(image[2]) - 50) / 4) for image in self.images]


def _on_cpu_tensors(*arguments):
    return closing(pytorch_gpu.batches_on(torch.device("cpu"), *arguments))


def entry_of(name):
    """The option, and what runs in place of its own code."""
    return ("pytorch-gpu", _on_cpu_tensors) if name == ON_CPU_TENSORS else (name, None)


def _batches(name, job, epochs, count):
    entry = entry_of(name)[1] or load_function(job.config.loader.option.entry)
    loader = entry(job, job.timed_split, epochs)
    with loader as stream:
        # Kept uncopied until the end, which shows a loader that overwrites a batch in use.
        held = list(itertools.islice(stream, count))
        return [[np.asarray(x.cpu() if torch.is_tensor(x) else x).copy() for x in b] for b in held]


def load(name, root, *overrides, epochs=1, batches=None, workers=2, rank=None):
    """Given a `rank`, it loads that one's share of three."""
    option = entry_of(name)[0]
    settings = [*folder(root), f"loader={option}", "batch_size=16", f"image_size={SIZE}"]
    with opened_job(*settings, *overrides, workers=workers) as job:
        if rank is not None:
            job.dataset.splits["train"] = share_for_rank(
                job.timed_split, job.dataset.layout, rank, 3
            )
        if name == "gluon":
            arrays = in_mxnet.call(job, in_mxnet.loaded, epochs, batches)
            pairs = list(zip(arrays[::2], arrays[1::2], strict=True))
        else:
            pairs = _batches(name, job, epochs, batches)
    recipe, loaded = recipe_for(job, job.timed_split), Loaded()
    mean, std = (np.reshape(values, (-1, 1, 1)) for values in (recipe.byte_mean, recipe.byte_std))
    for inputs, labels in pairs:
        inputs = inputs if job.channels_first else inputs.transpose(0, 3, 1, 2)
        assert inputs.dtype == np.float32
        assert inputs.shape[1:] == (recipe.channels, recipe.size, recipe.size)
        loaded.append((inputs * std + mean, labels))
    loaded.job = job
    return loaded


def assert_whole_epochs(loaded, epochs, in_order=True):
    """Each sample once an epoch, with its label, in a new order."""
    numbers = loaded.numbers
    sizes = [16, 16, 16, 2] * epochs
    assert loaded.sizes == sizes if in_order else sorted(loaded.sizes) == sorted(sizes)
    assert loaded.labels == [number % 5 for number in numbers]
    orders = [tuple(numbers[start : start + COUNT]) for start in range(0, len(numbers), COUNT)]
    assert [sorted(order) for order in orders] == [list(range(COUNT))] * epochs
    assert len(set(orders)) == epochs


def add_example_format(monkeypatch):
    """`dataset.format=framed` in this process, as if examples/plugin were installed."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples/plugin")
    point = EntryPoint("framed", "bench_example:FRAMED", FORMATS.group)
    monkeypatch.setitem(FORMATS.entry_points, "framed", point)
