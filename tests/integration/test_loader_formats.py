"""Every loader reads every format, and sees the same in the files that people really have."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import v2

from bench.core.errors import WorkloadError
from bench.workload.prefetcher import buffer_shuffle
from odd_images import COLOUR, odd_images, saved
from probes import COUNT, CPU_LOADERS, LOADERS, SIZE, add_example_format, assert_whole_epochs, load

SHARDS = ["dataset.shard_size=13", "loader.shuffle_buffer=8"]
FORMATS = {
    "tfrecord": ["dataset.format=tfrecord", *SHARDS],
    "raw": ["dataset.format=tfrecord-raw", *SHARDS],
    "gzip": ["dataset.format=tfrecord", "dataset.gzip=true", *SHARDS],
    "tar": ["dataset.format=webdataset", *SHARDS],
    "tar.gz": ["dataset.format=webdataset", "dataset.gzip=true", *SHARDS],
    "parquet": ["dataset.format=parquet", *SHARDS],
    "memory": ["dataset.format=memory"],
}
IN_PYTHON = {
    ("dali-cpu", "gzip"),
    ("dali-cpu", "tar.gz"),
    ("dali-cpu", "parquet"),
    ("tf-data", "parquet"),
    ("tf-data", "tar"),
    ("tf-data", "tar.gz"),
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", LOADERS)
def test_each_format_gives_each_sample_once_an_epoch(name, format, probes):
    loaded = load(name, probes, *FORMATS[format], epochs=2)
    assert_whole_epochs(loaded, 2)
    if name in CPU_LOADERS:
        assert ("python_reader" in loaded.job.report.warnings) == ((name, format) in IN_PYTHON)
    endless = load(name, probes, *FORMATS[format], epochs=None, batches=8)
    assert endless.sizes == [16] * 8
    assert set(np.bincount(endless.numbers, minlength=COUNT)) <= {2, 3}


@pytest.mark.parametrize("name", LOADERS)
def test_a_plugins_format_is_read_in_python_for_every_loader(name, probes, monkeypatch):
    add_example_format(monkeypatch)
    loaded = load(name, probes, "dataset.format=framed", *SHARDS, epochs=2)
    assert_whole_epochs(loaded, 2)
    if name.startswith(("dali", "tf-data")):
        assert "has no reader for framed files" in loaded.job.report.warnings["python_reader"]


@pytest.mark.parametrize(("workers", "shard_size"), [(0, 13), (1, 50), (2, 25), (5, 10), (5, 25)])
@pytest.mark.parametrize("format", ["tfrecord", "webdataset"])
@pytest.mark.parametrize("name", CPU_LOADERS)
def test_any_number_of_workers_and_shards(name, format, workers, shard_size, probes):
    settings = [f"dataset.format={format}", f"dataset.shard_size={shard_size}"]
    assert_whole_epochs(load(name, probes, *settings, epochs=2, workers=workers), 2)


@pytest.mark.parametrize("name", CPU_LOADERS)
def test_the_least_prefetch_loses_nothing(name, probes):
    assert_whole_epochs(load(name, probes, *FORMATS["tar.gz"], "loader.prefetch=1", epochs=2), 2)


@given(st.integers(1, 30), st.integers(1, 40), st.integers(1, 4))
def test_a_shuffle_buffer_keeps_epochs_apart_and_stays_within_its_size(count, size, epochs):
    read, found = [], []
    passes = ((read.append(n) or n for n in range(count)) for _ in range(epochs))
    for pair in buffer_shuffle(passes, size, random.Random(0)):
        assert len(read) - len(found) <= size
        found.append(pair)
    assert [epoch for epoch, _ in found] == sorted(list(range(epochs)) * count)
    assert sorted(found) == [(epoch, n) for epoch in range(epochs) for n in range(count)]


def odd_folder(root, wanted):
    """One class for each image, so that its label tells which it is."""
    images = [(name, *pair) for name, pair in odd_images().items() if wanted(name)]
    for number, (name, content, _) in enumerate(images):
        (root / f"{number:02d} é, ü").mkdir()
        (root / f"{number:02d} é, ü" / name).write_bytes(content)
    return images


def is_usual(name):
    return not any(word in name for word in ("gif", "bmp", "webp", "tif"))


@pytest.mark.parametrize(
    ("wanted", "format", "native"),
    [
        (lambda name: True, "files", []),
        (lambda name: True, "webdataset", []),
        (lambda name: True, "tfrecord-raw", ["dali-cpu", "tf-data"]),
        (is_usual, "files", ["dali-cpu"]),
        (lambda name: is_usual(name) and "exif" not in name, "tfrecord", ["dali-cpu", "tf-data"]),
    ],
)
@pytest.mark.parametrize("name", LOADERS)
def test_odd_images_are_the_same_upright_rgb(name, wanted, format, native, tmp_path):
    images = odd_folder(tmp_path, wanted)
    loaded = load(name, tmp_path, "task=infer", f"dataset.format={format}")
    assert sorted(loaded.labels) == list(range(len(images)))
    for image, label in zip(loaded.images, loaded.labels, strict=True):
        file, _, pixels = images[label]
        reference = np.array(v2.CenterCrop(SIZE)(v2.Resize(64)(Image.fromarray(pixels))))
        assert np.abs(image - reference.transpose(2, 0, 1)).mean() < 2, file
    if name in CPU_LOADERS:
        assert (loaded.job.report.values.get("loader.reader") == "native") == (name in native)
    # Training takes other paths through the decoders. Any crop stays within the picture's colours.
    trained = load(name, tmp_path, f"dataset.format={format}")
    for image, label in zip(trained.images, trained.labels, strict=True):
        file, _, pixels = images[label]
        total = pixels.sum(axis=2, dtype=int)
        assert total.min() - 12 < image.sum(axis=0).mean() < total.max() + 12, file


@pytest.mark.parametrize("format", ["files", "tfrecord"])
@pytest.mark.parametrize("name", CPU_LOADERS)
def test_damage_that_only_decoding_finds_is_named_or_left_out(name, format, tmp_path):
    sound = saved(Image.fromarray(COLOUR), "PNG")
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "sound.png").write_bytes(sound)
    (tmp_path / "a" / "rotten.png").write_bytes(sound[:60] + bytes(len(sound) - 72) + sound[-12:])
    where = r"a/rotten\.png" if format == "files" else r"train-000000\.tfrecord, record \d,"
    with pytest.raises(WorkloadError, match=f"{where} is damaged.*dataset.damaged=skip"):
        load(name, tmp_path, f"dataset.format={format}")
    assert load(name, tmp_path, f"dataset.format={format}", "dataset.damaged=skip").sizes == [1]


@pytest.mark.parametrize("format", ["files", "tfrecord", "webdataset"])
@pytest.mark.parametrize("name", CPU_LOADERS)
def test_a_flat_folder_is_unlabelled_data(name, format, probes):
    loaded = load(name, probes / "class 0", f"dataset.format={format}")
    assert loaded.job.dataset.unlabelled
    assert sorted(loaded.numbers) == list(range(0, COUNT, 5))


@pytest.mark.parametrize(
    "settings",
    [
        "loader.cache=memory",
        "loader.cache=disk dataset.format=webdataset",
        "loader.prefetch_size=0 loader.parallel_calls=0 loader.parallel_reads=0",
        "loader.prefetch_size=-1 loader.parallel_calls=-1 loader.parallel_reads=-1",
        "loader.prefetch_first=true loader.private_threads=3 dataset.format=tfrecord",
    ],
)
def test_tf_datas_options_keep_the_epochs_whole(settings, probes):
    loaded = load("tf-data", probes, *settings.split(), epochs=3)
    assert_whole_epochs(loaded, 3)
    assert bool(list(loaded.job.scratch.glob("*/cache*"))) == ("disk" in settings)
    # A cache holds stored images, so each epoch has new crops.
    first, second = loaded.images[np.equal(loaded.numbers, 0)][:2]
    assert not np.allclose(first, second)
