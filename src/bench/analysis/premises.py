"""What a comparison of two cells assumes, checked against what their trials recorded."""

import math
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.analysis import provenance
from bench.analysis.steadiness import drift_of, luck_of_order
from bench.analysis.trial import Caveat, TrialResult
from bench.analysis.warnings import drift_warning, ratios_to_unbroken, workers_of_own_loader
from bench.core.spec import is_storage_key

# What training has learnt, which depends on the seed.
_LEARNT = re.compile(r"(^|_)(loss|accuracy|to_target)(_sec)?$|^(val|test|best|hook)[_/]|_top\d$")
# Those that follow from the samples in the window and its seconds.
_OF_SPEED = re.compile(r"_per_sec$|_per_(sample|million_samples_usd|epoch_usd)$|^epoch_sec$")
# Batches within this share of each other are of one size: an epoch may end in a short one.
_SAME_SIZE = 0.1
# No ratio of speeds is known better: the loop's own time and a window's edges are of this size.
_ACCURACY = 0.005
# Of its speed: what a trial that is bound by the processor may lose to cold caches in turns.
_COST_OF_TURNS = 0.03
_LEAST_HIDDEN_SECONDS = 0.1
_NOTABLE_SHARE = 0.1
_LEAST_POOLS = 50
# A standard error that is itself estimated, from a few dozen spans, as a 95% bound.
_TO_BOUND = 2.2

Trials = Sequence[TrialResult]


@dataclass(frozen=True)
class Doubt:
    caveat: Caveat
    # How much lower and higher the log ratio may be for it, however many rounds there are.
    below: float = 0.0
    above: float = 0.0


def is_learnt(metric: str) -> bool:
    return bool(_LEARNT.search(metric))


def failed_premise(baseline: Trials, cell: Trials, metric: str) -> Caveat | None:
    """Why their ratio would not mean what it seems to. Both are finished trials."""
    found = [*_other_code(baseline, cell), *_storage_bypassed(baseline, cell)]
    if is_learnt(metric):
        found += _one_seed(baseline, cell, metric)
    if _OF_SPEED.search(metric):
        found += _other_unit(baseline, cell, metric)
        found += _other_steps(baseline, cell, metric)
        found += _workers_ignored(baseline, cell)
        found += _pooled_beforehand(baseline, cell)
    return next(iter(found), None)


def doubts_about(baseline: Trials, cell: Trials, metric: str) -> list[Doubt]:
    """Errors that all rounds share, so that the interval would not show them."""
    if not _OF_SPEED.search(metric):
        return []
    found = [*_hidden_work(baseline, cell), *_turns_differ(baseline, cell)]
    found += _epoch_starts(baseline, cell)
    found += [*_drifts(baseline, cell)] or _same_order(baseline, cell)
    if metric.endswith("_per_sec"):
        return found
    return [Doubt(doubt.caveat, doubt.above, doubt.below) for doubt in found]


def least_reach(baseline: Trials, cell: Trials, metric: str) -> float:
    """How far the log ratio's interval must reach each way, though a few rounds happen to agree."""
    has_series = all(t.window and t.window.marks is not None for t in (*baseline, *cell))
    if not has_series or not _OF_SPEED.search(metric):
        return 0.0
    error = luck_of_order(baseline, cell).of_a_round / math.sqrt(min(len(baseline), len(cell)))
    return math.hypot(_ACCURACY, _TO_BOUND * error)


def _other_code(baseline: Trials, cell: Trials) -> Iterator[Caveat]:
    yield from filter(None, (_warning(trials, "wrong_checkout") for trials in (baseline, cell)))
    if shadowed := provenance.shadowed_code(baseline, cell):
        yield shadowed
    yield from filter(None, map(provenance.changed_between_rounds, (baseline, cell)))
    if changed := provenance.changed_between_cells(baseline, cell):
        yield changed
    if (same := provenance.same_source(baseline, cell)) and same.code != "identical_source":
        yield same


def _one_seed(baseline: Trials, cell: Trials, metric: str) -> Iterator[Caveat]:
    configs = [trials[0].spec.config for trials in (baseline, cell)]
    is_unchanged = len({trial.metrics[metric] for trial in (*baseline, *cell)}) == 1
    if is_unchanged or all(config.weights.source and not config.trains for config in configs):
        return
    if any(len(trials) > 1 and len(set(map(_seed, trials))) == 1 for trials in (baseline, cell)):
        yield Caveat(
            "one_seed",
            f"Every round had the same seed, so together they are one observation of {metric}, and "
            "cannot tell a real change from the luck of a seed. Run both with vary_seed=true.",
        )


def _seed(trial: TrialResult) -> object:
    config = trial.spec.config
    if not config.determinism.seeded:
        return trial.spec.index
    return trial.params.get("round_seed", config.seed)


def _other_unit(baseline: Trials, cell: Trials, metric: str) -> Iterator[Caveat]:
    sizes = _batch_size(baseline), _batch_size(cell)
    if not all(sizes):
        return
    first, second = (trials[0].spec.config for trials in (baseline, cell))
    are_alike = abs(math.log(sizes[1] / sizes[0])) < _SAME_SIZE
    asked = math.log(second.batch_size / first.batch_size)
    counted = f"{sizes[0]:.4g} and {sizes[1]:.4g} samples a step"
    of_samples = not metric.startswith("tokens")
    if first.is_text and not of_samples and first.text.tokenizer != second.text.tokenizer:
        yield Caveat(
            "other_unit",
            "The cells have different tokenizers, so their tokens hold different amounts of text. "
            "Compare whole epochs, with measure.epochs=1 sweep.metric=epoch_sec.",
        )
    on_other_axis = any(_warning(trials, "batch_axis") for trials in (baseline, cell))
    is_ignored = abs(math.log(sizes[1] / sizes[0])) < abs(asked) / 4
    if of_samples and on_other_axis and (asked or sizes[0] != sizes[1]):
        yield Caveat(
            "other_unit",
            f"The cells were counted at {counted}, along an axis that seems to be time, so they do "
            "not count the same thing. Give the loader a method `samples_in(batch)`.",
        )
    elif of_samples and is_ignored:
        yield Caveat(
            "batch_size_ignored",
            f"batch_size was {first.batch_size} and {second.batch_size}, but the cells delivered "
            f"{counted}. Have the loader use context.batch_size, on enough data to fill a batch, "
            "or count with a method `samples_in(batch)`.",
        )
    step_ms = first.device.step_ms
    is_one_sleep = first.emulates_device and second.emulates_device
    is_one_sleep &= bool(step_ms) and step_ms == second.device.step_ms
    if is_one_sleep and first.is_text and first.text != second.text:
        yield Caveat(
            "emulated_batch",
            f"The emulated step takes {step_ms:g} ms however many tokens and how much padding its "
            "batch has, so text.* cannot be compared on it. Use a real device.",
        )
    elif is_one_sleep and (asked or not are_alike):
        yield Caveat(
            "emulated_batch",
            f"The emulated step takes {step_ms:g} ms whatever its batch, so {counted} cannot be "
            "compared on it. Use a real device or task=load, or give each its own device.step_ms "
            "in sweep.cells.",
        )


def _other_steps(baseline: Trials, cell: Trials, metric: str) -> Iterator[Caveat]:
    """A script's arguments may change what a step holds, and what was said of it may not."""
    first, second = baseline[0], cell[0]
    if not (first.script and second.script):
        return
    configs = first.spec.config, second.spec.config
    is_one_command = len({(c.script.command, repr(c.args)) for c in configs}) == 1
    is_alike = is_one_command or (first.script.shape and first.script.shape == second.script.shape)
    stated = [config.script.samples_per_step for config in configs]
    if not is_alike and (metric == "steps_per_sec" or (stated[0] and stated[0] == stated[1])):
        yield Caveat(
            "other_unit",
            "The cells' commands differ, and so may what one of their steps holds. Give each its "
            "own count, as in 'script.samples_per_step=${args.bs}', or set script.batch_axis.",
        )


def _pooled_beforehand(baseline: Trials, cell: Trials) -> Iterator[Caveat]:
    """A set number of steps cannot drain a queue, which for text may hold whole pools."""
    waits = (trial.metrics.get("data_wait_fraction", 1.0) for trial in (*baseline, *cell))
    if max(waits) < _NOTABLE_SHARE:
        return
    for config in (trials[0].spec.config for trials in (baseline, cell)):
        is_pooled = config.is_text and config.text.batching in ("bucket", "pack")
        steps, least = config.measure.steps, _LEAST_POOLS * config.text.pool
        if is_pooled and steps and not config.measure.epochs and steps < least:
            yield Caveat(
                "pooled_beforehand",
                f"text.batching={config.text.batching} makes {config.text.pool} batches at a time, "
                "so many of the window's were ready before it opened. Use measure.seconds, "
                f"measure.epochs, or measure.steps={least} or more.",
            )


def _workers_ignored(baseline: Trials, cell: Trials) -> Iterator[Caveat]:
    asked = [trials[0].spec.config.loader.workers for trials in (baseline, cell)]
    used = [workers_of_own_loader(trials[0]) for trials in (baseline, cell)]
    if asked[0] == asked[1] or used[0] is None or used[0] != used[1]:
        return
    # If their speeds differ, the loader may have given the number to threads of its own.
    if abs(math.log(_rate(cell) / _rate(baseline))) < _NOTABLE_SHARE:
        yield Caveat(
            "workers_ignored",
            f"The cells differ in loader.workers, but your loader's num_workers was {used[0]} in "
            "both. Have the factory pass context.workers to it.",
        )


def _batch_size(trials: Trials) -> float:
    """As delivered to one device. 0 if there were no steps."""
    steps = sum(trial.metrics.get("steps", 0) * trial.spec.config.world_size for trial in trials)
    return sum(trial.metrics.get("samples", 0) for trial in trials) / steps if steps else 0.0


def _storage_bypassed(baseline: Trials, cell: Trials) -> Iterator[Caveat]:
    first, second = (trials[0].spec.config.params() for trials in (baseline, cell))
    if any(is_storage_key(key) and first.get(key) != second.get(key) for key in first | second):
        yield from filter(None, (_warning(t, "storage_bypassed") for t in (baseline, cell)))


def _warning(trials: Trials, code: str) -> Caveat | None:
    return next((c for trial in trials for c in trial.reported if c.code == code), None)


def _hidden_work(baseline: Trials, cell: Trials) -> Iterator[Doubt]:
    # The median leaves out what only the first trial did, such as filling a cache on disk.
    hidden = [statistics.median_low(map(_hidden_seconds, trials)) for trials in (baseline, cell)]
    if abs(hidden[1] - hidden[0]) < _LEAST_HIDDEN_SECONDS:
        return
    more = (baseline, cell)[hidden[1] > hidden[0]]
    opening = (
        f"The loader of {more[0].cell_name} worked for {max(hidden):.2g} s before its window, and "
        f"the other for {min(hidden):.2f} s"
    )
    remedy = "To time a whole job, use measure.epochs=N."
    if more[0].spec.config.measure.epochs:
        remedy = "Have the factory do the same each time that it is called."
    jobs = [_job_seconds(trials) for trials in (baseline, cell)]
    # An epoch of unknown length is taken to be as long as the other cell's.
    rates = [_rate(trials) for trials in (baseline, cell)]
    jobs = [jobs[n] or jobs[1 - n] * rates[1 - n] / rates[n] for n in (0, 1)]
    if all(jobs):
        shift = math.log((1 + hidden[0] / jobs[0]) / (1 + hidden[1] / jobs[1]))
        job = "the whole job" if more[0].spec.config.measure.epochs else "a first epoch"
        ratio = rates[1] / rates[0] * math.exp(shift)
        message = f"{opening}. With that counted, the ratio for {job} is {ratio:.2f}×. {remedy}"
        if abs(shift) > _ACCURACY:
            yield Doubt(Caveat("hidden_work", message), max(0, -shift), max(0, shift))
    elif abs(hidden[1] - hidden[0]) > _NOTABLE_SHARE * more[0].metrics["window_sec"]:
        yield Doubt(Caveat("hidden_work", f"{opening}, which the ratio leaves out. {remedy}"))


def _epoch_starts(baseline: Trials, cell: Trials) -> Iterator[Doubt]:
    """A script's steady window leaves them out, but a setting may move work into them."""
    starts, shares = [], []
    for trials in (baseline, cell):
        steady = [trial for trial in trials if trial.script and trial.script.window == "steady"]
        known = [trial for trial in steady if "epoch_start_sec" in trial.metrics]
        if not known or not (epoch_sec := _job_seconds(known)):
            return
        starts.append(statistics.median(trial.metrics["epoch_start_sec"] for trial in known))
        shares.append(starts[-1] / epoch_sec)
    shift = math.log((1 + shares[0]) / (1 + shares[1]))
    if abs(starts[1] - starts[0]) < _LEAST_HIDDEN_SECONDS or abs(shift) < _ACCURACY:
        return
    ratio = _rate(cell) / _rate(baseline) * math.exp(shift)
    message = (
        f"Starting an epoch takes {starts[1]:.2f} s with {cell[0].cell_name} and {starts[0]:.2f} s "
        f"with {baseline[0].cell_name}, and with that counted the ratio is about {ratio:.2f}×. "
        "To time whole epochs, add script.count_epoch_starts=true or measure.epochs=2."
    )
    yield Doubt(Caveat("epoch_starts", message), max(0, -shift), max(0, shift))


def _turns_differ(baseline: Trials, cell: Trials) -> Iterator[Doubt]:
    """What turns cost cancels in a ratio only if both cells took them."""
    costs = [_cost_of_turns(trials) for trials in (baseline, cell)]
    took = [statistics.fmean(trial.took_turns for trial in trials) for trials in (baseline, cell)]
    if abs(took[1] - took[0]) < 0.5 or abs(shift := costs[1] - costs[0]) < _ACCURACY:
        return
    message = (
        f"Only one of the two ran in turns, which may have made it up to {abs(shift):.1%} slower. "
        "For a closer comparison, run both with sweep.turns=false."
    )
    yield Doubt(Caveat("turns_differ", message), max(0, -shift), max(0, shift))


def _cost_of_turns(trials: Trials) -> float:
    """The usual cost, or what the cell's own check found if that is more."""
    cores = statistics.fmean(trial.metrics.get("trial_cores", 1.0) for trial in trials)
    found = -math.log(statistics.fmean(ratios_to_unbroken(trials) or [1.0]))
    cost = max(_COST_OF_TURNS * min(1.0, cores), found)
    return cost * statistics.fmean(trial.took_turns for trial in trials)


def _hidden_seconds(trial: TrialResult) -> float:
    return (trial.window and trial.window.hidden_sec) or 0.0


def _job_seconds(trials: Trials) -> float:
    """Of the epochs that were timed, or else of one. 0 if that is not known."""
    metrics, window = trials[0].metrics, trials[0].window
    if trials[0].spec.config.measure.epochs:
        return metrics["window_sec"]
    if window and window.epoch_batches:
        return window.epoch_batches * metrics["window_sec"] / metrics["steps"]
    return 0.0


def _rate(trials: Trials) -> float:
    return statistics.geometric_mean(trial.rate for trial in trials)


def _drifts(baseline: Trials, cell: Trials) -> Iterator[Doubt]:
    """The ratio at the windows' end, and as far again as it has moved within them."""
    drifts = [drift_of(trials) for trials in (baseline, cell)]
    changes = [math.log(drift.at_end / drift.at_start) if drift else 0.0 for drift in drifts]
    larger = abs(changes[1]) > abs(changes[0])
    if drift := drifts[larger]:
        shift = changes[1] - changes[0]
        caveat = drift_warning((baseline, cell)[larger][0].cell_name, drift)
        yield Doubt(caveat, max(0, -shift), max(0, shift))


def _same_order(baseline: Trials, cell: Trials) -> Iterator[Doubt]:
    bound = _TO_BOUND * luck_of_order(baseline, cell).shared
    if bound < _ACCURACY:
        return
    remedy = "If the loader shuffles, have it use context.seed. Or raise measure.seconds."
    if baseline[0].spec.config.runs_script:
        remedy = "Raise measure.seconds, or use measure.epochs=1."
    elif any(trials[0].spec.config.rounds_share_seed for trials in (baseline, cell)):
        remedy = "Add vary_seed=true, or use measure.epochs=1."
    message = (
        "The same batches were slow in every round, so an error of up to "
        f"±{math.expm1(bound):.1%} does not average out. {remedy}"
    )
    yield Doubt(Caveat("same_order", message), bound, bound)
