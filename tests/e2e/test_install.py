"""The wheel, built from a git URL, in an environment that has only what it asks for."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from manual import ROOT
from readme import HEADLINE
from support import SMALL_DATA, TIMEOUT


def call(*command, cwd, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | variables
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def link_required(distribution, extras, target, seen):
    """Links stand in for pip's copies of the dependencies, which are gigabytes."""
    for requirement in map(Requirement, distribution.requires or ()):
        applies = not requirement.marker or any(
            requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)
        )
        if applies and (key := (requirement.name, *sorted(requirement.extras))) not in seen:
            seen.add(key)
            found = importlib.metadata.distribution(requirement.name)
            # DALI and the launcher plugins lie in folders that others share.
            shared = ("nvidia", "hydra_plugins", "google", "__pycache__")
            for parts in {file.parts[: 1 + (file.parts[0] in shared)] for file in found.files}:
                if parts[0] != ".." and not (link := target.joinpath(*parts)).is_symlink():
                    link.parent.mkdir(exist_ok=True)
                    link.symlink_to(found.locate_file(Path(*parts)))
            link_required(found, requirement.extras, target, seen)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    home = tmp_path_factory.mktemp("install")
    ignored = shutil.ignore_patterns(
        ".venv", ".tools", ".git", "outputs", "__pycache__", ".*_cache"
    )
    source = shutil.copytree(ROOT, home / "source", ignore=ignored)
    for words in ("init -q", "add .", "-c user.name=a -c user.email=a@a.example commit -qm a"):
        call("git", *words.split(), cwd=source, GIT_CONFIG_GLOBAL=os.devnull)
    pip = [sys.executable, "-m", "pip"]
    call(*pip, "wheel", "--no-deps", f"git+{source.as_uri()}", cwd=home)
    shutil.rmtree(source)

    (wheel,) = home.glob("bench-*.whl")
    venv.create(home / "env", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": home / "env"}))
    (info,) = (p for p in zipfile.Path(wheel).iterdir() if p.name.endswith(".dist-info"))
    link_required(importlib.metadata.PathDistribution(info), (), packages, set())
    call(*pip, "--python", home / "env/bin/python", "install", "--compile", wheel, cwd=home)
    return home / "env/bin", packages / "bench"


def test_the_headline_runs_and_what_needs_an_extra_says_how_to_get_it(installed, project):
    programs, package = installed
    before = {path: path.stat().st_mtime_ns for path in package.rglob("*")}
    small = [*SMALL_DATA, "image_size=32", "batch_size=2", "measure.steps=1", "sweep.rounds=1"]
    words = [*HEADLINE, *small, "loader.workers=0", "--json"]
    sweep = json.loads(call(programs / "python", "-m", "bench", *words, cwd=project.path))
    assert [cell["n"] for cell in sweep["cells"]] == [1, 1, 0, 0]
    assert (
        sum("pip install nvidia-dali-cuda130" in (t["reason"] or "") for t in sweep["trials"]) == 2
    )
    assert list(project.path.glob("outputs/mlartifacts/*/artifacts/report.html"))

    others = ["loader=fast-cpu,tf-data", "dry_run=true"]
    planned = call(programs / "bench", *others, cwd=project.path)
    assert "pip install opencv-python-headless simplejpeg" in planned
    assert "pip install tensorflow" in planned
    assert {path: path.stat().st_mtime_ns for path in package.rglob("*")} == before
    assert list(package.parent.glob("bench-*.dist-info/licenses/LICENSE"))


def test_fast_cpu_has_its_kernel(installed, project, tmp_path):
    programs, package = installed
    bench = importlib.metadata.PathDistribution(next(package.parent.glob("bench-*.dist-info")))
    link_required(bench, ["fast"], tmp_path, set())
    words = ["loader=fast-cpu", *SMALL_DATA, "task=load", "measure.steps=1", "sweep.rounds=1"]
    printed = call(programs / "bench", *words, "--json", cwd=project.path, PYTHONPATH=str(tmp_path))
    assert json.loads(printed)["trials"][0]["params"]["loader.kernel"] == "native"


def test_a_wheel_is_built_without_a_compiler_too(tmp_path):
    build = [sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT]
    call(*build, cwd=tmp_path, CC="no-such-compiler")
    (wheel,) = tmp_path.glob("bench-*-py3-none-any.whl")
    suffixes = {Path(name).suffix for name in zipfile.ZipFile(wheel).namelist()}
    assert ".c" in suffixes and ".so" not in suffixes


def test_bash_completes_with_hydras_script(installed, tmp_path):
    script = """eval "$(python -m bench -sc install=bash)"; complete -p bench >/dev/null || exit 1
    COMP_LINE='bench seed=1,2 -m loader=cached,dali' COMP_CWORD=3 hydra_bash_completion 2>&1
    echo "${COMPREPLY[@]}" """
    path = f"{installed[0]}{os.pathsep}{os.environ['PATH']}"
    found = call("bash", "-c", script, cwd=tmp_path, PATH=path).split()
    assert found == ["loader=cached,dali-cpu", "loader=cached,dali-gpu"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("bench d", "data data_source= dataset= determinism= device= diagnose doctor dry_run="),
        ("bench diagnose --json measure.s", "measure.seconds= measure.steps="),
        ("bench precision=f", "precision=fp16 precision=fp32"),
        (
            f"bench --config-dir {ROOT}/examples/conf +experiment=t",
            "+experiment=text +experiment=text-batching",
        ),
    ],
)
def test_completion_knows_commands_keys_choices_and_the_users_options(project, line, expected):
    found = project.run("-sc", "query=bash", env={"COMP_LINE": line}).stdout.split()
    assert [word for word in found if not word.endswith(".")] == expected.split()
