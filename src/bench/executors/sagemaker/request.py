"""The CreateTrainingJob request of a trial."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bench.core.config import TrialConfig
from bench.core.files import split_s3
from bench.core.job_order import PROGRAM
from bench.core.settings import as_text
from bench.core.spec import TrialSpec
from bench.data.index import Split
from bench.sweep.store.jobs import name_prefix

ARCHIVE = "sourcedir.tar.gz"
FILE_SYSTEMS = ("FSxLustre", "EFS")


@dataclass(frozen=True)
class Data:
    # In S3.
    root: str
    # By channel, the folder below the root that it holds.
    folders: dict[str, str]


def data_of(config: TrialConfig, root: str, splits: Sequence[Split]) -> Data:
    """Only what the trial reads is downloaded and paid for, and no folder twice."""
    if config.dataset.is_absent:
        return Data(root, {})
    folders = {split.name: split.folder for split in splits}
    if config.data_source.option.channel.kind == "Pipe":
        return Data(root, folders)
    paths = set(folders.values())
    if any(not a or b.startswith(f"{a}/") for a in paths for b in paths):
        return Data(root, {splits[0].name: ""})
    first_names = {folder: name for name, folder in reversed(folders.items())}
    return Data(
        root, {name: folder for name, folder in folders.items() if first_names[folder] == name}
    )


def vpc_of(config: TrialConfig) -> tuple[list[str], list[str]]:
    """Subnets and security groups. A file system's own let the other cells stay out of its VPC."""
    source, job = config.data_source, config.sagemaker
    return source.subnets or job.subnets, source.security_group_ids or job.security_group_ids


def job_uri(spec: TrialSpec, name: str) -> str:
    return f"{spec.config.sagemaker.root}/jobs/{name}"


def manifest_uri(spec: TrialSpec, name: str, channel: str) -> str:
    return f"{job_uri(spec, name)}/{channel}.manifest"


def build_request(spec: TrialSpec, name: str, data: Data) -> dict[str, Any]:
    job = spec.config.sagemaker
    toolkit = {
        "sagemaker_program": PROGRAM,
        "sagemaker_submit_directory": f"{job_uri(spec, name)}/{ARCHIVE}",
        "sagemaker_region": job.region,
    }
    own = {"BENCH_CELL": spec.cell[:512], "BENCH_ROUND": spec.round}
    tags = job.tags | {"bench.sweep": spec.sweep_key, "bench.trial": spec.index}
    request: dict[str, Any] = {
        "TrainingJobName": name,
        "AlgorithmSpecification": {"TrainingImage": job.image_uri, "TrainingInputMode": "File"},
        "RoleArn": job.role,
        "HyperParameters": {key: json.dumps(value) for key, value in toolkit.items()},
        "Environment": {str(key): as_text(value) for key, value in (job.environment | own).items()},
        "InputDataConfig": [_channel(spec, name, data, channel) for channel in data.folders],
        "OutputDataConfig": {"S3OutputPath": f"{job.root}/jobs"},
        "ResourceConfig": {
            "InstanceType": job.instance_type,
            "InstanceCount": job.instance_count,
            "VolumeSizeInGB": job.volume_size_gb,
        },
        "StoppingCondition": {"MaxRuntimeInSeconds": job.max_run_sec},
        "Tags": [{"Key": str(key), "Value": as_text(value)} for key, value in tags.items()],
    }
    if not data.folders:
        del request["InputDataConfig"]
    if spec.config.checkpoint.enabled and spec.config.trains:
        # The same for all of a trial's jobs, so that a later one goes on from an earlier.
        folder = f"{name_prefix(spec.sweep_key)}{spec.index:04d}-checkpoints"
        request["CheckpointConfig"] = {"S3Uri": job_uri(spec, folder)}
    if job.spot:
        request["EnableManagedSpotTraining"] = True
        request["StoppingCondition"]["MaxWaitTimeInSeconds"] = (
            job.max_wait_sec or 2 * job.max_run_sec
        )
    if job.warm_pool_sec:
        request["ResourceConfig"]["KeepAlivePeriodInSeconds"] = job.warm_pool_sec
    subnets, groups = vpc_of(spec.config)
    if subnets:
        request["VpcConfig"] = {"SecurityGroupIds": groups, "Subnets": subnets}
    return request


def _channel(spec: TrialSpec, name: str, data: Data, channel: str) -> dict[str, Any]:
    settings = spec.config.data_source
    kind, uri = settings.option.channel.kind, f"{data.root}/{data.folders[channel]}".rstrip("/")
    if kind in FILE_SYSTEMS:
        in_bucket = split_s3(uri)[1]
        place = {
            "FileSystemId": settings.file_system_id,
            "FileSystemType": kind,
            "FileSystemAccessMode": "ro",
            "DirectoryPath": f"{str(settings.directory).rstrip('/')}/{in_bucket}",
        }
        return {"ChannelName": channel, "DataSource": {"FileSystemDataSource": place}}
    place = {"S3DataType": "S3Prefix", "S3Uri": f"{uri}/"}
    if kind == "Pipe":
        # Shards are told apart by their sizes, so the pipe must carry exactly these, in this order.
        place = {"S3DataType": "ManifestFile", "S3Uri": manifest_uri(spec, name, channel)}
    place["S3DataDistributionType"] = "FullyReplicated"
    return {"ChannelName": channel, "DataSource": {"S3DataSource": place}, "InputMode": kind}
