"""The real lead-in and loop on a simulated clock: the truth is exact, and nothing is timed."""

import itertools
import sys
from contextlib import contextmanager
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.core.config import MeasureConfig, TrialConfig
from bench.core.errors import WorkloadError
from bench.core.groups import LoaderConfig
from bench.measure import meter as meter_module
from bench.measure.clock import Clock
from bench.measure.meter import Meter
from bench.measure.recorder import Recorder
from bench.scenarios import warmup
from bench.scenarios.loop import Start, take_steps
from bench.workload.batches import Batch
from bench.workload.job import Device
from bench.workload.stepper import Stepper


class World(Stepper):
    """Workers in turn, each with a queue, feed a device whose first step is slow."""

    def __init__(self, workers, depth, batch_sec, step_sec, first_step_sec=0.0):
        self.workers, self.depth, self.batch_sec = workers, depth, batch_sec
        self.steps = itertools.chain([first_step_sec], itertools.repeat(step_sec))
        self.now, self.events = 0.0, []
        self.clock = Clock()
        self.clock.mark = lambda: self.now
        self.truth = 1 / max(batch_sec / workers, step_sec)

    def step(self, batch):
        self.now += next(self.steps)

    def batches(self, count):
        started, made, taken = self.now, [], []
        for number in range(count):
            free = made[-self.workers] if number >= self.workers else started
            room = self.workers * self.depth
            made.append(max(free, taken[-room] if number >= room else 0) + self.batch_sec)
            self.now = max(self.now, made[-1])
            taken.append(self.now)
            yield Batch(None, 1)

    @contextmanager
    def loader(self, job, split, epochs):
        self.events.append("loader started")
        yield self.batches(10 * epochs if epochs else sys.maxsize)
        self.events.append("loader stopped")

    def measure(self, cache=None, **length):
        config = TrialConfig(measure=MeasureConfig(**length), loader=LoaderConfig(prefetch=1))
        config.data_source.cache = cache
        job, reporter = (
            Mock(config=config, workers=self.workers, data_seed=0, device=Device("cpu")),
            Mock(),
        )
        job.source.set_cache = lambda *_: self.events.append("cache set")
        with pytest.MonkeyPatch.context() as patch:
            for module in (warmup, meter_module):
                patch.setattr(module, "perf_counter", lambda: self.now)
            patch.setattr(warmup, "_settle", lambda: None)
            with warmup.lead_in(job, self.loader, self, reporter) as start:
                meter = Meter(self.clock, reporter)
                meter.open(config.measure, start.stall, start.workers)
                take_steps(start, self, meter)
                meter.close()
        self.step_metrics = meter.step_metrics()
        return meter.totals


@given(
    workers=st.integers(1, 32),
    depth=st.integers(2, 64),
    loader_ms=st.integers(2, 120),
    step_ms=st.integers(2, 120),
    first_step_sec=st.integers(0, 30),
    cache=st.sampled_from([None, "cold"]),
)
def test_neither_queues_nor_bursts_count_as_speed(
    workers, depth, loader_ms, step_ms, first_step_sec, cache
):
    world = World(workers, depth, workers * loader_ms / 1000, step_ms / 1000, first_step_sec)
    window = world.measure(cache, seconds=5)
    assert window.samples / window.seconds == pytest.approx(world.truth, rel=0.01)


def test_a_fixed_window_after_a_slow_first_step():
    world = World(workers=2, depth=16, batch_sec=0.32, step_sec=0.01, first_step_sec=10)
    window = world.measure(steps=10)
    assert window.steps == 10
    assert window.samples / window.seconds == pytest.approx(world.truth)
    assert window.closing_wait == pytest.approx(window.longest_wait)


def test_a_fixed_window_that_cuts_a_burst_leaves_evidence():
    window = World(workers=8, depth=2, batch_sec=0.8, step_sec=0.01).measure(steps=10)
    assert window.closing_wait < window.longest_wait / 2


@pytest.mark.parametrize("length", [{"seconds": 5}, {"steps": 5}, {"epochs": 1}])
def test_a_cold_cache_is_emptied_after_the_warm_up_with_no_loader_running(length):
    world = World(workers=1, depth=2, batch_sec=0.1, step_sec=0.01)
    world.measure("cold", **length)
    assert world.events == ["cache set", "loader started", "loader stopped"] * 2


def test_epochs_pay_for_their_start():
    world = World(workers=1, depth=2, batch_sec=0.1, step_sec=0.01)
    window = world.measure(epochs=2)
    assert (window.steps, window.seconds) == (20, pytest.approx(2.01))
    assert world.step_metrics["data_wait_fraction"] == pytest.approx(1.81 / 2.01)


def test_an_empty_window_is_an_error():
    meter = Meter(Clock(), Mock())
    meter.open(MeasureConfig(steps=3))
    take_steps(Start(iter([Batch(None, 0)] * 9)), Stepper(), meter)
    with pytest.raises(WorkloadError, match="empty"):
        meter.close()


@pytest.mark.parametrize(("wanted", "steps"), [(4, 4), (100, 10)])
def test_any_loop_can_report_to_the_meter(monkeypatch, wanted, steps):
    world = World(workers=1, depth=2, batch_sec=0.1, step_sec=0.01)
    monkeypatch.setattr(meter_module, "perf_counter", lambda: world.now)
    meter = Meter(world.clock, Mock())
    meter.open(MeasureConfig(steps=wanted))
    for batch in world.batches(10):
        if meter.batch_ready():
            break
        world.now += 0.01
        meter.step_done(8 * batch.samples, tokens=100)
    meter.close()
    values = meter_module.throughput_metrics([meter.totals])
    assert (values["steps"], values["samples"], values["tokens"]) == (steps, 8 * steps, 100 * steps)
    assert values["tokens_per_sec"] == pytest.approx(100 * steps / world.now)


def test_the_series_is_bounded_and_still_accounts_for_every_step():
    recorder, points = Recorder(Clock()), []
    for step in range(200_000):
        seconds = 0.05 if step % 10 == 0 else 0.01
        recorder.pending.append((0.0, 0.0, 0.01, seconds, 2.0))
    points = recorder.take_points(final=True)
    widths = [b - a for a, b in itertools.pairwise([0, *(point["step"] for point in points)])]
    assert len(points) < 4000
    assert sum(w * p["step_ms"] for w, p in zip(widths, points, strict=True)) == pytest.approx(
        2.8e6, rel=1e-4
    )
    expected = {"step_ms_p50": 10, "step_ms_p95": 50, "data_wait_fraction": 2 / 7, "loss": 2}
    assert recorder.metrics(2800) == pytest.approx(expected, rel=0.001)


def test_steps_that_the_device_has_not_finished_are_left_alone():
    clock = Clock()
    clock.ready = lambda mark: mark <= 1
    recorder = Recorder(clock)
    recorder.pending.append((0, 0, 1, 1, float("nan")))
    recorder.pending.append((1, 1, 2, 2, "reading this would raise"))
    assert [sorted(point) for point in recorder.take_points(final=False)] == [
        ["data_wait_ms", "step", "step_ms", "time"]
    ]
    assert recorder.first_bad_loss == 1
    assert "loss" not in recorder.metrics(1)


def test_a_window_holds_whole_turns_of_workers_that_it_was_not_told_of():
    edge, now = meter_module.Edge(0, seconds=5.1, negligible=0.01, workers=2), 0.0
    for batches in itertools.count(1):
        waited = 0.25 if batches % 7 in (0, 1) else 0
        now += waited
        if edge.reached(now, waited, batches):
            break
    assert batches == 77
