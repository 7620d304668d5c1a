"""Whether a trial can run in its job. What is known here must not be paid for to be found out."""

from collections.abc import Iterator

from bench.core.config import TrialConfig
from bench.core.errors import CannotRunError
from bench.data.index import DatasetIndex, Split
from bench.data.sources.pipe import NO_FILES, needs_shards
from bench.data.sources.source import needs_storage_reads
from bench.executors.sagemaker.instances import disk_gb, has_gpu, has_one_gpu
from bench.workload.availability import lacks_gpu, not_in_framework

_GB = 1e9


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
        needs_shards(format)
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
