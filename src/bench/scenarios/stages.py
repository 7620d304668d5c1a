"""The scenarios that time a training run: all of it, or cut down to one part."""

import dataclasses
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import SupportsFloat

from bench.core.errors import CannotRunError
from bench.data.index import DatasetIndex, Split
from bench.data.sources.local import in_ram
from bench.data.sources.source import Request, Source
from bench.measure.clock import Clock
from bench.scenarios.loop import next_batch
from bench.scenarios.profiling import save_profile
from bench.scenarios.training.run import TrainingRun
from bench.scenarios.trial import Trial
from bench.workload.batches import Batch, Batches, arrays_in
from bench.workload.job import Job, OpenLoader
from bench.workload.stepper import Stepper

_HANDOVERS, _LONGEST_PAUSE_SECONDS = 3, 3.0
_LAUNCH_TRIES, _LEAST_DELAY_SECONDS = 3, 0.02


def whole(trial: Trial) -> str | None:
    with trial.open_job() as job:
        return _run(trial, job, *trial.build(job))


def loader_alone(trial: Trial) -> str | None:
    with trial.open_job() as job:
        loader, stepper = trial.build(job)
        return _run(trial, job, _timing_handover(loader), stepper)


def preprocess(trial: Trial) -> str | None:
    """The loader alone, on data in RAM."""

    def in_memory(request: Request) -> AbstractContextManager[tuple[DatasetIndex, Source]]:
        is_mount = bool(request.config.impl.get("in_job"))
        may_cut = not (trial.config.loader.is_users or request.dataset.layout.option.index_file)
        return nullcontext(in_ram(request, max(1, trial.workers), is_mount, may_cut))

    with trial.open_job(in_memory) as job:
        job.config.data_source.cache = None
        loader, stepper = trial.build(job)
        if job.config.loader.is_opaque:
            loader = _skipping_on_missing_files(loader)
        return _run(trial, job, _timing_handover(loader), stepper)


def step(trial: Trial) -> str | None:
    with trial.open_job() as job:
        loader, stepper = trial.build(job)
        return _run(trial, job, _repeating_first_batch(loader, stepper, copies=False), stepper)


def transfer(trial: Trial) -> str | None:
    with trial.open_job() as job:
        loader, stepper = trial.build(job)
        if not stepper.copies_apart:
            raise CannotRunError("The copy can be timed alone only for a model in PyTorch.")
        return _run(
            trial, job, _repeating_first_batch(loader, stepper, copies=True), _Copier(stepper)
        )


def _run(trial: Trial, job: Job, loader: OpenLoader, stepper: Stepper) -> str | None:
    run = TrainingRun(job, loader, stepper, trial.reporter, trial.folder.checkpoints)
    trial.end_setup()
    run.run()
    trial.report_total()
    digest = job.peers.share(stepper.digest())
    if job.config.profile:
        trial.reporter.end_measuring()
        trial.reporter.phase("profile")
        save_profile(job, loader, stepper)
    return digest


def _skipping_on_missing_files(loader: OpenLoader) -> OpenLoader:
    """A user's loader may need files that were not brought into RAM with the images."""

    @contextmanager
    def skipping(job: Job, split: Split, epochs: int | None) -> Iterator[Batches]:
        try:
            with loader(job, split, epochs) as batches:
                yield batches
        except OSError as error:
            raise CannotRunError(
                f"The loader cannot run on a part of the dataset: {error}."
            ) from None

    return skipping


def _repeating_first_batch(loader: OpenLoader, stepper: Stepper, copies: bool) -> OpenLoader:
    """The loader's first batch, again and again, with the loader itself stopped.

    It stays on the host if the stage times its `copies`, and else is on the device.
    """

    @contextmanager
    def held(job: Job, split: Split, epochs: int | None) -> Iterator[Batches]:
        if epochs:
            raise CannotRunError(f"stage={job.config.stage} has no epochs. Use measure.seconds.")
        with loader(job, split, None) as batches:
            batch = next_batch(batches)
        job.loader_logs.clear()  # nothing that it did bears on this window
        if not copies:
            batch = stepper.placed(batch)
        elif _is_on_device(batch):
            raise CannotRunError("The loader delivers on the device, so there is no copy to time.")
        taken = itertools.count()
        yield (_fresh(batch) for _ in taken)
        # A loader for the warm-up alone gives one batch.
        if next(taken) > 1 and job.device.kind == "cuda":
            work = stepper.placed if copies else stepper.step
            job.report.metrics(**_time_launching(lambda: work(_fresh(batch)), stepper.clock))

    return held


def _is_on_device(batch: Batch) -> bool:
    if batch.is_unfinished:
        return False
    return bool(getattr(next(arrays_in(batch.content), None), "is_cuda", False))


def _fresh(batch: Batch) -> Batch:
    """Unfinished inputs would be copied only once."""
    if batch.is_unfinished:
        inputs, labels = batch.data
        return dataclasses.replace(batch, data=(dataclasses.replace(inputs), labels))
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


def _timing_handover(loader: OpenLoader) -> OpenLoader:
    """After the window, let the queue fill, and time the taking of a batch. No prefetching can
    hide that from the step, and for a loader without any it is all of its work."""

    @contextmanager
    def timing(job: Job, split: Split, epochs: int | None) -> Iterator[Batches]:
        taken = itertools.count()
        with loader(job, split, epochs) as batches:
            began = job.now()
            yield (batch for batch, _ in zip(batches, taken, strict=False))
            if epochs or (count := next(taken)) < 2:  # a loader for the warm-up alone
                return
            period, waits = (job.now() - began) / count, []
            queued = min(_HANDOVERS, job.config.loader.batches_ahead)
            # Workers that share the cores each take as many periods for a batch.
            pause = min(_LONGEST_PAUSE_SECONDS, 1.5 * period * max(queued, job.workers))
            time.sleep(pause)
            for _ in range(queued):
                asked = time.perf_counter()
                next_batch(batches)
                waits.append(time.perf_counter() - asked)
            job.report.metrics(handover_sec=statistics.median_low(waits))

    return timing
