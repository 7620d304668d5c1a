"""Where the bottleneck is, what it would take to feed another step, and what to try next."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from bench.analysis.diagnosis import Diagnosis, diagnoses
from bench.analysis.names import Described, name_cells
from bench.analysis.sweep import SweepResult
from bench.core.formats import DEFAULT_FORMAT, NO_FORMAT, format_named
from bench.core.groups import DataSourceConfig
from bench.report.document import Command, Table, Verdict
from bench.report.numbers import labelled, mean_and_spread, qualified, rough, significant
from bench.report.studies import Findings, time_split
from bench.sweep.plan.input.overrides import command_line, key_of
from bench.sweep.plan.schema import is_free_key

_TRIALS = {
    "read-cold": "reading alone, cold",
    "read-warm": "reading alone, warm",
    "preprocess": "the loader alone, from RAM",
    "loader": "the loader alone",
    "transfer": "the copy to the device",
    "step": "the step on a cached batch",
    "all": "everything together",
}
# Two capacities within this share of each other may be in either order, as may two throughputs.
_CLOSE = 0.2

# A reason, a key, and the value to try.
Remedy = tuple[str, str, object]


def findings(result: SweepResult) -> Findings:
    found = Findings()
    each = diagnoses(result)
    names = name_cells([Described("", one.axes, one.axes.get("label")) for one in each])
    is_asked_to_predict = result.what_if or result.design.what_if
    for diagnosis, name in zip(each, names, strict=True):
        where = str(name) if diagnosis.axes else ""
        sentence = _sentence(diagnosis)
        if where:
            found.sentences.append(f"With {where}, {sentence}")
            found.limits += [f"With {where}: {line}" for line in _limits(diagnosis)]
        else:
            found.sentences.append(sentence[0].upper() + sentence[1:])
            found.limits += _limits(diagnosis)
        of = f", with {where}" if where else ""
        found.tables |= {
            f"Stages{of}": _stages(diagnosis),
            **_profile_tables(diagnosis, of),
            f"Trials{of}": _trials(diagnosis),
            f"To feed a step{of}": _what_ifs(diagnosis),
        }
        found.detailed_tables.add(f"Trials{of}")
        if not is_asked_to_predict:
            found.detailed_tables.add(f"To feed a step{of}")
        found.commands += [Command(command, why + of) for why, command in next_steps(diagnosis)]
    if any(diagnosis.what_if for diagnosis in each):
        (found.limits if is_asked_to_predict else found.detailed_limits).append(
            "Predictions assume that each stage keeps its speed, and that twice the cores do twice "
            "the work. They leave out memory bandwidth, other devices, and a loader's GPU time."
        )
    if all(len(cell.finished) < 2 for cell in result.cells):
        found.limits.append(
            "Each stage was measured once. To see how much the figures vary, add sweep.rounds=3."
        )
    listed = list(map(_as_json, each))
    found.content = (listed[0] if len(listed) == 1 else {}) | {"diagnoses": listed}
    return found


def _profile_tables(found: Diagnosis, of: str) -> dict[str, Table]:
    if found.profiled is None:
        return {}
    return {
        f"Where a sample's time goes{of}": time_split.table(found.profiled),
        f"Lines that wait for the GPU{of}": time_split.synchronizing_table(found.profiled),
    }


def _why_none(found: Diagnosis) -> str:
    if not found.has_one_loader:
        return "the script's steps do not each take one batch from a loader that could run alone"
    if any(trial.counts_only_steps for trial in found.whole.finished):
        return "the script's samples could not be counted"
    if found.whole.finished and found.whole.spec.config.runs_script:
        return "the script's loading and its step could not both be run alone"
    return "a trial that it needs has no result"


def _sentence(found: Diagnosis) -> str:
    split = found.profiled and time_split.sentence(found.profiled)
    if found.bottleneck is None:
        return f"there is no diagnosis, since {_why_none(found)}. {split or ''}".strip()
    capacity, rate = found.capacities[found.bottleneck], found.whole.metrics["samples_per_sec"]
    verb = "seems to be" if found.is_inferred and not found.is_from_time_split else "is"
    text = (
        f"the bottleneck {verb} {found.bottleneck}, which can do {rough(capacity)} samples/s. "
        f"Training runs at {rough(rate)} samples/s"
    )
    if found.max_speedup:
        text += (
            f", and with no wait for data it would be at most {rough(found.max_speedup)}× as fast"
        )
    if found.bottleneck == "launch":
        text += (
            f". Even with its batch at hand, the GPU runs kernels for only "
            f"{found.kernel_share:.0%} of a step, and waits for the host to launch them"
        )
    text = qualified(f"{text}.", found.whole.emulated)
    return f"{text} {split}" if split and found.bottleneck in ("storage", "preprocessing") else text


def _limits(found: Diagnosis) -> Iterator[str]:
    if found.bottleneck is None:
        return
    least, rate = found.capacities[found.bottleneck], found.whole.metrics["samples_per_sec"]
    for name, capacity in found.capacities.items():
        if name != found.bottleneck and capacity < (1 + _CLOSE) * least:
            yield f"The capacity of {name} is about as low, so fixing only one gains little."
    if found.is_inferred and not found.is_from_time_split:
        yield (
            "The loader's reading could not be run alone, so storage and preprocessing were told "
            f"apart only by its use of {found.metric('loader', 'trial_cores') or 0:.1f} cores."
        )
    if found.modelled and abs(found.modelled / rate - 1) > _CLOSE:
        yield (
            f"The stages add up to {rough(found.modelled)} samples/s, and not to the "
            f"{rough(rate)} measured, so the predictions may be off by as much."
        )
    cold = found.metric("read-cold")
    if cold and cold < least and (found.from_ram or 0) > _CLOSE:
        yield (
            f"{found.from_ram:.0%} of the reads came from RAM. In a first epoch, or with a dataset "
            f"too large for it, storage would be the bottleneck, at {rough(cold)} samples/s."
        )
    if found.metric("read-warm") and (found.metric("read-cold", "resident_fraction") or 0) > _CLOSE:
        yield "The files could not be evicted from RAM, as on tmpfs, so the cold reads were warm."
    if found.on_gpu and found.metric("step"):
        yield from _gpu_limits(found)
    if found.whole.spec.config.loader.option.needs_gpu:
        yield "The cores that a GPU loader needs are not given, since it spins while it waits."


def _gpu_limits(found: Diagnosis) -> Iterator[str]:
    is_timed_apart = found.whole.spec.config.framework.option.times_copy_and_launch
    if found.whole.spec.config.runs_script:
        yield "A script's copy to the device counts as part of its step."
    elif not is_timed_apart:
        yield "Outside PyTorch, the copy to the device counts as part of the step."
    if found.kernel_share is None:
        yield "The GPU's load is not known, so compute includes any wait for kernel launches."
    elif found.whole.spec.config.runs_script:
        yield "Launching and computing are told apart only by the GPU's load."
    elif is_timed_apart and not found.metric("step", "kernel_ms"):
        yield (
            "The step waits for the GPU, as with .item() or more kernels than CUDA can queue. So "
            "the host's work could not be timed alone, and the GPU's is taken from its load."
        )


def _stages(found: Diagnosis) -> Table:
    right = ("capacity, samples/s", "samples/s if it took no time")
    table = Table(["stage", *right, ""], right=right)
    for name, capacity in found.capacities.items():
        mark = Verdict("bottleneck") if name == found.bottleneck else ""
        table.add(name, rough(capacity), rough(found.if_free.get(name)), mark)
    # Beside a blank for the bottleneck, the predictions for the other stages say nothing.
    return table if found.bottleneck in found.if_free else table.without(right[1])


def _trials(found: Diagnosis) -> Table:
    right = (found.whole.unit, "cores busy", "MB/s", "data wait", "GPU busy")
    table = Table(["trial", *right], right=right)
    for stage, name in _TRIALS.items():
        if not (cell := found.cells.get(stage)):
            continue
        means = cell.metrics
        speed = mean_and_spread(cell.points()) if cell.points() else cell.trials[0].status
        if stage.startswith("read-") and cell.finished:
            name += f", {cell.finished[0].params['loader.readers']} at a time"
            figures = ["", rough(means["bytes_read"] / means["window_sec"] / 1e6), "", ""]
        else:
            cores = f"{means['trial_cores']:.1f}" if "trial_cores" in means else ""
            wait = _share(means, "data_wait_fraction") if stage == "all" else ""
            figures = [cores, "", wait, _share(means, "gpu_busy_fraction")]
        table.add(labelled(name, cell.emulated), speed, *figures)
    return table if found.on_gpu else table.without("GPU busy")


def _share(means: dict[str, float], metric: str) -> str:
    return f"{means[metric]:.0%}" if metric in means else ""


def _what_ifs(found: Diagnosis) -> Table:
    right = ("ms", "batch", "needs samples/s", "cores", "MB/s", "would get here")
    table = Table(["to feed", *right], right=right)
    for each in found.what_if:
        needs = each.needs_samples_per_sec, each.needs_cores, each.needs_mb_per_sec
        figures = map(rough, (*needs, each.samples_per_sec))
        table.add(each.name, significant(each.step_ms), str(each.batch_size), *figures)
    return table


def _as_json(found: Diagnosis) -> dict[str, Any]:
    return {
        "axes": found.axes,
        "bottleneck": found.bottleneck,
        "capacities": found.capacities,
        "samples_per_sec": found.metric("all"),
        "max_speedup": found.max_speedup,
        "predicted_if_free": found.if_free,
        "stages": {stage: found.metric(stage) for stage in found.cells if found.metric(stage)},
        "transforms": time_split.as_json(found.profiled) if found.profiled else [],
        "synchronizations": _synchronizations(found),
        "what_if": list(map(asdict, found.what_if)),
        "next_steps": [{"why": why, "command": command} for why, command in next_steps(found)],
    }


def _synchronizations(found: Diagnosis) -> list[dict[str, Any]]:
    seen = found.profiled.synchronizations if found.profiled else None
    return seen.lines if seen else []


def next_steps(found: Diagnosis) -> list[tuple[str, str]]:
    """Reasons and commands. Each sweeps one remedy beside the present setting."""
    if found.bottleneck is None:
        return []
    params = found.whole.finished[0].params
    remedies = _of_script if found.whole.spec.config.runs_script else _REMEDIES[found.bottleneck]
    steps = [
        (why, _command(found, "-m", {key: f"{_typed(params[key])},{value}"}))
        for why, key, value in remedies(found)
    ]
    is_step = found.bottleneck in ("launch", "compute")
    if not is_step and "loader.workers" in params and not found.whole.spec.config.machine.is_rented:
        steps.append(("Search the loader's settings", _command(found, "tune", {})))
    if found.whole.spec.config.builds_model and is_step:
        steps.append(("See where a step's time goes", _command(found, "-m", {"profile": "true"})))
    return steps


def _command(found: Diagnosis, verb: str, changes: dict[str, str]) -> str:
    """The first swept key is the one that is compared along, so the others are pinned."""
    changes = changes | {key: text for key, text in found.axes.items() if key not in changes}
    given = found.whole.spec.design.overrides
    dropped = (*changes, "sweep.rounds", "sweep.compare")
    kept = [word for word in given if key_of(word) not in dropped]
    words = [
        f"++{key}={text}" if is_free_key(key) else f"{key}={text}" for key, text in changes.items()
    ]
    return command_line([verb, *kept, *words])


def _typed(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _of_script(found: Diagnosis) -> Iterator[Remedy]:
    trial = found.whole.finished[0]
    workers, source = trial.params.get("loader.workers"), trial.spec.config.data_source
    cores = int(trial.environment["usable_cores"]) // trial.params.get("script.processes", 1)
    if found.bottleneck == "preprocessing" and workers is not None and workers < cores:
        yield "Use all the cores", "loader.workers", cores
    if found.bottleneck == "storage" and workers is not None:
        yield "Run more reads in parallel", "loader.workers", 4 * max(1, workers)
    if found.bottleneck == "storage":
        yield from _nearer(source)


def _nearer(source: DataSourceConfig) -> Iterator[Remedy]:
    if source.name not in ("local", "file"):
        nearer = "file" if source.option.stage else "local"
        yield "Copy the data to this machine first", "data_source", nearer


def _of_storage(found: Diagnosis) -> Iterator[Remedy]:
    config, params = found.whole.spec.config, found.whole.finished[0].params
    if params["dataset.format"] == DEFAULT_FORMAT and not config.loader.is_opaque:
        yield "Read a few large files", "dataset.format", "webdataset"
    if not config.loader.option.readers and params["dataset.format"] in (DEFAULT_FORMAT, NO_FORMAT):
        yield "Run more reads in parallel", "loader.workers", 4 * max(1, params["loader.workers"])
    yield from _nearer(config.data_source)


def _of_preprocessing(found: Diagnosis) -> Iterator[Remedy]:
    config, trial = found.whole.spec.config, found.whole.finished[0]
    cores = int(trial.environment["usable_cores"])
    if trial.params["loader.workers"] < cores:
        yield "Use all the cores", "loader.workers", cores
    if config.dataset.is_absent:
        return
    yield from _on_gpu(found, "Decode and augment on the GPU")
    if config.loader.name != "fast-cpu":
        yield _of_other_loader(found, "Use bench's own CPU loader", "fast-cpu")
    is_encoded = not format_named(trial.params["dataset.format"]).decoded
    if is_encoded and not config.aug_load and not config.loader.is_opaque:
        yield "Store the images decoded", "dataset.format", "tfrecord-raw"


def _on_gpu(
    found: Diagnosis, why: str = "Send JPEGs to the GPU, and not floats"
) -> Iterator[Remedy]:
    config = found.whole.spec.config
    has_gpu = found.whole.finished[0].environment["gpus"]
    if has_gpu and not config.loader.option.needs_gpu and not config.dataset.is_absent:
        yield _of_other_loader(found, why, "dali-gpu,pytorch-gpu")


def _of_other_loader(found: Diagnosis, why: str, names: str) -> Remedy:
    if found.whole.spec.config.loader.is_users:
        why += ", which loses your loader's own augmentation and does bench's recipe instead"
    return why, "loader", names


def _of_compute(found: Diagnosis) -> Iterator[Remedy]:
    config = found.whole.spec.config
    if config.device.step_ms:
        yield "Try a device twice as fast", "device.step_ms", f"{config.device.step_ms / 2:g}"
    elif config.framework.option.has_mixed_precision:
        if config.precision == "fp32":
            yield "Compute in 16 bits, which changes the training", "precision", "bf16"
        if not config.compiles:
            yield "Compile the model", "compile", "true"


def _of_launch(found: Diagnosis) -> Iterator[Remedy]:
    config = found.whole.spec.config
    why = "Give each kernel more to do with a larger batch, which changes the training"
    yield why, "batch_size", 4 * config.batch_size
    if not config.compiles:
        yield "Compile the model into fewer kernels", "compile", "true"
    if config.framework.option.has_cuda_graphs and not config.cuda_graphs:
        yield "Launch the model's kernels at once, as CUDA graphs", "cuda_graphs", "true"


_REMEDIES = {
    "storage": _of_storage,
    "preprocessing": _of_preprocessing,
    "transfer": _on_gpu,
    "launch": _of_launch,
    "compute": _of_compute,
}
