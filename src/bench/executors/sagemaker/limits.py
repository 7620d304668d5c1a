"""What SageMaker would refuse, found out here. botocore checks little more than types."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from bench.core.config import TrialConfig
from bench.core.errors import nearest_hint
from bench.core.files import S3, split_s3
from bench.executors.sagemaker.instances import disk_gb
from bench.executors.sagemaker.request import FILE_SYSTEMS, vpc_of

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
_STANDS_IN = re.compile(r"X{3}|<.*>")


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
    found |= {value: key for key, value in names.items() if value and _STANDS_IN.search(value)}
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
    if not _STANDS_IN.search(job.bucket) and not re.fullmatch(
        r"[a-z0-9][a-z0-9.-]{2,62}", job.bucket
    ):
        yield f"sagemaker.bucket={job.bucket} is no bucket's name. Give it without s3:// or a path."


def breaches(request: dict[str, Any]) -> Iterator[tuple[Any, str]]:
    """Each value that breaks a limit of the API, with what to say of it."""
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
