"""Runs a loader, and splits its time into reading, decoding, each transform and collating.

The calls that are known to be one of these are timed. The time outside all of them is split by
samples of the stack.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple

from .call_timing import FIRST_CALLS, OTHER, Part, Profile
from .stack_samples import Place

_WARMUP_SHARE = 0.15
_LEAST_BATCH = 4
# A smaller rest is not split by line, and nor is a smaller line of it listed.
_LARGE_REST, _LEAST_SHARE = 0.1, 0.01


def split_time(
    loader: Any,
    seconds: float,
    count: Callable[[Any], int] | None = None,
    on_batch: Callable[[], None] | None = None,
) -> dict[str, Any]:
    """The fields of a TimeSplit for a PyTorch DataLoader, whose work is done in this thread.

    `count` gives a batch's samples, and is used if the loader has no batch size. `on_batch`
    is called after each batch, as a sign of progress.
    """
    return _split_data_loader(loader, seconds, count or _first_length, on_batch).fields


def split_loop(sampled: dict[Place, float], samples: int) -> dict[str, Any]:
    """The fields of a TimeSplit for a whole training loop, from samples of its stack."""
    return {**_fields({}, sampled, samples), "method": "loop"}


class Split(NamedTuple):
    fields: dict[str, Any]
    samples: int
    seconds: float


def _split_data_loader(
    loader: Any, seconds: float, count: Callable[[Any], int], on_batch: Callable[[], None] | None
) -> Split:
    own = threading.get_ident()
    with Profile(lambda thread: thread == own, counts_waits=True) as profile, _as_worker(loader):
        profile.patch_pipelines_of(loader.dataset)
        window = _run(profile, _fetched(loader, seconds, count), seconds, on_batch)
    rest = max(0.0, window.seconds - sum(window.timed.values()))
    sampled = sum(window.sampled.values())
    places = {place: rest * time / sampled for place, time in window.sampled.items()}
    timed = window.timed if places else {**window.timed, OTHER: rest}
    return Split(_fields(timed, places, window.samples), window.samples, window.seconds)


def split_any_loader(
    build: Callable[[], Any],
    seconds: float,
    count: Callable[[Any, Any], int],
    folder: str,
    on_batch: Callable[[], None] | None = None,
) -> Split:
    """Build a loader and run it as it is, watching the threads and workers that it starts.

    A plain DataLoader is run in this thread instead. `count` is given the loader and a batch.
    Forked workers write their totals to `folder`, which must be empty.
    """
    others = set(sys._current_frames()) - {threading.get_ident()}
    with Profile(lambda thread: thread not in others, counts_waits=False, folder=folder) as profile:
        loader = build()
        window = None
        if not _is_plain_data_loader(loader):
            profile.patch_pipelines_of(loader)
            window = _run(profile, _iterated(loader, count), seconds, on_batch)
    if window is None:
        return _split_data_loader(loader, seconds, functools.partial(count, loader), on_batch)
    sampled = window.sampled
    unseen = window.seconds - sum(window.timed.values()) - sum(sampled.values())
    if unseen > window.seconds / 2:  # as with workers that were spawned, and not forked
        sampled = {**sampled, Place("waiting for workers", None, None): unseen}
    return Split(_fields(window.timed, sampled, window.samples), window.samples, window.seconds)


def _is_plain_data_loader(loader: Any) -> bool:
    data = sys.modules.get("torch.utils.data")
    if data is None or not isinstance(loader, data.DataLoader):
        return False
    return type(loader).__iter__ is data.DataLoader.__iter__


@contextmanager
def _as_worker(loader: Any) -> Iterator[None]:
    """Make this process look like the loader's first worker, if it has any."""
    if not loader.num_workers:
        yield
        return
    torch, worker = sys.modules["torch"], sys.modules["torch.utils.data._utils.worker"]
    threads, before = torch.get_num_threads(), worker._worker_info
    torch.set_num_threads(1)
    vars(worker)["_worker_info"] = worker.WorkerInfo(
        id=0, num_workers=loader.num_workers, seed=torch.initial_seed(), dataset=loader.dataset
    )
    try:
        if loader.worker_init_fn is not None:
            loader.worker_init_fn(0)
        yield
    finally:
        vars(worker)["_worker_info"] = before
        torch.set_num_threads(threads)


def _fetched(loader: Any, seconds: float, count: Callable[[Any], int]) -> Iterator[int]:
    """Make batches as a worker does, epoch after epoch, and give the samples of each."""
    data = sys.modules["torch.utils.data"]
    fetch = sys.modules["torch.utils.data._utils.fetch"]
    is_iterable = isinstance(loader.dataset, data.IterableDataset)
    fetcher_class = fetch._IterableDatasetFetcher if is_iterable else fetch._MapDatasetFetcher
    is_batched = loader.batch_sampler is not None
    # One batch could take longer than all the time there is. It is cut short where the collate
    # function must be ready for a short one anyway.
    is_default = loader.collate_fn is data.dataloader.default_collate
    may_cut = loader.batch_size is not None and (is_default or not loader.drop_last)
    most = _LEAST_BATCH
    while True:
        fetcher = fetcher_class(loader.dataset, is_batched, loader.collate_fn, loader.drop_last)
        fetcher.collate_fn = collate = _CountingCollate(fetcher.collate_fn)
        is_empty = True
        for indices in loader.batch_sampler if is_batched else loader.sampler:
            began = perf_counter()
            try:
                batch = fetcher.fetch(indices[:most] if may_cut else indices)
            except StopIteration:
                break
            if not is_batched:
                samples = count(batch)
            else:
                samples = collate.samples if is_iterable else len(indices)
            if may_cut:
                samples = min(samples, most)
                fitting = samples * seconds / 2 / (perf_counter() - began)
                most = max(_LEAST_BATCH, int(fitting) // 2 * 2)  # MixUp may need an even number
            is_empty = False
            yield samples
        if is_empty:
            return


class _CountingCollate:
    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self._collate, self.samples = collate, 0

    def __call__(self, samples: Any) -> Any:
        if isinstance(samples, list):
            self.samples = len(samples)
        return self._collate(samples)


def _first_length(batch: Any) -> int:
    """Along the first axis of the batch's first array."""
    while isinstance(batch, (Mapping, list, tuple)) and batch:
        batch = next(iter(batch.values() if isinstance(batch, Mapping) else batch))
    shape: Any = getattr(batch, "shape", ())
    return int(shape[0]) if len(shape) else 1


def _iterated(loader: Any, count: Callable[[Any, Any], int]) -> Iterator[int]:
    is_empty = False
    while not is_empty:
        is_empty = True
        for batch in loader:
            is_empty = False
            yield count(loader, batch)


class _Window(NamedTuple):
    timed: dict[Part, float]
    sampled: dict[Place, float]
    samples: int
    seconds: float


def _run(
    profile: Profile, batches: Iterator[int], seconds: float, on_batch: Callable[[], None] | None
) -> _Window:
    """If the batches run out during the warm-up, that is all there is to report."""
    window = _take_batches(profile, batches, _WARMUP_SHARE * seconds, on_batch)
    warm = _take_batches(profile, batches, seconds, on_batch)
    return warm if warm.samples else window


def _take_batches(
    profile: Profile, batches: Iterator[int], seconds: float, on_batch: Callable[[], None] | None
) -> _Window:
    """The stack sampler knows this function by its name, and looks no further out."""
    timed_before, sampled_before = profile.totals()
    began, samples = perf_counter(), 0
    while True:
        more = next(batches, None)
        samples += more or 0
        if on_batch:
            on_batch()
        elapsed = perf_counter() - began
        if more is None or elapsed >= seconds:
            break
    timed, sampled = profile.totals()
    return _Window(_growth(timed_before, timed), _growth(sampled_before, sampled), samples, elapsed)


def _growth(before: dict[Any, float], after: dict[Any, float]) -> dict[Any, float]:
    changes = {key: seconds - before.get(key, 0.0) for key, seconds in after.items()}
    return {key: seconds for key, seconds in changes.items() if seconds > 0}


def _fields(timed: dict[Part, float], sampled: dict[Place, float], samples: int) -> dict[str, Any]:
    seconds = defaultdict(float, timed)
    seconds.pop(FIRST_CALLS, None)
    rest = sum(sampled.values())
    total = sum(seconds.values()) + rest
    if not samples or not total:
        return {"parts": [], "method": "timed"}
    is_split = rest >= _LARGE_REST * total
    for part, time in _by_line(sampled).items():
        seconds[part if is_split and time >= _LEAST_SHARE * total else OTHER] += time
    parts = [
        {
            "name": part.name,
            "ms_per_sample": 1000 * time / samples,
            "share": time / total,
            "line": part.line,
        }
        for part, time in sorted(seconds.items(), key=lambda item: -item[1])
    ]
    return {"parts": parts, "method": "sampled" if is_split else "timed"}


def _by_line(sampled: dict[Place, float]) -> dict[Part, float]:
    """A line is named after its function, and after a library call that takes most of its time."""
    lines: dict[tuple[str, str | None], dict[str | None, float]] = defaultdict(dict)
    for place, seconds in sampled.items():
        lines[place.function, place.line][place.call] = seconds
    parts = {}
    for (name, line), calls in lines.items():
        total = sum(calls.values())
        call = max(calls, key=calls.__getitem__)
        if call and calls[call] > total / 2:
            name = f"{name} ({call})"
        parts[Part(name, line)] = total
    return parts
