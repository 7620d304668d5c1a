"""Reasons to doubt a result, each with its evidence and a remedy."""

import itertools
import statistics
from collections.abc import Iterator, Sequence

from bench.analysis import provenance
from bench.analysis.steadiness import Drift, drift_of
from bench.analysis.trial import Caveat, TrialResult
from bench.core.events import WindowEvidence

FEWEST_STEPS = 10
FEWEST_SECONDS = 1.0
# Of the window: how much a burst of batches that is cut off at its edge may move the throughput.
LARGEST_EDGE_ERROR = 0.03
# Of the window: with a longer wait, it holds too few bursts for a fair average.
LARGEST_WAIT = 0.25
# Others are in the way if they use this many cores, and this share of those that the trial may use.
BUSY_CORES, BUSY_SHARE = 0.25, 0.1
BUSY_GPU_PERCENT = 20
# Of the window: how much of it a GPU may idle for other reasons than waiting for data.
LARGEST_UNEXPLAINED_IDLE = 0.5
# Of the samples in the window.
LARGEST_SHARE_FROM_RAM = 0.2
# Of the speed in an unbroken stretch. The noise of such a check alone seldom gives less twice.
LEAST_SPEED_IN_TURNS = 0.92
# A difference in page faults a second. Each takes a microsecond or more, so this is 1%.
UNEVEN_PAGE_FAULTS = 10_000
# With these, glibc keeps the memory that is freed.
KEEP_MEMORY = "MALLOC_TRIM_THRESHOLD_=1000000000 MALLOC_MMAP_THRESHOLD_=32000000"


def trial_warnings(trial: TrialResult) -> list[Caveat]:
    checks = [_busy_machine, _short_window, _few_threads, _workers_ignored]
    if trial.spec.design.kind.warns_of_settings:
        checks += [_too_many_workers, _read_from_ram, _same_part_again, _starved_gpu]
    return [*trial.reported, *(caveat for check in checks for caveat in check(trial))]


def sweep_warnings(trials: Sequence[TrialResult], has_verdicts: bool) -> list[Caveat]:
    caveats = []
    order = trials[0].spec.design.order
    if has_verdicts and order != "random":
        message = (
            f"sweep.order={order} always runs the cells in the same order, so a drift of the "
            "machine looks like a difference, and more than 5% of verdicts may be false. "
            "Use sweep.order=random."
        )
        caveats.append(Caveat("fixed_order", message))
    checks = (_changed_between_rounds, _shared_machine, _different_disks, _drifting, _slow_turns)
    return [*caveats, *(caveat for check in checks for caveat in check(trials))]


def drift_warning(cell: str, drift: Drift) -> Caveat:
    verb = "sped up" if drift.at_end > drift.at_start else "slowed down"
    return Caveat(
        "drift",
        f"{cell} {verb} within every window, from about {drift.at_start:.0f} to "
        f"{drift.at_end:.0f} {drift.unit}, so a longer job would run at another speed. Raise "
        "measure.seconds, or use measure.epochs.",
    )


def ratios_to_unbroken(trials: Sequence[TrialResult]) -> list[float]:
    """Of those that checked it: the speed in turns over that in an unbroken stretch."""
    found = (trial.turns.unbroken_ratio for trial in trials if trial.finished and trial.turns)
    return list(filter(None, found))


def _slow_turns(trials: Sequence[TrialResult]) -> Iterator[Caveat]:
    """On a noisy machine the check lets a large cost pass, but several cells together show it."""
    ratios = ratios_to_unbroken(trials)
    if len(ratios) > 1 and statistics.median_high(ratios) < LEAST_SPEED_IN_TURNS:
        yield Caveat(
            "slow_turns",
            f"In turns, the cells ran at about {statistics.median(ratios):.2f}× their speed in an "
            "unbroken stretch. That mostly cancels in a ratio. For the throughput itself, measure "
            "with sweep.turns=false.",
        )


def uneven_page_faults(cells: Sequence[Sequence[TrialResult]]) -> Iterator[Caveat]:
    """Whether glibc can give the end of its heap back after each step is a matter of chance, which
    is decided once for each process."""
    for trials in cells:
        rates = [t.metrics["page_fault_rate"] for t in trials if "page_fault_rate" in t.metrics]
        if len(rates) > 2 and max(rates) > max(2 * min(rates), min(rates) + UNEVEN_PAGE_FAULTS):
            yield Caveat(
                "uneven_page_faults",
                f"The rounds of {trials[0].cell_name} had from {min(rates):,.0f} to "
                f"{max(rates):,.0f} page faults a second, which makes their speeds differ. The "
                "usual cause is that malloc gives memory back after each step. If your training "
                f"can run with {KEEP_MEMORY}, set those for it and for bench.",
            )
            return


def _drifting(trials: Sequence[TrialResult]) -> Iterator[Caveat]:
    cells: dict[int, list[TrialResult]] = {}
    for trial in trials:
        if trial.finished:
            cells.setdefault(trial.spec.cell_index, []).append(trial)
    for rounds in cells.values():
        if drift := drift_of(rounds):
            yield drift_warning(rounds[0].cell_name, drift)


def _busy_machine(trial: TrialResult) -> Iterator[Caveat]:
    others = trial.metrics.get("other_cores", 0)
    cores = trial.environment.get("allowed_cores", 0)
    if others > max(BUSY_CORES, BUSY_SHARE * cores):
        yield Caveat(
            "busy_machine",
            f"Other work used {others:.1f} of {cores} cores during the window. "
            "Measure again when the machine is idle.",
        )
    if (load := trial.metrics.get("other_gpu_percent", 0)) > BUSY_GPU_PERCENT:
        yield Caveat(
            "busy_gpu",
            f"The GPU was {load:.0f}% busy before the trial began. "
            "Stop what uses it, or pick another with device.index.",
        )


def _starved_gpu(trial: TrialResult) -> Iterator[Caveat]:
    busy, waiting = trial.metrics.get("gpu_busy_fraction"), trial.metrics.get("data_wait_fraction")
    steps_there = trial.params.get("device.kind") == "cuda" and trial.spec.config.scenario.is_whole
    if busy is None or waiting is None or not steps_there:
        return
    if 1 - busy - waiting > LARGEST_UNEXPLAINED_IDLE:
        yield Caveat(
            "gpu_starved",
            f"The GPU was busy for only {busy:.0%} of the window and waited for data for "
            f"{waiting:.0%}, so the host's launching of kernels, or the copy, sets the pace. A "
            "faster loader or GPU will gain little; `diagnose` says what would.",
        )


def _short_window(trial: TrialResult) -> Iterator[Caveat]:
    if "steps" not in trial.metrics or trial.window is None:
        return
    if any(caveat.code == "paused" for caveat in trial.reported):
        return  # the pause looks like a stall of the loader
    steps, seconds = int(trial.metrics["steps"]), trial.metrics["window_sec"]
    length = trial.spec.config.measure
    key = next(key for key in ("epochs", "steps", "seconds") if getattr(length, key))
    longest, last = trial.window.longest_wait_sec, trial.window.closing_wait_sec
    cuts_a_burst = longest > LARGEST_EDGE_ERROR * seconds and last < longest / 2
    workers = workers_of_own_loader(trial) or trial.params.get("loader.workers") or 1
    if key == "seconds" and longest < 1.5 * workers * seconds / steps:
        # With the workers' ordinary bursts, only an incomplete last one can move the result.
        cuts_a_burst &= bool(steps % workers) and workers - 1 > LARGEST_EDGE_ERROR * steps
    has_few_bursts = longest > LARGEST_WAIT * seconds and steps >= FEWEST_STEPS
    if stall := trial.window.rare_stall_sec:
        evidence = _describe_stall(stall, trial.window, seconds)
    elif not length.epochs and not trial.window.cycle_steps and (cuts_a_burst or has_few_bursts):
        evidence = (
            f"The loader delivers unevenly, and one of its waits was {longest / seconds:.0%} of "
            f"the {seconds:.2g} s window, so the throughput may be off by about as much."
        )
    elif steps < FEWEST_STEPS or seconds < FEWEST_SECONDS:
        noun = "step" if steps == 1 else "steps"
        evidence = f"The window held only {steps} {noun} in {seconds:.3g} s."
    else:
        return
    yield Caveat("short_window", f"{evidence} Raise measure.{key}.")


def _describe_stall(stall: float, window: WindowEvidence, seconds: float) -> str:
    if (window.rare_stall_step or 0) <= 0:
        return (
            f"The loader stalled for {stall:.2g} s before the window, and never in its "
            f"{seconds:.2g} s. That does no harm if it only filled a buffer. If it recurs, as with "
            f"each shard, the throughput is too high by up to {stall / seconds:.0%}."
        )
    if window.cycle_steps:
        return (
            f"The loader stalled for {stall:.2g} s twice, {window.cycle_steps} batches apart. The "
            "window holds one such cycle, which is right only if they keep that rhythm."
        )
    return (
        f"A stall of {stall:.2g} s at step {window.rare_stall_step} was {stall / seconds:.0%} of "
        f"the {seconds:.2g} s window, which is too short to tell how often that happens."
    )


def workers_of_own_loader(trial: TrialResult) -> int | None:
    return trial.window.workers if trial.window else None


def _workers_ignored(trial: TrialResult) -> Iterator[Caveat]:
    asked, used = trial.spec.config.loader.workers, workers_of_own_loader(trial)
    if asked is not None and used not in (None, asked):
        yield Caveat(
            "workers_ignored",
            f"loader.workers is {asked}, but your loader's num_workers is {used}. Have the "
            "factory pass context.workers to it.",
        )


def _too_many_workers(trial: TrialResult) -> Iterator[Caveat]:
    key, workers = "loader.workers", trial.params.get("loader.workers", 0)
    if workers_of_own_loader(trial) not in (None, workers):
        key, workers = "Your loader's num_workers", workers_of_own_loader(trial)
    cores = trial.environment.get("usable_cores")
    ranks = trial.params.get("script.processes", trial.spec.config.device.count)
    if cores and workers * ranks > max(ranks, cores):
        each = f" for each of {ranks} ranks" if ranks > 1 else ""
        yield Caveat(
            "too_many_workers",
            f"{key}={workers}{each} is more than the {cores:g} usable cores. Unless the "
            "workers mostly wait for storage, they slow each other and the step: try fewer.",
        )


def _few_threads(trial: TrialResult) -> Iterator[Caveat]:
    threads, cores = trial.environment.get("omp_num_threads"), trial.environment.get("usable_cores")
    on_cpu = trial.spec.config.builds_model and trial.params.get("device.kind") == "cpu"
    if on_cpu and threads == "1" and cores and cores >= 2:
        yield Caveat(
            "one_thread",
            f"OMP_NUM_THREADS=1 kept the model to one of {cores:g} cores. Unset it; under Ray, "
            "which sets it, add +hydra.launcher.ray.remote.num_cpus=N.",
        )


def _shared_machine(trials: Sequence[TrialResult]) -> Iterator[Caveat]:
    spans = sorted(
        (trial.environment["host"], trial.started, trial.ended)
        for trial in trials
        if trial.finished and "host" in trial.environment and trial.started and trial.ended
        if not trial.stopped_sec
    )
    for (host, _, ended), (other, started, _) in itertools.pairwise(spans):
        if host == other and started < ended:
            yield Caveat(
                "shared_machine",
                f"Trials ran side by side on {host}, and shared its memory, disks and page cache. "
                "To measure each alone, leave out sweep.parallelism.",
            )
            return


def _changed_between_rounds(trials: Sequence[TrialResult]) -> Iterator[Caveat]:
    subjects = {"packages": "library versions", "python": "Python", "cpu": "the processor"}
    for caveat in provenance.of_sweep(trials):
        yield caveat
        if caveat.code == "environment_changed":
            del subjects["packages"]
    for key, subject in subjects.items():
        first: dict[int, TrialResult] = {}
        for trial in (trial for trial in trials if trial.finished):
            earlier = first.setdefault(trial.spec.cell_index, trial)
            if trial.environment.get(key) != earlier.environment.get(key):
                yield Caveat(
                    "environment_changed",
                    f"Round {earlier.spec.round_number} and {trial.round_and_cell} "
                    f"differ in {subject}, so they may not measure one thing. Start a new sweep.",
                )
                break


def _read_from_ram(trial: TrialResult) -> Iterator[Caveat]:
    if trial.bypassed_storage:
        return
    cache = trial.spec.config.data_source.cache
    # Only a source behind the page cache gives either figure.
    resident, repeated = trial.metrics.get("resident_fraction"), trial.repeated_fraction
    if (resident, repeated) == (None, None) or cache == "warm" or not trial.spec.is_about_storage:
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


def _same_part_again(trial: TrialResult) -> Iterator[Caveat]:
    config = trial.spec.config
    same_order = config.determinism.seeded and not trial.spec.design.kind.gives_each_trial_a_seed
    inherits_cache = config.data_source.cache is None and "download_sec" not in trial.metrics
    follows_another = trial.spec.index and (config.rounds_share_seed or trial.spec.axes)
    if not (follows_another and same_order and inherits_cache) or config.measure.epochs:
        return
    if (resident := trial.metrics.get("resident_fraction", 1.0)) < 1 - LARGEST_SHARE_FROM_RAM:
        yield Caveat(
            "same_part_again",
            f"Only {resident:.0%} of the dataset was in RAM, but trials with one seed start with "
            "the same samples, which an earlier one may have left there. Add "
            "data_source.cache=cold.",
        )


def _different_disks(trials: Sequence[TrialResult]) -> Iterator[Caveat]:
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
