"""Caches and uploads keep the names that release 4d5c779 gave them, so none is made again."""

import os
from pathlib import Path

import pytest

from support import folder, prepared


def dated(root):
    """A dataset's stamp covers its files' times."""
    for path in root.rglob("*"):
        os.utime(path, (1, 1))
    return root


@pytest.fixture
def images(tmp_path, monkeypatch):
    """PPM files, whose sizes depend on no library's version."""
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))
    for number in range(4):
        path = tmp_path / "images" / f"class{number % 2}" / f"{number}.ppm"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"P6 2 2 255\n" + bytes([number]) * 12)
    return dated(tmp_path / "images")


def name_of(*overrides):
    return Path(prepared(*overrides).root).name


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ("dataset.copies=2", "files-03af66af16de4c05"),
        ("dataset.format=tfrecord dataset.gzip=true", "tfrecord-8c58d5880206d40b"),
        ("dataset.format=tfrecord-raw dataset.shard_size=3", "tfrecord-raw-1e27e80d713958ee"),
        ("dataset.format=webdataset dataset.val_fraction=0.25", "webdataset-a1fa375a3b1d6fb2"),
        ("dataset.format=memory", "memory-2d9bc688a0411b09"),
    ],
)
def test_conversions(images, settings, name):
    assert name_of(*folder(images), *settings.split()) == name


def test_unpacked_shards(images):
    shards = dated(Path(prepared(*folder(images), "dataset.format=webdataset").root))
    assert name_of(*folder(shards), "dataset.format=files") == "unpacked-5eda9cc9fd975ecf"


def test_a_staged_copy(images, tmp_path):
    (mount := tmp_path / "mount").mkdir()
    staged = name_of(*folder(images), "data_source=fsx", f"data_source.path={mount}")
    assert staged == "files-76e90515626cc9f5"


def test_synthetic_data():
    settings = [
        "dataset=synthetic",
        "dataset.count=4",
        "dataset.classes=2",
        "dataset.shape=[1,8,8]",
    ]
    assert name_of(*settings) == "synthetic-78c3e0084f4efcb4"
    assert name_of(*settings, "dataset.format=memory") == "synthetic-1842163887991d44"
