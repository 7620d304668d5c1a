"""What `tune` and `diagnose` try and advise for a loader of the user's own."""

import dataclasses

import pytest

import paced
from bench.analysis.diagnosis import diagnoses
from bench.analysis.sweep import reduce_sweep
from bench.analysis.trial import Caveat, TrialResult
from bench.report.studies import findings_of
from bench.report.studies.diagnosis import next_steps
from bench.sweep.control.start import Setup
from bench.sweep.control.tuning import tune
from bench.sweep.plan.search import Search
from bench.sweep.plan.space import KEYS, Space
from bench.sweep.plan.studies import diagnosis_plan, replanned
from bench.sweep.store.create import specs_of
from support import SMALL_DATA, planned, prepared

OWN = ["loader=custom", f"loader.factory='{paced.__file__}:Threads'"]
EMULATED = ["dataset=none", *OWN, "device=emulated", "device.step_ms=1"]


def finished(plan, metrics_of):
    trials = []
    for spec in specs_of(plan, "key", [0] * len(plan.cells)):
        params = {"device.kind": "cuda", "loader.workers": 2, "dataset.format": "files"}
        trial = TrialResult(spec, spec.config.params() | params, "finished")
        trial.metrics, trial.environment = metrics_of(spec), {"usable_cores": 4, "gpus": 1}
        trials.append(trial)
    return reduce_sweep(trials)


@pytest.mark.parametrize(("loader", "is_lost"), [(OWN, True), (["loader=pytorch-cpu"], False)])
def test_diagnose_says_that_another_loader_loses_the_users_augmentation(loader, is_lost):
    def metrics_of(spec):
        rate = 100 if spec.config.stage in ("all", "loader", "preprocess") else 5000
        return {"samples_per_sec": rate, "samples": rate, "window_sec": 1, "bytes_read": 1e6}

    plan = diagnosis_plan(planned(*loader, "device=cuda"), [], may_have_gpu=True)
    steps = next_steps(diagnoses(finished(plan, metrics_of))[0])
    offers = [why for why, line in steps if line.endswith(("fast-cpu", "pytorch-gpu"))]
    assert ["loses your loader's own augmentation" in why for why in offers] == [is_lost] * 2


def test_more_workers_come_before_listed_values_and_both_get_a_trial():
    plan = planned(*SMALL_DATA, *OWN, "loader.workers=1", "+loader.options.x=a,b,c,d")
    space = Space(plan, prepared(), ["loader"], lambda config: None)
    search, tried = Search(space.axes, space.start, space.is_possible), []
    point = space.start
    while point:
        config = space.cell(point).config.loader
        tried.append((config.options["x"], config.workers))
        rate = 100 * config.workers
        search.note(point, {"samples_per_sec": rate, "data_wait_fraction": 0.98, "workers": 1})
        point = search.next_essential()
    assert tried == [("a", 1), ("a", 2), ("b", 2)]


def test_however_small_the_budget_a_waiting_loader_gets_more_workers(project):
    words = [*EMULATED, "loader.workers=1", "+loader.options={ms:20}", "+loader.options.x=a,b"]
    found = project.json("tune", *words, "measure.seconds=0.2", "sweep.rounds=2", "--budget=1s")
    search = project.json("show", found["search_id"])
    assert [cell["cell"] for cell in search["cells"]] == [
        "the start",
        "loader.workers=2",
        "loader.options.x=b loader.workers=2",
    ]
    assert "settings of loader.workers" in found["notes"][-1] + found["notes"][0]


@pytest.mark.parametrize(
    ("seen", "is_tried"),
    [({"epochs_started": 0}, False), ({"epochs_started": 2}, True), ({}, True)],
)
def test_persistent_workers_are_tried_only_where_an_epoch_starts(seen, is_tried):
    key = "loader.options.persistent_workers"
    plan = planned(*SMALL_DATA, *OWN, f"+{key}=false,true", "+loader.options.x=a,b")
    space = Space(plan, prepared(), KEYS, lambda config: None)
    search = Search(space.axes, space.start, space.is_possible)
    while point := search.next(may_explore=True):
        search.note(point, {"samples_per_sec": 100} | seen)
    tried = [space.cell(point).config.loader.options for point in search.rates]
    assert {options["x"] for options in tried} == {"a", "b"}
    assert any(options["persistent_workers"] for options in tried) == is_tried
    assert space.untried_across_epochs(search.rates) == ([] if is_tried else [key])


@pytest.mark.parametrize(
    ("words", "sizes"),
    [
        (["batch_size=32,256", "+loader.options.ms=0,1"], [32, 32]),
        (["batch_size=32,256", "task=load"], [32, 256]),
        (["sweep.cells=[{batch_size:32},{batch_size:256,device.step_ms:90}]"], [32, 256]),
    ],
)
def test_batch_sizes_are_not_searched_under_one_emulated_step(words, sizes):
    plan = tune(Setup.of([*EMULATED[:-1], *words, "dry_run=true"]), 0, ()).plan
    assert [cell.config.batch_size for cell in plan.cells] == sizes
    assert any("Other batch sizes were not tried" in n for n in plan.notes) == (256 not in sizes)


def test_a_setting_whose_verdict_is_withheld_is_not_recommended():
    plan = planned(*EMULATED, "label=a,b")
    plan = replanned(plan, plan.cells, 3, study="confirm")
    result = finished(plan, lambda spec: {"samples_per_sec": 100 + 700 * spec.cell_index})
    assert findings_of(result).has_winner
    cell = result.cells[1]
    changes = {"verdict": None, "withheld": Caveat("why", "The step ignores it.")}
    cell.comparison = dataclasses.replace(cell.comparison, **changes)
    found = findings_of(result)
    assert not found.has_winner and found.content["winner"] is None
    assert "is not recommended. The step ignores it." in found.sentences[0]
