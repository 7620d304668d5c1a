"""Whether rounds were bit-identical, and where and why they were not."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch

from bench.analysis.checks import Repeat, repeatability
from bench.analysis.sweep import reduce_sweep
from bench.analysis.trial import TrialResult
from bench.core.config import MeasureConfig, TrialConfig
from bench.core.events import Trace
from bench.frameworks.pytorch.stepper import TorchStepper
from bench.measure.meter import Meter
from bench.report.notes import determinism_costs
from bench.scenarios.loop import Start, take_steps
from bench.scenarios.tracing import Tracing
from bench.worker.process import describe
from bench.workload.batches import counted
from support import make_job, make_spec, planned

FIXED = TrialConfig(measure=MeasureConfig(steps=6))


def trained(spoil=lambda step, images, stepper: None, seed=0):
    """A real model through the real loop. `spoil` is called before each step."""
    torch.manual_seed(seed)
    stepper = TorchStepper(make_job("model=small-cnn", "image_size=16"))
    first_digest = stepper.digest()

    def batches():
        for step in range(1, 8):
            images = np.random.default_rng(step).normal(size=(4, 3, 16, 16)).astype("f")
            spoil(step, images, stepper)
            yield torch.from_numpy(images), np.arange(4) % 3

    meter = Meter(stepper.clock, Mock())
    meter.open(FIXED.measure)
    take_steps(Start(map(counted, batches())), Tracing(stepper, False), meter)
    meter.close()
    meter.recorder.take_points(final=True)
    trace = Trace(first_digest, meter.recorder.trace)
    return TrialResult(
        make_spec(config=FIXED), {}, "finished", digest=stepper.digest(), trace=trace
    )


def mirror_one(step, images, stepper):
    if step == 4:
        images[2] = images[2, ..., ::-1].copy()


def nudge(at):
    def spoil(step, images, stepper):
        if step == at:
            next(stepper.model.parameters()).data *= 1.001

    return spoil


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, Repeat(True)),
        ({"spoil": mirror_one}, Repeat(False, "data", 4, 4)),
        ({"spoil": nudge(3)}, Repeat(False, "arithmetic", 3, 3)),
        ({"spoil": nudge(7)}, Repeat(False, "arithmetic")),
        ({"seed": 1}, Repeat(False, "initial weights", 1, 1)),
    ],
)
def test_the_first_difference_is_found_and_blamed(options, expected):
    assert repeatability([trained(), trained(), trained(**options)]) == expected


def test_windows_of_seconds_and_single_rounds_are_not_judged():
    timed = TrialResult(make_spec(), {}, "finished", digest="a")
    assert repeatability([timed, timed]) is None and repeatability([trained()]) is None


@pytest.mark.parametrize("fills", [True, False])
def test_strict_fills_memory_on_request_and_names_what_it_cannot_run(fills):
    try:
        TorchStepper(
            make_job("model=small-cnn", "determinism=strict", f"determinism.fill_memory={fills}")
        )
        assert torch.utils.deterministic.fill_uninitialized_memory == fills
        with pytest.raises(RuntimeError) as refused:
            torch.zeros(3).put_(torch.tensor([0]), torch.ones(1))
    finally:
        torch.use_deterministic_algorithms(False)
    assert describe(refused.value).startswith("put_ has no deterministic form")


def test_the_experiment_prices_each_mode_against_none():
    plan = planned("+experiment=determinism")
    modes = [cell.config.determinism.name for cell in plan.cells]
    assert modes == ["unseeded", "seeded", "cudnn", "strict"]
    speeds = {"unseeded": (100, 100, 100), "strict": (79, 80, 81)}
    trials = [
        TrialResult(
            make_spec({"determinism": mode}, n, r), {}, "finished", metrics={"samples_per_sec": s}
        )
        for n, mode in enumerate(speeds)
        for r, s in enumerate(speeds[mode])
    ]
    (line,) = determinism_costs(reduce_sweep(trials))
    extra = "takes +25% time [+21%, +29%]"
    assert line == f"determinism=strict {extra}, compared with determinism=unseeded."
