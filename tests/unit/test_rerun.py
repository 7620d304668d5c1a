"""What a stored config becomes when it is run again."""

import dataclasses

import pytest

from bench.core.errors import InputError
from bench.sweep.control.rerun import rerun
from bench.sweep.store.create import specs_of, write_trials
from bench.sweep.store.lookup import Found
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import Manifest, SweepFolder
from standin import ON_STANDIN
from support import PARTS, SMALL_DATA, planned


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_OUTPUTS", str(tmp_path))

    def store(*overrides, config_dirs=(), change=lambda config: None):
        plan, sweep = (
            planned(*overrides, config_dirs=config_dirs),
            SweepFolder(tmp_path / "sweeps/1"),
        )
        for cell in plan.cells:
            change(cell.config)
        write_trials(sweep, specs_of(plan, "a" * 32, [0] * len(plan.cells)))
        Manifest("a" * 32, 0, plan.arguments, len(plan.order), plan.launcher, []).write(sweep.path)
        Runs(None, "theirs", received=True).write(sweep)
        return plan, sweep

    return store


def again(sweep, *overrides, trial=None):
    """The new plan, and what consent was asked for."""
    asked = []
    words = [*overrides, "dry_run=true"]
    return rerun(
        Found(sweep, trial), words, [], lambda risks: asked.extend(risks.lines)
    ).plan, asked


def test_with_no_overrides_it_is_the_same_plan(stored):
    first, sweep = stored(
        "+experiment=gluon-cnn", "task=train", "sweep.margin=0.1", "cost.usd_per_hour=2"
    )
    second, asked = again(sweep)
    assert (second.cells, second.design, asked) == (first.cells, first.design, [])
    assert (len(second.order), second.settings.tracking.experiment) == (len(first.order), "theirs")
    one, _ = again(sweep, trial=0)
    assert ([cell.config for cell in one.cells], len(one.order)) == (
        [first.cells[first.order[0][0]].config],
        1,
    )


def test_one_trial_is_run_again_with_the_seed_of_its_round(stored):
    first, sweep = stored(*SMALL_DATA)
    (cell,) = again(sweep, trial=2)[0].cells
    assert cell.config.seed_of_round(0) == first.cells[0].config.seed_of_round(2) != 1


def test_overrides_act_as_if_they_had_been_typed_then(stored):
    words = ["loader=pytorch-cpu,dali-cpu", "loader.workers=3", "optimizer.momentum=0.5"]
    _, sweep = stored(*words)
    for more in (["dataset=cifar10", "optimizer=adam"], ["loader=tf-data", "seed=1,2"]):
        expected = planned(*(word for word in words if more[0][:7] != word[:7]), *more)
        assert again(sweep, *more)[0].cells == expected.cells
    with pytest.raises(InputError, match="Did you mean batch_size"):
        again(sweep, "batchsize=4")


def test_an_option_of_the_users_needs_no_config_folder(stored, tmp_path):
    (tmp_path / "conf/loader").mkdir(parents=True)
    text = f"factory: {PARTS}:Loader\noptions: {{ms: 1, größe: [a]}}\nimpl: {{packages: [numpy]}}"
    (tmp_path / "conf/loader/mine.yaml").write_text(text)
    first, sweep = stored(*SMALL_DATA, "loader=mine", config_dirs=[str(tmp_path / "conf")])
    second, asked = again(sweep, "loader.options.ms=2")
    loader = dataclasses.replace(first.cells[0].config.loader, options={"ms": 2, "größe": ["a"]})
    assert second.cells[0].config.loader == loader
    assert [line.partition("=")[0] for line in asked] == ["loader.factory", "loader"]


def test_stored_text_names_no_code_and_reads_no_variable(stored):
    def plant(config):
        config.model.impl["check"] = "os:abort"
        config.label = "${oc.env:HOME} \\${a}"
        config.env.requirements = ["numpy"]

    _, sweep = stored(*SMALL_DATA, change=plant)
    plan, asked = again(sweep)
    config = plan.cells[0].config
    assert (config.model.option.check, config.label) == (None, "${oc.env:HOME} \\${a}")
    assert asked == ["env.requirements=['numpy']"]


def test_someone_elses_jobs_need_consent_and_can_be_run_here_instead(stored):
    _, sweep = stored(*SMALL_DATA, *ON_STANDIN, "sagemaker.region=us-east-1", "data_source=file")
    plan, asked = again(sweep)
    assert plan.launcher["poll_sec"] == 0.3 and asked[0].startswith("hydra/launcher=sagemaker")
    here, _ = again(sweep, "hydra/launcher=local", "data_source=local")
    assert here.cells[0].config == planned(*SMALL_DATA).cells[0].config
