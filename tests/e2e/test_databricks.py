"""MLflow's real Databricks client, against a model of a workspace in front of a real MLflow server.

The routes are those that MLflow and databricks-sdk call. The errors are those that users have
reported of the real service, against which none of this has run.
"""

import http.client
import http.server
import json
import posixpath
import re
import threading
import uuid
from urllib.parse import parse_qsl, quote, urlsplit

import pytest

from support import QUICK

ONCE = [*QUICK, "sweep.rounds=1"]
API, FILES = "/api/2.0/mlflow", "/api/2.0/mlflow-artifacts/artifacts"
RELATIVE = "An experiment name must be an absolute path within the Databricks workspace"


def token_of(user):
    return f"dapi{user.encode().hex()}"


def failure(status, code, message):
    return status, json.dumps({"error_code": code, "message": message}).encode()


class Workspace(http.server.BaseHTTPRequestHandler):
    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "Transfer-Encoding" in self.headers:  # as an empty file is sent
            self.rfile.read(len(b"0\r\n\r\n"))
        status, reply = self.answer(urlsplit(self.path).path, body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_PUT = serve

    def answer(self, route, body):
        if route.startswith("/signed/"):
            return self.ask(self.command, FILES + route.removeprefix("/signed"), body)
        tokens = {f"Bearer {token_of(user)}": user for user in self.server.users}
        if not (user := tokens.get(self.headers["Authorization"])):
            return failure(403, "PERMISSION_DENIED", "Invalid access token.")
        if route == "/api/2.0/preview/scim/v2/Me":
            return 200, json.dumps({"userName": user}).encode()
        if file := re.fullmatch(r"/api/2.0/fs/files/.*/Artifacts/(\d+)/Runs/(.*)", route):
            return self.ask(self.command, f"{FILES}/{file[1]}/{file[2]}", body)
        if not route.startswith(f"{API}/"):
            return failure(404, "ENDPOINT_NOT_FOUND", f"No API found for '{route}'")
        if route.startswith(f"{API}/artifacts/credentials-for-"):
            return self.sign(json.loads(body))
        if route == f"{API}/experiments/create":
            return self.create(json.loads(body))
        if route == f"{API}/artifacts/list":
            query = dict(parse_qsl(urlsplit(self.path).query))
            return self.list_files(query["run_id"], query.get("path", ""))
        status, reply = self.ask(self.command, self.path, body)
        return status, reply.replace(b"mlflow-artifacts:/", b"dbfs:/databricks/mlflow-tracking/")

    def create(self, request):
        # The prefix is accepted, but the experiment is not found under it afterwards.
        name = request["name"] = request["name"].removeprefix("/Workspace")
        if not name.startswith("/"):
            message = f"Got an invalid experiment name '{name}'. {RELATIVE}"
            return failure(400, "INVALID_PARAMETER_VALUE", message)
        folder = posixpath.dirname(name)
        if folder not in ["/Shared", *(f"/Users/{user}" for user in self.server.users)]:
            return failure(404, "NOT_FOUND", f"Parent directory does not exist: {folder}")
        return self.ask("POST", self.path, json.dumps(request))

    def root_of(self, run_id):
        info = json.loads(self.ask("GET", f"{API}/runs/get?run_id={run_id}")[1])["run"]["info"]
        return info["artifact_uri"].removeprefix("mlflow-artifacts:/")

    def sign(self, request):
        root = f"{self.server.uri}/signed/{self.root_of(request['run_id'])}"
        links = [f"{root}/{quote(path)}" for path in request["path"]]
        signed = [{"signed_uri": link, "type": "AWS_PRESIGNED_URL"} for link in links]
        return 200, json.dumps({"credential_infos": signed}).encode()

    def list_files(self, run_id, path):
        listed = self.ask("GET", f"{FILES}?path={self.root_of(run_id)}/{quote(path)}")[1]
        files = json.loads(listed).get("files", [])
        files = [file | {"path": posixpath.join(path, file["path"])} for file in files]
        return 200, json.dumps({"files": files}).encode()

    def ask(self, method, path, body=None):
        upstream = http.client.HTTPConnection(self.server.upstream)
        upstream.request(method, path, body, {"Content-Type": "application/json"})
        with upstream.getresponse() as response:
            answer = response.status, response.read()
        upstream.close()
        return answer

    def log_message(self, *_):
        pass


@pytest.fixture
def workspace(server, tmp_path, monkeypatch):
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", str(tmp_path / "databrickscfg"))
    for name in ("HOST", "TOKEN", "CONFIG_PROFILE"):
        monkeypatch.delenv(f"DATABRICKS_{name}", raising=False)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Workspace) as made:
        made.upstream, made.config = server.removeprefix("http://"), tmp_path / "databrickscfg"
        made.users = [f"{uuid.uuid4().hex[:8]}@example.com" for _ in range(2)]
        made.uri = f"http://127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=[0.05], daemon=True).start()
        yield made
        made.shutdown()


def signed_in(workspace, user):
    return {"DATABRICKS_HOST": workspace.uri, "DATABRICKS_TOKEN": token_of(user)}


def runs_in(client, name):
    return client.search_runs([client.get_experiment_by_name(name).experiment_id])


def assert_uploaded(client, name, sweep):
    assert [run.info.status for run in runs_in(client, name)] == ["FINISHED"] * 2
    files = {file.path for file in client.list_artifacts(sweep["sweep_id"])}
    assert files == {"plan.zip", "report.html", "summary.json"}


def test_the_default_experiment_goes_into_the_users_folder(project, server, workspace):
    home, env = f"/Users/{workspace.users[0]}/bench", signed_in(workspace, workspace.users[0])
    done = project.run(*ONCE, "tracking.uri=databricks", "--json", env=env)
    assert "Cannot upload" not in done.stderr and done.stderr.count(home) == 1
    assert (
        ".well-known" not in done.stderr
    )  # the SDK's warning about a route that it can do without
    sweep, client = json.loads(done.stdout), project.mlflow(server)
    assert sweep["tracking"]["experiment"] == home
    assert_uploaded(client, home, sweep)

    project.run(*ONCE, "tracking.uri=databricks", "tracking.clean=true", env=env)
    assert len(runs_in(client, home)) == 2


def test_a_profile_needs_no_default_one_and_a_colleague_reads_the_sweep(
    project, new_project, server, workspace
):
    profiles = zip(("mine", "theirs"), map(token_of, workspace.users), strict=True)
    sections = (f"[{name}]\nhost={workspace.uri}\ntoken={token}\n" for name, token in profiles)
    workspace.config.write_text("".join(sections))
    name = f"/Shared/{uuid.uuid4().hex}"
    words = ["tracking.uri=databricks://mine", f"tracking.experiment=/Workspace{name}"]
    done = project.run(*ONCE, *words, "--json")
    assert "Cannot upload" not in done.stderr
    sweep = json.loads(done.stdout)
    assert_uploaded(project.mlflow(server), name, sweep)
    shown = new_project().json("show", sweep["sweep_id"], "--tracking-uri=databricks://theirs")
    assert (shown["trials"], shown["tracking"]["experiment"]) == (sweep["trials"], name)


def test_what_is_missing_is_named_with_a_remedy_that_works(project, server, workspace):
    words = [*ONCE, "tracking.uri=databricks", "tracking.experiment=/Shared/team/bench"]
    assert "set DATABRICKS_HOST and DATABRICKS_TOKEN" in project.run(*words).stderr
    env = signed_in(workspace, workspace.users[0])
    said = project.run("sync", code=1, env=env).stderr
    assert "no folder /Shared/team; create it, or give `sync` another --experiment" in said
    project.run("sync", "--experiment=mine", env=env)
    sweep = project.json("show", "latest")
    assert_uploaded(project.mlflow(server), f"/Users/{workspace.users[0]}/mine", sweep)
