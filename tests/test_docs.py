"""The manual names what the product has, and its links and examples work."""

import re
import shlex
from pathlib import Path

import pytest

from bench.cli.help import COMMANDS
from bench.plan.folders import builtin_folder
from bench.plan.schema import known_keys
from support import SMALL_DATA, planned

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
MANUAL = "\n".join(PAGES.values())


def sweeps_in(text):
    found = re.findall(r"^ +python -m bench (.+)", text.replace("\\\n", ""), re.MULTILINE)
    commands = [[word for word in shlex.split(line) if word != "-m"] for line in found]
    return [words for words in commands if "=" in words[0]]


def test_every_key_option_command_and_warning_is_in_the_manual():
    source = "".join(path.read_text() for path in ROOT.glob("src/**/*.py"))
    codes = re.findall(r'(?:(?:Caveat|\.warn)\(\s*|"code": )"(\w+)"', source)
    options = [path.stem for path in builtin_folder().glob("*/*.yaml")]
    keys = [key for key in known_keys() if not key.startswith("determinism.")]
    assert len(codes) > 10
    names = [*keys, *options, *COMMANDS, *codes]
    assert [name for name in names if not re.search(rf"`{re.escape(name)}[`= ]", MANUAL)] == []


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            assert path.exists(), f"{page.name}: {target}"
            headings = re.findall(r"^#+ (.+)", PAGES.get(path, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert not anchor or anchor in anchors, f"{page.name}: {target}#{anchor}"


@pytest.mark.parametrize("words", sweeps_in(MANUAL), ids=" ".join)
def test_each_sweep_in_the_manual_can_be_planned(words, monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    words = [re.sub(r"=~/\S+", f"={tmp_path}", word) for word in words]
    monkeypatch.setenv("BENCH_OUTPUTS", str(tmp_path / "outputs"))
    folders = [word.partition("=")[2] for word in words if word.startswith("--config-dir=")]
    overrides = (word.replace("BUCKET", "bucket") for word in words if word[0] != "-")
    assert planned(*overrides, config_dirs=folders).cells


def test_the_example_parts_run_as_the_manual_says(project):
    (project.path / "examples").symlink_to(ROOT / "examples")
    (words,) = sweeps_in(PAGES[ROOT / "docs/own-code.md"])
    short = ["loader=custom", "image_size=32", "measure.steps=2", "sweep.rounds=1"]
    (trial,) = project.json(*words, *SMALL_DATA, *short)["trials"]
    assert (trial["metrics"]["samples"], trial["params"]["model.options.width"]) == (48, 32)
