"""Reasons to doubt a result, each with its evidence and a remedy."""

import itertools
from collections.abc import Iterator, Sequence

from bench.analysis.storage import different_disks, read_from_ram, same_part_again
from bench.analysis.trial import Caveat, TrialResult

FEWEST_STEPS = 10
FEWEST_SECONDS = 1.0
# Of the window: how much one unmatched burst may move the throughput.
LARGEST_EDGE_ERROR = 0.03
# Of the window: with so few bursts in it, even matched edges may be of unlike ones.
LARGEST_WAIT = 0.25
# Others are in the way if they use this many cores, and this share of those that the trial may use.
BUSY_CORES, BUSY_SHARE = 0.25, 0.1
BUSY_GPU_PERCENT = 20
# Of the window: how much of it a GPU may idle for other reasons than waiting for data.
LARGEST_UNEXPLAINED_IDLE = 0.5


def trial_warnings(trial: TrialResult) -> list[Caveat]:
    checks = [_busy_machine, _short_window, _few_threads]
    # A diagnosis accounts for the page cache itself, and a search tries many workers on purpose.
    if trial.spec.design.study not in ("check", "diagnose", "search"):
        checks += [_too_many_workers, read_from_ram, same_part_again, _starved_gpu]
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
    checks = (_changed_between_rounds, _shared_machine, different_disks)
    return [*caveats, *(caveat for check in checks for caveat in check(trials))]


def _busy_machine(trial: TrialResult) -> Iterator[Caveat]:
    others, cores = trial.metrics.get("other_cores", 0), trial.environment.get("allowed_cores", 0)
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
    if "steps" not in trial.metrics:
        return
    steps, seconds = int(trial.metrics["steps"]), trial.metrics["window_sec"]
    length = trial.spec.config.measure
    key = "epochs" if length.epochs else "steps" if length.steps else "seconds"
    longest, last = trial.window["longest_wait_sec"], trial.window["closing_wait_sec"]
    unmatched = longest > LARGEST_EDGE_ERROR * seconds and last < longest / 2
    if not length.epochs and (
        unmatched or (longest > LARGEST_WAIT * seconds and steps >= FEWEST_STEPS)
    ):
        evidence = (
            f"The loader delivers unevenly, and one of its waits was {longest / seconds:.0%} of "
            f"the {seconds:.2g} s window, so the throughput may be off by about as much."
        )
    elif steps < FEWEST_STEPS or seconds < FEWEST_SECONDS:
        evidence = f"The window held only {steps} step{'s' * (steps != 1)} in {seconds:.3g} s."
    else:
        return
    yield Caveat("short_window", f"{evidence} Raise measure.{key}.")


def _too_many_workers(trial: TrialResult) -> Iterator[Caveat]:
    workers, cores = trial.params.get("loader.workers", 0), trial.environment.get("usable_cores")
    ranks = trial.spec.config.device.count
    if cores and workers * ranks > max(ranks, cores):
        each = f" for each of {ranks} ranks" * (ranks > 1)
        yield Caveat(
            "too_many_workers",
            f"loader.workers={workers}{each} is more than the {cores:g} usable cores. Unless the "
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
        if trial.status == "finished"
        and "host" in trial.environment
        and trial.started
        and trial.ended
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
    subjects = {"packages": "library versions", "python": "Python", "code": "your factory's file"}
    subjects["cpu"] = "the processor"
    for key, subject in subjects.items():
        first: dict[int, TrialResult] = {}
        for trial in (trial for trial in trials if trial.status == "finished"):
            earlier = first.setdefault(trial.spec.cell_index, trial)
            if trial.environment.get(key) != earlier.environment.get(key):
                yield Caveat(
                    "environment_changed",
                    f"Rounds {earlier.spec.round} and {trial.spec.round} of {trial.spec.cell} "
                    f"differ in {subject}, so they may not measure one thing. Start a new sweep.",
                )
                break
