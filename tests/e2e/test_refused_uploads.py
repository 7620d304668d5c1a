"""A real MLflow server behind a proxy that refuses some files, or asks for a login."""

import http.client
import http.server
import threading

import pytest

from bench.tracking.client import check_store
from support import QUICK

LOADER = """
import numpy as np

def build(context):
    (context.folder / "dumps").mkdir(exist_ok=True)
    (context.folder / "dumps/large.bin").write_bytes(bytes(context.options["bytes"]))
    (context.folder / "dumps/small.txt").write_text("kept")
    return [(np.zeros((8, 4), "f"), np.zeros(8, "int64"))] * 20
"""
LOGIN = b"<!DOCTYPE html>\n<html><title>Sign in</title><p>Your session timed out.</p></html>"


class Limiter(http.server.BaseHTTPRequestHandler):
    def forward(self):
        size, proxy = int(self.headers.get("Content-Length", 0)), self.server
        is_refused = size > proxy.limit or self.path.endswith(proxy.refused_names)
        if is_refused and proxy.hangs_up:
            return
        body, status, reply = self.rfile.read(size), proxy.refusal, b"<h1>Refused</h1>"
        if "Transfer-Encoding" in self.headers:  # as an empty file is sent
            body = self.rfile.read(len(b"0\r\n\r\n"))
        has_token = self.headers.get("Authorization") == "Bearer let-me-in"
        if self.path == "/login":
            status, reply = 200, LOGIN
        elif self.path.startswith(proxy.guarded) and not has_token:
            status, reply = proxy.login_status, LOGIN
        elif not is_refused:
            upstream = http.client.HTTPConnection(proxy.upstream)
            upstream.request(self.command, self.path, body, dict(self.headers))
            with upstream.getresponse() as response:
                status, reply = response.status, response.read()
            upstream.close()
        self.send_response(status)
        if status == 302:
            self.send_header("Location", proxy.login_page)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_PUT = forward

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(server):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Limiter) as made:
        made.upstream, made.limit = server.removeprefix("http://"), 1_000_000
        made.hangs_up, made.refused_names, made.refusal = False, (), 413
        made.guarded, made.login_status, made.login_page = (), 302, "/login"
        made.uri = f"http://127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=[0.05], daemon=True).start()
        yield made
        made.shutdown()


def dumps_of(client, run_id):
    return sorted(file.path for file in client.list_artifacts(run_id, "dumps"))


@pytest.mark.parametrize("hangs_up", [False, True])
def test_a_refused_file_is_left_out_and_all_runs_finish(project, server, proxy, hangs_up):
    proxy.hangs_up = hangs_up
    (project.path / "parts.py").write_text(LOADER)
    words = [*QUICK, "loader.factory=parts.py:build", "+loader.options.bytes=2000000,10"]
    words += ["sweep.rounds=1", "sweep.order=sequential", f"tracking.uri={proxy.uri}"]
    said = project.run(*words).stderr
    assert said.count("too large: dumps/large.bin (2.0 MB).") == 1 and "Cannot upload" not in said
    client, runs = project.mlflow(server), project.runs(server)
    assert [run.info.status for run in runs] == ["FINISHED"] * 3
    first, second = (
        next(run.info.run_id for run in runs if run.data.tags.get("bench.trial") == index)
        for index in "01"
    )
    assert dumps_of(client, first) == ["dumps/small.txt"]
    assert client.get_run(first).data.tags["bench.left_out"] == "dumps/large.bin"
    assert dumps_of(client, second) == ["dumps/large.bin", "dumps/small.txt"]
    (synced,) = project.json("sync", "latest")["sweeps"]
    assert (synced["error"], synced["left_out"]) == (None, ["dumps/large.bin"])

    proxy.limit *= 10
    assert project.json("sync", "latest")["sweeps"][0]["left_out"] == []
    assert dumps_of(client, first) == ["dumps/large.bin", "dumps/small.txt"]
    assert not client.get_run(first).data.tags["bench.left_out"]
    assert len(client.get_metric_history(first, "step_ms")) == 5


def test_a_sweep_whose_journal_was_refused_is_not_read_in_part(project, new_project, server, proxy):
    proxy.refused_names = ("/journal.jsonl", "/report.html")
    sweep = project.json(*QUICK, "sweep.rounds=1", f"tracking.uri={proxy.uri}")
    assert [run.info.status for run in project.runs(server)] == ["FINISHED"] * 2
    shown = new_project().run("show", sweep["sweep_id"], "--tracking-uri", server, code=2)
    assert "refused journal.jsonl" in shown.stderr and "bench export" in shown.stderr


def test_a_file_that_a_firewall_forbids_blocks_no_other(project, server, proxy):
    proxy.refused_names, proxy.refusal = ("/report.html", "/config.yaml"), 403
    said = project.run(*QUICK, "sweep.rounds=1", f"tracking.uri={proxy.uri}").stderr
    assert "with error 403: config.yaml, report.html." in said and "too large" not in said
    runs = project.runs(server)
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    assert {run.data.tags["bench.left_out"] for run in runs} == {"config.yaml", "report.html"}


@pytest.mark.parametrize(
    ("status", "page", "cause"),
    [
        *((status, "/login", "set MLFLOW_TRACKING_TOKEN") for status in (200, 302, 401, 403)),
        (302, "/in-circles", "set MLFLOW_TRACKING_TOKEN"),
        (404, "/login", "error 404 and a web page; check the address"),
    ],
)
def test_a_web_page_is_not_quoted(proxy, status, page, cause):
    proxy.guarded, proxy.login_status, proxy.login_page = "/", status, page
    said = check_store(proxy.uri)
    assert cause in said and "<" not in said and len(said) < 200


@pytest.mark.parametrize("guarded", ["/", "/api/2.0/mlflow-artifacts/"])
def test_a_login_page_loses_nothing(project, server, proxy, guarded):
    """MLflow takes the login page's 200 for the receipt of a file."""
    proxy.guarded = guarded
    said = project.run(*QUICK, "sweep.rounds=1", f"tracking.uri={proxy.uri}").stderr
    assert "set MLFLOW_TRACKING_TOKEN" in said and "Nothing is lost" in said and "<" not in said
    project.run("sync", env={"MLFLOW_TRACKING_TOKEN": "let-me-in"})
    client, runs = project.mlflow(server), project.runs(server)
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    files = {file.path for run in runs for file in client.list_artifacts(run.info.run_id)}
    assert files >= {"plan.zip", "report.html", "journal.jsonl"}
