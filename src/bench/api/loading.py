"""`loader=fast-cpu`, for a training script of the user's own."""

import dataclasses
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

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
    ) -> None:
        if not (is_installed("cv2") and is_installed("simplejpeg")):
            raise InputError("FastLoader needs: pip install opencv-python-headless simplejpeg")
        _check_at_least(1, batch_size=batch_size, image_size=image_size, prefetch=prefetch)
        _check_at_least(1, world_size=world_size)
        _check_at_least(0, aug_load=aug_load, workers=workers or 0, seed=seed or 0, rank=rank)
        if rank >= world_size:
            raise InputError(f"rank={rank} is not one of world_size={world_size}. Count from 0.")
        config = TrialConfig(batch_size=batch_size, image_size=image_size, aug_load=aug_load)
        config.loader.prefetch = prefetch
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
        # Sharding does not use the seed, so the ranks' seeds may differ.
        drawn = secrets.randbits(31) if seed is None else seed
        threads = cores_each(world_size) if workers is None else workers
        no_report: Any = None  # this loader has nothing to report
        source = Source(index.root)
        job = Job(config, index, Device("cpu"), threads, drawn, source, Path(), no_report)
        self._job = dataclasses.replace(job, peers=_Rank(rank))

    def __len__(self) -> int:
        """The batches of an epoch, the last of which may be short."""
        return -(-len(self._split) // self._job.config.batch_size)

    def set_epoch(self, epoch: int) -> None:
        """The next pass is that epoch. Without this, passes count from 0."""
        self._job = dataclasses.replace(self._job, epoch=epoch)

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
        try:
            with closing(stream(job, self._split, 1, None if on_cpu else self._device)) as batches:
                yield from map(as_tensors, batches) if on_cpu else batches
        except WorkloadError as error:
            raise InputError(str(error).replace(", or add dataset.damaged=skip", "")) from None


def _check_at_least(least: int, **arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, int) or value < least:
            raise InputError(f"{name}={value!r} is not possible. Give {least} or more.")


def _usable(device: object) -> str:
    try:
        from bench.frameworks.pytorch.gpu import usable_name

        return usable_name(device)
    except (ImportError, RuntimeError, TypeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"device={device!r} cannot be used ({cause}). None gives NumPy arrays."
        ) from None


class _Rank(Peers):
    def __init__(self, rank: int) -> None:
        self.rank = rank
