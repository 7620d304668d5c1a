"""Keeps the ranks of a trial to the same number of steps, and finds which holds the others up."""

import hashlib
import itertools
import socket
import statistics
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import Any

from bench.core.events import Ranks
from bench.measure.meter import NEGLIGIBLE_SHARE, Edge
from bench.measure.recorder import as_numbers
from bench.measure.reporter import Reporter
from bench.scenarios.tracing import excerpts_of
from bench.workload.batches import Batch, Batches
from bench.workload.job import Job


class Lockstep:
    def __init__(self, job: Job, wants_stop: Callable[[], bool]) -> None:
        self._job, self._wants_stop = job, wants_stop
        config = job.config
        # A set number of real steps meet in their gradients, and need no other meeting.
        by_count = config.measure.steps and not config.measure.epochs
        self._meets = not by_count or config.emulates_device or bool(config.hooks.factories)
        self.waited = 0.0

    def batches(self, source: Batches, held: Batch | None) -> Batches:
        """They end when every rank's have, or any rank wants to stop.

        A rank that has run out repeats its last batch at no weight, since each step needs them all.
        """
        peers, length = self._job.peers, self._job.config.measure
        edge, is_due, is_over = None, False, False
        if not length.fixed_work and not peers.rank:
            edge = Edge(perf_counter(), length.seconds, NEGLIGIBLE_SHARE * length.seconds)
        for count in itertools.count(1):
            asked = perf_counter()
            batch = next(source, None)
            self.waited += perf_counter() - asked
            if self._meets:
                own = 0 if batch is None else batch.samples
                total, stops = peers.add_up(own, is_over or self._wants_stop())
                if stops or not total:
                    return
                peers.weight = own * peers.size / total
                # The window opened one step after a stall, so it closes one step after one.
                is_due |= bool(edge and edge.reached(now := perf_counter(), now - asked, count))
                # The batch in hand took the first step.
                is_over = is_due and not (count + 1) % self._job.config.steps_together
            if batch is not None:
                held = batch
            elif held is not None:
                held = replace(held, samples=0, tokens=0, padding=0)
            else:
                return
            yield held


def check_sharded(job: Job, first: Batch) -> None:
    if job.config.world_size == 1 or not job.config.loader.is_opaque:
        return
    parts = [as_numbers(x) for x in excerpts_of(first, shares_stream=False) if x is not None]
    varied = any(len(set(x.flat)) > 1 for x in parts)
    digest = hashlib.sha256(b"".join(x.tobytes() for x in parts)).digest()
    if len(set(job.peers.gather(digest))) == 1 and varied:
        job.report.warn(
            "same_batches",
            "Every rank's first batch was the same, so samples are probably counted once for each "
            "rank. Have loader.factory give a rank only its share: see context.rank and "
            "context.world_size.",
        )


def across_ranks(
    job: Job, own: dict[str, float], seconds_alone: float, reporter: Reporter
) -> dict[str, float]:
    """The figures of the whole trial, from each rank's `own`."""
    ranks: list[dict[str, Any]] = job.peers.gather(
        {"rank": job.peers.rank, "host": socket.gethostname(), "alone_sec": seconds_alone}
        | {key: own[key] for key in ("samples", "data_wait_fraction", "loss") if key in own}
    )
    reporter.send(Ranks(ranks))
    slowest = max(ranks, key=lambda rank: rank["alone_sec"])
    others = statistics.median(rank["alone_sec"] for rank in ranks if rank is not slowest)
    values = {}
    # Ranks that meet at every norm layer are never long alone.
    if others > 0 and not (job.config.trains and job.config.parallel.sync_batch_norm):
        values = {
            "slowest_rank": slowest["rank"],
            "slowest_rank_lag": slowest["alone_sec"] / others - 1,
        }
    for key, combine in (("data_wait_fraction", max), ("loss", statistics.fmean)):
        if all(key in rank for rank in ranks):
            values[key] = combine([rank[key] for rank in ranks])
    return values
