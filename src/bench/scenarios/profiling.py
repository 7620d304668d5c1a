"""A trace of some further steps, taken when all the measuring is over."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.scenarios.loop import next_batch
from bench.workload.job import Job, OpenLoader
from bench.workload.stepper import Stepper

# The queue may hide a slow loader at first, so the trace goes on until that would be empty.
_LEAST_STEPS, _MOST_STEPS = 10, 40
_UNTRACED_STEPS = 2
_LONGEST_SECONDS = 10.0


def save_profile(job: Job, loader: OpenLoader, stepper: Stepper) -> None:
    """A failure is a warning, since the trial has its result."""
    name = f"trace-rank{job.peers.rank}" if job.peers.size > 1 else "trace"
    stem = job.artifacts / "profile" / name
    try:
        stem.parent.mkdir(parents=True, exist_ok=True)
        with loader(job, job.timed_split, None) as batches:
            for _ in range(_UNTRACED_STEPS):
                stepper.step(next_batch(batches))
                job.report.tick()
            queue = job.queue_depth
            began = time.monotonic()
            with stepper.profiling(stem) or _own_trace(stem) as span:
                for _ in range(min(_MOST_STEPS, _LEAST_STEPS + queue)):
                    with span("wait for data"):
                        batch = next_batch(batches)
                    with span("step"):
                        stepper.step(batch)
                    job.report.tick()
                    # Ranks must take as many steps as each other.
                    if job.peers.size == 1 and time.monotonic() - began > _LONGEST_SECONDS:
                        break
                stepper.clock.synchronize()
    except Exception as error:
        if job.peers.size > 1:
            raise  # the others would wait for this rank
        message = f"No trace was saved ({type(error).__name__}: {error}). The figures stand."
        job.report.warn("profile_failed", message)


@contextlib.contextmanager
def _own_trace(stem: Path) -> Iterator[Any]:
    """Waits and steps in Chrome's trace format, where no framework's profiler has more to tell."""
    events = []

    @contextlib.contextmanager
    def span(name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        times = {"ts": 1e6 * began, "dur": 1e6 * (time.perf_counter() - began)}
        events.append({"name": name, "ph": "X", "pid": os.getpid(), "tid": 0, **times})

    yield span
    stem.with_suffix(".json").write_text(json.dumps({"traceEvents": events}))
