"""A Bencher trial and its dataset as the settings of one cell."""

from pathlib import PurePath
from typing import Any

from bench.bencher.reading import Section
from bench.executors.sagemaker.images import OLDEST, OLDEST_PYTHON, version_of
from bench.sweep.plan.folders import builtin_options
from bench.sweep.plan.input.spelling import flag, number

# Where Bencher keeps what names no bucket, and so what its FSx set-up is linked to.
DEFAULT_BUCKET = "sagemaker-benchmark-{region}-{account}"
_FORMATS = {
    "jpg": "files",
    "tfrecord/jpg": "tfrecord",
    "tfrecord/raw": "tfrecord-raw",
    "tar/jpg": "webdataset",
}

Settings = dict[str, Any]


def dataset_settings(name: str, dataset: Section) -> Settings:
    kind = dataset.choice("type", {kind: kind for kind in ("caltech", "synthetic", "s3prefix")})
    bucket, prefix = dataset.text("bucket", DEFAULT_BUCKET), dataset.text("prefix", "datasets")
    place = f"s3://{bucket}/{prefix.strip('/')}".rstrip("/")
    if kind == "s3prefix":
        return {"dataset": "folder", "dataset.path": f"{place}/{name}"}
    format = dataset.choice("format", _FORMATS)
    settings = {
        "dataset": "caltech256" if kind == "caltech" else "synthetic",
        "dataset.format": format,
        "dataset.copies": dataset.number("num_copies", 1),
        "data_source.uri": place,
    }
    if format != "files":
        settings["dataset.shard_size"] = dataset.number("num_records")
    if kind == "synthetic":
        settings |= _synthetic(dataset, settings.get("dataset.shard_size", 1))
    return settings


def _synthetic(dataset: Section, records_a_file: int) -> Settings:
    given = dataset.raw("dimension")
    sides = [number(str(side)) for side in given] if isinstance(given, list) else []
    if len(sides) not in (2, 3) or not all(isinstance(side, int) for side in sides):
        raise dataset.error("dimension", f"must be [HEIGHT, WIDTH, CHANNELS], not {given}.")
    height, width, channels = [*sides, 1][:3]
    return {
        "dataset.count": dataset.number("num_files") * records_a_file,
        "dataset.classes": dataset.number("num_classes"),
        "dataset.shape": [channels, height, width],
        # Bencher scales even small images to input_dim.
        "dataset.recipe": "imagenet",
    }


# None for what Bencher has and bench has not.
_FRAMEWORKS = {"tf": "tensorflow", "pt": "pytorch", "mx": None}
_SOURCES = {"file": "file", "ffm": "fastfile", "pipe": "pipe", "fsx": "fsx", "s3tf": None}
_JOB_NUMBERS = {
    "instance_count": "instance_count",
    "volume_size": "volume_size_gb",
    "max_run": "max_run_sec",
}


class NoCounterpartError(Exception):
    """The trial is valid for Bencher, and bench has nothing that measures the same."""


def channel_of(trial: Section) -> Section:
    """Bencher's scripts read only `train`."""
    inputs = trial.section("inputs")
    if "train" not in inputs.content:
        raise inputs.error("train", "is missing. Add it, with a dataset and an input_mode.")
    return inputs.section("train")


def source_settings(trial: Section, fsx: Section) -> Settings:
    channel = channel_of(trial)
    if (source := channel.choice("input_mode", _SOURCES)) is None:
        raise NoCounterpartError(f"bench has no input_mode {channel.text('input_mode')}")
    if source != "fsx":
        return {"data_source": source}
    return {
        "data_source": source,
        "data_source.file_system_id": fsx.text("fsx_file_system_id"),
        "data_source.directory": fsx.text("fsx_file_system_directory_path"),
        "data_source.subnets": fsx.texts("subnets"),
        "data_source.security_group_ids": fsx.texts("security_group_ids"),
    }


def workload_settings(trial: Section) -> Settings:
    if (framework := trial.choice("framework", _FRAMEWORKS)) is None:
        raise NoCounterpartError(f"Bencher has no script for framework {trial.text('framework')}")
    values = trial.section("hyperparameters")
    return {
        "framework": framework,
        **_step(trial, values),
        **(_tf_data if framework == "tensorflow" else _data_loader)(values),
        "batch_size": values.number("batch_size", 64),
        "image_size": values.number("input_dim", 224),
        "measure.epochs": values.number("epochs", 1),
    }


def _step(trial: Section, values: Section) -> Settings:
    # The script is never run, and only this of it counts.
    if "nomodel" in PurePath(str(trial.content.get("script"))).name:
        trial.raw("script")
        return {"task": "load"}
    step_ms, model = values.number("compute_time", None, 0), values.text("backbone_model", None)
    if step_ms is not None and model:
        raise values.error("compute_time", "and backbone_model are both set. Make one None.")
    if step_ms is not None:
        return {"device": "emulated", "device.step_ms": step_ms}
    if model is None:
        return {"task": "load"}
    if model not in set(builtin_options("model")) - {"custom", "torchvision"}:
        raise NoCounterpartError(f"bench has no backbone_model {model}")
    return {"model": model, "optimizer": "adam"}


def _tf_data(values: Section) -> Settings:
    cache = values.text("cache", "no")
    kept = "memory" if cache.lower() == "mem" else "disk"
    return {
        "loader": "tf-data",
        "loader.prefetch_first": values.flag("prefetch_first"),
        "loader.prefetch_to_gpu": values.flag("prefetch_to_gpu"),
        "loader.prefetch_size": values.number("prefetch_size", 0, -1),
        "loader.parallel_calls": values.number("num_parallel_calls", 0, -1),
        "loader.parallel_reads": values.number("num_parallel_reads", 0, -1),
        "loader.private_threads": values.number("private_pool", 0, 0),
        "loader.cache": "none" if not cache or flag(cache) is False else kept,
    }


def _data_loader(values: Section) -> Settings:
    # -1, which a base_trial may hold for tf.data, is DataLoader's default too.
    ahead = values.number("prefetch_size", -1, -1)
    return {
        "loader": "pytorch-cpu",
        "loader.workers": values.number("num_workers", 0, 0),
        "loader.prefetch": ahead if ahead > 0 else 2,
    }


def job_settings(trial: Section, framework: str, notes: list[str]) -> Settings:
    job = {ours: trial.number(key, None) for key, ours in _JOB_NUMBERS.items()}
    job |= {key: trial.text(key, None) for key in ("instance_type", "image_uri")}
    if not job["image_uri"]:
        versions = {key: trial.text(key, None) for key in ("framework_version", "py_version")}
        oldest = zip(versions.values(), (OLDEST[framework], OLDEST_PYTHON), strict=True)
        if all(given is None or version_of(given) >= least for given, least in oldest):
            job |= versions
        else:
            given = " with ".join(filter(None, versions.values()))
            notes.append(
                f"framework_version and py_version have no effect: {framework} {given} is too old "
                "for bench, so the jobs get AWS's current image."
            )
    return {f"sagemaker.{key}": value for key, value in job.items() if value is not None}
