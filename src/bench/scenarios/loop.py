"""bench's own loop, which every framework, device and loader goes through."""

from dataclasses import dataclass

from bench.core.errors import WorkloadError
from bench.measure.meter import EMPTY_WINDOW, Meter
from bench.workload.batches import Batch, Batches
from bench.workload.stepper import Stepper


@dataclass(frozen=True)
class Start:
    """A loader as the window is about to open."""

    batches: Batches
    # The batch in hand, and how long it was waited for. A window of epochs has none: it opens
    # before the loader starts.
    batch: Batch | None = None
    stall: float = 0.0
    # The batches that this loader gave before that one.
    spent: int = 0
    workers: int = 1


def take_steps(start: Start, stepper: Stepper, meter: Meter) -> Batch | None:
    """Step until the meter's window is complete. Return the batch in hand, if one is left."""
    batches, step = start.batches, stepper.step
    batch_ready, step_done = meter.batch_ready, meter.step_done
    batch: Batch | None = start.batch or next_batch(batches)
    while batch is not None and not batch_ready():
        step_done(batch.samples, batch.tokens, step(batch), batch.padding)
        batch = next(batches, None)
    return batch


def next_batch(batches: Batches) -> Batch:
    batch = next(batches, None)
    if batch is None:
        raise WorkloadError(EMPTY_WINDOW)
    return batch
