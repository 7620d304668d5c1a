"""From a script's records to its steps and its window, on a modelled DataLoader."""

import math
from dataclasses import replace

import pytest

from bench.core.config import MeasureConfig, ScriptConfig, TrialConfig
from bench.measure.turn_clock import TurnClock
from bench.scenarios.script.window import WindowFinder
from modelled_script import SIZE, Script, random_script, rate_of, steps_of, window_of


def records(text, is_own_thread=True):
    """A word is one record, a second after the last. `i0` starts a pass through loader 0, `b8`
    takes a batch of 8 from it, `v8` does so without gradients, and `e` ends it. `B1`
    is a backward pass from line 1, and `o` an optimizer step."""
    number = 0
    for time, word in enumerate(text.split()):
        kind, value = word[0], int(word[1:] or 0)
        number += kind == "i"
        fields = {
            "i": ["iter", number, -1 - value],
            "b": ["batch", number, value, 0, 0, is_own_thread, True],
            "v": ["batch", number, value, 0, 0, True, False],
            "e": ["end", number],
            "B": ["backward", value],
            "o": ["optimizer"],
        }[kind]
        yield [fields[0], float(time), float(time), *fields[1:]]


@pytest.mark.parametrize(
    ("text", "sizes", "updates"),
    [
        ("i0 b8 B1 o b8 B1 o b3 B1 o e", [8, 8, 3], 3),
        ("i0 b8 B1 B2 o B3 o b5 B1 B2 o B3 o e", [8, 5], 4),  # a GAN
        ("i0 b8 b7 B1 B2 o b6 B1 B2 o e B1 B2 o", [8, 7, 6], 3),  # and one batch ahead
        ("i0 b8 b7 b6 B1 B1 B1 o b5 b4 e B1 B1 o", [8, 7, 6, 5, 4], 2),  # a group at once
        ("i0 b8 B1 B1 B1 o b7 B1 B1 o", [8, 7], 2),  # L-BFGS
        ("i0 b8 B1 o b7 B2 o b6 B1 o b5 B2 o", [8, 7, 6, 5], 4),  # optimizers in turn
        ("i1 v9 v9 e i0 b8 B1 e i1 v9 e i0 b7 B1", [8, 7], 0),  # validation
        ("i1 b9 b9 e i0 b8 B1 e i1 b9 e i0 b7 B1", [8, 7], 0),  # and with gradients on
        ("i0 b9 b9 e i1 b9 i0 b8 B1 b7 B1", [8, 7], 0),  # statistics and a look come first
        ("i0 b8 b7 B1 e i0 b6 B1 b5 B1 e B1", [8, 7, 6, 5], 0),  # ahead across epochs
    ],
)
def test_each_batch_is_one_step(text, sizes, updates):
    steps = steps_of(records(text))
    assert [step.samples for step in steps] == sizes
    assert sum(step.optimizer_steps for step in steps) == updates


def test_a_thread_that_takes_batches_ahead_does_not_make_a_step_of_each_backward_pass():
    steps = steps_of(records("i0 b8 b7 b6 B1 B2 b5 B1 B2 e B1 B2 B1 B2", is_own_thread=False))
    assert [step.samples for step in steps] == [8, 7, 6, 5]


def test_batches_without_a_backward_pass_are_noticed_across_epochs():
    steps = steps_of(records("i0 b8 b8 B1 b8 b8 B1 b8 e i0 b8 B1 b8 b8 B1 b8 b8 B1"))
    assert [step.unused_batches for step in steps] == [0, 0, 1, 1, 1]


def test_validation_is_timed_apart():
    steps = steps_of(records("i0 b8 B1 e i1 v9 v9 e i0 b7 B1"))
    assert (steps[1].eval_sec, steps[1].starts_epoch, steps[1].epoch) == (4, True, 2)


@pytest.mark.parametrize(
    "script",
    [
        Script(first_step=5, workers=4, prefetch=8, batch=0.06),
        Script(workers=4, prefetch=4, batch=0.2, pause_every=40),
        Script(workers=8, batch=0.4, epoch=30, worker_start=1),
        Script(workers=2, batch=0.1, group=4, prefetch=8, pause_every=60),
        Script(workers=2, batch=0.024, prefetch=8, first_step=2),  # the queue empties slowly
        Script(workers=4, batch=0.01, epoch=25, first_step=3, worker_start=2),
        Script(workers=1, batch=0.05, group=4, prefetch=8, epoch=50),
        Script(workers=0, epoch=12),
    ],
)
def test_a_queue_that_filled_during_a_pause_is_not_speed(script):
    window = window_of(script.records(), script.workers)
    assert rate_of(window) == pytest.approx(script.true_rate, rel=0.01)
    assert (window.kind, window.queued_batches) == ("steady", 0)


@pytest.mark.parametrize("seed", range(5))
def test_a_slow_handover_is_not_taken_for_an_empty_queue(seed):
    script = Script(step=0.022, handover=0.008, batch=0.08, prefetch=8, first_step=2, seed=seed)
    assert rate_of(window_of(script.records(), 2)) == pytest.approx(script.true_rate, rel=0.02)


def test_random_scripts_are_right_or_warned_of():
    for seed in range(40):
        script = replace(random_script(seed), noise=0, group=1)
        window = window_of(script.records(), script.workers)
        if window.kind == "steady" and not window.queued_batches:
            assert rate_of(window) == pytest.approx(script.true_rate, rel=0.03), script


def test_a_queue_that_never_empties_is_warned_of():
    script = Script(workers=4, prefetch=8, batch=0.08, pause_every=20, pause=2)
    window = window_of(script.records(), script.workers)
    assert rate_of(window) > 1.5 * script.true_rate and window.queued_batches


def test_an_unseen_queue_is_found_by_the_pace_of_the_steps():
    def keras():
        now = 3.0
        for number in range(1000):
            now += 0.02 if number < 60 else 0.04
            yield ["step", now, now, SIZE, 1, 1]

    assert rate_of(window_of(keras(), 0)) == pytest.approx(SIZE / 0.04, rel=0.005)


def test_whole_epochs_hold_their_starts_and_no_validation():
    script = Script(workers=1, batch=0.005, epoch=50, worker_start=0.5, first_step=9, pause=3)
    epoch_sec = 0.5 + 0.005 + 50 * 0.01
    window = window_of(
        script.records(), 1, TrialConfig(script=ScriptConfig(count_epoch_starts=True))
    )
    assert window.kind == "epochs" and rate_of(window) == pytest.approx(50 * SIZE / epoch_sec)
    window = window_of(script.records(), 1, TrialConfig(measure=MeasureConfig(epochs=2)))
    assert window.meter.totals.seconds == pytest.approx(9 + 2 * epoch_sec)
    steady = window_of(script.records(), 1).pause_metrics()
    assert steady["epoch_start_sec"] == pytest.approx(0.505)


@pytest.mark.parametrize(("most", "left_out"), [(math.inf, 96), (8, 8), (0, 0)])
def test_noise_moves_a_window_no_further_than_in_an_earlier_round(tmp_path, most, left_out):
    # The turns begin with step 104. Other work slows the steps up to 200.
    found, now = [["iter", 0.0, 0.0, 0, -1]], 0.0
    for step in range(2000):
        found.append(["batch", now, now, 0, SIZE, 0, None, True, True])
        now += (0.015 if step < 200 else 0.01) + 0.0001 * (step % 3)
        found += [["backward", now, now, 1], ["optimizer", now, now]]
    steps = steps_of(found)
    clock = TurnClock.create(tmp_path / "clock", False, most)
    clock.add_stop(0.1, 0.1)
    clock.begin_warmup()
    assert clock.first_stop() is None
    clock.add_stop(steps[104].start - 0.001, steps[104].start - 0.001)
    window = WindowFinder(TrialConfig(), 0, clock).find(steps, has_ended=False)
    assert window.numbers[0] == 104 + left_out
    assert window.evidence(MeasureConfig()).unsettled_steps == left_out
