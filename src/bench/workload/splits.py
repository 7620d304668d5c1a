"""Which of a dataset's splits a trial reads."""

from bench.core.config import TrialConfig
from bench.core.errors import CannotRunError
from bench.data.index import DatasetIndex, Split


def timed_split(config: TrialConfig, dataset: DatasetIndex) -> Split:
    held_out = dataset.held_out if config.task == "infer" else None
    return dataset.splits["train"] if held_out is None else held_out


def makes_labels_up(config: TrialConfig, dataset: DatasetIndex) -> bool:
    return dataset.unlabelled and not (config.loader.is_opaque or config.forward.factory)


def evaluates_at_end(config: TrialConfig, dataset: DatasetIndex) -> bool:
    if not config.builds_model or not config.scenario.is_whole:
        return False
    if config.eval.final is not None:
        return config.eval.final
    # By default, only if the loader is known to deliver the split and the data has labels.
    known = config.loader.option.evaluates and not dataset.unlabelled
    return config.trains and (config.eval.is_periodic or bool(config.measure.epochs and known))


def evaluated_splits(config: TrialConfig, dataset: DatasetIndex) -> list[Split]:
    """The first is the one that is evaluated during training."""
    held_out = [dataset.splits[name] for name in ("val", "test") if name in dataset.splits]
    if evaluates_at_end(config, dataset):
        return held_out
    return held_out[:1] if config.trains and config.eval.is_periodic else []


def splits_read(config: TrialConfig, dataset: DatasetIndex) -> list[Split]:
    """The timed split, then those that are evaluated."""
    timed = timed_split(config, dataset)
    splits = list(dict.fromkeys([timed, *evaluated_splits(config, dataset)]))
    if config.loader.is_opaque or not config.scenario.is_timed:
        return splits
    # Whether the window happened to reach the damage must not decide the outcome.
    if damaged := [d for d in dataset.damaged if d.split in [split.name for split in splits]]:
        raise damaged[0].error(dataset.root, len(damaged) - 1)
    pieces = len(timed.files) if dataset.layout.sharded else len(timed)
    if pieces < config.world_size:
        what, remedy = "samples", ""
        if dataset.layout.sharded:
            what, remedy = "shards", ", or lower dataset.shard_size"
        raise CannotRunError(
            f"{config.world_size} devices cannot share {pieces} {what}. Use more data{remedy}."
        )
    return splits
