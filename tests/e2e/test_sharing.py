"""A sweep in other hands: by its ID from a server, and as a bundle."""

import hashlib
import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest

from bench.core.errors import InputError
from bench.core.secrets import Hider, secrets_in
from bench.sweep.control.sharing import import_sweep
from servers import Front
from support import QUICK, STORED, wait_for

LOADER = """
import os

import numpy as np
from parts.sizes import SIZE


def make(context):
    print("token", os.environ.get("MY_TOKEN"), context.options)
    (context.folder / "note.txt").write_text(str(context.options))
    if context.options.get("fail"):
        raise OSError(f"cannot reach {context.options['url']}")
    return [(np.zeros((SIZE, 2)), np.zeros(SIZE))] * 50
"""
OWN = [*QUICK, "loader.factory=code/mine.py:make", "sweep.rounds=2"]
SAME = ("sweep_id", "command", "trials", "cells", "answer")


def with_own_code(project):
    for name, text in {"code/mine.py": LOADER, "parts/sizes.py": "SIZE = 7"}.items():
        (project.path / name).parent.mkdir()
        (project.path / name).write_text(text)
    return project


def part(sweep):
    return {key: sweep[key] for key in SAME}


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_id_and_a_server_are_enough_on_another_machine(project, new_project, tmp_path, server):
    with_own_code(project)
    other = new_project()
    shutil.rmtree(other.path / "outputs")
    with Front(server) as front:
        uri = front.uri
        made = project.json(*OWN, "batch_size=4,8", f"tracking.uri={uri}")
        sweep_id, trial = made["sweep_id"], made["trials"][1]
        shutil.rmtree(project.path)

        def there(*words, **options):
            cache = {"BENCH_CACHE": str(tmp_path / "cache")}
            return other.run(*words, f"--tracking-uri={uri}", env=cache, **options)

        shown = json.loads(there("show", trial["run_id"][:10], "--json").stdout)
        assert (part(shown), shown["selected_trial"]) == (part(made), 1)
        assert sweep_id in other.run("show", env={"MLFLOW_TRACKING_URI": uri}).stdout
        there("report", sweep_id)
        there("export", sweep_id, "-o", "sweep.zip")
        assert (
            "trials/0003/artifacts/note.txt" in zipfile.ZipFile(other.path / "sweep.zip").namelist()
        )
        assert sorted(p.name for p in other.path.iterdir()) == [
            f"report-{sweep_id[:8]}.html",
            "sweep.zip",
        ]

        asked = there("rerun", sweep_id, code=2).stderr
        assert "| SIZE = 7" in asked and "add --yes" in asked
        assert not (other.path / "outputs").exists()
        again = json.loads(there("rerun", sweep_id[:8], "dataset.count=30", "-y", "--json").stdout)
        assert [cell["cell"] for cell in again["cells"]] == ["batch_size=4", "batch_size=8"]
        assert [t["metrics"]["samples"] for t in again["trials"]] == [35] * 4
        for cell in again["against_original"]["cells"]:
            changes = cell["config_differences"] + cell["environment_differences"]
            assert [change["name"] for change in changes] == ["dataset.count", "dataset files"]
        tags = other.mlflow(uri).get_run(again["sweep_id"]).data.tags
        assert tags["bench.rerun_of"] == again["rerun_of"] == sweep_id
        assert "read different files" in there("compare", sweep_id, again["sweep_id"]).stdout
        link = there("ui", trial["run_id"], again["sweep_id"]).stdout.partition("Compare:")[2]
        assert all(t["run_id"] in link for t in (trial, *again["trials"]))

        there("resume", sweep_id, "sweep.rounds=3", code=2)
        grown = json.loads(there("resume", sweep_id, "sweep.rounds=3", "--yes", "--json").stdout)
        assert (grown["sweep_id"], [cell["n"] for cell in grown["cells"]]) == (sweep_id, [3, 3])
        assert [run.info.status for run in other.runs(uri)] == ["FINISHED"] * (7 + 5)
        assert "No sweep or trial" in there("show", "f" * 32, code=2).stderr
    assert "connection refused" in there("show", "f" * 32, code=2).stderr


def test_a_running_sweep_is_stopped_from_another_folder_and_not_run_twice(project, new_project):
    often = "from bench.sweep.control import uploader; uploader._LIVE_SECONDS = 1"
    project.start(*QUICK, "measure.steps=1000000", "sweep.rounds=1", prelude=often)
    (run,) = wait_for(lambda: [run for run in project.runs() if "step_ms" in run.data.metrics])
    assert run.info.status == "RUNNING"
    assert {"system/cpu_percent", "loader"} <= {*run.data.metrics, *run.data.params}
    other, store = new_project(), f"--tracking-uri=sqlite:///{project.path}/outputs/mlflow.db"
    assert "running on another machine" in other.run("resume", store, code=2).stderr
    other.run("stop", store)
    assert other.json("show", store)["trials"][0]["status"] == "interrupted"


def test_a_bundle_moves_a_sweep_with_its_ids_and_without_credentials(project, new_project):
    secrets = {"MY_TOKEN": "from-the-environment", "url": "in-the-uri", "key": "named-as-a-key"}
    given = [
        f"+loader.options.url='https://me:{secrets['url']}@data.example/a'",
        f"+loader.options.api_key={secrets['key']}",
        "+loader.options.x=${oc.env:MY_TOKEN}",
        "+loader.options.fail=false,true",
    ]
    done = with_own_code(project).run(
        *OWN, *given, "--json", code=1, env={"MY_TOKEN": secrets["MY_TOKEN"]}
    )
    made = json.loads(done.stdout)
    assert (
        "cannot reach https://***@data.example/a"
        in [t["reason"] or "" for t in made["trials"]].__repr__()
    )
    project.run("export", made["sweep_id"], "-o", "a.zip")
    bundle = zipfile.ZipFile(project.path / "a.zip")
    seen = [done.stdout.encode(), done.stderr.encode(), *map(bundle.read, bundle.namelist())]
    for path, content in files_of(project.path / "outputs").items():
        if path.name == "spec.json":
            assert path.stat().st_mode & 0o077 == 0
        elif path.suffix == ".zip":
            seen += map(zipfile.ZipFile(path).read, zipfile.ZipFile(path).namelist())
        elif path.name != "note.txt":
            seen.append(content)
    assert [secret for secret in secrets.values() if secret.encode() in b"".join(seen)] == []

    other = new_project()
    assert other.json("import", project.path / "a.zip")["change"] == "added"
    before = files_of(other.path)
    assert other.json("import", project.path / "a.zip")["change"] == "unchanged"
    assert files_of(other.path) == before
    shown = other.json("show", made["trials"][2]["run_id"])
    assert (part(shown), shown["selected_trial"]) == (part(made), 2)
    originals = {run.data.tags["bench.original_id"] for run in other.runs()}
    assert originals == {made["sweep_id"], *(trial["run_id"] for trial in made["trials"])}
    assert "held a credential" in other.run("rerun", made["sweep_id"], "-y", code=2).stderr

    project.run("resume", "sweep.rounds=3", code=1)
    project.run("export", "-o", "b.zip")
    assert other.json("import", project.path / "b.zip")["change"] == "updated"
    assert other.json("import", project.path / "a.zip")["change"] == "unchanged"
    assert (len(other.json("show")["trials"]), len(other.runs())) == (6, 7)


def test_cells_that_differ_in_short_credentials_stay_apart_and_show_none(project, new_project):
    swept = "loader.options.credentials={user:QJa,pin:[QJ1]},{user:QJb,pin:[QJ2]}"
    given = [
        "loader.options.accessToken='QJ!(x'",
        "loader.options.api_keys=[QJk,QJl]",
        "loader.options.url='host=db password=QJ;d dbname=postgres'",
        "loader.options.hook=QJh",
    ]
    plain = ["+loader.options.tokenizer=gpt2", "hide=[loader.options.hook]"]
    words = [*OWN, "sweep.rounds=1", *plain, *(f"+{word}" for word in (swept, *given))]
    done = with_own_code(project).run(*words)
    made = project.json("show")
    name = "loader.options.credentials={user:***,pin:[***]}"
    assert [cell["cell"] for cell in made["cells"]] == [f"{name}#1", f"{name}#2"]
    assert made["cells"][1]["comparison"]["baseline"] == f"{name}#1"
    params = [run.data.params for run in project.runs() if "bench.trial" in run.data.tags]
    assert {each["loader.options.credentials.user"] for each in params} == {"***#1", "***#2"}
    assert params[0]["loader.options.url"] == "host=db password=*** dbname=postgres"
    assert params[0]["loader.options.tokenizer"] == "gpt2"

    project.run("export", "-o", "a.zip")
    project.run("report", "-o", "report.md")
    seen = {"terminal": (done.stdout + done.stderr).encode(), "json": json.dumps(made).encode()}
    for path, content in files_of(project.path).items():
        is_original = path.name in ("spec.json", "note.txt") and "sweeps" in path.parts
        if path.suffix == ".zip":
            archive = zipfile.ZipFile(path)
            seen[path] = b"".join(map(archive.read, archive.namelist()))
        elif not is_original:
            seen[path] = content
    secret = re.compile(rb"\bQJ([abklh12]\b|!|;)")
    assert [place for place, content in seen.items() if secret.search(content)] == []

    other = new_project()
    other.run("import", project.path / "a.zip")
    other.run("resume", "-y", "sweep.rounds=2", *given, swept)
    specs = [json.loads(path.read_text()) for path in other.path.rglob("spec.json")]
    users = {(s["cell"], s["config"]["loader"]["options"]["credentials"]["user"]) for s in specs}
    assert users == {(f"{name}#1", "QJa"), (f"{name}#2", "QJb")}


def changed(change, signed=True):
    """The stored bundle after a change to its files, with or without fitting hashes."""

    def write(path):
        with zipfile.ZipFile(STORED / "bundle-1.zip") as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        contents = json.loads(files.pop("bundle.json"))
        change(files, contents)
        if signed:
            contents["files"] = {n: hashlib.sha256(data).hexdigest() for n, data in files.items()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in (files | {"bundle.json": json.dumps(contents)}).items():
                archive.writestr(name, data)

    return write


def with_file(name, data=b"x", **options):
    return changed(lambda files, _: files.update({name: data}), **options)


def with_field(name, **fields):
    return changed(lambda f, _: f.update({name: json.dumps(json.loads(f[name]) | fields).encode()}))


def claiming_size(size):
    def write(path):
        parts = WHOLE.read_bytes().split(b"PK\1\2")  # the entries of its directory
        claims = [part[:20] + size.to_bytes(4, "little") + part[24:] for part in parts[1:]]
        path.write_bytes(b"PK\1\2".join([parts[0], *claims]))

    return write


WHOLE = STORED / "bundle-1.zip"
SPEC = "trials/0000/spec.json"
BAD = {
    "text": (lambda path: path.write_text("no"), "is no bundle"),
    "cut short": (lambda path: path.write_bytes(WHOLE.read_bytes()[:-30]), "is damaged"),
    "another zip": (lambda path: zipfile.ZipFile(path, "w").close(), "did not write it"),
    "newer": (changed(lambda _, contents: contents.update(format=2)), "Upgrade bench"),
    "edited": (with_file("trials/0000/log.txt", signed=False), "has been changed"),
    "added": (with_file("trials/0000/artifacts/new", signed=False), "have been added"),
    "lacking": (changed(lambda files, _: files.pop(SPEC)), "spec.json"),
    "parent": (with_file("trials/0000/artifacts/../../../../../../escaped"), "no file of a sweep"),
    "absolute": (with_file("/escaped"), "no file of a sweep"),
    "clash": (with_file("trials/0000/log.txt/a"), "no file of a sweep"),
    "key": (with_field("sweep.json", key="../../escaped"), "do not belong together"),
    "index": (with_field(SPEC, dataset_index="/escaped.json"), "do not belong together"),
    "shape": (with_field(SPEC, config=[]), "is no mapping"),
    "journal": (
        with_file(
            "trials/0000/journal.jsonl",
            b'{"event":"header","time":1,"format":1,"spec":{}}\n'
            b'{"event":"end","time":1,"status":"finished","reason":null}\n',
        ),
        "not as bench writes",
    ),
    "too large": (claiming_size(2**32 - 2), "over 500000 files or 10 GB"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_damaged_or_foreign_bundle_is_refused_whole(case, tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_OUTPUTS", str(tmp_path / "deep/outputs"))
    write, said = BAD[case]
    write(tmp_path / "bundle.zip")
    with pytest.raises(InputError, match=said):
        import_sweep(tmp_path / "bundle.zip")
    assert list(files_of(tmp_path)) == [tmp_path / "bundle.zip"]


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("s3://KEY:se/cret@bucket/a", "s3://***@bucket/a"),
        ("git+https://token@a.example/b.git@v1", "git+https://***@a.example/b.git@v1"),
        (
            "https://a.example/b?X-Amz-Signature=f00&part=1",
            "https://a.example/b?X-Amz-Signature=***&part=1",
        ),
        ("postgresql://db/runs?password=a", "postgresql://db/runs?password=***"),
        ("http://a.example:80/b@c git+ssh://git@a.example/b", None),
        ('f"https://{user}:{password}@a.example/?token={token}"', None),
    ],
)
def test_credentials_in_uris_are_hidden_and_nothing_else(text, hidden):
    assert Hider().text(text) == (hidden or text)


def test_a_name_makes_a_secret_only_of_what_could_be_one():
    plain = {"eos_token": "<|endoftext|>", "max_tokens": 9, "label_key": "image/class/label"}
    plain |= {"credentials": str(Path(__file__)), "use_token": True}
    assert secrets_in(plain | {"HF_TOKEN": "hf_abcdefgh", "password": 1234}) == [
        "1234",
        "hf_abcdefgh",
    ]
