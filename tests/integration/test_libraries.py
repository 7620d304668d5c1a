"""The loader libraries, the user's own transform, and checks of one loader against another."""

import json
import shutil
from dataclasses import replace

import pytest

import own_transforms
from bench.analysis.checks import work_of
from bench.analysis.profiles import compare_profiles
from bench.analysis.sweep import reduce_sweep
from bench.analysis.trial import TrialResult
from bench.core.code import load_function
from bench.core.config import TrialConfig
from bench.core.errors import WorkloadError
from bench.core.events import CheckResult
from bench.core.groups import LoaderConfig
from bench.sweep.control.start import start
from bench.vision.probes.check import check_loader
from bench.workload.job import counting
from bench.workload.seeding import seed_generators
from probes import COUNT, assert_whole_epochs, load
from s3_server import BUCKET
from support import SMALL_DATA, STORED, folder, make_job, make_spec, opened_job, prepared

OWN = own_transforms.__file__
# Grain's processes take seconds to start, so one test has them.
LIBRARIES = [
    *("webdataset", "litdata", "hf-datasets", "hf-datasets loader.streaming=true"),
    *("grain loader.processes=false", "torchdata", "torchdata loader.method=process", "spdl"),
]


def load_with(library, root, *overrides, **options):
    name, *keys = library.split()
    return load(name, root, *keys, *overrides, **options)


def checked(*overrides, seed=0):
    seed_generators(seed)
    with opened_job("image_size=32", f"seed={seed}", *overrides, workers=2) as job:
        return check_loader(job, counting(load_function(job.config.loader.option.entry))).content()


def own_loader(**options):
    words = [f"+loader.options.{name}={value}" for name, value in options.items()]
    return ["loader=custom", f"loader.factory='{OWN}:loader'", *words]


def codes(found):
    return {difference["code"] for difference in found["differences"]}


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_library_gives_each_sample_once_an_epoch_and_passes_the_check(library, probes):
    assert_whole_epochs(load_with(library, probes, epochs=2), 2, library != "spdl")
    endless = load_with(library, probes, epochs=None, batches=10)
    assert endless.sizes == [16] * 10 and set(endless.numbers) == set(range(COUNT))
    name, *keys = library.split()
    found = checked(f"loader={name}", *keys)
    assert (found["differences"], found["samples"]) == ([], 384)


def test_grains_processes_call_the_users_transform(probes):
    loaded = load("grain", probes, f"transform.factory='{OWN}:as_array'", epochs=2)
    blues = (loaded.images[:, 2].mean(axis=(1, 2)) / 255 - 0.406) / 0.225  # it does not normalise
    numbers = [round((blue - 50) / 4) for blue in blues]
    assert sorted(numbers[:COUNT]) == sorted(numbers[COUNT:]) == list(range(COUNT))
    assert loaded.labels == [number % 5 for number in numbers]


@pytest.mark.parametrize("library", ["pytorch-cpu", *LIBRARIES[:2], LIBRARIES[3], "spdl"])
def test_a_library_streams_from_s3(library, probes, s3):
    source = [
        "data_source=stream",
        f"data_source.uri=s3://{BUCKET}/l",
        f"data_source.endpoint={s3}",
    ]
    loaded = load_with(library, probes, *source)
    assert loaded.job.source.root.startswith("s3://")
    assert_whole_epochs(loaded, 1, library != "spdl")


@pytest.mark.parametrize("format", ["litdata", "array-record"])
def test_other_loaders_read_a_librarys_format_and_damage_is_named(format, probes, tmp_path):
    assert_whole_epochs(load("pytorch-cpu", probes, f"dataset.format={format}"), 1)
    copy = shutil.copytree(
        prepared(*folder(probes), f"dataset.format={format}").root, tmp_path / "a"
    )
    (shard,) = (path for path in copy.glob("train/*") if path.suffix != ".json")
    with shard.open("r+b") as file:
        file.seek(shard.stat().st_size // 3)
        if format == "litdata":  # it has no checksums
            file.truncate()
        else:
            file.write(bytes(range(256)) * 8)
    assert prepared(*folder(copy)).damaged[0].file == f"train/{shard.name}"


@pytest.mark.parametrize(("name", "format"), [("litdata",) * 2, ("grain", "array-record")])
def test_a_stored_copy_opens_whole(name, format):
    root, keys = STORED / "libraries-1" / format, ["loader.processes=false"] * (name == "grain")
    loaded = load(name, root, *keys, workers=0)
    assert loaded.job.dataset.root == str(root) and sorted(loaded.labels) == [0, 0, 1, 1]


def test_webdataset_reads_the_users_own_tars(probes, tmp_path):
    import webdataset as wds

    with wds.TarWriter(str(tmp_path / "a#1.tar")) as writer:
        for path in sorted(probes.glob("*/*.jpg"), key=lambda path: int(path.stem)):
            label = {"label": path.parent.name}
            writer.write({"__key__": path.stem, "jpeg": path.read_bytes(), "json": label})
    loaded = load("webdataset", tmp_path, epochs=2)
    assert loaded.job.dataset.root == str(tmp_path) and "few_shards" in loaded.job.report.warnings
    assert_whole_epochs(loaded, 2)


def test_what_a_loader_cannot_do_is_skipped_with_the_reason():
    def reasons(*words):
        return start([*SMALL_DATA, *words, "dry_run=true"], ()).skip_reasons

    own, other = reasons("loader=spdl,dali-cpu", f"transform.factory='{OWN}:as_array'")
    source = ["data_source=stream", "data_source.uri=s3://bucket/a"]
    mapped, streamed = reasons("loader=hf-datasets", "loader.streaming=false,true", *source)
    assert "needs a folder" in mapped and streamed is None
    assert own is None and "cannot call transform.factory" in other
    assert (
        "reads litdata, and not tfrecord" in reasons("loader=litdata", "dataset.format=tfrecord")[0]
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [("dict", "returned a dict"), ("sizes", "one size"), ("bytes", "floats"), ("none", "NoneType")],
)
def test_a_faulty_transform_is_explained(fault, message):
    words = [f"transform.factory='{OWN}:faulty'", f"+transform.options.fault={fault}"]
    job = make_job("loader=spdl", *words)
    entry = load_function(job.config.loader.option.entry)
    with pytest.raises(WorkloadError, match=message), entry(job, job.timed_split, 1) as batches:
        list(batches)


@pytest.mark.parametrize(
    ("options", "faults"),
    [
        ({}, set()),
        ({"mixup": True}, set()),
        ({"fault": "drops"}, {"dropped_samples"}),
        ({"fault": "labels"}, {"labels"}),
    ],
)
def test_samples_and_labels_are_checked_whatever_is_done_to_the_pixels(options, faults):
    found = checked(*own_loader(**options))
    of_samples = {"dropped_samples", "repeated_samples", "labels", "not_shuffled", "same_order"}
    assert codes(found) & of_samples == faults and found["shuffle"]


def test_loaders_are_told_apart_by_their_augmentation_alone():
    own = checked(*own_loader())["profile"]
    library = checked("loader=webdataset", f"transform.factory='{OWN}:rand_augment'", seed=1)
    assert list(compare_profiles(own, json.loads(json.dumps(library["profile"])))) == []
    for other in (own_loader(mixup=True), own_loader(magnitude=28), ["loader=pytorch-cpu"]):
        assert list(compare_profiles(own, checked(*other, seed=2)["profile"]))


def judged(cells):
    """By cell, the word for its work. Each is its axes, and whether it follows the recipe."""
    trials = []
    for number, (axes, follows) in enumerate(cells):
        config = TrialConfig(loader=LoaderConfig(axes["loader"]), stage="check")
        spec = make_spec(axes, number, config=config)
        spec = replace(spec, design=replace(spec.design, compare=None))
        found = [] if follows else [{"code": "channel_order", "message": ""}]
        profile = {"form": "", "range": 1, "measures": {}, "draws": {}}
        check = CheckResult(follows, found, [], 1, None, profile)
        trials.append(TrialResult(spec, {}, "finished", check=check))
    return [work_of(cell).word for cell in reduce_sweep(trials).cells]


def test_a_loader_is_excused_by_another_and_not_by_itself():
    assert judged([({"loader": name}, False) for name in "ab"]) == ["same", "same"]
    own = [({"loader": "a", "loader.workers": count}, False) for count in "02"]
    assert judged(own) == ["different", "different"]
    grid = [({"seed": seed, "loader": name}, name == "a") for seed in "12" for name in "ab"]
    assert judged(grid) == ["same", "different"] * 2


def test_a_small_shuffle_buffer_shows():
    words = ["dataset=synthetic", "dataset.count=512", "dataset.shape=[3,32,32]"]
    full = checked(*words)["shuffle"]
    small = checked(*words, "loader=webdataset", "loader.shuffle_buffer=16")["shuffle"]
    assert full["distance"] == pytest.approx(512 / 3, rel=0.15) and full["is_whole"]
    assert 8 < small["distance"] < 40


def test_ranks_that_read_the_same_share_are_found(project):
    faults = "+loader.options.fault=none,one-rank"
    words = [*SMALL_DATA, *own_loader(), faults, "image_size=32", "task=load", "device.count=2"]
    right, wrong = project.json("check", *words, "loader.workers=0", code=1)["loaders"]
    assert codes(wrong) - codes(right) == {"repeated_samples", "dropped_samples"}
    assert wrong["same_as_baseline"] is False


def test_a_sweep_compares_the_work_with_the_baselines(project):
    words = [*SMALL_DATA, "loader=custom,spdl", f"loader.factory='{OWN}:loader'", "image_size=32"]
    words += [f"transform.factory='{OWN}:rand_augment'", "task=load", "measure.steps=2"]
    found = project.json(*words, "sweep.rounds=1", "sweep.check=true")
    assert [cell["same_work"] for cell in found["cells"]] == [True, True]
    assert found["loaders"][1]["same_as_baseline"] is True
