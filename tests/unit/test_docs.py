"""The manual names what the product has, and its links and examples work."""

import re
import sys

import pytest

import generate
from bench.sweep.plan.folders import builtin_options
from bench.sweep.plan.input.overrides import command_override
from bench.sweep.plan.schema import GROUPS, SETTINGS
from manual import PAGES, ROOT, names_under, quoted_in, rows_under, sweeps_in
from repositories import Repository
from support import planned

MANUAL = "\n".join(PAGES.values())


def test_the_reference_has_the_schemas_keys():
    assert sorted(names_under("Keys")) == sorted(SETTINGS)


def test_the_generated_parts_of_the_reference_are_up_to_date():
    for path, text in generate.pages().items():
        assert PAGES[path] == text, "Run `make docs`."


def test_the_reference_has_the_groups_options_with_the_default_first():
    stated, group = {}, None
    for name, options, _ in rows_under("Groups"):
        group = name.strip(" `+") or group
        stated.setdefault(group, []).extend(quoted_in(options))
    assert set(stated) == {*GROUPS, "experiment", "hydra/launcher"}
    for group, options in stated.items():
        assert sorted(options) == sorted(builtin_options(group))
    assert {group: stated[group][0] for group in GROUPS} == {
        group: option.name for group, option in planned().cells[0].config.groups().items()
    }


def test_the_reference_has_the_warnings():
    source = "".join(path.read_text() for path in ROOT.glob("src/**/*.py"))
    codes = re.findall(r'(?:(?:Caveat|Warned|\.warn)\(\s*|"code": )"(\w+)"', source)
    warnings = names_under("Warnings")
    assert len(codes) > 10 and set(codes) - {"would_refuse"} <= set(warnings)
    assert [name for name in warnings if f'"{name}"' not in source] == []


def test_the_source_files_that_the_manual_names_exist():
    pages = PAGES[ROOT / "docs/architecture.md"] + PAGES[ROOT / "docs/contributing.md"]
    names = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", pages)
    assert len(names) > 30
    assert [
        n for n in names if not ((ROOT / n).exists() or (ROOT / "src/bench" / n).exists())
    ] == []


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            assert path.exists(), f"{page.name}: {target}"
            headings = re.findall(r"^#+ (.+)", PAGES.get(path, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert not anchor or anchor in anchors, f"{page.name}: {target}#{anchor}"


def as_case(words):
    needs_extra = any(word.startswith("hydra/launcher=") for word in words)
    return pytest.param(words, id=" ".join(words), marks=[pytest.mark.heavy] if needs_extra else [])


@pytest.mark.parametrize("words", list(map(as_case, sweeps_in(MANUAL))))
def test_each_sweep_in_the_manual_can_be_planned(words, monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    if any(word.startswith("code.rev=") for word in words):
        repository = Repository(tmp_path)
        for samples in (8, 4):
            repository.commit_pace(samples)
        monkeypatch.chdir(tmp_path)
    words = [re.sub(r"=(~/\S+|images$)", f"={tmp_path}", word) for word in words]
    monkeypatch.setenv("BENCH_OUTPUTS", str(tmp_path / "outputs"))
    if "--" in words:
        own = words.index("--")
        words = [*words[:own], command_override([sys.executable, *words[own + 2 :]])]
    folders = [word.partition("=")[2] for word in words if word.startswith("--config-dir=")]
    overrides = (word.replace("BUCKET", "bucket") for word in words if word[0] != "-")
    assert planned(*overrides, config_dirs=folders).cells
