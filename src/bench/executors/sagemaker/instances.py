"""What an instance type has, and so which trials can be skipped before a job is paid for."""

import re
from collections.abc import Iterator

from bench.core.config import TrialConfig
from bench.core.errors import CannotRunError
from bench.data.index import DatasetIndex, Split
from bench.data.sources.pipe import NO_FILES, check_streamable
from bench.data.sources.source import needs_storage_reads
from bench.workload.availability import lacks_gpu, not_in_framework

# Gigabytes of NVMe disk by size, in the families that have it in place of a volume.
_DISKS = {
    "g4dn": {1: 125, 2: 225, 4: 225, 8: 900, 12: 900, 16: 900},
    "g5": {1: 250, 2: 450, 4: 600, 8: 900, 12: 3800, 16: 1900, 24: 3800, 48: 7600},
    "g6": {1: 250, 2: 450, 4: 600, 8: 900, 12: 3760, 16: 1880, 24: 3760, 48: 7520},
    "g6e": {1: 250, 2: 450, 4: 600, 8: 900, 12: 3800, 16: 1900, 24: 3800, 48: 7600},
    "g7": {2: 440, 4: 875, 8: 930, 12: 1900, 24: 3800, 48: 7600},
    "g7e": {2: 1900, 4: 1900, 8: 1900, 12: 3800, 24: 7600, 48: 15200},
    "p3dn": {24: 1800},
    "p4d": {24: 8000},
    "p4de": {24: 8000},
    "p5": {4: 3800, 48: 30400},
    "p5e": {48: 30400},
    "p5en": {48: 30400},
    "p6-b200": {48: 30400},
    "p6-b300": {48: 30400},
    "p6e-gb200": {36: 22500},
    "r5d": {0: 75, 1: 150, 2: 300, 4: 600, 8: 1200, 12: 1800, 16: 2400, 24: 3600},
}
_GB = 1e9


def family(instance_type: str) -> str:
    return instance_type.removeprefix("ml.").partition(".")[0]


def has_gpu(instance_type: str) -> bool:
    return family(instance_type).startswith(("g", "p"))


def has_one_gpu(instance_type: str) -> bool:
    """False also where that is not certain."""
    sizes = (1, 2, 4, 8, 16) if family(instance_type).startswith("g") else (1, 2, 4)
    return has_gpu(instance_type) and _size(instance_type) in sizes


def is_arm(instance_type: str) -> bool:
    """Graviton, as in c7g and g5g, or NVIDIA's Grace."""
    return bool(re.fullmatch(r"[a-z]+\d+g[a-z]*|.*-gb\d+", family(instance_type)))


def newest_cuda(instance_type: str) -> int | None:
    """For a GPU that CUDA has dropped: the K80 of P2, and the V100 of P3."""
    return {"p2": 11, "p3": 12, "p3dn": 12}.get(family(instance_type))


def has_blackwell(instance_type: str) -> bool:
    return family(instance_type).startswith(("g7", "p6"))


def disk_gb(instance_type: str) -> int | None:
    return _DISKS.get(family(instance_type), {}).get(_size(instance_type))


def _size(instance_type: str) -> int:
    """How many times xlarge it is, or 0 for less."""
    count, found, _ = instance_type.rpartition(".")[2].partition("xlarge")
    return int(count) if count.isdigit() else int(bool(found))


def skip_reason(config: TrialConfig) -> str | None:
    found = [*_gpu_skip_reasons(config), *not_in_framework(config)]
    if config.data_source.option.channel.kind == "Pipe" and config.loader.is_opaque:
        found.append(NO_FILES)
    if config.data_source.option.channel.kind == "Pipe" and config.world_size > 1:
        found.append(
            "A job's pipe cannot be divided among devices. Use data_source=fastfile, or one device."
        )
    # A folder's own format is known only once it has been listed. Built-in data is never shards.
    if config.dataset.format or not config.dataset.path:
        try:
            _check_format(config, config.dataset.format or "not one of them")
        except CannotRunError as error:
            found.append(str(error))
    return " ".join(found) or None


def check_dataset(config: TrialConfig, dataset: DatasetIndex, splits: list[Split]) -> None:
    _check_format(config, dataset.layout.format)
    job, size = config.sagemaker, sum(split.bytes for split in splits) / _GB
    room = disk_gb(str(job.instance_type)) or job.volume_size_gb
    if config.data_source.option.channel.kind == "File" and size > room:
        raise CannotRunError(
            f"The download needs {size:.0f} GB, and the job has {room}. Raise "
            "sagemaker.volume_size_gb, or choose a larger instance or data_source=fastfile."
        )


def _check_format(config: TrialConfig, format: str) -> None:
    source = config.data_source
    if source.option.channel.kind == "Pipe":
        check_streamable(source, format)
    if source.option.channel.kind == "FastFile" or source.latency_ms is not None:
        needs_storage_reads(source, format)


def _gpu_skip_reasons(config: TrialConfig) -> Iterator[str]:
    instance = str(config.sagemaker.instance_type)
    for key, group in config.groups_in_use().items():
        if group.option.needs_gpu and not has_gpu(instance):
            yield lacks_gpu(key, group.name, group.option, f"{instance} has none")
    if not has_gpu(instance):
        for key in config.loader.gpu_keys:
            yield f"loader.{key}=true needs a GPU, and {instance} has none."
    if config.device.count > 1 and config.device.index is not None and has_one_gpu(instance):
        yield f"{instance} has one GPU. Use device.count=1, or a larger instance."
    if config.device.index and has_one_gpu(instance):
        yield f"{instance} has one GPU, so there is no device.index={config.device.index}. Use 0."
