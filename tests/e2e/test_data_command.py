"""`data`, and what a sweep says of the files that it is given."""

import shutil

import pytest

from probes import COUNT
from support import Project, folder

TINY = ["model=small-cnn", "image_size=16", "measure.epochs=1", "sweep.rounds=1", "device=cpu"]


@pytest.fixture
def messy(tmp_path, probes):
    root = shutil.copytree(probes, tmp_path / "my data, é")
    (root / ".DS_Store").touch()
    (root / "class 1" / "cut.jpg").write_bytes((root / "class 1" / "1.jpg").read_bytes()[:900])
    return root


def test_inspect_names_damage_and_prepare_writes_a_sound_copy(messy, tmp_path):
    project = Project(tmp_path)
    printed = project.run("data", "inspect", messy.name, "--decode", code=1).stdout
    assert f"{messy}/class 1/cut.jpg is damaged" in printed and "1 (.DS_Store)" in printed
    prepare = ["data", "prepare", messy.name, "dataset.damaged=skip", "dataset.format=webdataset"]
    assert "left out  1 damaged" in project.run(*prepare, "-o", "shards").stdout
    assert "exists already" in project.run(*prepare, "-o", "shards", code=2).stderr
    (copy,) = project.json("data", "inspect", "shards")["datasets"]
    assert (copy["format"], copy["splits"]["train"]["samples"]) == ("webdataset", COUNT)
    assert sorted(path.name for path in tmp_path.iterdir()) == [messy.name, "shards"]
    swept = project.json(*prepare, "dataset.shard_size=10,25")["datasets"]
    assert [found["splits"]["train"]["files"] for found in swept] == [5, 2]


def test_damage_fails_the_trial_or_is_left_out(project, messy):
    settings = [*folder(messy), *TINY, "dataset.damaged=fail,skip", "sweep.order=interleave"]
    sweep = project.json(*settings, "task=load", "loader=dali-cpu", code=1)
    failed, skipping = sweep["trials"]
    assert f"{messy}/class 1/cut.jpg is damaged" in failed["reason"]
    assert skipping["metrics"]["samples"] == COUNT
    assert "ignored: 1 (.DS_Store)" in sweep["notes"][-2] and "left out" in sweep["notes"][-1]


def test_an_empty_or_missing_dataset_exits_2_and_writes_nothing(tmp_path):
    project = Project(tmp_path)
    assert "has no images or shards" in project.run(*folder(tmp_path), code=2).stderr
    assert "does not exist" in project.run("data", "inspect", "nonesuch", code=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_unlabelled_data_trains_and_claims_no_loss(project, probes):
    sweep = project.json(*folder(probes / "class 0"), *TINY, "dataset.val_fraction=0.2")
    (trial,) = sweep["trials"]
    assert trial["metrics"]["samples"] == 8
    assert not {"loss", "accuracy"} & set(trial["metrics"])
    assert "no labels" in sweep["notes"][0]


def test_pytorch_reads_tfrecords_without_tensorflow(project, probes):
    settings = [*folder(probes), *TINY, "dataset.format=tfrecord", "sweep.order=interleave"]
    sweep = project.json(
        *settings, "framework=pytorch,tensorflow", prelude=project.hiding("tensorflow")
    )
    pytorch, tensorflow = sweep["trials"]
    assert pytorch["metrics"]["samples"] == COUNT
    assert "pip install tensorflow" in tensorflow["reason"]
