import json
from pathlib import Path

import pytest

from bench.bencher.experiment import Target, convert
from bench.core.errors import InputError
from bencher_files import SMALL, trial, write_bencher
from s3_server import BUCKET
from support import QUICK, planned

PT = {"framework": "pt"}


def plan_of(path, launcher="local"):
    folder = path.parents[1] / "conf"
    (folder / "experiment").mkdir(parents=True, exist_ok=True)
    (folder / "experiment/e.yaml").write_text(convert(path, Target(launcher))[1])
    return planned("+experiment=e", config_dirs=[str(folder)])


def small(folder, trials, **options):
    return write_bencher(folder, datasets={"small": SMALL}, trials=trials, **options)


def test_a_dry_run_gives_interleaved_requests_and_a_real_one_is_refused(project):
    path, no_keys = (
        write_bencher(project.path),
        {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""},
    )
    result = project.json("bencher", str(path), "dry_run=true", env=no_keys)
    requests = [json.loads(Path(trial["request"]).read_text()) for trial in result["trials"]]
    cells = [request["Environment"]["BENCH_CELL"] for request in requests]
    assert len(set(cells)) == 12 and cells == cells[:12] * 3
    assert cells[5] == "dataset.format=files dataset.copies=50 data_source=fastfile"
    assert len({request["TrainingJobName"] for request in requests}) == 36
    channels = [request["InputDataConfig"][0] for request in requests[:3]]
    assert [channel.get("InputMode") for channel in channels] == ["File", None, "FastFile"]
    mounted = channels[1]["DataSource"]["FileSystemDataSource"]
    assert mounted["DirectoryPath"].startswith("/fsx/datasets/caltech/files-")
    assert ["VpcConfig" in request for request in requests[:3]] == [False, True, False]
    assert requests[0]["ResourceConfig"]["VolumeSizeInGB"] == 500
    warned = " ".join(warning["message"] for warning in result["warnings"])
    assert all(
        f"{kind}-XXXXXXXXXXXXXXXXX is a placeholder" in warned for kind in ("fs", "sg", "subnet")
    )
    notes = " ".join(result["notes"])
    assert "stand in for Bencher's scripts" in notes and "2.4.1 with py37 is too old" in notes
    assert "no effect: disable_profiler, script." in notes
    assert "is a placeholder" in project.run("bencher", str(path), code=2).stderr


def test_a_small_file_runs_here_and_clean_spares_other_runs(project, s3):
    trials = {"copied": trial("small", "file"), "piped": trial("small", "pipe")}
    values = {"compute_time": 3, "backbone_model": "None", "batch_size": 4, "input_dim": 32}
    path = small(project.path, trials, base=PT, values=values, repeat=1, clean=True, name="bench")
    earlier = project.json(*QUICK, "sweep.rounds=1")["sweep_id"]
    elsewhere = project.json(*QUICK, "sweep.rounds=1", "tracking.experiment=other")["sweep_id"]
    client = project.mlflow()
    foreign = client.create_run(client.get_run(earlier).info.experiment_id).info.run_id
    client.set_terminated(foreign)
    here = [
        "hydra/launcher=local",
        f"data_source.uri=s3://{BUCKET}/bencher",
        f"data_source.endpoint='{s3}'",
    ]
    result = project.json("bencher", str(path), *here)
    assert [trial["cell"] for trial in result["trials"]] == [
        "label=copied data_source=file",
        "label=piped data_source=pipe",
    ]
    assert [trial["metrics"]["samples"] for trial in result["trials"]] == [24, 24]
    assert all(t["emulated"] and t["params"]["device.step_ms"] == 3 for t in result["trials"])
    runs = (earlier, elsewhere, foreign, result["sweep_id"])
    stages = [client.get_run(run).info.lifecycle_stage for run in runs]
    assert stages == ["deleted", "active", "active", "active"]
    assert project.json("show", earlier)["trials"][0]["status"] == "finished"


def test_convert_writes_an_experiment_and_overwrites_nothing(project):
    path, target = small(project.path, [trial("small", "ffm")]), "conf/experiment/mine.yaml"
    assert "+experiment=mine" in project.run("bencher", str(path), "--convert", "-o", target).stdout
    assert (project.path / target).read_text() == convert(path, Target())[1]
    assert (
        "exists already"
        in project.run("bencher", str(path), "--convert", "-o", target, code=2).stderr
    )


def test_hyperparameters_become_settings(tmp_path):
    values = {"epochs": "2", "prefetch_size": -1, "num_parallel_calls": "NONE", "private_pool": 8}
    values |= {"cache": "mem", "prefetch_first": "true", "backbone_model": "resnet18", "shuffle": 1}
    trials = [
        trial("small", "fsx"),
        trial("small", "fsx", script="script-nomodel.py", hyperparameters={"cache": "tmp/c"}),
        trial("small", "fsx", **PT, hyperparameters={"num_workers": 3, "prefetch_size": 5}),
    ]
    plan = plan_of(small(tmp_path, trials, values=values, order="default"))
    trained, loaded, torch = (cell.config.params() for cell in plan.cells)
    assert trained.items() >= {
        "framework": "tensorflow", "model": "resnet18", "optimizer": "adam", "measure.epochs": 2,
        "batch_size": 64, "loader.prefetch_size": -1, "loader.parallel_calls": 0,
        "loader.private_threads": 8, "loader.cache": "memory", "loader.prefetch_first": True,
        "dataset.count": 12, "dataset.shard_size": 4, "dataset.copies": 2,
    }.items()  # fmt: skip
    assert trained["dataset.shape"] == [3, 40, 48]
    assert (loaded["task"], loaded["loader.cache"]) == ("load", "disk")
    assert (torch["loader"], torch["loader.workers"], torch["loader.prefetch"]) == (
        "pytorch-cpu",
        3,
        5,
    )
    assert plan.settings.sweep.order == "sequential" and plan.settings.sweep.parallelism == 1
    unused = next(note for note in plan.notes if note.startswith("These keys"))
    assert (
        "hyperparameters.shuffle," in unused and "hyperparameters.cache (in some trials)" in unused
    )


def test_an_s3prefix_is_read_where_it_lies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    datasets = {"mine": {"type": "s3prefix", "prefix": "sets/", "format": "jpg"}}
    base = {"image_uri": "registry.example/a:1"}
    path = write_bencher(tmp_path, base, datasets=datasets, trials=[trial("mine", "ffm")], repeat=1)
    plan = plan_of(path, "sagemaker")
    assert (
        plan.cells[0].config.dataset.path
        == "s3://sagemaker-benchmark-us-west-2-000000000000/sets/mine"
    )
    assert any("datasets.mine.format" in note for note in plan.notes)


def test_what_cannot_be_run_is_left_out_by_name(tmp_path):
    modes = {mode: trial("small", mode) for mode in ("file", "ffm", "s3tf")}
    plan = plan_of(small(tmp_path, modes | {"old": trial("small", "file", framework="mx")}))
    assert [cell.config.data_source.name for cell in plan.cells] == ["local"]
    notes = " ".join(plan.notes)
    assert "no input_mode s3tf: trial s3tf" in notes and "framework mx: trial old" in notes
    assert "stream from S3" in notes and "reads local files, with no download" in notes


def test_equal_trials_stay_apart_and_clean_keeps_to_its_own_experiment(tmp_path):
    path = small(tmp_path, [trial("small", "fsx")] * 2, clean=True, description="costs ${a}")
    plan = plan_of(path)
    assert [cell.label for cell in plan.cells] == ["label=1", "label=2"]
    assert plan.settings.tracking.clean and plan.notes[0] == "sources: costs $ {a}"
    assert (
        "clean: true" not in convert(path, Target("local", frozenset({"tracking.experiment"})))[1]
    )


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("repeat: 3", "repeat: 3\nrepeat: 4", r"e.yml, line \d+: repeat is given twice"),
        ("repeat: 3", "repeat: three", "repeat must be a whole number"),
        ("repeat: 3", "repeat: [3", r"e.yml, line \d+"),
        ("order: interleave", "order: interleaved", "Did you mean interleave"),
        ("name: sources", "nmae: sources", "name is missing"),
        (
            "input_mode: fsx",
            "input_mode: fxs",
            r"trial 2, line \d+: inputs.train.input_mode cannot be fxs",
        ),
        ("dataset: jpg-1", "dataset: jpg-2", "jpg-2, which is not defined"),
        ("caltech.yml", "absent.yml", "neither here nor beside"),
        ("cache: None", "compute_time: 5", "both set"),
        ("role: Role", "role: ${oc.env:HOME}", "must be plain text"),
        ("fsx:", "fsz:", "fsx.fsx_file_system_id is missing"),
        ("trials:", "trials: 3\nothers:", "must be a list of trials"),
        ("repeat: 3", "loop: &a [*a]", "stands within itself"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(tmp_path, old, new, said):
    path = write_bencher(tmp_path)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=said):
        convert(path, Target())


def test_versions_stay_as_typed_and_a_window_on_the_command_line_wins(tmp_path):
    path = write_bencher(tmp_path, PT | {"framework_version": "V", "py_version": "py313"})
    path.write_text(path.read_text().replace("version: V", "version: 2.10"))
    text = convert(path, Target(overridden=frozenset({"measure.steps"})))[1]
    assert "framework_version: '2.10'" in text and "epochs:" not in text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_means_the_same(tmp_path, encoding):
    path = write_bencher(tmp_path)
    before = convert(path, Target())
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert convert(path, Target()) == before
