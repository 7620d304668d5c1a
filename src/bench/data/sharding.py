"""A split dealt out among the ranks of a trial, so that each sample goes to exactly one."""

import dataclasses

import numpy as np

from bench.data.index import Integers, Layout, Split


def share_for_rank(split: Split, layout: Layout, rank: int, ranks: int) -> Split:
    """The same in every epoch. It may be empty, and rank 0's is never smaller than another's."""
    if layout.sharded:
        return with_shards(split, assign_shards(split, ranks)[rank])
    # At random, since files are listed class by class, and in order again within the hand.
    numbers = np.sort(np.random.default_rng(0).permutation(len(split))[rank::ranks])
    if layout.format == "memory":
        return dataclasses.replace(split, count=len(numbers), rows=numbers)
    return split.keeping(np.isin(np.arange(len(split)), numbers))


def assign_shards(split: Split, hands: int) -> list[list[int]]:
    """Each hand's shards, with about equal bytes in all, the heaviest hand first."""
    dealt: list[list[int]] = [[] for _ in range(hands)]
    loads = np.zeros(hands, np.int64)
    for shard in np.argsort(-split.sizes, kind="stable"):
        lightest = loads.argmin()
        dealt[lightest].append(int(shard))
        loads[lightest] += split.sizes[shard]
    return [sorted(dealt[hand]) for hand in np.argsort(-loads, kind="stable")]


def with_shards(split: Split, shards: list[int]) -> Split:
    kept = np.isin(np.arange(len(split.files)), shards)
    count: int | None = None if shards else 0
    records: Integers = split.records
    if split.count is not None:
        records = records[kept[records[:, 0]]]
        records[:, 0] = np.searchsorted(shards, records[:, 0])
        count = len(records)
    files, sizes = split.files.keeping(kept), split.sizes[kept]
    return dataclasses.replace(split, files=files, sizes=sizes, count=count, records=records)
