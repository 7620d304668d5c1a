"""How much of each further device a cell makes use of."""

import collections
import statistics
from dataclasses import dataclass

from bench.analysis.comparison import judge
from bench.analysis.sweep import CellResult, SweepResult, question_of

_OF_SIZE = ("device.count", "sagemaker.instance_count", "parallel.hosts")
# A rank that works alone for this much longer than the others is named.
NOTABLE_LAG = 0.05


@dataclass
class Scaling:
    devices: int
    # The cell that is alike but for having the fewest devices. These four are None without one.
    reference: str | None = None
    # The throughput of each device, as a share of that in the reference.
    efficiency: float | None = None
    low: float | None = None
    high: float | None = None
    # The one that was the slowest in most rounds, and its median lag in those.
    slowest_rank: int | None = None
    slowest_rank_lag: float | None = None


def scalings(result: SweepResult) -> dict[str, Scaling]:
    """By cell, for the measured ones with several devices."""
    measured = [cell for cell in result.cells if cell.finished]
    smallest: dict[frozenset[tuple[str, str]], CellResult] = {}
    for cell in sorted(measured, key=_devices):
        smallest.setdefault(_apart_from_size(cell), cell)
    several = [(cell, smallest[_apart_from_size(cell)]) for cell in measured if _devices(cell) > 1]
    pairs = [(small, cell) for cell, small in several if _devices(small) < _devices(cell)]
    question = question_of(result.trials)
    judgements = judge([(reference.trials, cell.trials) for reference, cell in pairs], question)
    found = {cell.name: Scaling(_devices(cell)) for cell, _ in several}
    for cell, _ in several:
        found[cell.name].slowest_rank, found[cell.name].slowest_rank_lag = _slowest(cell)
    for (reference, cell), judged in zip(pairs, judgements, strict=True):
        scaling, times = found[cell.name], _devices(cell) / _devices(reference)
        if judged.ratio:
            scaling.reference, scaling.efficiency = reference.name, judged.ratio / times
        if judged.low and judged.high:
            scaling.low, scaling.high = judged.low / times, judged.high / times
    return found


def _devices(cell: CellResult) -> int:
    return cell.spec.config.world_size


def _apart_from_size(cell: CellResult) -> frozenset[tuple[str, str]]:
    return frozenset(item for item in cell.spec.axes.items() if item[0] not in _OF_SIZE)


def _slowest(cell: CellResult) -> tuple[int | None, float | None]:
    lags = collections.defaultdict(list)
    for metrics in (t.metrics for t in cell.finished if "slowest_rank_lag" in t.metrics):
        lags[int(metrics["slowest_rank"])].append(metrics["slowest_rank_lag"])
    if not lags:
        return None, None
    rank = max(lags, key=lambda rank: (len(lags[rank]), sum(lags[rank])))
    return rank, statistics.median(lags[rank])
