"""The stages that read stored samples and do nothing with them."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from time import perf_counter

import numpy as np

from bench.core.errors import CannotRunError
from bench.data.work import spans
from bench.host import page_cache
from bench.measure.reporter import Reporter
from bench.scenarios.trial import Trial
from bench.workload.job import Job

# Files are made cold or warm so many at a time, between two timed stretches. Whatever is evicted
# is then read again, so later trials find the cache as it was.
_FILES_A_STRETCH = 512
# Reading has no queue to fill and nothing to warm up, so a shorter window will do.
_SHARE_OF_WINDOW = 0.5


def cold(trial: Trial) -> None:
    with trial.open_job() as job:
        trial.report_source_code()  # for a rerun, though none of it is called
        _time_reading(job, trial.reporter, is_cold=True)


def warm(trial: Trial) -> None:
    with trial.open_job() as job:
        trial.report_source_code()
        _time_reading(job, trial.reporter, is_cold=False)


def _time_reading(job: Job, reporter: Reporter, is_cold: bool) -> None:
    """With as many readers as the loader has, and in a random order as it would."""
    config, split, source = job.config, job.timed_split, job.source
    if not job.dataset.layout.is_read_as_it_goes:
        raise CannotRunError("Nothing is read during a run, since the dataset is held in memory.")
    if not job.dataset.layout.has_known_samples:
        raise CannotRunError(
            "The files are not read alone, since only the loader knows its samples."
        )
    if not is_cold and not source.cached:
        raise CannotRunError(f"data_source={config.data_source.name} keeps nothing in RAM.")
    readers = 1 if source.sequential else config.loader.option.readers or max(1, job.workers)
    readers = min(readers, len(split.files))
    wanted, totals, seconds, resident = config.measure.seconds * _SHARE_OF_WINDOW, [0, 0], 0.0, None
    if is_cold and source.cached:
        page_cache.flush(source.root)
    reporter.phase("window")
    for number, files in enumerate(_stretches(job, readers)):
        paths = [source.path(split.files[n]) for n in files] if source.cached else []
        for path in paths:
            if is_cold:
                page_cache.evict(path)
            else:
                page_cache.preload(path)
            reporter.tick()
        if not number:
            resident = page_cache.resident_fraction(paths)
        began = perf_counter()
        for counts in _read(job, files, readers, began + wanted - seconds):
            totals = [a + b for a, b in zip(totals, counts, strict=True)]
        if (seconds := seconds + perf_counter() - began) >= wanted:
            break
    reporter.phase("finish")
    samples, size = totals
    reporter.params({"loader.readers": readers})
    reporter.metrics(
        samples_per_sec=samples / seconds,
        samples=samples,
        window_sec=seconds,
        bytes_read=size,
    )
    if resident is not None:
        reporter.metrics(resident_fraction=resident)


def _stretches(job: Job, readers: int) -> Iterator[list[int]]:
    count, rng = len(job.timed_split.files), np.random.default_rng(job.seed)
    length = readers if job.dataset.layout.sharded else _FILES_A_STRETCH
    while True:
        if job.source.sequential:
            yield list(range(count))
        elif not job.source.cached and not job.dataset.layout.sharded:
            # Nothing has to be done in between, so no reader need wait for the slowest.
            yield np.resize(rng.permutation(count), max(count, 100_000)).tolist()
        else:
            order = rng.permutation(count)
            yield from (order[span.start : span.stop].tolist() for span in spans(count, length))


def _read(job: Job, files: list[int], readers: int, deadline: float) -> list[tuple[int, int]]:
    """Each reader's samples and bytes."""
    reader, left, lock = job.reader(job.timed_split), iter(files), threading.Lock()

    def taken() -> Iterator[int]:
        while True:
            with lock:
                if (number := next(left, None)) is None:
                    return
            yield number

    def work(share: int) -> tuple[int, int]:
        count = size = 0
        if job.dataset.layout.sharded:
            samples = reader.stream(files[share::readers])
        else:
            samples = (reader.sample(number) for number in taken())
        with closing(samples):
            for sample in samples:
                count += 1
                size += memoryview(sample.content).nbytes  # type: ignore[arg-type]
                job.report.tick()
                if perf_counter() >= deadline:
                    break
        return count, size

    with ThreadPoolExecutor(readers) as pool:
        return list(pool.map(work, range(min(readers, len(files)))))
