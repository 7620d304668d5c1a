"""A trial claims a storage only if the user's loader read through it."""

import io
import os
import sys
import tarfile

import numpy as np
import pytest

import readers
from bench.core.errors import CannotRunError
from bench.data.sources import local
from bench.data.sources.throttled import Throttled
from bench.host import page_cache
from bench.host.file_watch import FileWatch
from bench.watcher.throttle import Link
from support import QUICK, codes, folder, make_job, prepared
from trainer import ran

THROTTLED = ["data_source=throttled", "data_source.latency_ms=0", "data_source.mb_per_sec=100"]
COLD = ["data_source.cache=cold"]


def trial(path, name, *settings):
    words = ["loader=custom", f"loader.factory='{readers.__file__}:{name}'", "loader.workers=0"]
    return ran(path, *words, "task=load", "batch_size=4", *settings)


@pytest.mark.parametrize("length", ["measure.steps=30", "measure.epochs=2"])
@pytest.mark.parametrize("name", ["in_python", "in_workers", "in_c", "partly_in_c", "caching"])
def test_each_way_of_reading(name, length, tmp_path):
    reads_files = name != "caching"
    throttled = trial(tmp_path, name, *THROTTLED, length)
    assert ("storage_bypassed" not in throttled.warnings) == reads_files
    cold = trial(tmp_path, name, *COLD, length)
    assert ("storage_bypassed" not in cold.warnings) == reads_files
    assert ("resident_fraction" in cold.metrics) == reads_files


def test_maps_made_beforehand_pass_the_link_and_read_the_disk(tmp_path):
    throttled = trial(tmp_path, "mapped", *THROTTLED, "measure.steps=30")
    assert "storage_bypassed" not in throttled.warnings
    assert "resident_fraction" in trial(tmp_path, "mapped", *COLD, "measure.steps=30").metrics


def test_without_fuse_a_reader_that_cannot_be_slowed_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))  # noqa: PTH120
    found = trial(tmp_path, "in_python", *THROTTLED, "measure.steps=30")
    assert found.result.params["data_source.slows"] == "python"
    assert "storage_bypassed" not in found.warnings
    for name in ("in_c", "partly_in_c", "mapped"):
        with pytest.raises(CannotRunError, match=r"not memory maps.*fusermount3 is not installed"):
            trial(tmp_path, name, *THROTTLED, "measure.steps=30")


@pytest.mark.parametrize("source", [THROTTLED, COLD])
def test_a_mapped_copy_bypasses_and_patches_do_not(source, tmp_path):
    words = [*source, "dataset.count=300", "batch_size=10"]
    assert "storage_bypassed" in trial(tmp_path, "mapped_copy", *words, "measure.steps=90").warnings
    patches = trial(tmp_path, "in_patches", *words, "measure.steps=30")
    assert "storage_bypassed" not in patches.warnings


@pytest.mark.parametrize("source", [THROTTLED, COLD])
def test_what_was_read_before_the_window_does_not_count(source, tmp_path):
    found = trial(tmp_path, "preloaded", *source, "measure.steps=30")
    assert "storage_bypassed" in found.warnings and "resident_fraction" not in found.metrics


@pytest.mark.parametrize("source", [THROTTLED, COLD])
def test_a_window_inside_one_shard_reads_it(source, tmp_path):
    found = trial(
        tmp_path,
        "from_tars",
        *source,
        "dataset.format=webdataset",
        "batch_size=2",
        "measure.steps=8",
    )
    assert "storage_bypassed" not in found.warnings


def test_links_to_files_elsewhere_raise_no_false_alarm(tmp_path):
    dataset = prepared()
    for name in dataset.splits["train"].files:
        (tmp_path / "links" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "links" / name).symlink_to(f"{dataset.root}/{name}")
    found = trial(tmp_path, "in_python", *folder(tmp_path / "links"), *COLD, "measure.steps=30")
    assert "storage_bypassed" not in found.warnings and "resident_fraction" in found.metrics


def test_a_watch_says_when_it_has_lost_events(tmp_path):
    for name in "ab":
        (tmp_path / name).touch()
    watch = FileWatch(str(tmp_path), [""])
    (tmp_path / "a").read_bytes()
    assert watch.files_in(watch.take()) == ({"a"}, True)
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:  # noqa: PTH123
        for number in range(int(limit.read()) + 1):
            os.close(os.open(tmp_path / "ab"[number % 2], os.O_RDONLY))
    assert watch.files_in(watch.take())[1] is False
    watch.close()


def test_the_link_carries_what_is_read_of_a_large_file(tmp_path):
    (root := tmp_path / "data").mkdir()
    np.save(root / "large.npy", np.arange(500_000))
    size, real_open = (root / "large.npy").stat().st_size, io.open
    source = Throttled(str(root), Link(str(tmp_path / "link"), latency=0, rate=1e9))
    source.for_user_code()
    try:
        with (root / "large.npy").open("rb") as file:
            file.seek(1_000_000)
            assert len(file.read(100_000)) == 100_000
        first = source.bytes_served()
        assert first == pytest.approx(100_000, rel=0.1)
        # NumPy reads through the descriptor.
        assert np.load(root / "large.npy")[-1] == 499_999
        assert source.bytes_served() - first == pytest.approx(size, rel=0.01)
    finally:
        source.close()
    assert open is io.open is tarfile.bltn_open is real_open


def test_a_users_loader_is_never_given_a_part_of_the_dataset(tmp_path, monkeypatch):
    third = make_job().timed_split.bytes // 3
    monkeypatch.setattr(local, "MOST_BYTES", third)
    trial(tmp_path, "caching", "stage=preprocess", "measure.steps=2")
    assert len(np.load(tmp_path / "cache-train.npy")) == 24
    monkeypatch.setattr(local, "MOST_BYTES_UNCUT", third)
    monkeypatch.setattr(page_cache, "resident_fraction", lambda paths: 1.0)
    assert trial(tmp_path, "caching", "stage=preprocess", "measure.steps=2").metrics["steps"] == 2
    monkeypatch.setattr(page_cache, "resident_fraction", lambda paths: 0.5)
    with pytest.raises(CannotRunError, match="not given a part"):
        trial(tmp_path, "caching", "stage=preprocess", "measure.steps=2")


def test_a_trial_that_is_not_about_storage_has_no_watch(tmp_path, monkeypatch):
    monkeypatch.delattr(FileWatch, "__init__")
    for name, reads in (("in_python", True), ("preloaded", False)):
        found = trial(tmp_path, name, "measure.steps=30", "dataset.count=300")
        assert "storage_bypassed" not in found.warnings
        assert ("resident_fraction" in found.metrics) == reads


def test_a_comparison_of_storage_that_was_bypassed_has_no_verdict(project):
    found = project.json(*QUICK, "data_source.cache=warm,cold", "sweep.rounds=2")
    for each in found["trials"]:
        assert "storage_bypassed" in codes(each) and "read_from_ram" not in codes(each)
        assert "resident_fraction" not in each["metrics"]
    comparison = found["cells"][1]["comparison"]
    assert comparison["verdict"] is None and "storage_bypassed" in str(comparison)
    cached = [f"loader.factory='{readers.__file__}:caching'", "batch_size=4", "measure.steps=30"]
    said = project.run(*QUICK, *cached, *THROTTLED, "sweep.rounds=1").stdout
    assert "reads bypassed the throttle" in said and "Emulated storage" not in said
