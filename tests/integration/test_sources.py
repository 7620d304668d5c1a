"""Data sources, against a real S3 server."""

import os
import signal
import threading
import uuid
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from bench.core.errors import CannotRunError, InputError, WorkloadError
from bench.data.index import DESCRIPTION, UPLOADING, files_of
from bench.data.s3 import S3Storage
from bench.data.sources import throttled
from bench.data.staging import upload
from bench.host.disks import mount_of, mounts
from bench.watcher import throttle
from odd_images import saved
from probes import COUNT, CPU_LOADERS, add_example_format, assert_whole_epochs, load
from s3_server import BUCKET, proxy
from support import PARTS, QUICK, folder, is_alive, opened_job, prepared, wait_for

ONE_EPOCH = ["task=load", "image_size=32", "measure.epochs=1", "sweep.rounds=1", "loader=dali-cpu"]
SHARDS = ["dataset.format=tfrecord", "dataset.shard_size=20"]


def at(endpoint, prefix="staged here, é"):
    return [f"data_source.uri='s3://{BUCKET}/{prefix}'", f"data_source.endpoint={endpoint}"]


def our_mounts():
    return [point for point, _ in mounts() if point.is_relative_to(os.environ["BENCH_CACHE"])]


@pytest.mark.parametrize(
    ("source", "format"),
    [
        ("file", "files"),
        ("file", "webdataset"),
        ("fastfile", "files"),
        ("fastfile", "tfrecord"),
        ("pipe", "tfrecord"),
        ("pipe", "webdataset"),
        ("throttled", "files"),
        ("throttled", "webdataset"),
    ],
)
@pytest.mark.parametrize("name", CPU_LOADERS)
def test_every_loader_gets_whole_epochs_from_every_source(name, source, format, probes, s3):
    settings = [f"data_source={source}", f"dataset.format={format}"]
    settings += ["data_source.latency_ms=1"] if source == "throttled" else at(s3)
    settings += [] if format == "files" else ["dataset.shard_size=13"]
    assert_whole_epochs(load(name, probes, *settings, epochs=2), 2)
    assert not our_mounts()


@pytest.mark.parametrize("format", ["framed", "parquet", "arrow"])
@pytest.mark.parametrize("source", ["file", "fastfile", "pipe", "throttled"])
def test_every_source_serves_tables_and_a_plugins_format(source, format, probes, s3, monkeypatch):
    add_example_format(monkeypatch)
    settings = [f"data_source={source}", f"dataset.format={format}", "dataset.shard_size=13"]
    settings += ["data_source.latency_ms=1"] if source == "throttled" else at(s3)
    assert_whole_epochs(load("pytorch-cpu", probes, *settings, epochs=2), 2)


def test_a_sweep_reports_what_each_source_cost(project, probes, s3, tmp_path):
    sources = ["data_source=local,file,fastfile,pipe,fsx,throttled", "data_source.cache=cold"]
    shared = f"data_source.path={tmp_path}"
    printed = project.run(*folder(probes), *SHARDS, *ONE_EPOCH, *sources, *at(s3), shared).stdout
    trials = {trial["params"]["data_source"]: trial for trial in project.json("show")["trials"]}
    size = prepared(*folder(probes), *SHARDS).splits["train"].bytes
    for name, trial in trials.items():
        metrics = trial["metrics"]
        assert metrics["samples"] == COUNT
        assert metrics["bytes_read"] > 0.9 * size, name
        assert ("download_sec" in metrics) == (name == "file")
        assert metrics["total_sec"] > metrics["window_sec"] + metrics.get("download_sec", 0)
        assert ("resident_fraction" in metrics) == (name in ("local", "file", "fsx"))
        assert trial["emulated"] == (name == "throttled")
    assert trials["file"]["metrics"]["bytes_downloaded"] == size
    assert trials["fsx"]["params"]["data_source.file_system"] == mount_of(tmp_path)[1]
    assert "not_shared" in [warning["code"] for warning in trials["fsx"]["warnings"]]
    assert list(tmp_path.glob("bench-datasets/*/train/*.tfrecord"))
    for text in ("download s", "first batch s", "MB read", "in RAM", "total s", "Emulated storage"):
        assert text in printed
    assert not list(Path(os.environ["BENCH_CACHE"], "scratch").iterdir())


def test_cold_evicts_and_warm_preloads_only_this_dataset(probes, tmp_path):
    with opened_job(*folder(probes)) as job, opened_job(*folder(probes), *SHARDS) as other:
        assert mount_of(probes)[1] != "tmpfs", "Set TMPDIR to a folder on a disk."

        def resident(job, state):
            return job.source.set_cache(job.timed_split, state, job.report)

        assert (resident(other, "warm"), resident(job, "warm"), resident(job, "cold")) == (1, 1, 0)
        assert resident(other, None) > 0
        assert resident(job, "warm") == 1


@pytest.mark.parametrize("victim", ["controller", "supervisor", "trial"])
def test_the_mount_goes_however_the_trial_ends(project, s3, victim):
    (project.path / "block").touch()
    settings = ["data_source=fastfile", *at(s3), "+loader.options.fault=block", "sweep.rounds=1"]
    sweep = project.start(*QUICK, *settings)
    pids = wait_for(
        lambda: (project.path / "pids").exists() and (project.path / "pids").read_text()
    )
    trial, supervisor, _ = map(int, pids.split())
    (point,) = our_mounts()
    with pytest.raises(OSError, match="Read-only"):
        (point / "new").touch()
    family = [process.pid for process in psutil.Process(trial).children()]
    (rclone,) = [pid for pid in family if psutil.Process(pid).name() == "rclone"]
    os.kill(
        {"controller": sweep.pid, "supervisor": supervisor, "trial": trial}[victim], signal.SIGKILL
    )
    wait_for(lambda: not point.parent.exists() and not is_alive(rclone), seconds=30)
    assert not our_mounts()
    for pid in filter(is_alive, family):  # the daemon, if no supervisor was left to adopt it
        os.kill(pid, signal.SIGKILL)


def test_upload_inspect_and_sweep_a_dataset_in_s3(project, probes, s3):
    uri, endpoint = f"s3://{BUCKET}/{uuid.uuid4()}", {"AWS_ENDPOINT_URL": s3}
    sending = ["data", "upload", str(probes), *SHARDS, uri]
    assert "Uploading 3 files" in project.run(*sending, env=endpoint).stderr
    assert "has it already" in project.run(*sending, "--endpoint", s3).stderr
    assert (
        "empty prefix"
        in project.run("data", "upload", str(probes), uri, env=endpoint, code=2).stderr
    )
    (found,) = project.json("data", "inspect", uri, env=endpoint)["datasets"]
    assert (found["format"], found["splits"]["train"]["samples"]) == ("tfrecord", COUNT)
    assert found["classes"] == [f"class {number}" for number in range(5)]
    # Too large to survey, as it were: its length is learnt by reading it.
    settings = [*folder(uri), "data_source=pipe,fastfile", "dataset.survey=false"]
    sweep = project.json(*settings, *ONE_EPOCH, env=endpoint | {"BENCH_CACHE": "cache"})
    assert [trial["metrics"]["samples"] for trial in sweep["trials"]] == [COUNT] * 2


def test_other_content_of_the_same_size_is_not_taken_for_uploaded(probes, s3):
    first, second = (
        prepared(*folder(probes), "dataset.format=tfrecord-raw", f"dataset.seed={n}")
        for n in (1, 2)
    )
    assert first.fingerprint == second.fingerprint
    target = S3Storage(f"s3://{BUCKET}/{uuid.uuid4()}", s3)
    assert (upload(first, target, print), upload(first, target, print)) == (1, 0)
    with pytest.raises(InputError, match="another dataset"):
        upload(second, target, print)


@pytest.mark.parametrize("cut", [UPLOADING, ".tfrecord", DESCRIPTION])
def test_an_upload_goes_on_after_a_request_that_left_an_empty_object(cut, probes, s3):
    index, uri = prepared(*folder(probes), *SHARDS), f"s3://{BUCKET}/{uuid.uuid4()}"
    target, dying = S3Storage(uri, s3), S3Storage(uri, s3)

    def send_no_body(params, **_):
        # What SeaweedFS stores when a client is killed between the headers and the body.
        if cut in params["Key"].rpartition("/")[2]:
            target.client.put_object(Bucket=BUCKET, Key=params["Key"], Body=b"")
            raise InterruptedError

    dying.client.meta.events.register("provide-client-params.s3.PutObject", send_no_body)
    with pytest.raises((InterruptedError, InputError)):
        upload(index, dying, print)
    assert 0 in [entry.size for entry in target.entries()]

    upload(index, target, print)
    sizes = {entry.name: entry.size for entry in target.entries()}
    assert sizes.pop(DESCRIPTION) > 0
    assert sizes == dict(files_of(index.splits.values()))
    assert upload(index, target, print) == 0


@pytest.mark.parametrize(("is_ours", "content"), [(True, b"other content"), (False, b"")])
def test_an_upload_replaces_no_content_and_joins_no_other_files(is_ours, content, probes, s3):
    index = prepared(*folder(probes), *SHARDS)
    target = S3Storage(f"s3://{BUCKET}/{uuid.uuid4()}", s3)
    name = min(dict(files_of(index.splits.values()))) if is_ours else "train/other.tfrecord"
    target.client.put_object(Bucket=BUCKET, Key=target.prefix + name, Body=content)
    with pytest.raises(InputError, match="is no part of this dataset"):
        upload(index, target, print)
    assert [(entry.name, entry.size) for entry in target.entries()] == [(name, len(content))]


@pytest.mark.parametrize("name", CPU_LOADERS)
def test_damage_in_a_pipe_is_named(name, tmp_path, s3):
    noise = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
    sound = saved(Image.fromarray(noise), "PNG")
    (tmp_path / "rotten.png").write_bytes(sound[:60] + bytes(len(sound) - 72) + sound[-12:])
    for number in range(20):
        (tmp_path / f"{number}.png").write_bytes(sound)
    settings = ["data_source=pipe", *at(s3), "dataset.format=tfrecord", "loader.shuffle_buffer=1"]
    with pytest.raises(WorkloadError, match=r"record \d+, is damaged"):
        load(name, tmp_path, *settings, epochs=None, batches=9)


def test_s3_problems_name_the_cause(probes, s3, monkeypatch):
    monkeypatch.setattr("bench.data.s3._ATTEMPTS", 1)
    reading = ["data_source=file", f"data_source.endpoint={s3}"]
    with pytest.raises(InputError, match="Create the bucket"):
        prepared(*folder("s3://nonesuch/x"), *reading)
    with pytest.raises(InputError, match="holds nothing"):
        prepared(*folder(f"s3://{BUCKET}/nothing"), *reading)
    with pytest.raises(InputError, match=r"127\.0\.0\.1:9.*data_source\.endpoint"):
        prepared(*folder(probes), "data_source=file", *at("http://127.0.0.1:9"))
    S3Storage("s3://x", s3).client.put_object(Bucket=BUCKET, Key=f"half/{UPLOADING}", Body=b"")
    with pytest.raises(InputError, match="has not finished"):
        prepared(*folder(f"s3://{BUCKET}/half"), *reading)
    with pytest.raises(CannotRunError, match=r"dataset\.format=tfrecord"):
        load("pytorch-cpu", probes, "data_source=pipe", *at(s3))


def test_a_stream_carries_on_after_a_dropped_connection(s3):
    content = os.urandom(1_000_000)
    S3Storage("s3://x", s3).client.put_object(Bucket=BUCKET, Key="drops/object", Body=content)
    with proxy(s3, drop_after=300_000) as flaky:
        store = S3Storage(f"s3://{BUCKET}/drops", flaky)
        assert store.read("object") == content
        with store.open("object") as stream:
            assert stream.read() == content


def test_throttling_charges_each_open_and_shares_one_link(tmp_path, monkeypatch):
    """On a clock that stands still, each wait is how far off the read's end is."""
    waits = []
    still = type("Still", (), {"sleep": waits.append, "monotonic": float})
    for module in (throttled, throttle):
        monkeypatch.setattr(module, "time", still)
    (tmp_path / "file").write_bytes(bytes(1000))
    source = throttled.Throttled(str(tmp_path), throttle.Link(str(tmp_path / "link"), 0.25, 1000))
    readers = [threading.Thread(target=source.read, args=["file"]) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, readers))
    assert sorted(waits) == [0.25, 0.25, 0.25, 1, 2, 3]
    with source.open("file") as file:
        file.read()
    assert (waits[6], max(waits)) == (0.25, 4)


def test_throttling_reaches_a_users_loader_or_says_that_it_cannot(project):
    factories = f"loader.factory='{PARTS}:Opener','{PARTS}:Loader'"
    settings = ["data_source=throttled", "data_source.latency_ms=100", "sweep.rounds=1"]
    sweep = project.json(*QUICK, factories, *settings, "sweep.order=interleave", code=1)
    opener, other = sweep["trials"]
    # A sleep is never short, so this holds on any machine.
    assert opener["metrics"]["window_sec"] > 5 * 0.1
    assert "saw no file being opened" in other["reason"]
