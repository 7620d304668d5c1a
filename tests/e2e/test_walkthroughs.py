"""The manual's walkthroughs, run as they stand but for overrides that make them small.

Their figures differ from machine to machine, so what is compared is the rest of what they show.
"""

import re

import pytest

from manual import PAGES, ROOT, commands_in
from support import QUICK, SMALL_DATA

BRIEF = ["sweep.rounds=1", "measure.seconds=0.3"]


class Page:
    def __init__(self, name):
        text = PAGES[ROOT / "docs" / name]
        self.commands = commands_in(text)
        self.outputs = re.findall(r"^```\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run(project, words, *overrides):
    own = words.index("--") if "--" in words else len(words)
    return project.run(*words[:own], *overrides, *words[own:]).stdout


def assert_has_the_tables_of(shown, printed):
    """Each table's headings, and the first word of each of its rows."""
    tables = [part.split("\n…")[0].splitlines() for part in shown.split("\n\n")[1:]]
    lines = [line.split() for line in printed.splitlines() if line]
    assert tables
    for headings, *rows in tables:
        assert headings.split() in lines, printed
        assert {row.split()[0] for row in rows} <= {line[0] for line in lines}, printed


@pytest.fixture
def clone(project):
    (project.path / "examples").symlink_to(ROOT / "examples")
    return project


def test_why_is_my_gpu_idle(clone):
    page = Page("idle-gpu.md")
    prepare, diagnose, confirm = page.commands
    clone.run(*prepare[:2], "dataset.count=256", *prepare[2:])
    printed = run(clone, diagnose, "measure.seconds=1")
    assert_has_the_tables_of(page.outputs[0], printed)
    for phrase in ("The bottleneck is preprocessing", "ColorJitter, at examples/train.py:17"):
        assert phrase in page.outputs[0] and phrase in printed
    assert_has_the_tables_of(page.outputs[1], run(clone, confirm, *BRIEF))
    assert not (clone.path / "model.pt").exists()


def test_which_loader_or_storage(clone):
    page = Page("loader-or-storage.md")
    prepare, loaders, storage, shards = page.commands
    clone.run(*prepare[:2], *SMALL_DATA, *prepare[2:])
    small = [*BRIEF, "batch_size=4", "image_size=32", "loader.shuffle_buffer=8"]
    printed = run(clone, loaders, *small, "sweep.budget=1s")
    assert_has_the_tables_of(page.outputs[0], printed)
    assert printed.count("same") == 2
    assert_has_the_tables_of(page.outputs[1], run(clone, storage, *small))
    clone.run(*shards)
    assert list(clone.path.glob("shards/train/*.tar"))


def test_share_a_result(project, new_project, server):
    commands = Page("sharing.md").commands
    commands = [[server if "mlflow.example" in w else w for w in words] for words in commands]
    # test_ui.py runs `ui`.
    listing, page, markdown, export, import_, show, rerun, _, sync, show_by_id = commands
    sweep = project.json(*QUICK, "+loader.options.ms=5,20", "sweep.rounds=1")
    assert sweep["answer"] in project.run(*listing).stdout
    project.run(*page)
    assert "<svg" in (project.path / "result.html").read_text()
    assert "| samples/s |" in project.run(*markdown).stdout

    colleague = new_project()
    project.run(*export)
    (project.path / "result.zip").rename(colleague.path / "result.zip")
    colleague.run(*import_)
    assert colleague.json(*show)["answer"] == sweep["answer"]
    assert colleague.json(*rerun, "--yes")["rerun_of"] == sweep["sweep_id"]

    shared_id = re.search("[0-9a-f]{32}", project.run(*sync).stdout)[0]
    words = [shared_id if word == "ID" else word for word in show_by_id]
    assert new_project().json(*words)["answer"] == sweep["answer"]
