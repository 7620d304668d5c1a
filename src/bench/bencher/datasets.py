"""A Bencher dataset as our `dataset` settings."""

from typing import Any

from bench.bencher.reading import Section
from bench.sweep.plan.input.spelling import number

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
