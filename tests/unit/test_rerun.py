"""What a stored config becomes when it is run again."""

import dataclasses
import hashlib
import json
from pathlib import Path

import pytest

from bench.core.errors import InputError
from bench.core.events import Resolved, SourceCode
from bench.core.journal import JournalWriter
from bench.sweep.control.rerun import rerun
from bench.sweep.store.create import specs_of, write_trials
from bench.sweep.store.lookup import Found
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import Manifest, SweepFolder
from standin import ON_STANDIN
from support import PARTS, QUICK, SMALL_DATA, planned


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


CODE = "import os\nKIND = 'postgres'\nmake = os.getcwd\n"
WITH_PASSWORD = f"{CODE}login = dict(password='postgres')\n"


@pytest.fixture
def with_code(stored, tmp_path):
    """A stored sweep whose factory is in main.py, and which also imported helper.py."""

    def store(main, helper):
        files = {"main.py": main, "helper.py": helper}
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        factory = f"loader.factory={tmp_path}/main.py:make"
        _, sweep = stored(*SMALL_DATA, "loader=custom", factory, "+loader.options.pwd=postgres")
        Runs(None, "mine").write(sweep)
        trial = sweep.trial(0)
        with JournalWriter(trial.journal, trial.read_spec()) as journal:
            journal.write(SourceCode({"main.py": main}, str(tmp_path), ["."]))
            journal.write(SourceCode(files, str(tmp_path), ["."]))
        return sweep

    return store


def code_that_would_run(sweep):
    folder = Path(again(sweep)[0].cells[0].config.loader.factory).parent
    return [(folder / name).read_text() for name in ("main.py", "helper.py")]


def test_stored_code_keeps_a_word_that_is_also_a_password(with_code, tmp_path):
    sweep = with_code(CODE, CODE)
    (tmp_path / "main.py").unlink()
    assert code_that_would_run(sweep) == [CODE, CODE]


def test_a_file_that_hiding_altered_runs_from_its_original_or_not_at_all(with_code, tmp_path):
    sweep = with_code(CODE, WITH_PASSWORD)
    assert "password='postgres'" not in sweep.trial(0).journal.read_text()
    (tmp_path / "main.py").write_text("edited = True")
    assert code_that_would_run(sweep) == [CODE, WITH_PASSWORD]
    (tmp_path / "helper.py").write_text(f"{WITH_PASSWORD}edited = True")
    with pytest.raises(InputError, match=r"helper\.py, so that copy cannot be run.*has changed"):
        again(sweep)
    (tmp_path / "helper.py").unlink()
    with pytest.raises(InputError, match=r"is not here.*loader\.factory=\.\.\."):
        again(sweep)
    assert again(sweep, f"loader.factory={PARTS}:Loader")[0].cells


def test_code_that_an_earlier_release_altered_is_not_run_either(with_code, tmp_path):
    sweep = with_code(CODE, "")
    files = {"main.py": CODE.replace("postgres", "***"), "helper.py": ""}
    events = [
        {"event": "header", "time": 0, "format": 1},
        Resolved({}, code={"loader.factory": hashlib.sha256(CODE.encode()).hexdigest()}).as_dict(),
        SourceCode(files, str(tmp_path), ["."]).as_dict(),
    ]
    sweep.trial(0).journal.write_text("".join(f"{json.dumps(event)}\n" for event in events))
    assert code_that_would_run(sweep) == [CODE, ""]
    (tmp_path / "main.py").unlink()
    with pytest.raises(InputError, match="cannot be run"):
        again(sweep)


def test_cells_that_differ_only_in_a_credential_stay_apart(stored):
    first, sweep = stored(*QUICK, "+loader.options.credentials=a,b", "seed=1,2")
    names = [f"loader.options.credentials=***#{n} seed={seed}" for n in (1, 2) for seed in (1, 2)]
    assert [cell.label for cell in first.cells] == names
    second, _ = again(sweep)
    assert (second.cells, second.design.compare) == (first.cells, "loader.options.credentials")


def test_cells_that_an_earlier_release_named_alike_are_told_apart(stored):
    first, sweep = stored(*QUICK, "+loader.options.credentials=a,b")
    specs = [sweep.trial(index).read_spec() for index in sweep.indices]
    axes = {"loader.options.credentials": "***"}
    write_trials(sweep, [dataclasses.replace(spec, axes=axes) for spec in specs])
    assert again(sweep)[0].cells == first.cells


def test_a_received_sweep_asks_for_each_swept_credential(stored):
    first, sweep = stored(*QUICK, "+loader.options.pwd=a,b")
    write_trials(sweep, [sweep.trial(index).read_spec().public() for index in sweep.indices])
    with pytest.raises(InputError, match=r"loader\.options\.pwd=VALUE,VALUE"):
        again(sweep)
    assert again(sweep, "loader.options.pwd=a,b")[0].cells == first.cells
