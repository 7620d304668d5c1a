"""The report in each of its formats."""

import csv
import io
import json

import pytest
from markdown_it import MarkdownIt

from bench.analysis.series import seconds_outside_window, timeline_of, window_shares
from bench.core.journal import JournalReader
from bench.report.answer import answer
from bench.report.html import as_html
from bench.report.limits import limits
from bench.report.markdown import as_description
from browser import new_page
from made_up import result_of, sweep_in

ODD = [
    "<script>alert(1)</script>",
    "\"><img src=x onerror=alert(2)> & 'q'",
    "=1+1 | **b** _i_ `c` [l](//a.example) $x^$ ``` 猫",
    "failed </pre><script>alert(3)</script>",
    "skipped =HYPERLINK(1)",
]
SECTIONS = {"result", "throughput", "time", "steps", "heatmap", "utilisation", "loss", "cost"}


def test_a_browser_shows_it_all_as_text_at_any_width_and_loads_nothing(project):
    sweep_in(project.path / "outputs", ODD, cores=32, gpus=2)
    path = project.json("report")["path"]
    with new_page() as page:
        page.goto(f"file://{path}")
        sections = page.eval_on_selector_all("section", "all => all.map(each => each.id)")
        assert set(sections) == SECTIONS | {"unmeasured", "notes", "environment", "reproduce"}
        for label in ODD:
            assert label in page.inner_text("#result")
        for label in ODD[:3]:
            assert label in page.text_content("#throughput svg")
        assert ODD[3] in page.locator("#unmeasured pre").all_text_contents()
        assert "GPU 1" in page.text_content("#heatmap")
        assert page.locator("script, img, a").count() == 0
        for width in (1400, 530, 360):
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.errors == []
        assert [r.url for r in page.requests if not r.url.startswith("data:")] == [f"file://{path}"]


def test_markdown_and_csv_keep_text_as_text(project):
    sweep_in(project.path / "outputs", ODD)
    tokens = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .parse(project.run("report", "--format=md").stdout)
    )
    inner = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inner} == {"text", "strong_open", "strong_close"}
    assert [token.type for token in inner].count("strong_open") == 1
    assert set(ODD) <= {token.content for token in inner}
    assert not [token for token in tokens if token.type == "html_block"]

    project.run("report", "-o", "table.csv")
    rows = list(csv.DictReader(io.StringIO((project.path / "table.csv").read_text())))
    assert [row["params.label"] for row in rows[::3]] == [*ODD[:2], f"'{ODD[2]}", *ODD[3:]]
    shown = json.loads(project.run("report", "--format=json").stdout)
    assert float(rows[3]["samples_per_sec"]) == shown["trials"][1]["metrics"]["samples_per_sec"]
    assert float(rows[3]["cell_ratio"]) == shown["cells"][1]["comparison"]["ratio"]
    assert rows[-1]["samples_per_sec"] == ""


def test_two_hundred_cells_are_all_there_and_fit_a_description(tmp_path):
    sweep = sweep_in(tmp_path, [f"cell-{n}" for n in range(200)], rounds=2)
    page = as_html(sweep, result := sweep.read())
    assert page.count(">cell-199<") >= 4 and "12 of the 200 cells" in page
    assert "others in turn, which --json lists; from " in page
    assert len(page) < 2_000_000
    description = as_description(sweep, result, 5000)
    assert 4000 < len(description) <= 5000 and description.endswith("report.html.\n")


def test_a_sweep_with_no_result_has_only_its_reasons(tmp_path):
    sweep = sweep_in(tmp_path, ["failed a", "skipped b"])
    page = as_html(sweep, sweep.read())
    assert "no trial finished" in page and "<svg" not in page and 'id="environment"' not in page


@pytest.mark.parametrize(
    ("values", "said", "limit"),
    [
        ({"a": [100, 102]}, "a ran at 101 ± 1 samples/s.", None),
        ({"a": [100, 101, 99], "b": [200, 203, 197]}, "b is fastest: 2.0", None),
        ({"a": [100, 101, 99], "b": [100, 101, 99.1]}, "are equally fast, within 3%.", None),
        ({"a": [100, 100], "b": [90, 125]}, "2 rounds are too few", "1 comparison open"),
        ({"a": [100], "b": [50]}, "a looks fastest (b ran at 0.50× its speed)", "no verdict"),
        (
            {"a": ["skipped"], "b": [5], "c": [7]},
            "None has a measured baseline",
            "1 of the 3 cells",
        ),
        (
            {"a": [9, 9.1], "b": [18, 18.2], "c": [27, 27.3], "d": [3, "failed"]},
            "as fast as a. These rounds cannot tell it from d.",
            "1 of the 8 trials failed",
        ),
    ],
)
def test_the_answer_says_no_more_than_the_rounds_do(values, said, limit):
    result = result_of(values)
    assert said in answer(result)
    assert limit in " ".join(limits(result)) if limit else limits(result) == []


def test_time_is_divided_and_only_samples_wholly_in_the_window_count(tmp_path):
    sweep = sweep_in(tmp_path, ["a"], rounds=2)
    (cell,) = sweep.read().cells
    assert window_shares(cell) == {"waiting for data": 0.25, "compute": 0.75}
    assert seconds_outside_window(cell) == {"download": 0, "set-up": 2, "pauses": 0}
    for trial in cell.trials:  # as for a script with no DataLoader
        del trial.metrics["data_wait_fraction"]
    assert window_shares(cell) == {"not split": 1}
    events = list(JournalReader(sweep.trial(1).journal).events())
    timeline = timeline_of(events)
    assert [s["seconds"] for s in timeline.system if s["in_window"]] == [
        n / 4 for n in range(10, 17)
    ]
    assert timeline.windows == [(2, 4)]
    assert [s["seconds"] for s in timeline_of(events, 5).system] == [0.25, 1.25, 2.25, 3.25]
