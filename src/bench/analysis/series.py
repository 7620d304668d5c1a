"""A trial's series, as rows that each hold what was measured at one step."""

from collections.abc import Iterable

from bench.core.events import Event, Record, Steps

Row = dict[str, float]


def rows_of(events: Iterable[Event]) -> list[Row]:
    rows: list[Row] = []
    for event in events:
        if isinstance(event, Steps):
            rows += event.points
        elif isinstance(event, Record):
            rows.append(event.row)
    return rows


def curve(rows: list[Row], x: str, y: str) -> list[tuple[float, float]]:
    return [(row[x], row[y]) for row in rows if x in row and y in row]
