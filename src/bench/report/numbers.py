"""Numbers with only the digits that their noise supports, and the phrases around them."""

import math
import statistics
from collections.abc import Callable, Sequence

from bench.analysis.sweep import CellResult, Comparison

_WIDEST_SHOWN = 1000


def significant(value: float, digits: int = 3) -> str:
    return _at(value, _place(value) - digits + 1) if value else "0"


def rough(value: float | None) -> str:
    return "" if value is None else significant(value, 2)


def dollars(points: Sequence[float]) -> str:
    """The mean, with a third digit only if the points agree on the second."""
    mean = statistics.fmean(points)
    is_rough = len(points) > 1 and mean and statistics.stdev(points) >= 10.0 ** (_place(mean) - 1)
    return f"${significant(mean, 2 if is_rough else 3)}"


def mean_and_spread(points: Sequence[float]) -> str:
    """Mean ± standard deviation, down to the deviation's first digit."""
    mean = statistics.fmean(points)
    if len(points) < 2 or not mean:
        return significant(mean)
    spread = statistics.stdev(points)
    # Two to four digits of the mean, however the few points happen to fall.
    place = max(_place(mean) - 3, min(_place(mean) - 1, _place(spread or mean / 1e9)))
    return f"{_at(mean, place)} ± {_at(max(spread, 10.0**place), place)}"


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def ratio_and_interval(comparison: Comparison) -> str:
    return bounded_ratio(comparison.ratio, comparison.low, comparison.high)


def bounded_ratio(ratio: float, low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return f"{significant(ratio)}×"
    if high > _WIDEST_SHOWN * ratio:
        return f"{rough_ratio(ratio)} [too wide]"
    place = min(_place(ratio) - 1, max(-3, _place(max(high - low, 1e-9) / 2)))
    # Rounding must not move a bound onto 1, where it would contradict the verdict.
    while place > -4 and 1 in (_outward(low, place, -1), _outward(high, place, 1)):
        place -= 1
    top = f">{_WIDEST_SHOWN}" if high > _WIDEST_SHOWN else _at(_outward(high, place, 1), place)
    return f"{_at(ratio, place)}× [{_at(_outward(low, place, -1), place)}, {top}]"


def rough_ratio(ratio: float) -> str:
    """Without its interval, and so with few digits."""
    return f"{ratio:.2f}×" if 0.1 < ratio < 1.2 else f"{rough(ratio)}×"


def from_to(values: Sequence[float], written: Callable[[float], str]) -> str:
    """The least and the greatest, or one figure if they are written alike."""
    return " to ".join(dict.fromkeys(map(written, (min(values), max(values)))))


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    if minutes and rest:
        return f"{minutes} min {rest} s"
    return f"{minutes} min" if minutes else f"{rest} s"


def _place(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def _outward(value: float, place: int, direction: int) -> float:
    return round(direction * math.ceil(direction * value / 10.0**place) * 10.0**place, 12)


def _at(value: float, place: int) -> str:
    return f"{round(value, -place):.{max(0, -place)}f}"


def some(names: list[str], most: int = 4) -> str:
    first = "; ".join(names[:most])
    return f"{first}; and {len(names) - most} more" if len(names) > most else first


def listed(names: list[str], most: int = 3) -> str:
    """As in a sentence: a, b and c."""
    if len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def labelled(name: str, is_emulated: bool) -> str:
    return f"{name} (emulated)" if is_emulated else name


def qualified(sentence: str, is_emulated: bool) -> str:
    return f"{sentence} (Emulated.)" if is_emulated else sentence


def cell_name(cell: CellResult) -> str:
    return labelled(str(cell.short_name), cell.emulated and bool(cell.finished))
