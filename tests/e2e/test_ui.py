"""The links that `ui` prints, opened in a real browser, from an outputs folder that has moved."""

import json
import signal

import psutil
from playwright.sync_api import expect

from browser import new_page
from readme import UI
from support import QUICK, is_alive

# Its own page asks for features that a plain server lacks, and the browser logs the refusals.
MLFLOWS_PROBES = ("/users/current", "/artifacts/presigned-download-url")


def test_runs_compare_and_the_report_shows_in_the_mlflow_ui(project):
    sweep = project.json(*QUICK, "+loader.options.ms=5,20", "sweep.rounds=1")
    (project.path / "outputs").rename(project.path / "moved here")
    trial = sweep["trials"][0]
    server = project.start(*UI, trial["run_id"][:12], "--json", env={"BENCH_OUTPUTS": "moved here"})
    lines = []
    while not lines or lines[-1] != "}\n":
        lines.append(server.stdout.readline())
        assert lines[-1], server.stderr.read()
    links = json.loads("".join(lines))["links"]
    assert links["mlflow"].startswith("http://127.0.0.1:")

    with new_page() as page:
        page.goto(links["compare"])
        body = page.locator("body")
        expect(body).to_contain_text("Comparing 2 Runs")
        for cell in sweep["cells"]:
            expect(body).to_contain_text(f"{cell['cell']} (round 1)")
        expect(page.locator(".parcoords .axis-title")).to_have_text(
            ["loader.options.ms", "samples_per_sec"]
        )
        page.goto(links["trials"])
        for heading in ("samples_per_sec", "data_wait_fraction", "loader.options.ms"):
            expect(page.locator(".ag-header-cell", has_text=heading)).to_be_in_viewport()
        expect(body).to_contain_text("2 matching runs")
        page.goto("about:blank")
        page.goto(links["sweeps"])
        expect(page.locator(".ag-header-cell", has_text="best_samples_per_sec")).to_be_in_viewport()
        expect(body).to_contain_text("ms: 5 vs 20")
        page.goto(links["trial"])
        expect(body).to_contain_text("Emulated device")
        page.goto(links["trial"].replace("?", "/artifacts?"))
        expect(body).to_contain_text("journal.jsonl")
        page.goto(links["sweep"])
        expect(page.locator("td", has_text="emulated").first).to_be_visible()
        page.goto(links["sweep"].replace("?", "/artifacts/report.html?"))
        report = page.frame_locator("iframe").first
        expect(report.locator("h1")).to_contain_text("one round is too few")
        expect(report.locator("#throughput svg")).to_be_visible()
        assert not [
            request
            for request in page.requests
            if request.frame.parent_frame and not request.url.startswith(("blob:", "data:"))
        ]
        # Its table of runs complains of resized columns, and its assistant may fail at the start.
        errors = [e for e in page.errors if "ResizeObserver" not in str(e)]
        urls = [e.location["url"] for e in errors if "/assistant/" not in e.location["url"]]
        assert [url for url in urls if not url.endswith(MLFLOWS_PROBES)] == []

    family = [child.pid for child in psutil.Process(server.pid).children(recursive=True)]
    assert 1 <= len(family) <= 3
    server.send_signal(signal.SIGINT)
    assert server.wait(timeout=30) == 0
    assert not any(map(is_alive, family))
    assert not (project.path / "outputs").exists()
