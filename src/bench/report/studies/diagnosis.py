"""Where the bottleneck is, and what it would take to feed another step."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich.table import Table
from rich.text import Text

from bench.analysis.diagnosis import Diagnosis, diagnoses
from bench.analysis.sweep import SweepResult
from bench.report.console import make_table, plain
from bench.report.numbers import mean_and_spread, significant
from bench.report.studies.findings import Findings
from bench.report.studies.remedies import next_steps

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


def findings(result: SweepResult) -> Findings:
    found, each = Findings(), diagnoses(result)
    for diagnosis in each:
        where = " ".join(f"{key}={value}" for key, value in diagnosis.axes.items())
        of = f", with {where}" * bool(where)
        sentence = _sentence(diagnosis)
        found.sentences.append(
            f"With {where}, {sentence}" if where else sentence.capitalize()[0] + sentence[1:]
        )
        found.limits += [f"With {where}: {line}" if where else line for line in _limits(diagnosis)]
        found.tables |= {
            f"Stages{of}": _stages(diagnosis),
            f"Trials{of}": _trials(diagnosis),
            f"To feed a step{of}": _what_ifs(diagnosis),
        }
        found.commands += [(why + of, command) for why, command in next_steps(diagnosis)]
    if any(diagnosis.what_if for diagnosis in each):
        found.limits.append(
            "Predictions take each stage's speed as fixed, and cores like these as adding up. They "
            "leave out memory bandwidth, other devices on the host, and a loader's GPU time."
        )
    if all(len(cell.finished) < 2 for cell in result.cells):
        found.limits.append("One round shows no spread. For one, add sweep.rounds=3.")
    listed = list(map(_as_json, each))
    found.content = (listed[0] if len(listed) == 1 else {}) | {"diagnoses": listed}
    return found


def _sentence(found: Diagnosis) -> str:
    if found.bottleneck is None:
        return "there is no diagnosis, since a trial that it needs has no result."
    capacity, rate = found.capacities[found.bottleneck], found.whole.metrics["samples_per_sec"]
    text = (
        f"the bottleneck is {found.bottleneck}, which can do {_rough(capacity)} samples/s. "
        f"Everything together runs at {_rough(rate)}"
    )
    if found.max_speedup:
        text += f". A free input pipeline would make that at most {_rough(found.max_speedup)}×"
        text += " as fast"
    if found.bottleneck == "launch":
        text += (
            f". Even with its batch at hand, the GPU runs kernels for only "
            f"{found.kernel_share:.0%} of a step, and waits for the host to launch them"
        )
    return f"{text}.{' (Emulated.)' * found.whole.emulated}"


def _limits(found: Diagnosis) -> Iterator[str]:
    if found.bottleneck is None:
        return
    least, rate = found.capacities[found.bottleneck], found.whole.metrics["samples_per_sec"]
    for name, capacity in found.capacities.items():
        if name != found.bottleneck and capacity < (1 + _CLOSE) * least:
            yield f"The capacity of {name} is about as low, so curing one alone gains little."
    if found.is_inferred:
        yield (
            "The loader's reading could not be run alone, so storage and preprocessing were told "
            f"apart only by its use of {found.metric('loader', 'trial_cores') or 0:.1f} cores."
        )
    if found.modelled and abs(found.modelled / rate - 1) > _CLOSE:
        yield (
            f"The stages add up to {_rough(found.modelled)} samples/s, and not to the "
            f"{_rough(rate)} measured, so the predictions may be off by as much."
        )
    cold = found.metric("read-cold")
    if cold and cold < least and (found.from_ram or 0) > _CLOSE:
        yield (
            f"{found.from_ram:.0%} of the reads came from RAM. In a first epoch, or with a dataset "
            f"too large for it, storage would be the bottleneck, at {_rough(cold)} samples/s."
        )
    if found.metric("read-warm") and (found.metric("read-cold", "resident_fraction") or 0) > _CLOSE:
        yield "The files could not be evicted from RAM, as on tmpfs, so the cold reads were warm."
    if found.on_gpu and found.metric("step"):
        yield from _gpu_limits(found)
    if found.whole.spec.config.loader.option.needs_gpu:
        yield "The cores that a GPU loader needs are not given, since it spins while it waits."


def _gpu_limits(found: Diagnosis) -> Iterator[str]:
    in_pytorch = found.whole.spec.config.framework.name == "pytorch"
    if not in_pytorch:
        yield "Outside PyTorch, the copy to the device counts as part of the step."
    if found.kernel_share is None:
        yield "The GPU's load is not known, so compute includes any wait for kernel launches."
    elif in_pytorch and not found.metric("step", "kernel_ms"):
        yield (
            "The step waits for the GPU, as with .item() or more kernels than CUDA can queue. So "
            "the host's work could not be timed alone, and the GPU's is taken from its load."
        )


def _stages(found: Diagnosis) -> Table:
    right = ("capacity, samples/s", "predicted if it were free")
    table = make_table("stage", *right, "", right=right)
    for name, capacity in found.capacities.items():
        mark = Text("bottleneck", "red") if name == found.bottleneck else ""
        table.add_row(name, _rough(capacity), _rough(found.if_free.get(name)), mark)
    return table


def _trials(found: Diagnosis) -> Table:
    right = (
        "samples/s",
        "cores busy",
        "MB/s",
        "data wait",
        *(["GPU busy"] if found.on_gpu else []),
    )
    table = make_table("trial", *right, right=right)
    for stage, name in _TRIALS.items():
        if cell := found.cells.get(stage):
            means, reads = cell.metrics, stage.startswith("read-") and cell.finished
            if reads:
                name += f", {cell.finished[0].params['loader.readers']} at a time"
            table.add_row(
                name + " (emulated)" * cell.emulated,
                mean_and_spread(cell.points()) if cell.finished else cell.trials[0].status,
                f"{means['trial_cores']:.1f}" if "trial_cores" in means and not reads else "",
                _rough(means["bytes_read"] / means["window_sec"] / 1e6) if reads else "",
                f"{means['data_wait_fraction']:.0%}"
                if stage == "all" and "data_wait_fraction" in means
                else "",
                *([_busy(means, stage)] if found.on_gpu else []),
            )
    return table


def _busy(means: dict[str, float], stage: str) -> str:
    if "gpu_busy_fraction" not in means or stage.startswith("read-"):
        return ""
    return f"{means['gpu_busy_fraction']:.0%}"


def _what_ifs(found: Diagnosis) -> Table:
    right = ("ms", "batch", "needs samples/s", "cores", "MB/s", "would get here")
    table = make_table("to feed", *right, right=right)
    for each in found.what_if:
        needs = each.needs_samples_per_sec, each.needs_cores, each.needs_mb_per_sec
        figures = map(_rough, (*needs, each.samples_per_sec))
        table.add_row(plain(each.name), significant(each.step_ms), str(each.batch_size), *figures)
    return table


def _rough(value: float | None) -> str:
    return "" if value is None else significant(value, 2)


def _as_json(found: Diagnosis) -> dict[str, Any]:
    return {
        "axes": found.axes,
        "bottleneck": found.bottleneck,
        "capacities": found.capacities,
        "samples_per_sec": found.metric("all"),
        "max_speedup": found.max_speedup,
        "predicted_if_free": found.if_free,
        "stages": {stage: found.metric(stage) for stage in found.cells if found.metric(stage)},
        "what_if": list(map(asdict, found.what_if)),
        "next_steps": [{"why": why, "command": command} for why, command in next_steps(found)],
    }
