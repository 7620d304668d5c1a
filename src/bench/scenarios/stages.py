"""A trial's loader and stepper, cut down to the one part that its stage measures."""

import dataclasses
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import SupportsFloat

from bench.core.errors import CannotRunError
from bench.data.index import Split
from bench.measure.clock import Clock
from bench.measure.meter import next_batch
from bench.workload.batches import Batch, Batches, Unfinished, arrays_in, content_of
from bench.workload.job import Job, LoaderEntry
from bench.workload.stepper import Stepper

_HANDOVERS, _LONGEST_PAUSE_SECONDS = 3, 3.0
_LAUNCH_TRIES, _LEAST_DELAY_SECONDS = 3, 0.02


def isolated(job: Job, loader: LoaderEntry, stepper: Stepper) -> tuple[LoaderEntry, Stepper]:
    stage = job.config.stage
    if stage == "preprocess" and job.config.loader.factory:
        loader = _excused(loader)
    if stage in ("loader", "preprocess"):
        return _timing_handover(loader), stepper
    if stage == "step":
        return _holding(loader, stepper, copies=False), stepper
    if stage == "transfer":
        if not stepper.copies_apart:
            raise CannotRunError("The copy can be timed alone only for a model in PyTorch.")
        return _holding(loader, stepper, copies=True), _Copier(stepper)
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


def _holding(loader: LoaderEntry, stepper: Stepper, copies: bool) -> LoaderEntry:
    """The loader's first batch, again and again, with the loader itself stopped.

    It stays on the host if the stage times its `copies`, and else is on the device.
    """

    @contextmanager
    def held(job: Job, split: Split, epochs: int | None) -> Iterator[Batches]:
        if epochs:
            raise CannotRunError(f"stage={job.config.stage} has no epochs. Use measure.seconds.")
        with loader(job, split, None) as batches:
            batch = next_batch(batches)
        if not copies:
            batch = stepper.placed(batch)
        elif _is_on_device(batch):
            raise CannotRunError("The loader delivers on the device, so there is no copy to time.")
        taken = itertools.count()
        yield (_unused(batch) for _ in taken)
        # A loader for the warm-up alone gives one batch.
        if next(taken) > 1 and job.device.kind == "cuda":
            work = stepper.placed if copies else stepper.step
            job.report.metrics(**_time_launching(lambda: work(_unused(batch)), stepper.clock))

    return held


def _is_on_device(batch: Batch) -> bool:
    if isinstance(batch[0], Unfinished):
        return False
    return bool(getattr(next(arrays_in(content_of(batch)), None), "is_cuda", False))


def _unused(batch: Batch) -> Batch:
    """Unfinished inputs would be copied only once."""
    if isinstance(batch[0], Unfinished):
        return dataclasses.replace(batch[0]), batch[1]
    return batch


def _time_launching(work: Callable[[], object], clock: Clock) -> dict[str, float]:
    """The host's and the GPU's time for the work, each without waiting for the other.

    In a window they cannot be told apart: the faster of the two waits for the slower. Here the host
    starts with an empty queue. Then the GPU is held back until all the work is queued, which fails
    if the work synchronises, or has more kernels than the queue can hold.
    """
    launches, processor, kernels = [], [], []
    for _ in range(_LAUNCH_TRIES):
        clock.synchronize()
        began, used = time.perf_counter(), time.process_time()
        work()
        launches.append(time.perf_counter() - began)
        processor.append(time.process_time() - used)
    launch_sec = statistics.median(launches)
    for _ in range(_LAUNCH_TRIES):
        clock.synchronize()
        if not clock.delay(2 * launch_sec + _LEAST_DELAY_SECONDS):
            break
        start = clock.mark()
        work()
        end = clock.mark()
        was_all_queued = not clock.ready(start)
        clock.synchronize()
        if was_all_queued:
            kernels.append(clock.seconds(start, end))
    values = {"launch_ms": 1000 * launch_sec, "launch_cpu_ms": 1000 * statistics.median(processor)}
    if kernels:
        values["kernel_ms"] = 1000 * statistics.median(kernels)
    return values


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
