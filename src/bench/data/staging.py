"""Puts a dataset where a data source will read it, once, before the sweep starts."""

import dataclasses
from pathlib import Path

from bench.core.config import TrialConfig
from bench.core.errors import InputError, WorkloadError
from bench.core.files import S3, split_s3
from bench.core.groups import DataSourceConfig
from bench.data.cache import built_once, lock_file, need_room
from bench.data.index import DESCRIPTION, UPLOADING, DatasetIndex, describe, description, files_of
from bench.data.patterns import split_pattern
from bench.data.s3 import S3Storage
from bench.data.storage import fetch, open_storage
from bench.data.work import Progress, Say, ahead
from bench.host.memory import MB

_THREADS = 16


def check_s3(config: TrialConfig) -> None:
    source, dataset = config.data_source, config.dataset
    if source.uri is None and not str(dataset.path).startswith(S3):
        raise InputError(_no_uri(source))
    check_upload(config)


def check_upload(config: TrialConfig) -> None:
    if (uri := config.data_source.uri) is not None:
        check_uri("data_source.uri", uri)
        _check_apart("data_source.uri", uri, config)


def _check_apart(key: str, place: str, config: TrialConfig) -> None:
    if f"{place}/".startswith(f"{split_pattern(str(config.dataset.path))[0]}/"):
        raise InputError(
            f"{key} lies within dataset.path, so copies put there would become part of the "
            "dataset. Choose another place, or leave it out if the dataset needs no copy."
        )


def check_uri(key: str, uri: str) -> None:
    if not uri.startswith(S3) or not split_s3(uri)[0]:
        raise InputError(f"{key}: {uri} is not an S3 address. Write s3://BUCKET/PREFIX.")


def check_mount(config: TrialConfig) -> None:
    path = config.data_source.path
    if path and not Path(path).is_dir():
        raise InputError(f"data_source.path: {path} is not a folder. Mount the file system there.")
    if path:
        _check_apart("data_source.path", path, config)


def in_s3(index: DatasetIndex, source: DataSourceConfig, say: Say) -> DatasetIndex:
    if index.root.startswith(S3):
        return index
    if source.uri is None:
        raise InputError(_no_uri(source))
    uri = f"{source.uri.rstrip('/')}/{_name(index)}"
    upload(index, S3Storage(uri, source.endpoint), say)
    return dataclasses.replace(index, root=uri, subset=False)


def on_mount(index: DatasetIndex, source: DataSourceConfig, say: Say) -> DatasetIndex:
    if source.path is None or Path(index.root).is_relative_to(source.path):
        return index
    parent = Path(source.path) / "bench-datasets"
    root = built_once(_name(index), lambda to: _copy(index, to, source.endpoint, say), parent)
    return dataclasses.replace(index, root=str(root), subset=False)


def copy_to(index: DatasetIndex, folder: Path, endpoint: str | None, say: Say) -> DatasetIndex:
    """Into a new folder."""
    built_once(folder.name, lambda to: _copy(index, to, endpoint, say), folder.parent)
    lock_file(folder).unlink(missing_ok=True)
    return dataclasses.replace(index, root=str(folder), ignored=0, ignored_names=[])


def _copy(index: DatasetIndex, root: Path, endpoint: str | None, say: Say) -> None:
    size = index.bytes
    say(f"Copying {size / MB:.0f} MB into a new folder in {root.parent}.")
    need_room(root, size)
    origin = open_storage(index.root, endpoint)
    progress = Progress(say, "Copying", size)
    try:
        fetch(origin, files_of(index.stored_splits), root, _THREADS, progress.add)
    except WorkloadError as error:
        raise InputError(str(error)) from None
    describe(root, index.classes)


def upload(index: DatasetIndex, target: S3Storage, say: Say) -> int:
    """Send what the prefix lacks, and return how many files that was.

    Some stores keep an empty object when a request is cut off. Only those are overwritten.
    """
    from boto3.s3.transfer import TransferConfig

    missing = dict(files_of(index.stored_splits))
    # Other content can have the same names and sizes, so an upload says what it is of.
    described = description(index.classes, origin=index.stamp)
    own: dict[str, int] = {}
    for entry in target.entries():
        if entry.name in (DESCRIPTION, UPLOADING):
            own[entry.name] = entry.size
        elif entry.size == 0 and missing.get(entry.name):
            continue
        elif missing.pop(entry.name, None) != entry.size and not entry.litter:
            raise InputError(
                f"{target.path(entry.name)} is no part of this dataset, and would be mixed with "
                "it. Choose an empty prefix."
            )
    if any(target.read(name) != described for name in own if own[name]):
        raise InputError(
            f"{target.root} holds another dataset, or this one before it changed. "
            "Choose an empty prefix."
        )
    if not missing and own.get(DESCRIPTION) and UPLOADING not in own:
        return 0
    size = sum(missing.values())
    say(f"Uploading {len(missing)} files ({size / MB:.0f} MB) to {target.root}.")
    client, bucket = target.client, target.bucket
    progress = Progress(say, "Uploading", size)
    settings = TransferConfig(use_threads=False, multipart_threshold=64 << 20)

    def send(name: str) -> int:
        with target.explained(name):
            try:
                client.upload_file(
                    f"{index.root}/{name}", bucket, target.prefix + name, Config=settings
                )
            except OSError as error:
                raise InputError(f"Cannot read {index.root}/{name} ({error}). Mend it.") from None
        return missing[name]

    with target.explained():
        if not own.get(UPLOADING):
            client.put_object(Bucket=bucket, Key=target.prefix + UPLOADING, Body=described)
        for sent in ahead(send, missing, _THREADS):
            progress.add(sent)
        client.put_object(Bucket=bucket, Key=target.prefix + DESCRIPTION, Body=described)
        client.delete_object(Bucket=bucket, Key=target.prefix + UPLOADING)
    return len(missing)


def _name(index: DatasetIndex) -> str:
    return f"{index.layout.format}-{index.stamp[:16]}"


def _no_uri(source: DataSourceConfig) -> str:
    return (
        f"data_source={source.name} reads from S3, so the dataset must be uploaded. Add "
        "data_source.uri=s3://BUCKET/PREFIX, or try data_source=throttled, which needs no server."
    )
