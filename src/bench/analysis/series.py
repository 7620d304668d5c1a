"""A trial's series, as rows that each hold what was measured at one step."""

from collections.abc import Iterable

from bench.core.journal import Event

Row = dict[str, float]


def rows_of(events: Iterable[Event]) -> list[Row]:
    rows: list[Row] = []
    for event in events:
        if event["event"] == "steps":
            rows += event["points"]
        elif event["event"] == "record":
            place = {key: event[key] for key in ("step", "epoch", "train_sec") if key in event}
            rows.append(place | event["values"])
    return rows


def curve(rows: list[Row], x: str, y: str) -> list[tuple[float, float]]:
    return [(row[x], row[y]) for row in rows if x in row and y in row]
