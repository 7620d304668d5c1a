"""Other people's datasets through real loaders and the real command, and files of any kind."""

import json
import os
import subprocess
import sys
import time

import datasets
import numpy as np
import pytest
from PIL import Image

import readers
from bench.data.sources.source import Request
from bench.data.sources.throttled import throttled
from layouts import picture, pictures, put, read, samples, shape, tar
from odd_images import saved
from probes import COUNT, CPU_LOADERS, assert_whole_epochs, load, probe
from support import Report, folder, prepared, statuses, trial_config
from trainer import ran

JPEGS = [saved(probe(number), "JPEG") for number in range(COUNT)]
NAMES = [f"class {n}" for n in range(5)]
TINY = ["model=small-cnn", "image_size=16", "device=cpu", "loader.workers=0", "measure.epochs=1"]
OWN = ["loader=custom", f"loader.factory='{readers.__file__}:in_c'", "task=load", "batch_size=2"]


def test_hugging_faces_library_and_bench_read_each_others_files(tmp_path, probes):
    features = datasets.Features(img=datasets.Image(), kind=datasets.ClassLabel(names=NAMES))
    columns = {"img": [{"bytes": x} for x in JPEGS], "kind": [n % 5 for n in range(COUNT)]}
    theirs = datasets.Dataset.from_dict(columns, features)
    theirs.to_parquet(tmp_path / "parquet/data/train-00000-of-00001.parquet")
    datasets.DatasetDict(train=theirs, test=theirs).save_to_disk(tmp_path / "arrow")
    # It leaves its result beside the data.
    datasets.load_from_disk(tmp_path / "arrow")["train"].map(lambda row: {"kind": 0})
    for format in ("parquet", "arrow"):
        loaded = load("fast-cpu", tmp_path / format)
        assert_whole_epochs(loaded, 1)
        assert (loaded.job.dataset.layout.format, loaded.job.dataset.classes) == (format, NAMES)
        ours = read(probes, f"dataset.format={format}")
        (path,) = (f"{ours.root}/{name}" for name in ours.splits["train"].files)
        if format == "arrow":
            opened = datasets.Dataset.from_file(path)
        else:
            opened = datasets.Dataset.from_parquet(path, cache_dir=str(tmp_path / "cache"))
        assert opened.features["label"].names == NAMES and opened[0]["image"].size == probe(0).size
        assert list(opened["label"]) == [sample.label for sample in samples(ours)]


@pytest.mark.parametrize("name", CPU_LOADERS)
def test_every_loader_numbers_text_labels_and_reads_an_unlabelled_split(name, tmp_path):
    images = [(f"{n}.jpg", JPEGS[n]) for n in range(COUNT)]
    labels = [(f"{n}.json", json.dumps({"label": NAMES[n % 5]})) for n in range(COUNT)]
    both = [member for pair in zip(images, labels, strict=True) for member in pair]
    put(tmp_path, {"train.tar": tar(both), "val.tar": tar(images[:7])})
    loaded = load(name, tmp_path)
    assert_whole_epochs(loaded, 1)
    assert name != "dali-cpu" or loaded.job.report.values["loader.reader"] == "native"
    for format in ("webdataset", "tfrecord"):
        held_out = load(name, tmp_path, "task=infer", f"dataset.format={format}")
        assert (held_out.numbers, held_out.labels) == (list(range(7)), [0] * 7)


@pytest.mark.parametrize("name", CPU_LOADERS)
def test_every_loader_scales_twelve_bits_alike(name, tmp_path):
    for label, level in enumerate((1024, 3072)):
        (tmp_path / str(label)).mkdir()
        Image.fromarray(np.full((80, 80), level, np.uint16)).save(tmp_path / f"{label}/1.png")
    loaded = load(name, tmp_path, "task=infer")
    assert [image.mean() for image in loaded.images] == pytest.approx([64, 192], abs=1)


def test_only_a_split_with_labels_is_evaluated_and_any_is_inferred_on(tmp_path):
    data = folder(put(tmp_path / "data", pictures("train/a train/b val test/a", 4)))
    trained = ran(tmp_path / "1", *data, *TINY).metrics
    assert "test_top1" in trained and not [name for name in trained if name.startswith("val_")]
    inferred = ran(tmp_path / "2", *data, *TINY, "task=infer").metrics
    assert inferred["samples"] == 4 and not {"loss", "accuracy"} & set(inferred)


@pytest.mark.parametrize(
    ("names", "splits", "others"),
    [
        ("a.txt b/test_of_time.txt b/c.txt", {"train": ("", 3)}, []),
        ("train/1.wav train/2.wav val/1.wav", {"train": ("train", 2), "val": ("val", 1)}, []),
        ("train.bin val.bin meta.pkl", {"train": ("", 1), "val": ("", 1)}, ["meta.pkl"]),
        ("set/train/chunk-0.bin set/vocab.json", {"train": ("set/train", 1)}, ["set/vocab.json"]),
        ("train-0.parquet train-1.parquet teaser.png", {"train": ("", 3)}, []),
    ],
)
def test_any_files_are_a_dataset_for_a_users_loader(names, splits, others, tmp_path):
    sizes = {name: 10 if name in others else 5000 for name in names.split()}
    index = read(put(tmp_path, {name: bytes(size) for name, size in sizes.items()}), *OWN)
    assert {name: (s.folder, len(s.files)) for name, s in index.splits.items()} == splits
    assert (index.layout.format, list(index.companions.files) if others else []) == ("any", others)


def test_they_go_through_every_data_source(project, s3):
    put(project.path / "audio", {f"train/{n}.wav": os.urandom(20_000) for n in range(12)})
    put(project.path / "audio", {"vocab.json": "{}"})
    sources = "data_source=local,file,fastfile,throttled,pipe"
    place = ["data_source.uri=s3://bench/any", f"data_source.endpoint={s3}"]
    words = [*folder("audio"), *OWN, sources, *place, "data_source.cache=cold", "measure.epochs=1"]
    words += ["sweep.rounds=1", "sweep.order=interleave"]
    done = project.run(*words, "--json")
    assert "Dataset: train 12 files (0.2 MB); format any" in done.stderr
    sweep = json.loads(done.stdout)
    assert statuses(sweep) == ["finished"] * 4 + ["skipped"]
    assert statuses(project.json(*words, "dry_run=true")) == ["pending"] * 4 + ["skipped"]
    local, downloaded, _, slowed, _ = (trial["metrics"] for trial in sweep["trials"])
    assert (local["samples"], downloaded["bytes_downloaded"]) == (12, 240_002)
    assert "resident_fraction" in local and slowed["window_sec"] > 12 * 0.019


def test_a_dry_run_promises_no_cell_that_its_dataset_would_stop(project):
    def foreseen(*words):
        found = project.json(*words, "dry_run=true", "sweep.rounds=1", "sweep.order=interleave")
        return [trial["reason"] for trial in found["trials"]], len(found["warnings"])

    put(project.path, {"text/a.txt": "a", "shards/a.tar": tar([("1.jpg", picture())] * 2)})
    put(project.path / "images", pictures("a b"))
    (built_in, own), warnings = foreseen(*folder("text"), *OWN[1:], "loader=pytorch-cpu,custom")
    assert "no images or shards" in built_in and (own, warnings) == (None, 1)
    assert "is repeated" in foreseen(*folder("shards"))[0][0]
    piped = ["data_source=pipe", "data_source.uri=s3://b/p", "dataset.format=files,parquet"]
    (files, shards), _ = foreseen(*folder("images"), *piped)
    assert "streams shards" in files and shards is None
    assert "held in memory" in foreseen("dataset=cifar10", "data_source=throttled")[0][0]
    assert "no val or test" in foreseen(*folder("images"), "eval.final=true")[0][0]
    assert not list(project.path.glob("outputs/sweeps/*"))


@pytest.fixture
def mounted(tmp_path):
    """4 MB behind a link of 40 MB/s."""
    put(tmp_path / "data", {"tokens.bin": np.arange(1 << 20, dtype=np.int32).tobytes()})
    words = [*folder(tmp_path / "data"), *OWN, "data_source=throttled", "data_source.mb_per_sec=40"]
    dataset, config = prepared(*words), trial_config(*words).data_source
    (scratch := tmp_path / "scratch").mkdir()
    with throttled(
        Request(config, dataset, dataset.stored_splits, scratch, Report(), True)
    ) as source:
        yield source
    assert not os.path.ismount(source.root)


def test_every_pass_over_a_memory_map_goes_through_the_link(mounted):
    tokens, began = np.memmap(mounted.path("tokens.bin"), np.int32), time.monotonic()
    for _ in range(3):
        assert tokens.sum(dtype=np.int64) == (1 << 20) * ((1 << 20) - 1) // 2
    assert mounted.bytes_served() == pytest.approx(3 * tokens.nbytes, rel=0.2)
    # A wait is never short, so this holds on any machine.
    assert time.monotonic() - began > 0.8 * mounted.bytes_served() / 40e6


def test_another_process_is_slowed_and_its_writes_leave_the_dataset_alone(mounted, tmp_path):
    program = """if True:
        import os, pathlib
        assert len(pathlib.Path("tokens.bin").read_bytes()) == 1 << 22
        os.mkdir("cache")
        pathlib.Path("cache/partial").write_text("index")
        os.rename("cache/partial", "cache/index")
        with open("tokens.bin", "r+b") as file:
            file.write(b"new!")
        assert open("cache/index").read() == "index" and open("tokens.bin", "rb").read(4) == b"new!"
    """
    subprocess.run([sys.executable, "-c", program], cwd=mounted.root, check=True)
    assert mounted.bytes_served() >= 1 << 22
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["tokens.bin"]
    assert (tmp_path / "data/tokens.bin").read_bytes()[:4] == bytes(4)


def test_a_prepared_copy_needs_none_of_the_settings(project):
    put(project.path / "raw", pictures("day1 day2"))
    put(project.path / "raw", {"y.csv": "".join(f"day1/{n}.jpg,{'ab'[n % 2]}\n" for n in range(6))})
    splits = ["dataset.splits.train=day1", "dataset.splits.test=day2"]
    project.run("data", "prepare", "raw", *splits, "-o", "copy")
    copy = read(project.path / "copy")
    assert (shape(copy), copy.classes) == ("train:6 test:6?", ["a", "b"])
