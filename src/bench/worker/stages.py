"""A trial's loader and stepper, cut down to the one part that its stage measures."""

import itertools
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import SupportsFloat

from bench.contract.errors import CannotRunError
from bench.data.index import Split
from bench.worker.timing.loop import next_batch
from bench.workloads.batches import Batch, Batches, arrays_in, content_of
from bench.workloads.job import Job, LoaderEntry
from bench.workloads.stepper import Stepper

_HANDOVERS, _LONGEST_PAUSE_SECONDS = 3, 3.0


def isolated(job: Job, loader: LoaderEntry, stepper: Stepper) -> tuple[LoaderEntry, Stepper]:
    stage = job.config.stage
    if stage == "preprocess" and job.config.loader.factory:
        loader = _excused(loader)
    if stage in ("loader", "preprocess"):
        return _timing_handover(loader), stepper
    if stage == "step":
        return _holding(loader, stepper), stepper
    if stage == "transfer":
        if not stepper.copies_apart:
            raise CannotRunError("The copy can be timed alone only for a model in PyTorch.")
        return _holding(loader, None), _Copier(stepper)
    return loader, stepper


def _excused(loader: LoaderEntry) -> LoaderEntry:
    """A user's loader may need files that were not brought into RAM with the images."""

    @contextmanager
    def excused(job: Job, split: Split, epochs: int | None) -> Iterator[Batches]:
        try:
            with loader(job, split, epochs) as batches:
                yield batches
        except OSError as error:
            raise CannotRunError(
                f"The loader cannot run on a part of the dataset: {error}."
            ) from None

    return excused


def _holding(loader: LoaderEntry, placer: Stepper | None) -> LoaderEntry:
    """The loader's first batch, again and again, with the loader itself stopped."""

    @contextmanager
    def held(job: Job, split: Split, epochs: int | None) -> Iterator[Batches]:
        if epochs:
            raise CannotRunError(f"stage={job.config.stage} has no epochs. Use measure.seconds.")
        with loader(job, split, None) as batches:
            batch = next_batch(batches)
        arrays = arrays_in(content_of(batch))
        if placer is None and all(getattr(array, "is_cuda", False) for array in list(arrays)[:1]):
            raise CannotRunError("The loader delivers on the device, so there is no copy to time.")
        yield itertools.repeat(placer.placed(batch) if placer else batch)

    return held


class _Copier(Stepper):
    def __init__(self, stepper: Stepper) -> None:
        self.clock, self._place = stepper.clock, stepper.placed

    def step(self, batch: Batch) -> SupportsFloat | None:
        self._place(batch)
        # Else the host would queue copies far faster than they are made.
        self.clock.synchronize()
        return None


def _timing_handover(loader: LoaderEntry) -> LoaderEntry:
    """After the window, let the queue fill, and time the taking of a batch. No prefetching can
    hide that from the step, and for a loader without any it is all of its work."""

    @contextmanager
    def timing(job: Job, split: Split, epochs: int | None) -> Iterator[Batches]:
        taken = itertools.count()
        with loader(job, split, epochs) as batches:
            began = time.perf_counter()
            yield (batch for batch, _ in zip(batches, taken, strict=False))
            if epochs or (count := next(taken)) < 2:  # a loader for the warm-up alone
                return
            period, waits = (time.perf_counter() - began) / count, []
            queued = min(_HANDOVERS, job.config.loader.prefetch)
            # Workers that share the cores each take as many periods for a batch.
            pause = min(_LONGEST_PAUSE_SECONDS, 1.5 * period * max(queued, job.workers))
            time.sleep(pause)
            for _ in range(queued):
                asked = time.perf_counter()
                next_batch(batches)
                waits.append(time.perf_counter() - asked)
            job.report.metrics(handover_sec=statistics.median_low(waits))

    return timing
