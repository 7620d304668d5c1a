"""Turns the meter's marks into totals, percentiles and a series, in bounded memory.

It also keeps checksums of each step's batch and loss, to tell where two runs of a cell parted.
Hashing whole batches would slow the loop, so a step copies out a few values, which are hashed here.
"""

import collections
import copy
import itertools
import math
import struct
import threading
import time
import zlib
from dataclasses import dataclass
from typing import Any, SupportsFloat

import numpy as np

from bench.measure.clock import Clock


@dataclass(frozen=True)
class Traced:
    loss: SupportsFloat
    # Ready when the loss is. One is None if it could not be had without waiting for a device.
    excerpts: list[Any]

    def __float__(self) -> float:
        return float(self.loss)


def as_numbers(excerpt: Any) -> Any:
    return excerpt.double().numpy() if hasattr(excerpt, "is_cuda") else excerpt


@dataclass
class Chain:
    """Running checksums, so that one point stands for all the steps before it."""

    data: int | None = 0
    loss: int = 0

    def add(self, step: Traced) -> None:
        self.loss = zlib.crc32(struct.pack("d", float(step)), self.loss)
        for excerpt in step.excerpts:
            if excerpt is None or self.data is None:
                self.data = None
                return
            self.data = zlib.crc32(as_numbers(excerpt).tobytes(), self.data)


def joined(traces: list[list[Any]]) -> list[Any]:
    """The points of all ranks as one trace."""

    def checksum(parts: tuple[int | None, ...]) -> int | None:
        return None if None in parts else zlib.crc32(repr(parts).encode())

    if len(traces) == 1:
        return traces[0]
    columns = (zip(*points, strict=True) for points in zip(*traces, strict=True))
    return [(steps[0], checksum(data), checksum(losses)) for steps, data, losses in columns]


# Durations fall into bins a thousandth apart.
_BINS_PER_E = 1000


class Histogram:
    def __init__(self) -> None:
        self.bins: collections.Counter[int] = collections.Counter()

    def add(self, seconds: float) -> None:
        self.bins[round(math.log(max(seconds, 1e-9)) * _BINS_PER_E)] += 1

    @staticmethod
    def of_all(parts: "list[Histogram]") -> "Histogram":
        joined = Histogram()
        for part in parts:
            joined.bins.update(part.bins)
        return joined

    def milliseconds(self, share: float) -> float:
        left = math.ceil(share * self.bins.total())
        for key in sorted(self.bins):
            left -= self.bins[key]
            if left <= 0:
                break
        return 1000 * math.exp(key / _BINS_PER_E)

    def latencies(self) -> dict[str, float]:
        return {f"latency_ms_p{p}": self.milliseconds(p / 100) for p in (50, 95, 99) if self.bins}


# Up to twice this many steps get a point each; from then on a point spans 1/500 of those so far.
_SERIES_RESOLUTION = 500
_LOSS_STEPS = 10
MOST_PENDING = 1024
_KEPT = ("steps", "first_bad_loss", "trace", "_elapsed", "_waited", "_points", "_point")

# When a step's turn began, when its work started and ended, when its turn ended, and its loss.
Marks = tuple[Any, Any, Any, Any, SupportsFloat | None]


class Recorder:
    def __init__(self, clock: Clock, latencies: bool = False) -> None:
        self.steps = 0
        self.first_bad_loss: int | None = None
        self._clock = clock
        self.pending: collections.deque[Marks] = collections.deque()
        self._lock = threading.Lock()
        self._opened = time.time()
        self._elapsed = self._waited = 0.0
        self._turns = Histogram()
        self.latencies = Histogram() if latencies else None
        self._losses: collections.deque[float] = collections.deque(maxlen=_LOSS_STEPS)
        self._chain: Chain | None = None
        # At each point of the series: its step, and the checksums of the data and the loss so far.
        self.trace: list[tuple[int, int | None, int]] = []
        self._points: list[dict[str, float]] = []
        self._taken = 0
        # The steps, seconds, waiting and loss that the next point will average.
        self._point = [0.0, 0.0, 0.0, 0.0]

    def open(self) -> int:
        """A window opens now. Return the steps of those before it."""
        with self._lock:
            self._fold()
            self._opened = time.time() - self._elapsed
        return self.steps

    def opened_at(self, when: float) -> None:
        """For a first window that is played back: its true time, as `time.time` gives it."""
        self._opened = when

    def catch_up(self) -> None:
        """For steps so short that the reporter's thread falls behind."""
        if len(self.pending) >= MOST_PENDING:
            with self._lock:
                self._fold()

    def take_points(self, final: bool) -> list[dict[str, float]]:
        with self._lock:
            self._fold()
            if final and self._point[0]:
                self._close_point()
            points, self._taken = self._points[self._taken :], len(self._points)
        return points

    def metrics(self, window_sec: float) -> dict[str, float]:
        """Call once the clock has been synchronised."""
        with self._lock:
            self._fold()
        values = {
            "step_ms_p50": self._turns.milliseconds(0.50),
            "step_ms_p95": self._turns.milliseconds(0.95),
            "data_wait_fraction": min(1.0, self._waited / window_sec),
        }
        if self._losses and math.isfinite(total := sum(self._losses)):
            values["loss"] = total / len(self._losses)
        return values

    def elapsed_by_step(self) -> list[tuple[int, float]]:
        """The seconds up to each point of the series, and up to step 0."""
        with self._lock:
            self._fold()
        found = [(0, 0.0)]
        for point in self._points:
            step, (before, seconds) = int(point["step"]), found[-1]
            found.append((step, seconds + (step - before) * point["step_ms"] / 1000))
        return found

    def mean_losses(self, ends: list[int]) -> list[tuple[float, float]]:
        """For each of these steps: the seconds up to it, and the mean loss since the one before."""
        with self._lock:
            self._fold()
            if self._point[0]:
                self._close_point()
        steps, seconds = zip(*self.elapsed_by_step(), strict=True)
        losses = [point.get("step_loss", math.nan) for point in self._points]
        of_each_step = np.repeat(losses, np.diff(steps))
        return [
            (float(np.interp(end, steps, seconds)), float(of_each_step[start:end].mean()))
            for start, end in itertools.pairwise([0, *ends])
        ]

    def state(self) -> dict[str, Any]:
        """As JSON can hold it. Call once the clock has been synchronised."""
        with self._lock:
            self._fold()
            chain = self._chain and [self._chain.data, self._chain.loss]
            kept = {name: copy.copy(getattr(self, name)) for name in _KEPT}
        lists = {"losses": list(self._losses), "turns": list(self._turns.bins.items())}
        return {name.lstrip("_"): value for name, value in kept.items()} | lists | {"chain": chain}

    def restore(self, state: dict[str, Any], with_times: bool) -> None:
        """Its series will be given out again."""
        for name in _KEPT:
            setattr(self, name, state[name.lstrip("_")])
        self._losses.extend(state["losses"])
        self._chain = state["chain"] and Chain(*state["chain"])
        if with_times:
            self._turns.bins.update(dict(state["turns"]))
        else:
            self._waited = 0.0

    def _fold(self) -> None:
        clock, pending = self._clock, self.pending
        while pending and clock.ready(pending[0][3]):
            began, started, ended, over, loss = pending.popleft()
            seconds = clock.seconds(began, over)
            worked = clock.seconds(started, ended)
            waited = max(0.0, seconds - worked)
            self.steps += 1
            self._elapsed += seconds
            self._waited += waited
            self._turns.add(seconds)
            if self.latencies:
                self.latencies.add(worked)
            point = self._point
            point[0] += 1
            point[1] += seconds
            point[2] += waited
            point[3] += math.nan if loss is None else self._note_loss(float(loss))
            if isinstance(loss, Traced):
                self._chain = self._chain or Chain()
                self._chain.add(loss)
            if point[0] >= self.steps // _SERIES_RESOLUTION:
                self._close_point()

    def _note_loss(self, loss: float) -> float:
        self._losses.append(loss)
        if self.first_bad_loss is None and not math.isfinite(loss):
            self.first_bad_loss = self.steps
        return loss

    def _close_point(self) -> None:
        count, seconds, waited, loss = self._point
        point = {
            "step": self.steps,
            "time": round(self._opened + self._elapsed, 4),
            "step_ms": round(1000 * seconds / count, 4),
            "data_wait_ms": round(1000 * waited / count, 4),
        }
        if math.isfinite(loss):
            point["step_loss"] = loss / count
        self._points.append(point)
        if self._chain:
            self.trace.append((self.steps, self._chain.data, self._chain.loss))
        self._point = [0.0, 0.0, 0.0, 0.0]
