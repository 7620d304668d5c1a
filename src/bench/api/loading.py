"""`loader=fast-cpu`, for a training script of the user's own."""

import ctypes
import dataclasses
import os
import secrets
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from bench.api.arguments import text, whole_number
from bench.core.code import is_installed
from bench.core.config import TrialConfig
from bench.core.errors import InputError, WorkloadError, choices_hint
from bench.data.prepare import Preparer
from bench.data.sharding import share_for_rank
from bench.data.sources.source import Source
from bench.host.cores import cores_each
from bench.workload.job import Device, Job, Peers


class FastLoader:
    """Batches of (images, labels) from image folders, TFRecords or tars. A pass is one epoch.

    The split `train` is shuffled and augmented, and the others get the evaluation recipe. Images
    are float32: N×C×H×W tensors on `device`, or with `device=None` N×H×W×C NumPy arrays.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        split: str = "train",
        *,
        batch_size: int = 32,
        image_size: int = 224,
        aug_load: int = 0,
        workers: int | None = None,
        prefetch: int = 2,
        seed: int | None = None,
        device: object = "cpu",
        rank: int = 0,
        world_size: int = 1,
        jpeg_index: bool = True,
    ) -> None:
        if not (is_installed("cv2") and is_installed("simplejpeg")):
            raise InputError("FastLoader needs: pip install opencv-python-headless simplejpeg")
        path, split = text("path", path), text("split", split, "a split's name")
        batch_size = whole_number("batch_size", batch_size, 1)
        image_size = whole_number("image_size", image_size, 1)
        prefetch = whole_number("prefetch", prefetch, 1)
        aug_load = whole_number("aug_load", aug_load, 0)
        rank, world_size = whole_number("rank", rank, 0), whole_number("world_size", world_size, 1)
        threads = cores_each(world_size) if workers is None else whole_number("workers", workers, 0)
        # Sharding does not use the seed, so the ranks' seeds may differ.
        drawn = secrets.randbits(31) if seed is None else whole_number("seed", seed, 0)
        if rank >= world_size:
            raise InputError(f"rank={rank} is not one of world_size={world_size}. Count from 0.")
        config = TrialConfig(batch_size=batch_size, image_size=image_size, aug_load=aug_load)
        config.loader.prefetch = prefetch
        config.loader.own_keys = {"jpeg_index": "build" if jpeg_index else "none"}
        config.framework.impl["axes"] = "NHWC" if device is None else "NCHW"
        config.dataset.path = str(Path(path).expanduser().absolute())
        index = Preparer(lambda line: print(line, file=sys.stderr)).prepare(config.dataset)
        if split not in index.splits:
            raise InputError(f"{path} has no split {split!r}. {choices_hint(split, index.splits)}")
        if damaged := [damage for damage in index.damaged if damage.split == split]:
            raise InputError(f"{damaged[0].describe(index.root)} Mend or remove it.")
        self.classes: list[str] = list(index.classes or ())
        self._split = index.splits[split]
        if world_size > 1:
            self._split = share_for_rank(self._split, index.layout, rank, world_size)
        self._device = None if device is None else _usable(device)
        source, scratch = Source(index.root), Path(tempfile.gettempdir())
        job = Job(config, index, Device("cpu"), threads, drawn, source, scratch, _Warnings())
        self._job = dataclasses.replace(job, peers=_Rank(rank))

    def __len__(self) -> int:
        """The batches of an epoch, the last of which may be short."""
        return -(-len(self._split) // self._job.config.batch_size)

    def set_epoch(self, epoch: int) -> None:
        """The next pass is that epoch. Without this, passes count from 0."""
        self._job = dataclasses.replace(self._job, epoch=whole_number("epoch", epoch))

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        job = self._job
        self.set_epoch(job.epoch + 1)
        return self._epoch(job)

    def _epoch(self, job: Job) -> Iterator[tuple[Any, Any]]:
        from bench.vision.loaders.fast.loader import as_tensors, stream

        if not len(self._split):
            return
        # On the CPU, the threads normalise faster than PyTorch would.
        on_cpu = self._device == "cpu"
        batches, owner = stream(job, self._split, 1, None if on_cpu else self._device), os.getpid()
        try:
            for batch in batches:
                yield as_tensors(batch) if on_cpu else batch
                if os.getpid() != owner:
                    raise InputError(
                        "This pass over a FastLoader began before a fork, which copies none of its "
                        "threads. Start a new pass in this process, as with `for batch in loader`."
                    )
        except WorkloadError as error:
            raise InputError(str(error).replace(", or add dataset.damaged=skip", "")) from None
        finally:
            if os.getpid() == owner:
                batches.close()
            else:
                # It must never be closed here: that takes locks which the lost threads may hold.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(batches))


def _usable(device: object) -> str:
    try:
        from bench.frameworks.pytorch.gpu import usable_name

        return usable_name(device)
    except (ImportError, RuntimeError, TypeError, ValueError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"device={device!r} cannot be used ({cause}). None gives NumPy arrays."
        ) from None


class _Warnings:
    """In place of a trial's journal."""

    def warn(self, code: str, message: str) -> None:
        warnings.warn(message, RuntimeWarning, stacklevel=2)

    def fail(self, reason: str) -> NoReturn:
        raise InputError(reason)

    def metrics(self, **values: float) -> None:
        pass

    def params(self, values: dict[str, Any]) -> None:
        pass

    def tick(self) -> None:
        pass


class _Rank(Peers):
    def __init__(self, rank: int) -> None:
        self.rank = rank
