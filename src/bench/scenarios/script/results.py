"""A watched script's metrics, the line that says what was counted, and its warnings."""

import statistics
from collections.abc import Sequence
from typing import Any

from bench.core.config import TrialConfig
from bench.core.errors import WorkloadError
from bench.core.events import GpusInUse, ScriptWatched, Steps
from bench.core.script import LOADER_ARGUMENTS, short_line
from bench.host.gpus import nvml_uuid
from bench.measure.meter import Totals
from bench.scenarios.script.command import Command
from bench.scenarios.script.provenance import loader_call_at
from bench.scenarios.script.steps import Step
from bench.scenarios.script.window import Window
from bench.scenarios.trial import Trial

_SETTLE = "To get samples/s, add script.samples_per_step=N"
_SETTLE_AXIS = f"{_SETTLE}, or script.batch_axis=0 or 1."
# Of the steps: with more batches that had no backward pass, some step holds several.
_MANY_UNUSED = 0.5
# Of the window.
_NOTABLE_SHARE = 0.03


def workers_of(command: Command, steps: Sequence[Step]) -> int:
    loader = _loader_of(command, steps)
    return int(loader["used"]["num_workers"]) if loader else 0


def check_settings(trial: Trial, command: Command) -> None:
    """Raises WorkloadError if a typed setting has had no effect on the script."""
    config, steps = trial.config, command.stepping[0].steps.done
    if len(steps) < 2:
        return
    params, loader = config.params(), _loader_of(command, steps)
    for key, name in LOADER_ARGUMENTS.items():
        if key not in params:
            continue
        if loader is None:
            problem = "the script's batches come from no DataLoader of PyTorch. Leave it out"
        elif not loader["used"]["num_workers"] and name not in ("num_workers", "pin_memory"):
            problem = "the script's DataLoader has no workers. Add loader.workers=N"
        elif loader["used"][name] == params[key]:
            continue
        else:
            problem = (
                "the training DataLoader was started as if for validation, without gradients or "
                "in eval mode. Pass the value as an argument of the script, with args.NAME"
            )
        raise WorkloadError(f"{key} had no effect: {problem}.")
    if config.measure.epochs and not steps[-1].epoch:
        raise WorkloadError(
            "measure.epochs had no effect: with no DataLoader, the script's epochs cannot be seen. "
            "Use measure.steps."
        )
    if seeded := command.notes("seeded"):
        mode = config.determinism
        if not mode.seeded or "seed" in trial.spec.axes or config.seed != TrialConfig.seed:
            key = "seed" if mode.seeded else f"determinism={mode.name}"
            line = short_line(seeded[0]["line"] or "a library", ".")
            raise WorkloadError(
                f"{key} had no effect: the script sets its own seed at {line}. Leave it out, or "
                "pass the seed as an argument of the script, with args.NAME."
            )


def report_gpus(trial: Trial, command: Command) -> None:
    found = (facts.get("gpu_uuid") for facts in command.notes("first_step"))
    if uuids := list(map(nvml_uuid, dict.fromkeys(filter(None, found)))):
        trial.reporter.send(GpusInUse(uuids))


def report_settings(trial: Trial, command: Command) -> None:
    """Those that the script chose, under the keys that would change them."""
    process = command.stepping[0]
    first = process.notes["first_step"][0]
    params = {"device.kind": first["device"]}
    if "gpu" in first:
        params["device.gpu"] = first["gpu"]
    if len(command.stepping) > 1:
        params["script.processes"] = len(command.stepping)
    if loader := _loader_of(command, process.steps.done):
        used = {key: loader["used"][name] for key, name in LOADER_ARGUMENTS.items()}
        params |= {key: value for key, value in used.items() if value is not None}
        if trial.config.loader.own_keys.get("pin_memory") and not loader["pins"]:
            trial.reporter.warn(
                "nothing_pinned",
                "loader.pin_memory=true was given to the DataLoader, but PyTorch pins nothing "
                "without a GPU. Compare it where there is one.",
            )
    trial.reporter.params(params)


def report(trial: Trial, command: Command, windows: list[Window]) -> Totals:
    """Return the totals of all windows."""
    config, reporter, window = trial.config, trial.reporter, windows[0]
    report_settings(trial, command)
    timed = [step for each in windows for step in each.timed]
    loader = _loader_of(command, window.timed)
    doubt = None if config.script.samples_per_step else _why_not_counted(command, timed, loader)
    source = loader or command.stepping[0].note("model") or {}
    watched = ScriptWatched(_counted(trial, command, windows, doubt), window.kind)
    watched.shape = source.get("shape")
    watched.batches_a_step = statistics.fmean(map(_batches_taken, timed))
    if loader:
        watched.loader_line, watched.loader_library = loader["line"], loader["library"]
        if loader["line"] and not loader["library"]:
            watched.loader_call = loader_call_at(loader["line"])
    reporter.send(watched)
    if doubt:
        reporter.warn("steps_only", f"Samples could not be counted, since {doubt}")

    meter = window.meter
    values, points = meter.step_metrics(), meter.recorder.take_points(final=True)
    if any(step.waited is None for step in timed):
        points = [{k: v for k, v in point.items() if k != "data_wait_ms"} for point in points]
    if any(step.waited is None for step in timed) or not config.takes_steps:
        del values["data_wait_fraction"]
    reporter.send(Steps(points))
    values |= _throughput(trial, command, windows, has_samples=not doubt)
    values |= window.pause_metrics() | _before_window(command, window)
    if not config.takes_steps:
        values |= _handover(window, loader)
    evidence = window.evidence(config.measure)
    evidence.epoch_batches = loader["batches"] if loader else None
    reporter.send(evidence)
    reporter.metrics(**values)
    _warn(trial, command, window)
    samples = values.get("samples", values["steps"])
    return Totals(values["window_sec"], int(values["steps"]), int(samples))


def _batches_taken(step: Step) -> int:
    return 1 if step.counted_by == "keras" else len(step.loaders) + step.unused_batches


def _loader_of(command: Command, steps: Sequence[Step]) -> dict[str, Any] | None:
    """The facts of the first process's loader that fed the last of its steps."""
    number = steps[-1].loaders[:1] if steps else ()
    described = command.stepping[0].notes.get("loader", [])
    return next((facts for facts in described if (facts["number"],) == number), None)


def _why_not_counted(
    command: Command, timed: list[Step], loader: dict[str, Any] | None
) -> str | None:
    """The reason, and the key that settles it."""
    sources = {step.counted_by for step in timed}
    if len(sources) > 1:
        return f"only some of the steps took a batch from the DataLoader. {_SETTLE}."
    if sum(step.unused_batches for step in timed) >= _MANY_UNUSED * len(timed):
        each = 1 + statistics.fmean(step.unused_batches for step in timed)
        return f"the script takes {each:.2g} batches for each backward pass. {_SETTLE}."
    if (calls := max(step.model_calls for step in timed)) > 1:
        return f"the model is called {calls} times before a backward pass. {_SETTLE}."
    if all(step.samples is not None for step in timed):
        return None
    if sources == {"keras"}:
        return f"Keras does not count them with a train_step of your own, or on JAX. {_SETTLE}."
    shape = (loader or command.stepping[0].note("model") or {}).get("shape")
    if not shape:
        return f"no array was found in a batch. {_SETTLE}."
    return (
        f"it is not clear which axis of an input of shape {tuple(shape)} has them. {_SETTLE_AXIS}"
    )


def _counted(trial: Trial, command: Command, windows: list[Window], doubt: str | None) -> str:
    script, workdir = trial.config.script, trial.spec.workdir
    process, timed = command.stepping[0], windows[0].timed
    processes = len(command.stepping)
    loader, model = _loader_of(command, timed), process.note("model")
    if loader:
        made = f" made at {short_line(loader['line'], workdir)}" if loader["line"] else ""
        count = len(timed[-1].loaders)
        others = f" and {count - 1} more that the same steps take from" if count > 1 else ""
        how = f"in each batch of the DataLoader{made}{others}"
    elif model and timed[-1].counted_by == "model":
        place = f" at {short_line(model['line'], workdir)}" if model["line"] else ""
        how = f"on axis {script.batch_axis or 0} of the input to {model['name']}{place}"
    else:
        fit = process.note("fit")
        how = f"as Keras counts them in `fit` at {short_line(fit['line'], workdir)}" if fit else ""
    size = statistics.median_high(step.samples or 0 for step in timed)
    if script.samples_per_step:
        text = f"Counted {script.samples_per_step} samples a step, as script.samples_per_step says"
    elif doubt:
        text = "Counted steps in place of samples"
    else:
        each = size * len(windows) / processes
        text = f"Counted the samples {how} ({each:g} a step)"
    if any(step.tokens for step in timed) and _has_tokens(timed):
        has_mask = (loader or model or {}).get("has_mask")
        text += ", and tokens without padding" if has_mask else ", and tokens with any padding"
    ranks = process.notes["first_step"][0]["ranks"]
    if ranks > processes:
        text += f", on this host's {processes} of the {ranks} ranks"
    elif processes > 1:
        text += f", added over {processes} {'ranks' if ranks > 1 else 'processes'}"
    return f"{text}."


def _has_tokens(timed: list[Step]) -> bool:
    """Whether every step's were counted, and no others went into it."""
    has_others = sum(step.unused_batches for step in timed) >= _MANY_UNUSED * len(timed)
    return not has_others and all(step.tokens and step.model_calls < 2 for step in timed)


def _throughput(
    trial: Trial, command: Command, windows: list[Window], has_samples: bool
) -> dict[str, float]:
    """Processes that step on their own each have a window, and their rates are added."""
    seconds = [window.meter.totals.seconds for window in windows]
    given = trial.config.script.samples_per_step
    in_a_step = len(command.stepping) // len(windows)

    def added(name: str, counts: list[float]) -> dict[str, float]:
        rate = sum(count / span for count, span in zip(counts, seconds, strict=True))
        return {name: sum(counts), f"{name}_per_sec": rate}

    first = windows[0].timed
    values = {
        "window_sec": seconds[0],
        "steps": len(first),
        "steps_per_sec": len(first) / seconds[0],
    }
    if given:
        values |= added("samples", [given * in_a_step * len(each.numbers) for each in windows])
    elif has_samples:
        values |= added("samples", [sum(s.samples or 0 for s in each.timed) for each in windows])
    if all(_has_tokens(each.timed) for each in windows):
        values |= added("tokens", [sum(step.tokens for step in each.timed) for each in windows])
    if trial.config.takes_steps:
        values["optimizer_steps"] = sum(step.optimizer_steps for step in first)
        values["train_sec"] = seconds[0]
    if windows[0].kind == "epochs":
        values["epoch_sec"] = seconds[0] / len({step.epoch for step in first})
    return values


def _before_window(command: Command, window: Window) -> dict[str, float]:
    first, opening = window.steps[0], window.timed[0]
    return {
        "setup_sec": first.start - command.started,
        "warmup_sec": opening.start - first.start,
        "untimed_steps": window.numbers[-1] + 1 - len(window.numbers),
    }


def _handover(window: Window, loader: dict[str, Any] | None) -> dict[str, float]:
    """What taking a batch costs the step, however full the queue."""
    if loader is None:
        return {}
    has_workers = loader["used"]["num_workers"]
    waits = [step.waited or 0.0 for step in window.timed if step.ready or not has_workers]
    return {"handover_sec": statistics.median_low(waits)} if waits else {}


def _warn(trial: Trial, command: Command, window: Window) -> None:
    config, reporter, steps = trial.config, trial.reporter, len(window.numbers)
    if window.queued_batches:
        reporter.warn(
            "queue_refilled",
            "The script paused or ended before its loader's queue had emptied, and "
            f"{window.queued_batches} of the {steps} batches may have been made outside the "
            "window. If the loader is the bottleneck, the throughput is too high. Let it train for "
            "longer between pauses, or lower loader.prefetch.",
        )
    is_asked = config.measure.epochs or config.script.count_epoch_starts
    if window.kind != "steady" and not (is_asked and window.kind == "epochs"):
        reporter.warn(
            "never_steady",
            "The script's epochs, or its spans between pauses, are too short to show a steady "
            "speed, so the window holds their starts too. Give it more data.",
        )
    usual = statistics.median(step.seconds - step.paused_sec for step in window.timed)
    slow = [s for n, s in zip(window.numbers, window.timed, strict=True) if n < 2 or s.is_warmup]
    extra = sum(s.seconds - s.paused_sec - (s.waited or 0.0) - usual for s in slow)
    if extra > _NOTABLE_SHARE * (seconds := window.meter.totals.seconds):
        reporter.warn(
            "slow_first_steps",
            f"Warming up took {extra:.2g} s of the {seconds:.2g} s window, and a job pays that "
            "once. For the steady speed, leave out measure.epochs, or raise it.",
        )
    if config.measure.fixed_work and not window.is_complete:
        key = "measure.epochs" if config.measure.epochs else "measure.steps"
        reporter.warn(
            "stopped_early",
            f"The script gave only {steps} steps to time, which is less than {key} asks for. Let "
            "it train for longer.",
        )
