"""Where a trial on a cluster's node keeps its download."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from bench.data.sources import s3 as s3_sources
from bench.data.sources.source import Request
from bench.data.storage import Storage
from bench.host import folders
from bench.host.disks import mount_of
from support import Report, make_spec, prepared, trial_config

DOWNLOAD = ["data_source=file", "data_source.uri=s3://bucket/prefix"]


@pytest.fixture
def ram():
    assert mount_of(Path("/dev/shm"))[1] == "tmpfs"
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.fixture(autouse=True)
def bare_node(monkeypatch):
    for name in ("SLURM_TMPDIR", "LOCAL_SCRATCH", "TMPDIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(folders, "_NODE_FOLDERS", ())


def scratch_on_node(*overrides):
    spec = make_spec(config=trial_config(*overrides))
    with folders.scratch_on_node(spec):
        return folders.scratch_folder(spec)


def test_ram_a_network_and_a_missing_folder_are_passed_over(monkeypatch, ram, tmp_path):
    for name in ("network", "disk"):
        (tmp_path / name).mkdir()
    network = tmp_path / "network"
    monkeypatch.setattr(
        folders, "mount_of", lambda path: (path, "nfs4") if path == network else mount_of(path)
    )
    monkeypatch.setenv("SLURM_TMPDIR", str(tmp_path / "missing"))
    monkeypatch.setenv("LOCAL_SCRATCH", str(network))
    monkeypatch.setenv("TMPDIR", str(ram))
    assert scratch_on_node().is_relative_to(os.environ["BENCH_CACHE"])

    monkeypatch.setattr(folders, "_NODE_FOLDERS", (str(tmp_path / "disk"),))
    assert scratch_on_node().is_relative_to(tmp_path / "disk")
    assert scratch_on_node(*DOWNLOAD, f"data_source.scratch={ram}").parent == ram
    # Off the node, nothing has changed.
    assert folders.scratch_folder(make_spec()).is_relative_to(os.environ["BENCH_CACHE"])


def test_the_next_trial_removes_what_a_killed_job_left_and_no_more(monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_TMPDIR", str(tmp_path))
    code = (
        "from bench.host.folders import *; from support import make_spec\n"
        "with scratch_on_node(spec := make_spec()):\n"
        "    scratch_folder(spec).mkdir(); print(scratch_folder(spec), flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[1],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as job:
        folder = Path(job.stdout.readline().strip())
        scratch_on_node()
        assert folder.is_relative_to(tmp_path) and folder.exists()
        job.kill()
        job.wait()
    scratch_on_node()
    assert not list(tmp_path.iterdir())


def test_a_download_that_is_not_on_a_disk_says_so(ram, tmp_path, monkeypatch):
    # A folder serves as the bucket, since only the download's destination matters.
    monkeypatch.setattr(s3_sources, "S3Storage", lambda root, *_: Storage(root))
    config, dataset = trial_config(*DOWNLOAD).data_source, prepared("dataset.format=files")

    def warnings(scratch):
        request = Request(config, dataset, dataset.stored_splits, scratch, Report())
        with s3_sources.downloaded(request):
            return request.report.warnings

    assert warnings(tmp_path) == {}
    assert "tmpfs, which is RAM" in warnings(ram)["not_a_disk"]
    monkeypatch.setattr(s3_sources, "note_file_system", lambda folder, report: "lustre")
    (tmp_path / "shared").mkdir()
    assert "lustre, which is no local disk" in warnings(tmp_path / "shared")["not_a_disk"]
