"""Which setting `tune` tries next: those one change away from the best, and then the best again."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# A value for each axis.
Point = tuple[Any, ...]

# One short trial cannot tell settings apart that are within this share of each other.
_CLOSE = 0.15
# The best settings are measured again, up to so many times each.
_MOST_RIVALS, _MOST_TRIALS_EACH = 4, 3
# With less waiting for data, no change to the input pipeline can gain.
SLIGHT_WAIT = 0.02


@dataclass(frozen=True)
class Axis:
    key: str
    values: Sequence[Any]
    # Of an amount, only the next larger and smaller are tried.
    is_amount: bool = False
    # Whether it can change the step too, as what the user has asked for may.
    is_asked: bool = False
    # Whether its new values come before those of the other axes, since it often gains the most.
    goes_first: bool = False
    # Given the best setting's metrics, its value and another: whether that one could be faster.
    may_help: Callable[[Mapping[str, float], Any, Any], bool] = lambda *_: True


@dataclass
class Search:
    axes: list[Axis]
    start: Point
    is_possible: Callable[[Point], bool] = lambda _: True
    # Each trial's samples/s. A point that has failed has none.
    rates: dict[Point, list[float]] = field(default_factory=dict)
    _metrics: dict[Point, Mapping[str, float]] = field(default_factory=dict)
    # By axis and value: its speed as a share of the best so far, each time it was tried.
    _shares: dict[tuple[int, Any], list[float]] = field(default_factory=dict)

    def note(self, point: Point, metrics: Mapping[str, float] | None) -> None:
        if self.ranked() and point not in self.rates:
            best = self.ranked()[0]
            share = (metrics or {}).get("samples_per_sec", 0.0) / self.mean(best)
            for change in set(enumerate(point)) - set(enumerate(best)):
                self._shares.setdefault(change, []).append(share)
        if metrics is None:
            self.rates[point] = []
            return
        self.rates.setdefault(point, []).append(metrics["samples_per_sec"])
        self._metrics[point] = metrics

    def mean(self, point: Point) -> float:
        return statistics.fmean(self.rates[point])

    def ranked(self) -> list[Point]:
        return sorted((p for p in self.rates if self.rates[p]), key=self.mean, reverse=True)

    def next(self, may_explore: bool) -> Point | None:
        if self.start not in self.rates:
            return self.start
        if not self.rates[self.start]:
            return None
        if may_explore and (change := next(self._unexplored(), None)):
            return change[1]
        return self.next_essential() or self._closest_rival()

    def challenger(self, margin: float) -> Point | None:
        if not self.rates.get(self.start):
            return None
        best = self.ranked()[0]
        return best if self.mean(best) > (1 + margin) * self.mean(self.start) else None

    def untried(self) -> list[Point]:
        """What it would still try, as things stand."""
        if not self.rates.get(self.start):
            return []
        return [point for _, point in self._unexplored()]

    def next_essential(self) -> Point | None:
        """No answer is worth giving before each asked or first axis has had one trial."""
        for place, point in self._unexplored():
            axis, values = self.axes[place], {tried[place] for tried in self.rates}
            if (axis.is_asked or axis.goes_first) and len(values) == 1:
                return point
        return None

    def _unexplored(self) -> Iterator[tuple[int, Point]]:
        """Around the best, and then around any as good of another kind: where settings tie, the
        next bottleneck may hide which of them is the better."""
        ranked, bases = self.ranked(), dict[Point, Point]()
        for point in ranked:
            if self.mean(point) > (1 - _CLOSE) * self.mean(ranked[0]):
                bases.setdefault(self._kind(point), point)
        tried = set(map(self._kind, self.rates))
        for base in bases.values():
            for place, value in sorted(self._changes(base), key=self._order, reverse=True):
                point = (*base[:place], value, *base[place + 1 :])
                if self.axes[place].is_amount:
                    is_new = base == ranked[0] and point not in self.rates
                else:
                    is_new = self._kind(point) not in tried
                if is_new and self._priority((place, value)) and self.is_possible(point):
                    yield place, point

    def _kind(self, point: Point) -> Point:
        return tuple(v for axis, v in zip(self.axes, point, strict=True) if not axis.is_amount)

    def _changes(self, base: Point) -> Iterator[tuple[int, Any]]:
        metrics = self._metrics[base]
        for place, axis in enumerate(self.axes):
            if axis.is_asked or metrics.get("data_wait_fraction", 1.0) >= SLIGHT_WAIT:
                values, at = list(axis.values), list(axis.values).index(base[place])
                near = values[at + 1 : at + 2] + values[:at][-1:] if axis.is_amount else values
                yield from ((place, v) for v in near if axis.may_help(metrics, base[place], v))

    def _order(self, change: tuple[int, Any]) -> tuple[float, bool]:
        return self._priority(change), self.axes[change[0]].goes_first

    def _priority(self, change: tuple[int, Any]) -> float:
        """New values come first, and a clear loser has 0. One loss may not be its own fault."""
        shares = self._shares.get(change)
        if shares is None:
            return 10.0
        return 0.0 if len(shares) > 1 and max(shares) < 1 - _CLOSE else min(9.0, shares[-1])

    def _closest_rival(self) -> Point | None:
        ranked = self.ranked()
        rivals = [
            point
            for point in ranked[:_MOST_RIVALS]
            # The more often one has been measured, the less of its deficit can be chance.
            if self.mean(point)
            > (1 - _CLOSE / len(self.rates[point]) ** 0.5) * self.mean(ranked[0])
        ]
        least = min(rivals, key=lambda point: len(self.rates[point]))
        return least if len(rivals) > 1 and len(self.rates[least]) < _MOST_TRIALS_EACH else None
