"""The commands that bench prints, given to a real shell."""

import subprocess
import sys
from pathlib import Path

import pytest

from bench.cli.output import how_to_run
from bench.core.errors import InputError
from bench.executors.local.environments import python_for
from bench.sweep.plan.input.overrides import tidied
from support import QUICK, planned

ODD = "my $HOME's (1); x"


def words_of(line):
    done = subprocess.run(["sh", "-c", f"printf '%s\\n' {line}"], capture_output=True, check=True)
    return done.stdout.decode().splitlines()


def test_the_hints_of_export_and_ui_run_as_printed(project):
    first = project.json(*QUICK, "sweep.rounds=1", f"tracking.uri=sqlite:///{project.path}/a&b.db")
    for name in (f"{ODD}.zip", "-x.zip", "outputs/a b.zip"):
        hint = project.run("export", f"--output={name}").stdout.partition("To open it: ")[2]
        assert "Already had" in project.run(*words_of(hint)[3:]).stdout
    second = project.json(*QUICK, "sweep.rounds=1")
    said = project.run("ui", first["sweep_id"], second["sweep_id"], code=2).stderr
    hint = said.partition("Copy it: ")[2].partition(". Or use")[0]
    assert words_of(hint)[3:] == ["--uri", first["tracking"]["uri"]]


def test_an_experiment_with_an_odd_name_runs_as_printed(tmp_path):
    path = tmp_path / ODD / "experiment" / "fast, v2.yaml"
    path.parent.mkdir(parents=True)
    path.write_text("seed: 7")
    folder, experiment = words_of(how_to_run(path).partition("Run it: ")[2])[3:]
    plan = planned(experiment, config_dirs=[folder.removeprefix("--config-dir=")])
    assert [cell.config.seed for cell in plan.cells] == [7]


def test_both_readings_of_a_path_can_be_typed_as_printed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("$a", "b", "$a,b"):
        Path(name).mkdir()
    with pytest.raises(InputError) as refusal:
        tidied(["dataset.path=$a,b"])
    hint = str(refusal.value).partition("you mean: ")[2].removesuffix(".")
    assert words_of(hint) == ["dataset.path='$a,b'", "or", "dataset.path='$a','b'"]


def test_the_hint_to_install_names_a_python_with_an_odd_path(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / ODD], check=True)
    python = str(tmp_path / ODD / "bin/python")
    (cell,) = planned(*QUICK, f"env.python={python}").cells
    with pytest.raises(InputError) as refusal:
        python_for(cell.config, print)
    assert words_of(str(refusal.value).partition("with: ")[2])[:3] == [python, "-m", "pip"]
