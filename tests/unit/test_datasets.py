"""Recognising, indexing and converting datasets."""

import os
import statistics
from pathlib import Path
from unittest.mock import Mock

import pytest
from PIL import Image

from bench.core.errors import InputError
from bench.data import prepare
from bench.data.index import DatasetIndex
from bench.data.reading import Reader
from bench.data.storage import Storage
from bench.vision.images import pixels_of
from odd_images import COLOUR, saved
from probes import COUNT, add_example_format
from support import folder, prepared

JPEG = saved(Image.fromarray(COLOUR), "JPEG")


def lay_out(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(JPEG)
    return root


def scan(root, *overrides):
    return prepared(*folder(root), *overrides)


def contents(index, split="train"):
    samples = Reader(index, index.splits[split], Storage(index.root)).everything()
    return sorted((pixels_of(sample.content).tobytes(), sample.label) for sample in samples)


def test_class_folders_with_litter_and_links(tmp_path):
    names = ["b/1.JPG", "a/deep/2.png", "a/notes.txt", "a/._3.jpg", "empty/readme", ".git/4.jpg"]
    root = lay_out(tmp_path / "data", *names, "a/Thumbs.db", "__MACOSX/a/1.jpg")
    (root / "a" / "loop").symlink_to(root / "a")
    (root / "c").symlink_to(lay_out(tmp_path / "elsewhere", "5.jpg"))
    os.mkfifo(root / "a" / "pipe.jpg")
    index = scan(root)
    (train,) = index.splits.values()
    assert (index.classes, index.ignored) == (["a", "b", "c"], 7)
    assert list(train.files) == ["a/deep/2.png", "b/1.JPG", "c/5.jpg"]
    assert list(train.labels) == [0, 1, 2]


def test_validation_uses_the_training_labels(tmp_path):
    index = scan(lay_out(tmp_path, "train/a/1.jpg", "train/b/1.jpg", "Valid/b/1.jpg"))
    assert (index.classes, list(index.held_out.labels)) == (["a", "b"], [1])
    assert index.held_out.folder == "Valid"


def test_a_class_may_be_called_train(tmp_path):
    assert scan(lay_out(tmp_path, "train/1.jpg", "bus/1.jpg")).classes == ["bus", "train"]


@pytest.mark.parametrize(
    ("names", "overrides", "message"),
    [
        ([], [], "holds nothing"),
        (["a/1.txt"], [], "only 1 other files, such as a/1.txt"),
        (["train/a/1.jpg", "train/b/1.jpg", "val/a/1.jpg", "val/z/1.jpg"], [], "class 'z'"),
        (["1.tfrecord"], [], "not in the tfrecord format"),
        (["1.tar"], [], "not in the webdataset format"),
        (["a/1.jpg"], ["dataset.val_fraction=0.1"], "leaves validation with none"),
        (["a/1.jpg"], ["dataset.gzip=true"], "is for shards"),
    ],
)
def test_bad_folders(tmp_path, names, overrides, message):
    with pytest.raises(InputError, match=message):
        scan(lay_out(tmp_path, *names), *overrides)


def test_files_are_opened_once_and_again_after_any_change(tmp_path, monkeypatch):
    scans, real = [], prepare.scan
    monkeypatch.setattr(prepare, "scan", lambda *given: scans.append(1) or real(*given))
    before = scan(lay_out(tmp_path, "a/1.jpg", "a/2.jpg"))
    assert (scan(tmp_path).stamp, before.damaged, len(scans)) == (before.stamp, [], 1)
    (tmp_path / "a/1.jpg").write_bytes(bytes(len(JPEG)))
    os.utime(tmp_path / "a/1.jpg", (1, 1))
    assert [damage.file for damage in scan(tmp_path).damaged] == ["a/1.jpg"]
    assert len(scan(lay_out(tmp_path, "b/3.jpg")).splits["train"]) == 3


def test_damage_is_listed_and_left_out_on_request(tmp_path):
    lay_out(tmp_path, "a/sound.jpg")
    for name, content in {"cut": JPEG[:-500], "empty": b"", "text": b"<html>"}.items():
        (tmp_path / "a" / f"{name}.jpg").write_bytes(content)
    (tmp_path / "a" / "gone.jpg").symlink_to("nowhere")
    problems = {damage.file: damage.problem for damage in scan(tmp_path).damaged}
    assert list(problems) == ["a/cut.jpg", "a/empty.jpg", "a/gone.jpg", "a/text.jpg"]
    assert "truncated" in problems["a/cut.jpg"]
    with pytest.raises(InputError, match=r"a/cut\.jpg is damaged.*3 more"):
        scan(tmp_path, "dataset.format=tfrecord")
    for format in ("files", "tfrecord"):
        index = scan(tmp_path, "dataset.damaged=skip", f"dataset.format={format}")
        assert (len(index.splits["train"]), index.left_out, index.damaged) == (1, 4, [])


FORMATS = ["files", "tfrecord", "tfrecord-raw", "webdataset", "parquet", "arrow", "memory"]


@pytest.mark.parametrize("first", FORMATS[1:])
def test_any_format_converts_to_any_other_without_loss(first, probes):
    expected = contents(scan(probes))
    middle = scan(probes, f"dataset.format={first}")
    for second in FORMATS:
        index = scan(middle.root, f"dataset.format={second}")
        assert (index.layout.format, index.classes) == (second, [f"class {n}" for n in range(5)])
        assert contents(index) == expected


@pytest.mark.parametrize("gzip", [False, True])
def test_a_plugins_format_is_recognised_and_converted_both_ways(gzip, probes, monkeypatch):
    add_example_format(monkeypatch)
    found = scan(scan(probes, "dataset.format=framed", f"dataset.gzip={gzip}").root)
    assert (found.layout.format, found.layout.gzip) == ("framed", gzip)
    assert found.classes == [f"class {n}" for n in range(5)]
    assert contents(scan(found.root, "dataset.format=tfrecord")) == contents(scan(probes))
    assert scan(probes / "class 0", "dataset.format=framed").unlabelled


def test_damage_in_a_plugins_format_is_named_and_left_out(probes, tmp_path, monkeypatch):
    add_example_format(monkeypatch)
    (shard,) = Path(scan(probes, "dataset.format=framed").root).glob("train/*")
    (tmp_path / "cut.framed").write_bytes(shard.read_bytes()[:-1])
    (damage,) = scan(tmp_path).damaged
    assert (damage.file, damage.record) == ("cut.framed", COUNT - 1)
    assert len(scan(tmp_path, "dataset.damaged=skip").splits["train"]) == COUNT - 1


def test_a_folder_is_recognised_anew_once_a_plugin_claims_its_files(probes, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        add_example_format(patch)
        (shard,) = Path(scan(probes, "dataset.format=framed").root).glob("train/*")
    (lay_out(tmp_path, "cover.jpg") / shard.name).write_bytes(shard.read_bytes())
    lay_out(tmp_path, *(f"{number}.jpg" for number in range(10)))
    assert scan(tmp_path).layout.format == "files"
    add_example_format(monkeypatch)
    assert scan(tmp_path).layout.format == "framed"


@pytest.mark.parametrize("format", ["files", "tfrecord", "webdataset"])
def test_copies_are_real_files_and_leave_validation_alone(format, probes):
    split = ["dataset.val_fraction=0.2", "dataset.shard_size=32", f"dataset.format={format}"]
    split = split[:: 2 if format == "files" else 1]
    once, thrice = scan(probes, *split), scan(probes, *split, "dataset.copies=3")
    assert contents(thrice) == sorted(contents(once) * 3)
    assert contents(thrice, "val") == contents(once, "val")
    inodes = {Path(thrice.root, name).stat().st_ino for name in thrice.splits["train"].files}
    assert len(inodes) == (120 if format == "files" else 4)


def test_a_validation_fraction_splits_by_seed_alike_in_every_format(probes):
    def held_out(*overrides):
        index = scan(probes, "dataset.val_fraction=0.2", *overrides)
        assert sorted(contents(index) + contents(index, "val")) == contents(scan(probes))
        return contents(index, "val")

    assert len(held_out()) == COUNT // 5
    assert held_out() == held_out("dataset.format=webdataset") != held_out("dataset.seed=1")


def test_a_conversion_is_made_once_and_never_seen_half_built(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))
    settings = [*folder(lay_out(tmp_path / "data", "a/1.jpg")), "dataset.format=tfrecord"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("bench.data.formats.codec.describe", Mock(side_effect=KeyboardInterrupt))
        prepared(*settings)
    assert not [path for path in (tmp_path / "cache/converted").iterdir() if path.is_dir()]
    said = []
    assert prepared(*settings, say=said.append).root == prepared(*settings, say=said.append).root
    assert sum(line.startswith("Converting") for line in said) == 1


def test_an_index_comes_back_from_disk_with_any_names(tmp_path):
    names = ["a, b/é\n.jpg", os.fsdecode(b"a, b/\xff.jpg")]
    scan(lay_out(tmp_path / "data", *names)).write(tmp_path / "index.json")
    assert list(DatasetIndex.read(tmp_path / "index.json").splits["train"].files) == names


def test_the_sample_is_seeded_cached_and_of_imagenets_size(tmp_path, monkeypatch):
    def generate(cache, seed):
        monkeypatch.setenv("BENCH_CACHE", str(tmp_path / cache))
        said = []
        return prepared("dataset.count=40", f"dataset.seed={seed}", say=said.append), said

    (index, said), (_, said_again) = generate("one", 0), generate("one", 0)
    assert (len(said), said_again) == (2, said[1:])
    assert generate("two", 0)[0].fingerprint == index.fingerprint
    assert generate("two", 1)[0].fingerprint != index.fingerprint
    train = index.splits["train"]
    assert statistics.median(train.sizes) == pytest.approx(105e3, rel=0.15)
    sizes = [Image.open(Path(index.root, name)).size for name in train.files]
    assert statistics.mode(sizes) == (500, 375)


@pytest.mark.parametrize("format", ["files", "memory"])
def test_synthetic_data_has_the_count_shape_and_classes_asked_for(format):
    settings = ["dataset.count=21", "dataset.classes=7", "dataset.shape=[3,20,30]"]
    index = prepared("dataset=synthetic", *settings, f"dataset.format={format}")
    samples = contents(index)
    assert index.layout.format == format
    assert sorted(label for _, label in samples) == sorted(list(range(7)) * 3)
    assert {len(pixels) for pixels, _ in samples} == {3 * 20 * 30}
    assert len(set(samples)) == 21
