"""Users' loaders that read their data in different ways, or keep it in a cache of their own."""

import ctypes
import itertools
import mmap
import multiprocessing
import os
import tarfile
from pathlib import Path

import numpy as np


class Batches:
    """`samples()` gives each sample's bytes."""

    def __init__(self, context, samples):
        self.size, self.samples = context.batch_size, samples

    def __iter__(self):
        samples = iter(self.samples())
        while part := list(itertools.islice(samples, self.size)):
            yield np.array([[len(sample)] for sample in part], np.float32), np.zeros(len(part), int)


def files_of(context):
    return sorted(path for path in context.root.rglob("*") if path.is_file())


def peek(context):
    """As a loader does that reads a small index through Python."""
    files_of(context)[0].open("rb").close()


def in_python(context):
    return Batches(context, lambda: map(Path.read_bytes, files_of(context)))


def in_workers(context):
    def samples():
        with multiprocessing.get_context("fork").Pool(2) as pool:
            yield from pool.imap(Path.read_bytes, files_of(context))

    return Batches(context, samples)


def in_c(context):
    libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(1 << 20)

    def read(path):
        descriptor = libc.open(os.fsencode(path), os.O_RDONLY)
        count = libc.read(descriptor, buffer, len(buffer))
        libc.close(descriptor)
        return buffer[:count]

    peek(context)
    return Batches(context, lambda: map(read, files_of(context)))


def partly_in_c(context):
    """Every fourth file goes through Python, as a sample's mask might."""
    through_c, files = in_c(context).samples, files_of(context)

    def samples():
        for number, sample in enumerate(through_c()):
            yield sample if number % 4 else files[number].read_bytes()

    return Batches(context, samples)


def mapped(context):
    def map_of(path):
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)

    maps = list(map(map_of, files_of(context)))
    return Batches(context, lambda: (each[:] for each in maps))


def mapped_copy(context):
    """As Arrow does: a small file is read in each epoch, and the samples are mapped."""
    if not Path("copy.npy").exists():
        np.save("copy.npy", [list(path.read_bytes()[:64]) for path in files_of(context)])
    rows = np.load("copy.npy", mmap_mode="r")

    def samples():
        peek(context)
        return rows

    return Batches(context, samples)


def preloaded(context):
    samples = list(map(Path.read_bytes, files_of(context)))
    return Batches(context, lambda: samples)


def in_patches(context):
    def samples():
        for path in files_of(context):
            yield from itertools.repeat(path.read_bytes(), 40)

    return Batches(context, samples)


def from_tars(context):
    def samples():
        for shard in files_of(context):
            with tarfile.open(shard, "r|") as tar:
                yield from (tar.extractfile(m).read() for m in tar if m.name.endswith(".jpg"))

    return Batches(context, samples)


def caching(context):
    """Keeps the files' beginnings in the current folder, under the split's name alone."""
    cache = Path(f"cache-{context.split}.npy")
    if not cache.exists():
        np.save("partial.npy", [list(path.read_bytes()[:64]) for path in files_of(context)])
        Path("partial.npy").rename(cache)
    peek(context)
    return Batches(context, lambda: np.load(cache))
