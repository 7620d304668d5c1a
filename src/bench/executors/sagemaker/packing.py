"""Which trials share a job, with `sagemaker.pack=round`."""

from collections.abc import Iterable

from bench.core.config import TrialConfig
from bench.core.spec import TrialSpec
from bench.executors.sagemaker.request import vpc_of


def shared_setup(config: TrialConfig) -> str | None:
    """Trials can share a job if this is equal: its instance, image and channels.

    None for one that cannot share: a pipe serves one reader, SageMaker keeps one folder of
    checkpoints for a job, and hosts meet only once.
    """
    source, channel = config.data_source, config.data_source.option.channel.kind
    if channel == "Pipe" or config.checkpoint.enabled or config.sagemaker.instance_count > 1:
        return None
    # A script, and perhaps a custom loader, is given other files than a built-in loader.
    reader = (config.runs_script, config.loader.is_opaque) if config.dataset.path else None
    place = channel, source.uri, source.file_system_id, source.directory, vpc_of(config)
    return repr((config.sagemaker, config.cost.usd_per_hour, config.dataset, reader, place))


def into_jobs(specs: Iterable[TrialSpec], always: bool = False) -> list[list[TrialSpec]]:
    """In running order. `always` packs them whatever `sagemaker.pack` says."""
    jobs: dict[object, list[TrialSpec]] = {}
    for spec in specs:
        packs = always or spec.config.sagemaker.pack == "round"
        setup = shared_setup(spec.config) if packs else None
        jobs.setdefault((spec.round, setup) if setup else spec.index, []).append(spec)
    return list(jobs.values())
