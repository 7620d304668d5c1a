"""Divides a split among ranks or workers, so that each sample goes to exactly one."""

import dataclasses

import numpy as np

from bench.data.index import Integers, Layout, Split


def share_for_rank(split: Split, layout: Layout, rank: int, ranks: int) -> Split:
    """The same in every epoch. It may be empty, and rank 0's is never smaller than another's."""
    if layout.sharded:
        return with_shards(split, assign_shards(split, ranks)[rank])
    # At random, since files are listed class by class, and in order again within a rank.
    numbers = np.sort(np.random.default_rng(0).permutation(len(split))[rank::ranks])
    if layout.option.in_memory:
        return dataclasses.replace(split, count=len(numbers), rows=numbers)
    return split.keeping(np.isin(np.arange(len(split)), numbers))


def assign_shards(split: Split, readers: int) -> list[list[int]]:
    """Each reader's shards, with about equal bytes in all, the largest share first."""
    shares: list[list[int]] = [[] for _ in range(readers)]
    loads = np.zeros(readers, np.int64)
    for shard in np.argsort(-split.sizes, kind="stable"):
        lightest = loads.argmin()
        shares[lightest].append(int(shard))
        loads[lightest] += split.sizes[shard]
    return [sorted(shares[reader]) for reader in np.argsort(-loads, kind="stable")]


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


def even_shares(split: Split, workers: int) -> list[list[int]] | None:
    """The shards of each worker, or None if they cannot have about equal shares."""
    shares = assign_shards(split, workers)
    loads = [split.sizes[share].sum() for share in shares]
    return shares if min(loads) >= 0.9 * max(loads) else None
