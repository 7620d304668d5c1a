"""What programs may rely on: commands, flags, keys, options, names, JSON fields and the API.

It asks only through what is public, so that it can describe any release:

    python tests/surface.py > tests/stored/release-COMMIT/surface.json
"""

import dataclasses
import inspect
import json
import re
import shutil
import tempfile
from pathlib import Path

import yaml

import bench
from bench.cli.help import COMMANDS
from manual import names_under
from support import QUICK, SMALL_DATA, STORED, Project

SWEEPS = ("sweep-1", "sagemaker-sweep-1", "check-1", "diagnosis-1")
# What lies below these depends on the machine.
MACHINE_FIELDS = ("packages", "git", "gpus", "warnings", "environment_differences")


def flags(project):
    commands = sorted(COMMANDS)
    lines = [[], *([command] for command in commands)]
    found = {}
    for words in lines:
        text = project.run(*words, "--help").stdout
        found[" ".join(["bench", *words])] = sorted(set(re.findall(r"(?<![\w-])--[a-z-]+", text)))
    return found


def keys(project):
    """Each with its default."""

    def leaves(node, prefix):
        for name, value in node.items():
            if isinstance(value, dict) and value:
                yield from leaves(value, f"{prefix}{name}.")
            else:
                yield prefix + name, value

    return dict(leaves(yaml.safe_load(project.run("--cfg", "job").stdout), ""))


def options(project):
    section = project.run("--help").stdout.partition("groups (")[2].partition("\n\n")[0]
    rows = re.findall(r"^  (\S+) +(.+(?:\n   +.+)*)", section, re.MULTILINE)
    return {group: sorted(re.findall(r"[\w-]+", names)) for group, names in rows}


def json_fields(project):
    sweeps = project.path / "outputs/sweeps"
    answers = {}
    for number, name in enumerate(SWEEPS):
        shutil.copytree(STORED / name, sweeps / f"20260101-00000{number}-stored")
        answers[f"show {name}"] = project.json("show", "latest")
    first = answers["show sweep-1"]
    answers["show TRIAL"] = project.json("show", first["trials"][0]["run_id"])
    answers["list"] = project.json("list")
    for name in ("run", "run again"):
        answers[name] = project.json(*QUICK, "label=a,b", "sweep.rounds=2")
    ids = [answers[name]["sweep_id"] for name in ("run", "run again")]
    answers["compare"] = project.json("compare", *ids)
    # Which warnings and system metrics a new sweep has depends on the machine.
    del answers["run"], answers["run again"]
    answers["export"] = project.json("export", first["sweep_id"], "-o", "bundle.zip")
    answers["dry_run"] = project.json(*QUICK, "dry_run=true")
    answers["data inspect"] = project.json("data", "inspect", *SMALL_DATA)
    fields = {command: sorted(set(paths_in(answer, ""))) for command, answer in answers.items()}
    table = project.run("report", first["sweep_id"], "--format", "csv").stdout
    return fields | {"report --format csv": sorted(table.splitlines()[0].split(","))}


def paths_in(content, path):
    if isinstance(content, dict) and not path.endswith(MACHINE_FIELDS):
        for name, value in content.items():
            yield f"{path}/{name}"
            yield from paths_in(value, f"{path}/{name}")
    elif isinstance(content, list) and not path.endswith(MACHINE_FIELDS):
        for value in content:
            yield from paths_in(value, f"{path}[]")


def api():
    """The parameters of each function and method, in order, and each class's attributes."""
    found = {}
    for name in bench.__all__:
        value = getattr(bench, name)
        found[name] = parameters(value)
        if not inspect.isclass(value) or issubclass(value, Exception):
            continue
        if dataclasses.is_dataclass(value):
            found |= {f"{name}.{field.name}": [] for field in dataclasses.fields(value)}
        for member, inner in inspect.getmembers(value):
            if not member.startswith("_"):
                found[f"{name}.{member}"] = parameters(inner)
    return found


def parameters(value):
    if not inspect.isfunction(value) and value is not bench.FastLoader:
        return []
    described = inspect.signature(value).parameters.values()
    return [str(parameter.replace(annotation=parameter.empty)) for parameter in described]


PARTS = {
    "flags": flags,
    "keys": keys,
    "options": options,
    "metrics": lambda _: sorted(names_under("Metrics")),
    "warnings": lambda _: sorted(names_under("Warnings")),
    "json": json_fields,
    "api": lambda _: api(),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        print(json.dumps({name: find(project) for name, find in PARTS.items()}, indent=1))
