"""The search, on made-up speeds; its space and its file; and the command."""

import dataclasses
import random

import pytest

import paced
from bench.core.errors import InputError
from bench.report.answer import answer
from bench.report.studies import findings_of
from bench.sweep.control.start import Setup
from bench.sweep.control.tuning import tune
from bench.sweep.plan.experiment_file import experiment_text
from bench.sweep.plan.search import Axis, Search
from bench.sweep.plan.space import Space
from made_up import result_of
from support import SMALL_DATA, planned, prepared

AXES = [
    Axis("workers", [1, 2, 4, 8, 16], is_amount=True),
    Axis("format", ["files", "shards"]),
    Axis("loader", ["plain", "quick", "broken"]),
]
START = (2, "files", "plain")


def speed(workers, format, loader):
    """`quick` has one reader, so it is the worst on files and the best on shards."""
    reading = 1000 if format == "shards" else 50 * (1 if loader == "quick" else workers)
    decoding = (700 if loader == "quick" else 400) * (0.8 if workers == 16 else 1)
    return None if loader == "broken" else min(reading, decoding)


def searched(measure, waits=0.5):
    search, trials = Search(AXES, START), 0
    while point := search.next(may_explore=True):
        rate, trials = measure(*point), trials + 1
        search.note(point, rate and {"samples_per_sec": rate, "data_wait_fraction": waits})
    return search, trials


@pytest.mark.parametrize("seed", range(10))
def test_the_search_finds_the_best_of_a_noisy_grid_in_few_trials(seed):
    rng = random.Random(seed)
    search, trials = searched(lambda *p: speed(*p) and speed(*p) * rng.gauss(1, 0.02))
    assert speed(*search.challenger(0.03)) == 700
    assert trials <= 25 and len(search.rates) <= 15  # of 30 settings, in 3 rounds
    losers = [point for point in search.ranked() if speed(*point) < 300]
    assert {len(search.rates[point]) for point in losers} == {1}


def test_nothing_is_tried_where_no_step_waits_and_nothing_wins_among_equals():
    search, trials = searched(speed, waits=0.0)
    assert (trials, search.challenger(0.03)) == (1, None)
    assert searched(lambda *_: 100)[0].challenger(0.03) is None
    assert searched(lambda *_: None)[1] == 1


def space_of(*overrides, kept=()):
    plan = planned(*SMALL_DATA, *overrides)
    return Space(plan, prepared(), kept, lambda config: config.loader.option.needs_gpu)


def test_what_changes_the_training_is_searched_only_if_it_is_asked_for():
    space = space_of("batch_size=8,16", "loader.workers=3", kept=["loader.prefetch"])
    keys = [axis.key for axis in space.axes]
    assert keys == ["cell", "dataset.format", "loader.workers", "loader"]
    assert space.start == (0, "files", 3, "pytorch-cpu")
    config = space.cell((1, "tfrecord", 4, "tf-data")).config
    words = ["batch_size=16", "loader.workers=4", "dataset.format=tfrecord", "loader=tf-data"]
    assert config == planned(*SMALL_DATA, *words).cells[0].config
    assert not space.is_possible((0, "files", 3, "dali-gpu"))


def test_a_library_is_tried_in_its_own_format():
    space = space_of()
    _, _, workers, _, prefetch = space.start
    point = (0, "tfrecord", workers, "hf-datasets", prefetch)
    assert space.is_possible(point) and space.cell(point).config.dataset.format == "arrow"
    assert not space.is_possible((0, "files", *point[2:]))
    kept = space_of(kept=["dataset.format"])
    assert [kept.is_possible((0, workers, name, prefetch)) for name in ("spdl", "grain")] == [
        True,
        False,
    ]


def test_a_users_loader_keeps_its_format():
    space = space_of("loader=custom", f"loader.factory='{paced.__file__}:Serial'")
    _, _, workers, _, prefetch = space.start
    assert not space.is_possible((0, "tfrecord", workers, "custom", prefetch))
    assert space.cell((0, "tfrecord", workers, "dali-cpu", prefetch)).config.loader.factory is None


def test_the_file_gives_the_config_back_without_its_credentials(tmp_path):
    words = ["model=torchvision", "model.arch=vgg11", "loader=tf-data", "loader.cache=memory"]
    words += ["measure.epochs=3", "label='a \\${b}: #c'", "dataset=cifar10", "+hooks.options.x=[1]"]
    config = planned(*words).cells[0].config
    path = tmp_path / "experiment/mine.yaml"
    path.parent.mkdir()
    path.write_text(experiment_text(config, [], "two\nlines"))
    assert planned("+experiment=mine", config_dirs=[str(tmp_path)]).cells[0].config == config
    config.model.options["api_key"] = "hunter2hunter2"
    text = experiment_text(config, [], "")
    assert "hunter2" not in text and "model.options holds a credential" in text


@pytest.mark.parametrize(
    ("points", "opening", "has_gain"),
    [
        ([200, 201, 199], "Use label=b.", True),
        ([100, 100.1, 99.9], "Nothing beats", False),
        ([150, 90, 130], "Nothing is shown to beat", False),
        ([200, 201, "pending"], "label=b led the search, but is not confirmed", False),
    ],
)
def test_only_a_confirmed_gain_is_reported(points, opening, has_gain):
    result = result_of({"a": [100, 100, 100], "b": points})
    spec = result.trials[0].spec
    design = dataclasses.replace(spec.design, study="confirm")
    result.trials[0].spec = dataclasses.replace(spec, design=design)
    assert answer(result).startswith(opening)
    assert bool(findings_of(result).content["gain"]) == has_gain


@pytest.mark.parametrize(
    ("word", "message"),
    [("sweep.parallelism=2", "in turn"), ("sweep.rounds=1", "One round"), ("stage=step", "stage")],
)
def test_what_cannot_be_tuned_is_refused(word, message):
    with pytest.raises(InputError, match=message):
        tune(Setup.of([word], []), 0, ())


def test_the_command_confirms_its_winner_and_writes_a_file_that_runs(project):
    words = ["dataset=none", "loader=custom", f"loader.factory='{paced.__file__}:Serial'"]
    words += [
        "+loader.options.ms=100,1",
        "device=emulated",
        "device.step_ms=5",
        "measure.seconds=0.1",
    ]
    words += ["--keep=loader.workers", "--keep=loader.prefetch"]
    assert "as in 90s" in project.run("tune", "--budget=soon", code=2).stderr
    found = project.json("tune", *words, "-o", "mine/experiment/fast.yaml")
    assert found["winner"] == {"loader.options.ms": "1"}
    assert found["gain"]["low"] == found["cells"][1]["comparison"]["low"] > 1
    assert len(found["trials"]) == 6 and found["experiment_file"].endswith("fast.yaml")
    (cell,) = planned("+experiment=fast", config_dirs=[str(project.path / "mine")]).cells
    assert (cell.config.loader.options, cell.config.device.step_ms) == ({"ms": 1}, 5)
    search = project.json("show", found["search_id"])
    assert [cell["cell"] for cell in search["cells"]] == ["the start", "loader.options.ms=1"]
    assert "cannot go on" in project.run("resume", found["search_id"], code=2).stderr
    assert "exists already" in project.run("tune", "-o", found["experiment_file"], code=2).stderr
