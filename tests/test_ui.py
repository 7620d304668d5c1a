"""The links that `ui` prints, opened in a real browser."""

import json
import shutil
import signal

import psutil
from playwright.sync_api import expect, sync_playwright

from support import QUICK, is_alive

QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
QUIET_BROWSER += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def test_runs_compare_in_the_mlflow_ui(project):
    sweep = project.json(*QUICK, "+loader.options.ms=5,20", "sweep.rounds=1")
    trial = sweep["trials"][0]
    server = project.start("ui", trial["run_id"][:12], "--json")
    lines = []
    while not lines or lines[-1] != "}\n":
        lines.append(server.stdout.readline())
        assert lines[-1], server.stderr.read()
    links = json.loads("".join(lines))["links"]
    assert links["mlflow"].startswith("http://127.0.0.1:")

    chromium = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    assert chromium, "This test needs Chromium on the PATH."
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)
        page = browser.new_page(viewport={"width": 1500, "height": 2500})
        page.goto(links["compare"])
        body = page.locator("body")
        expect(body).to_contain_text("Comparing 2 Runs")
        for text in ("samples_per_sec", *(f"{t['cell']} (round 0)" for t in sweep["trials"])):
            expect(body).to_contain_text(text)
        page.goto(links["trial"])
        expect(body).to_contain_text("Emulated device")
        page.goto(links["trial"].replace("?", "/artifacts?"))
        expect(body).to_contain_text("journal.jsonl")
        page.goto(links["sweep"])
        expect(body).to_contain_text("bench.command")
        browser.close()

    family = [child.pid for child in psutil.Process(server.pid).children(recursive=True)]
    assert 1 <= len(family) <= 3
    server.send_signal(signal.SIGINT)
    assert server.wait(timeout=30) == 0
    assert not any(map(is_alive, family))
