"""Reads documents through the data source, tokenises them in threads, and makes batches."""

import dataclasses
import itertools
import random
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager

from bench.core.errors import WorkloadError
from bench.data.formats.codec import Sample
from bench.data.index import Integers, Split
from bench.data.work import ahead, in_background
from bench.text.batching import pools, sequences
from bench.text.tokenizer import Tokenizer
from bench.workload.batches import Batch, Batches, map_arrays
from bench.workload.job import Job
from bench.workload.prefetcher import ShardStream

_MOST_EMPTY_IN_A_ROW = 100_000


@contextmanager
def batches(job: Job, split: Split, epochs: int | None) -> Iterator[Batches]:
    settings = job.config.text
    made = _pools(job, split, epochs, Tokenizer(settings.tokenizer))
    if job.workers:
        is_pooled = settings.batching in ("bucket", "pack")
        made = in_background(made, 1 if is_pooled else job.config.loader.batches_ahead)
    with closing(made):
        yield itertools.chain.from_iterable(made)


def _pools(
    job: Job, split: Split, epochs: int | None, tokenizer: Tokenizer
) -> Generator[list[Batch], None, None]:
    config, rng = job.config, random.Random(job.data_seed)
    stream = ShardStream(job, split, list(range(len(split.files))))
    may_count_bytes = bool(config.dataset.path and not config.text.tokenizer)

    def encode(samples: list[Sample]) -> list[Integers]:
        nonlocal may_count_bytes
        if may_count_bytes and isinstance(samples[0].content, bytes):
            may_count_bytes = False
            job.report.warn(
                "byte_tokens",
                "Each byte of the text was counted as a token, and a model's tokenizer makes "
                "several times fewer. Name yours with text.tokenizer.",
            )
        return tokenizer.encode([sample.content for sample in samples])

    for _ in range(epochs or 1):
        with closing(stream.batches(epochs and 1)) as read:
            encoded = ahead(encode, read, job.workers) if job.workers else (encode(s) for s in read)
            with closing(encoded):
                documents = _not_all_empty(itertools.chain.from_iterable(encoded))
                cut = sequences(documents, config.text.max_length)
                for pool in pools(cut, config.batch_size, config.text, rng):
                    yield [_pinned(job, batch) for batch in pool] if job.pins_batches else pool


def _not_all_empty(documents: Iterator[Integers]) -> Iterator[Integers]:
    """An endless stream of those would never give a batch."""
    empty = 0
    for document in documents:
        empty = 0 if len(document) else empty + 1
        if empty > _MOST_EMPTY_IN_A_ROW:
            raise WorkloadError("The documents have no tokens. Check dataset.text_key.")
        yield document


def _pinned(job: Job, batch: Batch) -> Batch:
    import torch

    torch.cuda.set_device(job.gpu_index)  # or this thread would make a context on the first GPU
    pinned = map_arrays(lambda values: torch.from_numpy(values).pin_memory(), batch.data)
    return dataclasses.replace(batch, data=pinned)
