"""Whether a comparison of storage really compared storage."""

from collections.abc import Iterator, Sequence

from bench.analysis.trial import Caveat, TrialResult

_OF_DATASET = ("format", "shard_size", "gzip", "copies", "path")
# Of the samples in the window.
LARGEST_SHARE_FROM_RAM = 0.2


def varies_storage(trial: TrialResult) -> bool:
    keys = (key.partition(".") for key in trial.spec.axes)
    return any(
        group == "data_source" or (group == "dataset" and name in _OF_DATASET)
        for group, _, name in keys
    )


def is_about_storage(trial: TrialResult) -> bool:
    source = trial.spec.config.data_source
    return varies_storage(trial) or source.name != "local" or source.cache is not None


def read_from_ram(trial: TrialResult) -> Iterator[Caveat]:
    resident, cache = trial.metrics.get("resident_fraction"), trial.spec.config.data_source.cache
    # Only a source behind the page cache gives either figure.
    repeated = trial.window.get("repeated_fraction")
    if (resident, repeated) == (None, None) or cache == "warm" or not is_about_storage(trial):
        return
    if resident is None and cache is None:
        evidence = "The kernel would not say how much of the dataset was in RAM"
        remedy = "Add data_source.cache=cold."
    elif resident and resident > LARGEST_SHARE_FROM_RAM:
        evidence = f"{resident:.0%} of the dataset was in RAM as the loader started"
        remedy = "Add data_source.cache=cold, or =warm if that is what you mean to measure."
        if cache == "cold":
            remedy = "It could not be evicted, as on tmpfs: keep it on a disk."
    elif repeated and repeated > LARGEST_SHARE_FROM_RAM:
        evidence = f"{repeated:.0%} of the window's samples had been read into RAM before"
        remedy = "Use measure.epochs=1, or raise dataset.copies."
    else:
        return
    yield Caveat("read_from_ram", f"{evidence}, so this may not be the storage's speed. {remedy}")


def same_part_again(trial: TrialResult) -> Iterator[Caveat]:
    config, resident = trial.spec.config, trial.metrics.get("resident_fraction", 1.0)
    repeats = config.determinism.seeded and not (config.measure.epochs or trial.spec.design.study)
    is_left = config.data_source.cache is None and "download_sec" not in trial.metrics
    if trial.spec.index and repeats and is_left and resident < 1 - LARGEST_SHARE_FROM_RAM:
        yield Caveat(
            "same_part_again",
            f"Only {resident:.0%} of the dataset was in RAM, but seeded trials all start with the "
            "same samples, which an earlier one may have left there. Add data_source.cache=cold.",
        )


def different_disks(trials: Sequence[TrialResult]) -> Iterator[Caveat]:
    """Converted data lies in the cache, which may not be where the user's own files are."""
    mounts: dict[tuple[str, str | None], dict[str, None]] = {}
    for trial in trials:
        config = trial.spec.config
        if config.data_source.name == "local" and "data_source.mount" in trial.params:
            of_dataset = mounts.setdefault((config.dataset.name, config.dataset.path), {})
            of_dataset[trial.params["data_source.mount"]] = None
    for found in (found for found in mounts.values() if len(found) > 1):
        yield Caveat(
            "different_disks",
            f"The cells read from different file systems ({', '.join(found)}), so they compare "
            "those too. Set BENCH_CACHE to a folder on the same one as the dataset.",
        )
