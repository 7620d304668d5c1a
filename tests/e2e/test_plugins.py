"""examples/plugin, installed by pip, adds a loader, a format and a scenario to the real command."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import QUICK, SMALL_DATA, folder, statuses

EXAMPLE = Path(__file__).parents[2] / "examples/plugin"
ONE_EPOCH = [*SMALL_DATA, "task=load", "image_size=32", "batch_size=8", "measure.epochs=1"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment in which the package is installed."""
    source = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("source") / "plugin")
    site = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--target", site, source], check=True)
    return {"PYTHONPATH": str(site)}


@pytest.fixture(scope="module")
def swept(new_project, installed):
    project = new_project()
    words = ["loader=echo", "loader.echoes=1,3", "dataset.format=framed", "stage=all,statistics"]
    return project, project.json("-m", *ONE_EPOCH, *words, "sweep.rounds=1", env=installed)


def test_the_example_imports_only_the_public_module_and_that_is_light():
    nodes = [n for path in EXAMPLE.rglob("*.py") for n in ast.walk(ast.parse(path.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    assert {name for name in modules if name.split(".")[0] == "bench"} == {"bench.plugins"}
    code = "import sys, bench_example; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-B", "-c", code], cwd=EXAMPLE).returncode == 0


def test_the_loader_the_format_and_the_scenario_run_and_count_their_samples(swept):
    _, sweep = swept
    counts = {}
    for trial in sweep["trials"]:
        params, metrics = trial["params"], trial["metrics"]
        assert (params["dataset.format"], params["loader.resample"]) == ("framed", "bilinear")
        stage = params.get("stage", "all")
        assert ("input_mean" in metrics) == (stage == "statistics")
        counts[stage, params["loader.echoes"]] = metrics["samples"], metrics["steps"]
    assert counts == {
        ("all", 1): (24, 3),
        ("all", 3): (72, 9),
        ("statistics", 1): (24, 3),
        ("statistics", 3): (72, 9),
    }


def test_the_loaders_keys_are_logged_as_params(swept):
    project, _ = swept
    logged = [run.data.params for run in project.runs() if "samples" in run.data.metrics]
    assert sorted(params["loader.echoes"] for params in logged) == ["1", "1", "3", "3"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("loader=echo loader.echoes=many", "loader.echoes must be a whole number"),
        ("loader=echo loader.resample=cubic", "Valid choices: bilinear, nearest."),
        ("loader.echoes=2", "no effect with loader=pytorch-cpu. Add loader=echo"),
    ],
)
def test_the_loaders_keys_are_typed_and_checked(project, installed, words, message):
    assert message in project.run(*words.split(), code=2, env=installed).stderr


def test_help_lists_the_loader(project, installed):
    assert "echo" in project.run("--help", env=installed).stdout.split()


def test_without_the_package_a_sweep_shows_and_says_what_it_needs_to_run(swept):
    project, sweep = swept
    assert project.json("show", sweep["sweep_id"])["trials"] == sweep["trials"]
    refusal = project.run("rerun", sweep["sweep_id"], code=2).stderr
    assert "echo is not installed" in refusal
    refusal = project.run("resume", sweep["sweep_id"], "sweep.rounds=2", code=2).stderr
    assert "dataset.format=framed comes from a package that is not installed" in refusal


def test_a_plugin_that_does_not_load_is_named_and_breaks_nothing_else(project, installed, tmp_path):
    site = shutil.copytree(installed["PYTHONPATH"], tmp_path / "site")
    (site / "bench_example/__init__.py").write_text("import not_there\n")
    broken = {"PYTHONPATH": str(site)}
    cause = "which does not load (ModuleNotFoundError: No module named 'not_there')"
    words = [word.replace("loader=custom", "loader=echo,custom") for word in QUICK]
    sweep = project.json("-m", *words, "sweep.rounds=1", "sweep.order=sequential", env=broken)
    assert statuses(sweep) == ["skipped", "finished"]
    assert f"loader=echo is bench_example:ECHO, {cause}" in sweep["trials"][0]["reason"]
    words = ["data", "prepare", *SMALL_DATA, "dataset.format=framed"]
    refusal = project.run(*words, code=2, env=broken).stderr
    assert f"dataset.format=framed is bench_example:FRAMED, {cause}" in refusal
    (shards := tmp_path / "shards").mkdir()
    (shards / "train.framed").touch()
    refusal = project.run("data", "inspect", *folder(shards), code=2, env=broken).stderr
    assert f"The format framed is bench_example:FRAMED, {cause}" in refusal
