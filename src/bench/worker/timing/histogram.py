"""Percentiles of durations, in bounded memory."""

import collections
import math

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
