"""What a release has stored must open in every later one. Never edit the files in `stored/`."""

import json
import shutil

from bench.data.index import DatasetIndex
from bench.report.json_output import sweep_json
from bench.sweep.store.sweep_folder import SweepFolder
from layouts import class_names, read, shape
from probes import load
from support import STORED, is_within


def test_a_sweep_of_format_1_shows_the_same_and_can_be_uploaded(project):
    shutil.copytree(STORED / "sweep-1", project.path / "outputs/sweeps/20261225-000000-stored")
    expected = json.loads((STORED / "sweep-1.show.json").read_text())
    assert is_within(expected, project.json("show", expected["sweep_id"][:8]))
    project.run("sync", "latest")
    rates = [run.data.metrics.get("samples_per_sec", 0) for run in project.runs()]
    assert sorted(rates)[1:] == sorted(t["metrics"]["samples_per_sec"] for t in expected["trials"])


def test_a_sweep_with_specs_of_format_2_shows_the_same(project):
    shutil.copytree(STORED / "sweep-2", project.path / "outputs/sweeps/20261229-000000-stored")
    expected, shown = json.loads((STORED / "sweep-2.show.json").read_text()), project.json("show")
    assert is_within([expected["trials"], expected["cells"]], [shown["trials"], shown["cells"]])
    loader = SweepFolder(STORED / "sweep-2").trial(1).read_spec().config.loader
    assert (loader.option.readers, loader.option.packages) == (1, ["tensorflow"])


def test_a_sagemaker_sweep_of_format_1_shows_the_same_with_its_jobs(project):
    shutil.copytree(STORED / "sagemaker-sweep-1", project.path / "outputs/sweeps/20261225-000000-s")
    expected = json.loads((STORED / "sagemaker-sweep-1.show.json").read_text())
    assert is_within(expected, project.json("show"))
    assert "Billed for the 3 jobs" in project.run("show").stdout


def test_a_check_and_a_diagnosis_of_format_1_give_the_same_findings():
    check, diagnosis = (SweepFolder(STORED / name) for name in ("check-1", "diagnosis-1"))
    loaders = sweep_json(check, check.read(may_be_running=False))["loaders"]
    assert [loader["same_work"] for loader in loaders] == [True, True, None, None, False]
    found = sweep_json(diagnosis, diagnosis.read(may_be_running=False))
    assert (found["bottleneck"], round(found["max_speedup"])) == ("storage", 21)
    assert found["what_if"][1]["needs_samples_per_sec"] == 6400


def test_a_bundle_of_format_1_is_imported_whole(project):
    expected = json.loads((STORED / "sweep-1.show.json").read_text())
    project.run("import", STORED / "bundle-1.zip")
    assert is_within(expected, project.json("show", expected["sweep_id"]))


def test_an_index_of_format_1():
    index = DatasetIndex.read(STORED / "sweep-1/datasets/0.json")
    train = index.splits["train"]
    assert (index.classes, len(train), train.records.shape) == (["a", "b"], 4, (4, 5))
    assert list(train.files) == ["train/train-000000.tfrecord"]


def test_an_index_of_format_2():
    index = DatasetIndex.read(STORED / "index-2/0.json")
    assert (index.classes, index.label_source) == (["cat", "dog"], "train.csv")
    assert [index.has_labels(split) for split in index.splits.values()] == [True, False]
    assert (list(index.companions.files), index.ranges) == (["train.csv"], {"float": [0, 0.75]})


def test_prepared_tables_of_format_1():
    for format in ("parquet", "arrow"):
        index = read(STORED / "tables-1" / format)
        assert (index.layout.format, shape(index)) == (format, "train:4 test:2?")
        assert sorted(class_names(index)) == ["cat", "cat", "dog", "dog"]


def test_prepared_datasets_of_format_1():
    for format in ("tfrecord", "tfrecord-raw", "webdataset", "memory"):
        loaded = load("pytorch-cpu", STORED / "datasets-1" / format, workers=0)
        assert (loaded.job.dataset.layout.format, loaded.job.dataset.classes) == (
            format,
            ["a", "b"],
        )
        assert sorted(zip(loaded.numbers, loaded.labels, strict=True)) == [
            (n, n % 2) for n in range(4)
        ]
