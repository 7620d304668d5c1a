"""Evicting, preloading and inspecting single files in Linux's page cache, without root."""

import ctypes
import functools
import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from bench.host.system import is_linux


def flush(folder: str) -> None:
    """Pages that have not been written yet cannot be evicted."""
    with _opened(folder) as descriptor:
        _libc().syncfs(descriptor)


def evict(path: str) -> None:
    with _opened(path) as descriptor:
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def preload(path: str) -> None:
    with _opened(path) as descriptor:
        while os.read(descriptor, 1 << 20):
            pass


def resident_fraction(paths: Iterable[str]) -> float | None:
    """The share of these files' pages that is in RAM, or None if the kernel will not say."""
    if not is_linux():
        return None
    resident = total = 0
    for path in paths:
        # Of other people's read-only files, mincore claims that every page is there.
        if os.stat(path).st_uid != os.geteuid() and not os.access(path, os.W_OK):  # noqa: PTH116
            return None
        pages = _pages(path)
        if pages is None:
            return None
        resident, total = resident + int(np.count_nonzero(pages & 1)), total + len(pages)
    return resident / total if total else None


def _pages(path: str) -> "np.ndarray | None":
    with _opened(path) as descriptor:
        size = os.fstat(descriptor).st_size
        pages = np.zeros(-(-size // mmap.PAGESIZE), np.uint8)
        if not size:
            return pages
        try:
            mapping = mmap.mmap(descriptor, size, prot=mmap.PROT_READ)
        except OSError:
            return None
    with mapping:
        address = np.frombuffer(mapping, np.uint8).ctypes.data
        failed = _libc().mincore(
            ctypes.c_void_p(address), ctypes.c_size_t(size), ctypes.c_void_p(pages.ctypes.data)
        )
    return None if failed else pages


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@contextmanager
def _opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
