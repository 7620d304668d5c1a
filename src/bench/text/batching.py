"""The ways to make batches of sequences that differ in length. None leaves a token out."""

import bisect
import random
from collections.abc import Iterable, Iterator

import numpy as np

from bench.core.sections import TextConfig
from bench.data.index import Integers
from bench.data.work import batched
from bench.workload.batches import Batch

# The label that a loss ignores.
IGNORED = -100

# The sequences in one row of a batch.
Row = list[Integers]


def sequences(documents: Iterable[Integers], max_length: int) -> Iterator[Integers]:
    for document in documents:
        for start in range(0, len(document), max_length):
            yield document[start : start + max_length]


def pools(
    stream: Iterator[Integers], size: int, settings: TextConfig, rng: random.Random
) -> Iterator[list[Batch]]:
    """Batches of `size` rows, as many at a time as are made together. Only one may have fewer."""
    if settings.batching == "pack":
        groups = _packed(stream, size, settings, rng)
    elif settings.batching == "bucket":
        groups = _bucketed(stream, size, settings, rng)
    else:
        groups = ([[[each] for each in batch]] for batch in batched(stream, size))
    for group in groups:
        yield [_collate(rows, settings) for rows in group]


def _bucketed(
    stream: Iterator[Integers], size: int, settings: TextConfig, rng: random.Random
) -> Iterator[list[list[Row]]]:
    for pool in batched(stream, size * settings.pool):
        batches = list(batched(([each] for each in sorted(pool, key=len)), size))
        rng.shuffle(batches)
        yield batches


def _packed(
    stream: Iterator[Integers], size: int, settings: TextConfig, rng: random.Random
) -> Iterator[list[list[Row]]]:
    """Rows that do not fill a batch wait for the next pool."""
    pool: list[Integers] = []
    tokens = 0
    for sequence in stream:
        pool.append(sequence)
        tokens += len(sequence)
        if tokens >= settings.pool * size * settings.max_length:
            rows = _best_fit(pool, settings.max_length, rng)
            left = len(rows) % size
            yield list(batched(rows[left:], size))
            pool = [each for row in rows[:left] for each in row]
            tokens = sum(map(len, pool))
    yield list(batched(_best_fit(pool, settings.max_length, rng), size))


def _best_fit(pool: list[Integers], length: int, rng: random.Random) -> list[Row]:
    """From the longest down, each goes into the fullest row that has room for it."""
    rows: list[Row] = []
    rooms: list[tuple[int, int]] = []
    for sequence in sorted(pool, key=len, reverse=True):
        place = bisect.bisect_left(rooms, (len(sequence), 0))
        if place == len(rooms):
            room, number = length, len(rows)
            rows.append([])
        else:
            room, number = rooms.pop(place)
        rows[number].append(sequence)
        bisect.insort(rooms, (room - len(sequence), number))
    rng.shuffle(rows)
    return rows


def _collate(rows: list[Row], settings: TextConfig) -> Batch:
    """As a model of Transformers takes it. No sequence's first token is to be predicted."""
    lengths = [sum(map(len, row)) for row in rows]
    width = settings.max_length if settings.batching in ("pad-max", "pack") else max(lengths)
    ids, positions = np.zeros((2, len(rows), width), np.int64)
    for number, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        ids[number, :length] = np.concatenate(row)
        counts = [*map(len, row), width - length]
        positions[number] = np.concatenate([np.arange(count) for count in counts])
    is_token = np.arange(width) < np.array(lengths)[:, None]
    data = {"input_ids": ids, "labels": np.where(is_token & (positions > 0), ids, IGNORED)}
    if settings.batching == "pack":  # from positions that start again, the model keeps them apart
        data["position_ids"] = positions
    else:
        data["attention_mask"] = is_token.astype(np.int64)
    tokens = sum(lengths)
    return Batch(data, sum(map(len, rows)), tokens, padding=ids.size - tokens)
