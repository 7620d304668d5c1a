"""All that comes before the window: the first batch, a warm model, and an empty queue.

The first steps are slow, and let a loader run ahead. A window of seconds drains what it queued.
Fixed work cannot, since the batches that it sees must not depend on timing, so it warms the model
on a held batch and then starts a new loader. So does a trial whose data must be read cold.
"""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter

from bench.measure.meter import NEGLIGIBLE_SHARE, Edge
from bench.measure.reporter import Reporter
from bench.scenarios.lockstep import check_sharded
from bench.scenarios.loop import Start, next_batch
from bench.scenarios.shapes import warm_up_short_batches
from bench.workload.batches import Batch, Batches
from bench.workload.job import Job, OpenLoader
from bench.workload.seeding import seed_generators
from bench.workload.stepper import Stepper

_WARMUP_STEPS = 2
# PyTorch runs a compiled model once, records its graphs in the next step, and only then replays.
_CUDA_GRAPH_STEPS = 3
_COSTLY_STEP_SECONDS = 2.0
# Lets clocks and caches reach their working state, where the work need not be fixed.
_LEAST_WARMUP_SECONDS = 0.5
_LONGEST_SETTLE_SECONDS = 3.0
_LONGEST_SLICE_SECONDS, _LONGEST_DRAIN_SECONDS = 1.0, 5.0
# So many batches in one slice of the drain may all have come from a queue.
_MANY_BATCHES = 32
# Of the window: a stall that may be worth the time to find its match, and one that always is.
_NOTABLE_SHARE, _LARGE_SHARE = 0.01, 0.1


@contextmanager
def lead_in(
    job: Job,
    loader: OpenLoader,
    stepper: Stepper,
    reporter: Reporter,
    when_warm: Callable[[], None] = lambda: None,
) -> Iterator[Start]:
    length, split = job.config.measure, job.timed_split
    if not _is_counted(job) and job.config.data_source.cache != "cold":
        _set_cache(job, reporter, is_last=True)
        reporter.phase("first_batch")
        began = perf_counter()
        with loader(job, split, None) as batches:
            held = _first_batch(batches, began, reporter)
            step_sec = _warm_up(job, stepper, held, reporter)
            del held
            reporter.phase("lead_in")
            when_warm()
            drained = _drain(job, batches, perf_counter() - began, reporter)
            yield _step_until_a_stall(job, stepper, step_sec, *drained)
        return
    step_sec = warm_up_apart(job, loader, stepper, reporter)
    when_warm()
    if length.epochs:
        with ExitStack() as stack:
            batches = first_epochs(job, loader, length.epochs, stack)
            job.peers.wait()
            yield Start(batches)
        return
    with loader(job, split, None) as batches:
        job.peers.wait()
        # Workers forked from a warm process share its heap, and the next step pays to copy it.
        batch, began = next_batch(batches), perf_counter()
        stepper.step(batch)
        reporter.tick()
        if _is_counted(job):
            batch = next_batch(batches)
            job.peers.wait()
            yield Start(batches, batch, spent=1)
        else:
            drained = _drain(job, batches, perf_counter() - began, reporter)
            yield _step_until_a_stall(job, stepper, step_sec, *drained)


def first_epochs(job: Job, loader: OpenLoader, epochs: int, stack: ExitStack) -> Batches:
    """A user's factory may do the epochs' work beforehand, so it is called inside the window."""

    def build() -> Batches:
        return stack.enter_context(loader(job, job.timed_split, epochs))

    def built_on_first_use() -> Batches:
        yield from build()

    return built_on_first_use() if job.config.loader.factory else build()


def warm_up_apart(job: Job, loader: OpenLoader, stepper: Stepper, reporter: Reporter) -> float:
    """Warm up on a loader that is then closed. Return the last step's seconds."""
    _set_cache(job, reporter, is_last=False)
    reporter.phase("first_batch")
    began = perf_counter()
    with loader(job, job.timed_split, None) as batches:
        held = _first_batch(batches, began, reporter)
    check_sharded(job, held)
    step_sec = _warm_up(job, stepper, held, reporter)
    del held
    reporter.phase("lead_in")
    _settle()
    _set_cache(job, reporter, is_last=True)
    # Again, for a framework that the user's factory imported only when it was called.
    seed_generators(job.data_seed)
    return step_sec


def _is_counted(job: Job) -> bool:
    """Whether the steps before the window must not depend on timing. Ranks take them together."""
    return job.config.measure.fixed_work or job.config.world_size > 1


def _first_batch(batches: Batches, began: float, reporter: Reporter) -> Batch:
    batch = next_batch(batches)
    reporter.metrics(first_batch_sec=perf_counter() - began)
    return batch


def _set_cache(job: Job, reporter: Reporter, is_last: bool) -> None:
    if job.dataset.layout.is_read_as_it_goes:
        resident = job.source.set_cache(job.timed_split, job.config.data_source.cache, reporter)
        if is_last:  # it is reported once the loader is known to have read these files
            job.source.resident_fraction = resident


def _warm_up(job: Job, stepper: Stepper, batch: Batch, reporter: Reporter) -> float:
    """Return how long the last step took."""
    if not job.config.takes_steps:
        return 0.0
    reporter.phase("warmup")
    length = job.config.measure
    began = until = perf_counter()
    steps, wanted = 0, length.warmup_steps or _WARMUP_STEPS
    wanted = max(wanted, job.config.steps_together)  # the optimiser's first step makes its state
    rehearsals = 1
    if job.config.cuda_graphs:
        wanted, rehearsals = max(wanted, _CUDA_GRAPH_STEPS), _CUDA_GRAPH_STEPS
    while steps < wanted or perf_counter() < until:
        started = perf_counter()
        stepper.step(batch)
        stepper.clock.synchronize()
        step_sec = perf_counter() - started
        steps += 1
        reporter.tick()
        if steps == 1 and not _is_counted(job):
            until = perf_counter() + _LEAST_WARMUP_SECONDS
            if _one_step_is_enough(job, step_sec):
                break
    warm_up_short_batches(job, stepper, batch, rehearsals)
    reporter.metrics(warmup_sec=perf_counter() - began)
    return step_sec


def _one_step_is_enough(job: Job, seconds: float) -> bool:
    """Only compilers and GPUs have more to learn at the second step, and this one was costly."""
    config = job.config
    if config.steps_together > 1:
        return False
    eager_on_cpu = job.device.kind == "cpu" and not config.compile
    return eager_on_cpu and not config.measure.warmup_steps and seconds > _COSTLY_STEP_SECONDS


def _drain(
    job: Job, batches: Batches, head_start: float, reporter: Reporter
) -> tuple[Start, float]:
    """Take batches flat out, a slice of time at a go, and stop just as a wait for one ends.

    The last slice's seconds are returned too.
    """
    window = job.config.measure.seconds
    queued = job.workers * job.config.loader.batches_ahead
    now = perf_counter()
    enough, before = now + min(head_start, _LONGEST_DRAIN_SECONDS), 0
    spent = 0
    while True:
        edge = Edge(now, min(_LONGEST_SLICE_SECONDS, window / 4), NEGLIGIBLE_SHARE * window)
        opened, taken, reached = now, 0, False
        while not reached:
            asked, batch = now, next_batch(batches)
            now = perf_counter()
            taken += 1
            reporter.tick()
            reached = edge.reached(now, now - asked, taken)
        spent += taken
        ran_dry = spent >= queued and (taken < _MANY_BATCHES or taken < before / 2)
        if ran_dry or now >= enough:
            return Start(batches, batch, now - asked, spent, job.workers), now - opened
        before = taken


def _step_until_a_stall(
    job: Job, stepper: Stepper, step_sec: float, start: Start, seconds: float
) -> Start:
    """If the loader stalls for longer than a step, take real steps until one has to wait for it.

    Steps hide some of the stalls that the drain met, and the window could not close on such a one.
    """
    share = start.stall / job.config.measure.seconds
    # A lone warm-up step may have been far slower than the rest will be.
    may_wait = step_sec < start.stall or share > _LARGE_SHARE
    if share < _NOTABLE_SHARE or not step_sec or not may_wait:
        return start
    batch, spent, give_up = start.batch, start.spent, perf_counter() + 2 * seconds
    while True:
        assert batch is not None
        stepper.step(batch)
        asked, batch, now = perf_counter(), next_batch(start.batches), perf_counter()
        spent += 1
        # Handing over a finished batch takes a little time too.
        stalled = now - asked > start.stall / 20
        if stalled or now >= give_up:
            stall = now - asked if stalled else start.stall
            return Start(start.batches, batch, stall, spent, job.workers)


def _settle() -> None:
    """Let any threads that the first loader left behind fall idle before the second starts."""
    gc.collect()
    deadline, nap = perf_counter() + _LONGEST_SETTLE_SECONDS, 0.02
    while perf_counter() < deadline:
        used = time.process_time()
        time.sleep(nap)
        if time.process_time() - used < nap / 4:
            return
