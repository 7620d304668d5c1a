"""Calls into the kernel, through ctypes, which lets go of the interpreter's lock for them."""

import ctypes
import enum
import functools
import itertools
import threading
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_double, c_float, c_int, c_int32, c_int64, c_void_p
from typing import Any

import numpy as np

from bench.vision.loaders.fast.decoding import Picture
from bench.vision.loaders.fast.geometry import Draws, Placement
from bench.vision.loaders.fast.kernel.build import FOLDER, library_name
from bench.vision.recipe import Recipe

NO_INDEX = -1


class KernelMissingError(Exception):
    """Its message says why, and what to do."""


# kernel.h defines these four, and explains their fields.
class Outcome(enum.IntEnum):
    REFUSED, DECODED, INDEXED, FROM_INDEX, NO_MEMORY = range(5)


class IndexFile(ctypes.Structure):
    _fields_ = (("descriptor", c_int32), ("end", c_int64))


class _Recipe(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in ("size", "channels", "repeats")),
        *((name, c_int32) for name in ("training", "has_border", "as_bytes")),
        ("scale", c_float * 3),
        ("offset", c_float * 3),
    )


class _Sample(ctypes.Structure):
    _fields_ = (
        ("data", c_char_p),
        ("size", c_int64),
        *((name, c_int32) for name in ("width", "height", "channels", "columns", "rows", "times")),
        ("crop", c_double * 4),
        ("blocks", POINTER(c_double)),
        ("output", c_void_p),
        ("index_at", c_int64),
        ("as_if_new", c_int32),
        ("outcome", c_int32),
        ("seconds", c_double),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    remedy = f"With a C compiler installed, run: python -m {__package__}.build"
    if not (file := FOLDER / library_name()).exists():
        raise KernelMissingError(f"it has not been built for this system. {remedy}")
    try:
        library = ctypes.CDLL(str(file))
    except OSError as error:
        raise KernelMissingError(f"it cannot be loaded ({error}). {remedy}") from None
    if not library.suits_this_processor():
        raise KernelMissingError("this processor lacks AVX2")
    library.new_workspace.restype = c_void_p
    library.free_workspace.argtypes = [c_void_p]
    library.load_samples.argtypes = [c_void_p, c_void_p, c_void_p, c_void_p, c_int]
    return library


class _Workspace:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library, self.address = library, library.new_workspace()
        if not self.address:
            raise MemoryError

    def __del__(self) -> None:
        if self.address:
            self._library.free_workspace(self.address)


class Kernel:
    """Any thread may call it. Each output is size × size × channels, of bytes or float32."""

    def __init__(self, recipe: Recipe, as_bytes: bool) -> None:
        """Raises KernelMissingError."""
        self._library, self._recipe = _library(), recipe
        self._per_thread = threading.local()
        self._blocks = c_double * (3 * recipe.repeats)
        has_border = bool(recipe.repeats or recipe.padding)
        self._settings = _Recipe(
            recipe.size,
            recipe.channels,
            recipe.repeats,
            recipe.training,
            has_border,
            as_bytes,
            tuple(1 / std for std in recipe.byte_std),
            tuple(-mean / std for mean, std in zip(recipe.mean, recipe.std, strict=True)),
        )

    def write_jpegs(
        self,
        jpegs: Sequence[tuple[Picture, Draws, int, int]],
        batch: np.ndarray,
        index: IndexFile | None,
        as_if_new: bool = False,
    ) -> Sequence[Any]:
        """In one call. Each comes with its place in the batch, and with where its index is.

        With `as_if_new`, an index is made again instead of being used. Each result has an
        `outcome`, its `seconds`, and `index_at`.
        """
        samples = (_Sample * len(jpegs))()
        start, stride = batch.ctypes.data, batch.strides[0]
        for sample, (picture, draws, place, index_at) in zip(samples, jpegs, strict=True):
            self._describe(sample, picture, draws, start + place * stride)
            content = picture.jpeg or b""
            sample.data, sample.size, sample.index_at = content, len(content), index_at
            sample.as_if_new = as_if_new
        self._call(samples, index)
        return list(samples)

    def write(self, picture: Picture, draws: Draws, output: np.ndarray) -> None:
        """An image that the libraries decode."""
        pixels, times = Placement(picture, draws, self._recipe).decode()
        pixels = np.ascontiguousarray(pixels, np.uint8)
        samples = (_Sample * 1)()
        (sample,) = samples
        self._describe(sample, picture, draws, output.ctypes.data)
        sample.data, sample.times = pixels.ctypes.data, times
        sample.rows, sample.columns, sample.channels = pixels.shape
        self._call(samples, None)

    def _describe(self, sample: _Sample, picture: Picture, draws: Draws, output: int) -> None:
        sample.width, sample.height = picture.width, picture.height
        sample.crop, sample.output = draws.crop, output
        if draws.blocks:
            sample.blocks = self._blocks(*itertools.chain.from_iterable(draws.blocks))

    def _call(self, samples: "ctypes.Array[_Sample]", index: IndexFile | None) -> None:
        if not hasattr(self._per_thread, "workspace"):
            self._per_thread.workspace = _Workspace(self._library)
        self._library.load_samples(
            self._per_thread.workspace.address,
            ctypes.byref(self._settings),
            ctypes.byref(index) if index is not None else None,
            samples,
            len(samples),
        )
        if any(sample.outcome == Outcome.NO_MEMORY for sample in samples):
            raise MemoryError
