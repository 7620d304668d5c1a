"""Slow work on datasets: a thread pool with bounded memory, and progress lines."""

import collections
import itertools
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")
Say = Callable[[str], None]

_SECONDS_BETWEEN_LINES = 5.0


def ahead(
    work: Callable[[T], U], items: Iterable[T], threads: int, depth: int | None = None
) -> Generator[U, None, None]:
    """Map in order, with up to `depth` results being computed ahead of the consumer."""
    pending: collections.deque[Future[U]] = collections.deque()
    pool = ThreadPoolExecutor(threads)
    if depth is None:
        depth = 4 * threads
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def in_background(items: Generator[T, None, None], depth: int) -> Generator[T, None, None]:
    """Run a generator, none of whose items is None, in a thread of its own."""
    steps = ahead(lambda _: next(items, None), itertools.count(), 1, depth)
    with closing(items), closing(steps):
        while (item := next(steps)) is not None:
            yield item


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    items = iter(items)
    while batch := list(itertools.islice(items, size)):
        yield batch


def spans(count: int, length: int) -> Iterable[range]:
    return (range(start, min(count, start + length)) for start in range(0, count, length))


class Progress:
    """Prints progress every few seconds, so quick work prints nothing."""

    def __init__(self, say: Say, doing: str, total: float | None, done: float = 0) -> None:
        self._say, self._doing, self._total, self._done = say, doing, total, done
        self._last = time.monotonic()

    def add(self, amount: float) -> None:
        self._done += amount
        if time.monotonic() - self._last >= _SECONDS_BETWEEN_LINES:
            self._last = time.monotonic()
            share = f"{self._done / self._total:.0%}" if self._total else f"{self._done:,} so far"
            self._say(f"{self._doing}: {share}")
