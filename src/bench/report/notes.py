"""The words around a sweep's table: its conditions, and what limits it."""

from collections.abc import Iterable, Iterator

from bench.analysis.cost import Cheapest, Span, project_costs
from bench.analysis.environments import describe_cores, differences, varies_software
from bench.analysis.scaling import scalings
from bench.analysis.sweep import SweepResult
from bench.analysis.trial import TrialResult
from bench.core.spec import TURN_SECONDS
from bench.report import script
from bench.report.document import Remark
from bench.report.limits import cells_of
from bench.report.numbers import counted, dollars, from_to, some
from bench.sweep.store.jobs import JobRecords
from bench.sweep.store.sweep_folder import SweepFolder

_MOST_CHANGES, _MOST_TURNS = 8, 4


def conditions(result: SweepResult) -> Iterator[str]:
    if not (finished := result.finished):
        return
    if result.study.measures_stages:
        finished = [t for t in finished if t.spec.config.scenario.is_whole] or finished
    if finished[0].spec.config.runs_script:
        yield from script.conditions(finished)
        yield from _places(trial for trial in finished if "device.kind" in trial.params)
        return
    keys = ["task", "loader", "dataset", "batch_size", "image_size", "loader.workers"]
    if not result.study.is_timed:
        keys = ["dataset.recipe", "aug_load", "image_size", "dataset.format", "loader.workers"]
    if any(trial.spec.config.builds_model for trial in finished):
        keys[1:1] = ["framework", "model", "precision"]
    if any(trial.spec.is_about_storage for trial in finished):
        keys += ["dataset.format", "data_source"]
    if all(trial.spec.config.dataset.is_absent for trial in finished):
        keys.remove("image_size")
    keys += ["text.batching", "text.max_length", "text.tokenizer", "accumulate"]
    values = {key: {trial.params.get(key) for trial in finished} for key in keys}
    shared = [key for key in values if len(values[key]) == 1 and None not in values[key]]
    yield " ".join(f"{key}={finished[0].params[key]}" for key in shared)
    yield from _places(finished)
    yield from _counted_in_own_batches(finished)
    if result.study.is_timed:
        yield from _of_jpeg_index(finished)


def _counted_in_own_batches(finished: list[TrialResult]) -> Iterator[str]:
    """A user's loader need not obey batch_size, so say what its batches held."""
    own = [t for t in finished if t.spec.config.loader.is_opaque and t.metrics.get("steps")]
    sizes = [t.metrics["samples"] / t.metrics["steps"] / t.spec.config.world_size for t in own]
    if sizes:
        span = from_to(sizes, "{:.0f}".format)
        yield f"Counted the samples in each batch of your loader ({span} a step)."


def _of_jpeg_index(finished: list[TrialResult]) -> Iterator[str]:
    """A loader that indexes its JPEGs is faster after the first epoch, so say which was timed."""
    names = first, later = "first_epoch_image_ms", "later_epoch_image_ms"
    by_epochs: dict[tuple[str, ...], list[TrialResult]] = {}
    for trial in finished:
        by_epochs.setdefault(tuple(n for n in names if n in trial.metrics), []).append(trial)

    def span(epochs: tuple[str, ...], metric: str) -> str:
        values = [trial.metrics[metric] for trial in by_epochs[epochs]]
        return from_to(values, lambda value: f"{value:.2f}" if value < 100 else f"{value:,.0f}")

    if names in by_epochs:
        yield (
            f"fast-cpu took {span(names, first)} ms of CPU time for a JPEG in the first epoch, "
            f"and {span(names, later)} in later ones, with an index of "
            f"{span(names, 'jpeg_index_mb')} MB."
        )
    if (later,) in by_epochs:
        size = span((later,), "jpeg_index_mb")
        yield f"A prebuilt JPEG index ({size} MB) gives fast-cpu's speed after the first epoch."
    elif (first,) in by_epochs:
        yield "fast-cpu ran as in a first epoch. For later ones, add loader.jpeg_index=prebuilt."


def _places(trials: Iterable[TrialResult]) -> Iterable[str]:
    return dict.fromkeys(line for trial in trials for line in _place(trial))


def _place(trial: TrialResult) -> list[str]:
    """Its device and machine, and then what else was emulated."""
    config, environment = trial.spec.config, trial.environment
    device = trial.params.get("device.gpu", trial.params["device.kind"].upper())
    if trial.params["device.kind"] == "cpu" and "device.gpu" in trial.params:
        device = f"CPU, loading with {device},"
    emulations = trial.emulations
    if config.emulates_device:
        device = emulations.pop(0)
    instance = f" ({config.machine.instance_type})" if config.machine.is_rented else ""
    return [f"{device} on {describe_cores(environment)}{instance}", *emulations]


def unmeasured(result: SweepResult, sweep: SweepFolder) -> Iterator[Remark]:
    # A check's findings already say why each loader was skipped.
    for status in ("skipped", "failed") if result.study.is_timed else ("failed",):
        by_reason: dict[str | None, list[TrialResult]] = {}
        for trial in result.trials:
            if trial.status == status:
                by_reason.setdefault(trial.reason, []).append(trial)
        for reason, trials in by_reason.items():
            heading = f"{status.capitalize()}: {cells_of(trials)}."
            log_file = sweep.trial(trials[0].spec.index).log
            yield Remark(heading, str(reason), trials[0].log_tail, log_file)


def software_changes(result: SweepResult) -> Iterator[str]:
    told = set()
    for cell in result.cells:
        # Between frameworks, it is no news that each lacks the other.
        asked = varies_software(cell)
        changes = [
            f"{change.name} {change.baseline or 'absent'} → {change.own or 'absent'}"
            for change in differences(cell)
            if asked or (change.baseline and change.own)
        ]
        if changes and cell.baseline and tuple(changes) not in told:
            told.add(tuple(changes))
            listed = some(changes, _MOST_CHANGES)
            if len(changes) > _MOST_CHANGES:
                listed += ", in --json"
            yield f"From {cell.baseline.short_name} to {cell.short_name}, the software differs:"
            yield f"  {listed}."


def how_to_read(result: SweepResult) -> Iterator[str]:
    if not result.comparisons:
        return
    yield f"Each ratio is to the baseline above it, which has the first value of {result.compare}."
    if any(comparison.verdict == "equivalent" for comparison in result.comparisons):
        yield f"Equivalent means within {result.design.margin * 100:g}%."
    if any(trial.took_turns for trial in result.finished):
        yield f"Cells ran in turns of {TURN_SECONDS:g} s, so that they met the same noise."


def of_scaling(result: SweepResult) -> Iterator[str]:
    found = scalings(result)
    if found and not any(scaling.reference for scaling in found.values()):
        yield "Scaling efficiency needs a cell with fewer devices, as in device.count=1,2."
    for cell in result.cells:
        on_cpu = cell.finished and cell.finished[0].params.get("device.kind") == "cpu"
        if on_cpu and cell.spec.config.device.count > 1:
            yield "Ranks on one CPU divide its cores, so more of them add no computing power."
            return


def determinism_costs(result: SweepResult) -> Iterator[str]:
    """The ratios of throughput again, as the extra time that people ask about."""
    if result.compare != "determinism" or result.design.metric:
        return
    for cell in result.cells:
        if (found := cell.comparison) and found.low and found.high and cell.baseline:
            extra, least, most = map(_as_time, (found.ratio, found.high, found.low))
            yield (
                f"{cell.short_name} takes {extra} time [{least}, {most}], compared with "
                f"{cell.baseline.short_name}."
            )


def _as_time(ratio: float) -> str:
    extra = 1 / ratio - 1
    if extra > 10:
        return ">+1000%"
    return f"{extra:+.1%}" if abs(extra) < 0.1 else f"{extra:+.0%}"


def of_costs(result: SweepResult, sweep: SweepFolder) -> Iterator[str]:
    yield from (_cheapest(race, result) for race in project_costs(result).cheapest.values())
    yield from dict.fromkeys(_prices(result))
    jobs = [job for job in JobRecords(sweep).all() if job.state != "submitting"]
    if costs := [job.cost_usd for job in jobs if job.cost_usd is not None]:
        billed = f"the {len(jobs)} jobs" if len(jobs) > 1 else "the job"
        if len(costs) < len(jobs):
            billed = f"{len(costs)} of {billed}"
        total = dollars([sum(costs)])
        if any(job.keeps_warm for job in jobs):
            total += ", without the idle time of warm pools"
        yield f"Billed for {billed}: {total}."


def _cheapest(race: Cheapest, result: SweepResult) -> str:
    first, *later = (Span(result.short_name(span.cell), span.from_epochs) for span in race.spans)
    text = f"Cheapest for a job of any length: {first.cell}"
    if later:
        turns = [f"; from {counted(span.from_epochs, 'epoch')}, {span.cell}" for span in later]
        if len(turns) > _MOST_TURNS:
            turns = [f"; then {len(turns) - 1} others in turn, which --json lists", turns[-1]]
        text = f"Cheapest for one epoch: {first.cell}{''.join(turns)}"
    return f"{text}." if race.settled else f"{text}. These rounds do not settle that."


def _prices(result: SweepResult) -> Iterator[str]:
    for config in (cell.spec.config for cell in result.cells if cell.finished):
        cost, machine = config.cost, "the machine"
        if config.machine.is_rented:
            machine = f"{config.machine.instance_type} in {config.machine.region}"
        if cost.usd_per_hour:
            price = f"${cost.usd_per_hour:g} an hour ({cost.price_source}, {cost.price_date})"
            yield f"Price of {machine}: {price}, without storage or traffic."
        elif config.machine.is_rented:
            yield f"No price is known for {machine}, so no cost. Give cost.usd_per_hour."
