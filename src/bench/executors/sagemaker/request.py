"""A trial's CreateTrainingJob request, and what SageMaker would refuse in it."""

import functools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bench.core.config import TrialConfig
from bench.core.errors import nearest_hint
from bench.core.files import S3, split_s3
from bench.core.job_order import PROGRAM
from bench.core.settings import as_text
from bench.core.spec import TrialSpec
from bench.data.index import Split
from bench.executors.sagemaker.instances import disk_gb
from bench.sweep.store.jobs import name_prefix

ARCHIVE = "sourcedir.tar.gz"
FILE_SYSTEMS = ("FSxLustre", "EFS")
# The key behind a field of the request.
_KEYS = {
    "InstanceType": "sagemaker.instance_type",
    "TrainingImage": "sagemaker.image_uri",
    "RoleArn": "sagemaker.role",
    "Tags": "sagemaker.tags",
    "Environment": "sagemaker.environment",
    "Subnets": "sagemaker.subnets",
    "SecurityGroupIds": "sagemaker.security_group_ids",
    "FileSystemId": "data_source.file_system_id",
    "DirectoryPath": "data_source.directory",
    "S3Uri": "data_source.uri",
    "S3OutputPath": "sagemaker.prefix",
    "HyperParameters": "sagemaker.prefix",
}
_BUCKET_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{2,62}")
_PLACEHOLDER = re.compile(r"X{3}|<.*>")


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
    distinct = {name: folder for name, folder in folders.items() if first_names[folder] == name}
    return Data(root, distinct)


def vpc_of(config: TrialConfig) -> tuple[list[str], list[str]]:
    """Subnets and security groups. A file system's own let the other cells stay out of its VPC."""
    source, job = config.data_source, config.sagemaker
    return source.subnets or job.subnets, source.security_group_ids or job.security_group_ids


def job_uri(spec: TrialSpec, name: str) -> str:
    return f"{spec.config.sagemaker.root}/jobs/{name}"


def manifest_uri(spec: TrialSpec, name: str, channel: str) -> str:
    return f"{job_uri(spec, name)}/{channel}.manifest"


def build_request(specs: Sequence[TrialSpec], name: str, data: Data) -> dict[str, Any]:
    """For a job that runs these trials, which differ in nothing that the request holds."""
    spec, job = specs[0], specs[0].config.sagemaker
    toolkit = {
        "sagemaker_program": PROGRAM,
        "sagemaker_submit_directory": f"{job_uri(spec, name)}/{ARCHIVE}",
        "sagemaker_region": job.region,
    }
    own = {"BENCH_CELL": "; ".join(each.cell for each in specs)[:512], "BENCH_ROUND": spec.round}
    indices = " ".join(str(each.index) for each in specs)
    tags = job.tags | {"bench.sweep": spec.sweep_key, "bench.trial": indices[:256]}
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
        wait_sec = job.max_wait_sec or 2 * job.max_run_sec
        request["StoppingCondition"]["MaxWaitTimeInSeconds"] = wait_sec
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


def placeholders(config: TrialConfig) -> dict[str, str]:
    """By value, what to say of each that was never filled in."""
    job, source = config.sagemaker, config.data_source
    ids = {"data_source.file_system_id": ("fs", [source.file_system_id])}
    for group, settings in (("sagemaker", job), ("data_source", source)):
        ids[f"{group}.subnets"] = "subnet", [*(settings.subnets or ())]
        ids[f"{group}.security_group_ids"] = "sg", [*(settings.security_group_ids or ())]
    found = {
        value: key
        for key, (kind, values) in ids.items()
        for value in values
        if value and not re.fullmatch(rf"{kind}-[0-9a-f]{{8,17}}", value)
    }
    names = {f"sagemaker.{key}": getattr(job, key) for key in ("role", "bucket", "image_uri")}
    for key, uri in (("data_source.uri", source.uri), ("dataset.path", config.dataset.path)):
        names[key] = split_s3(uri)[0] if uri and uri.startswith(S3) else None
    found |= {value: key for key, value in names.items() if value and _PLACEHOLDER.search(value)}
    return {
        value: f"{key}: {value} is a placeholder, and no real ID or name. Put your own in."
        for value, key in found.items()
    }


def conflicts(config: TrialConfig) -> Iterator[str]:
    """The rules that tie one setting to another, which the service model does not hold."""
    job, source = config.sagemaker, config.data_source
    if job.spot and job.warm_pool_sec:
        yield "A spot job cannot keep a warm pool. Leave out sagemaker.spot or .warm_pool_sec."
    if job.spot and (job.max_wait_sec or job.max_run_sec) < job.max_run_sec:
        yield f"sagemaker.max_wait_sec includes the run, so give at least {job.max_run_sec}."
    if (disk := disk_gb(str(job.instance_type))) and job.volume_size_gb > disk:
        yield (
            f"sagemaker.volume_size_gb={job.volume_size_gb} is more than the {disk} GB disk of "
            f"{job.instance_type}. Lower it, or choose a larger instance."
        )
    subnets, groups = vpc_of(config)
    if bool(subnets) != bool(groups):
        yield "A VPC takes both sagemaker.subnets and sagemaker.security_group_ids. Add the other."
    if source.option.channel.kind in FILE_SYSTEMS:
        if not subnets and not groups:
            yield (
                f"data_source={source.name} can be reached only from its VPC. Add "
                "'sagemaker.subnets=[ID]' and 'sagemaker.security_group_ids=[ID]'."
            )
        mount_name = "/\\w" if source.option.channel.kind == "FSxLustre" else "/"
        if not re.match(mount_name, str(source.directory)):
            yield (
                f"data_source.directory={source.directory} is not possible. Start it with a "
                "slash, and for FSx with the file system's mount name, as in /MOUNTNAME."
            )
    if not _PLACEHOLDER.search(job.bucket) and not _BUCKET_NAME.fullmatch(job.bucket):
        yield f"sagemaker.bucket={job.bucket} is no bucket's name. Give it without s3:// or a path."


def breaches(request: dict[str, Any]) -> Iterator[tuple[Any, str]]:
    """Each value that breaks a limit of the API, with a message. botocore checks only types."""
    for path, value, rule in _walk(_request_shape(), request, ()):
        key = next((_KEYS[name] for name in reversed(path) if name in _KEYS), ".".join(path))
        shown = "it" if isinstance(value, (list, dict)) else repr(value)[:80]
        yield value, f"{key}: SageMaker would refuse {shown}, which {rule}"


@functools.cache
def _request_shape() -> Any:
    from botocore.session import Session

    return Session().get_service_model("sagemaker").operation_model("CreateTrainingJob").input_shape


def _walk(
    shape: Any, value: Any, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Any, str]]:
    if rule := _broken_rule(shape, value):
        yield path, value, rule
    if shape.type_name == "structure":
        for name, member in value.items():
            yield from _walk(shape.members[name], member, (*path, name))
    elif shape.type_name == "list":
        for item in value:
            yield from _walk(shape.member, item, path)
    elif shape.type_name == "map":
        for key, item in value.items():
            yield from _walk(shape.key, key, path)
            yield from _walk(shape.value, item, path)


def _broken_rule(shape: Any, value: Any) -> str | None:
    rules = shape.metadata
    if "enum" in rules and value not in rules["enum"]:
        near = nearest_hint(value, rules["enum"])
        return f"it does not know. {near}If it is new, upgrade botocore."
    size = value if isinstance(value, (int, float)) else len(value)
    unit = {"string": " characters", "list": " items", "map": " items"}.get(shape.type_name, "")
    if size > rules.get("max", size):
        return f"may be at most {rules['max']}{unit}."
    if size < rules.get("min", size):
        return f"must be at least {rules['min']}{unit}."
    if pattern := rules.get("pattern"):
        # Python has other names for Java's classes of letters, spaces and digits.
        for java, python in ((r"\p{L}", r"\w"), (r"\p{Z}", " "), (r"\p{N}", r"\d")):
            pattern = pattern.replace(java, python)
        if not re.fullmatch(pattern, value):
            return f"must match {rules['pattern']}"
    return None
