"""The two promises, held against release 4d5c779: its surface stays, and what it stored opens.

`stored/release-4d5c779/project` is a project as that release left it. Its sweep has built-in
options, a factory, and option files of the user's whose `impl` names modules of that release.
"""

import json
import os
import shutil
from unittest.mock import patch

import pytest

import surface
from bench.core.code import load_function
from bench.core.upgrade import with_current_names
from bench.sweep.store.sweep_folder import SweepFolder
from support import STORED, is_within, planned, statuses

RELEASE = STORED / "release-4d5c779"
SHOWN = json.loads((RELEASE / "show.json").read_text())
SURFACE = json.loads((RELEASE / "surface.json").read_text())


@pytest.fixture
def old_project(project):
    """The release made it in /project, so its specs are told where it is now."""
    shutil.copytree(RELEASE / "project", project.path, dirs_exist_ok=True)
    for path in (project.path / "outputs/sweeps").rglob("*.json"):
        path.write_text(path.read_text().replace("/project", str(project.path)))
    return project


def params_of(trials, folder):
    text = json.dumps([trial["params"] for trial in trials])
    return json.loads(text.replace(str(folder), "/project"))


def assert_measured_as_before(trials, folder):
    assert [trial["status"] for trial in trials] == ["finished"] * 5
    assert is_within(params_of(SHOWN["trials"], folder), params_of(trials, folder))
    for old, new in zip(SHOWN["trials"], trials, strict=True):
        assert new["metrics"]["samples"] == old["metrics"]["samples"]
        # A trial this short may end before the system has been sampled.
        timings = {name for name in old["metrics"] if name.endswith("_sec") or "_ms" in name}
        assert timings <= set(new["metrics"])


@pytest.mark.parametrize("part", ["flags", "options", "json"])
def test_every_flag_option_and_json_field_is_still_there(project, part):
    now = surface.PARTS[part](project)
    for name, members in SURFACE[part].items():
        assert set(members) <= set(now[name]), name


def test_every_key_has_its_default(project):
    assert SURFACE["keys"].items() <= surface.keys(project).items()


@pytest.mark.parametrize("part", ["metrics", "warnings"])
def test_every_metric_and_warning_keeps_its_name(project, part):
    assert set(SURFACE[part]) <= set(surface.PARTS[part](project))


def test_the_api_takes_the_same_calls():
    now = surface.api()
    for name, parameters in SURFACE["api"].items():
        assert now[name][: len(parameters)] == parameters, name
        added = now[name][len(parameters) :]
        assert all("=" in parameter or parameter[0] == "*" for parameter in added), name


def test_its_sweep_shows_the_same(project):
    shutil.copytree(RELEASE / "project", project.path, dirs_exist_ok=True)
    shown = project.json("show", SHOWN["sweep_id"])
    # The last two are sentences for people, whose wording may change.
    free = {key: shown[key] for key in ("folder", "tracking", "answer", "limits")}
    assert is_within(SHOWN | free, shown) and shown["answer"] and shown["limits"]


def test_its_bundle_is_imported(project):
    project.run("import", RELEASE / "bundle.zip")
    shown = project.json("show", SHOWN["sweep_id"])
    assert is_within([SHOWN["trials"], SHOWN["cells"]], [shown["trials"], shown["cells"]])


@pytest.mark.heavy
def test_its_sweep_is_resumed(old_project):
    sweep = next((old_project.path / "outputs/sweeps").iterdir())
    for journal in sweep.glob("trials/*/journal.jsonl"):
        journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:3]))
    assert set(statuses(old_project.json("show"))) == {"interrupted"}
    resumed = old_project.json("resume", "latest", "sweep.rounds=2")
    for number in (0, 1):
        trials = [trial for trial in resumed["trials"] if trial["round"] == number]
        assert_measured_as_before(trials, old_project.path)


@pytest.mark.heavy
def test_its_sweep_is_rerun_without_the_config_folder(old_project):
    shutil.rmtree(old_project.path / "conf")
    again = old_project.json("rerun", SHOWN["sweep_id"], "--yes")
    assert_measured_as_before(again["trials"], old_project.path)


@pytest.mark.heavy
def test_its_option_files_give_the_same_settings(old_project, monkeypatch):
    monkeypatch.chdir(old_project.path)
    plan = planned("+experiment=mixed", config_dirs=["conf"])
    assert [cell.label for cell in plan.cells] == [cell["cell"] for cell in SHOWN["cells"]]
    for cell, trial in zip(plan.cells, SHOWN["trials"], strict=True):
        params = json.loads(
            json.dumps(cell.config.params()).replace(str(old_project.path), "/project")
        )
        assert {key: trial["params"].get(key, value) for key, value in params.items()} == params
    assert plan.cells[3].config.loader.option.readers == 1


@pytest.mark.heavy
def test_every_function_that_its_option_files_named_is_found():
    references = (RELEASE / "entries.txt").read_text().split()
    # MXNet has an environment of its own.
    for reference in (name for name in references if "mxnet" not in name and "gluon" not in name):
        with patch.dict(os.environ):  # importing OpenCV sets LD_LIBRARY_PATH
            assert callable(load_function(with_current_names(reference)))


def test_its_specs_name_built_in_options_and_no_module():
    sweep = SweepFolder(next((RELEASE / "project/outputs/sweeps").iterdir()))
    for index in sweep.indices:
        groups = sweep.trial(index).read_spec().config.groups()
        own = groups.pop("loader") if index in (2, 3) else None
        # That release fed DALI and tf.data from Python on emulated storage, and so does a rerun.
        assert not groups.get("loader", own).impl.pop("opens_files", False)
        assert all(group.impl == {"option": group.name} for group in groups.values())
        assert own is None or own.impl["option"] in ("tf-data", "dali-cpu")
