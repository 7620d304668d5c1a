"""From each stage alone: what limits the whole, and what would follow from a change."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from bench.analysis.sweep import CellResult, SweepResult
from bench.analysis.trial import TrialResult
from bench.core.formats import ANY_FORMAT, format_named
from bench.host.memory import MB

# DLIO's workload files, for ResNet-50.
PUBLISHED = {
    "a100": {"name": "ResNet-50 on an A100 (DLIO)", "step_ms": 435.0, "batch_size": 400},
    "h100": {"name": "ResNet-50 on an H100 (DLIO)", "step_ms": 224.0, "batch_size": 400},
}
# Of its workers' time: a loader that computes for less is mostly waiting.
_BUSY_SHARE = 0.6
# Of a step on a held batch: if kernels run for less, the GPU is waiting for the host.
_FED_SHARE = 0.85
# NVML gives the load in whole percent.
_LEAST_LOAD = 0.005


@dataclass(frozen=True)
class WhatIf:
    name: str
    step_ms: float
    batch_size: int
    needs_samples_per_sec: float
    needs_cores: float | None
    needs_mb_per_sec: float | None
    # With that step, and this machine's input pipeline as it is.
    samples_per_sec: float


@dataclass
class Diagnosis:
    # The swept keys of the configuration, which has a cell for each stage.
    axes: dict[str, str]
    cells: dict[str, CellResult]
    # None if a trial that it needs has no result.
    bottleneck: str | None = None
    # In samples/s, for those of storage, preprocessing, transfer, launch and compute that apply.
    capacities: dict[str, float] = field(default_factory=dict)
    # The throughput that is predicted if that one cost nothing.
    if_free: dict[str, float] = field(default_factory=dict)
    max_speedup: float | None = None
    # What the same model gives for the configuration as it is.
    modelled: float | None = None
    # The share of the reads that came from RAM.
    from_ram: float | None = None
    # Whether storage and preprocessing were told apart only by how busy the cores were.
    is_inferred: bool = False
    # Or else by where the loader's time went.
    is_from_time_split: bool = False
    # On a GPU: the share of a step alone in which kernels ran, if that is known.
    kernel_share: float | None = None
    what_if: list[WhatIf] = field(default_factory=list)

    def metric(self, stage: str, name: str = "samples_per_sec") -> float | None:
        return self.cells[stage].metrics.get(name) if stage in self.cells else None

    @property
    def whole(self) -> CellResult:
        return self.cells["all"]

    @property
    def profiled(self) -> TrialResult | None:
        """The trial that split the loader's time, if there is one."""
        finished = self.cells["transforms"].finished if "transforms" in self.cells else []
        return finished[0] if finished else None

    @property
    def has_one_loader(self) -> bool:
        """False for a script whose steps do not each take one batch from a loader."""
        return all(not t.script or round(t.script.batches_a_step) == 1 for t in self.whole.finished)

    @property
    def on_gpu(self) -> bool:
        return any(trial.params["device.kind"] == "cuda" for trial in self.whole.finished)


@dataclass(frozen=True)
class _Pipeline:
    """Seconds a sample."""

    loading: float
    # The part of the loading that the training process itself waits for, however full the queue.
    handover: float
    # Of processor time, over all of the machine's cores.
    computing: float


@dataclass(frozen=True)
class _Work:
    """Seconds a sample, of the step or of the copy before it."""

    # On a GPU, which works on while the host does other things.
    device: float = 0.0
    # In the training process, which cannot take the next batch meanwhile.
    host: float = 0.0
    # Of processor time, without any spent spinning in a wait for the GPU.
    computing: float = 0.0


def diagnoses(result: SweepResult) -> list[Diagnosis]:
    by_axes: dict[tuple[tuple[str, str], ...], dict[str, CellResult]] = {}
    for cell in result.cells:
        axes = tuple(pair for pair in cell.spec.axes.items() if pair[0] != "stage")
        by_axes.setdefault(axes, {})[cell.spec.config.stage] = cell
    found = [Diagnosis(dict(axes), cells) for axes, cells in by_axes.items() if "all" in cells]
    for diagnosis in found:
        needed = ["all", "loader"]
        if diagnosis.whole.spec.config.takes_steps:
            needed.append("step")
        if all(map(diagnosis.metric, needed)) and diagnosis.has_one_loader:
            _diagnose(diagnosis, [*result.design.what_if, *result.what_if])
    return found


def step_of(result: SweepResult) -> tuple[float, int] | None:
    """The milliseconds and samples of the one step that these trials took, without its waits."""
    cells = [cell for cell in result.cells if cell.spec.config.stage == "step"] or result.cells
    steps = [c.metrics for c in cells if c.metrics.get("data_wait_fraction", 1) < 1]
    if len(steps) != 1 or "samples" not in steps[0]:
        return None
    (metrics,) = steps
    working = metrics["window_sec"] * (1 - metrics["data_wait_fraction"])
    return 1000 * working / metrics["steps"], round(metrics["samples"] / metrics["steps"])


def _diagnose(found: Diagnosis, steps: list[dict[str, Any]]) -> None:
    found.capacities = _of_input(found)
    loader = _pipeline(found, "loader")
    copy = _copy(found)
    changes: dict[str, tuple[_Pipeline, _Work, _Work]] = {}
    step = _Work()
    if rate := found.metric("transfer"):
        found.capacities["transfer"] = rate
    if rate := found.metric("step"):
        split_step = _step_on_gpu if found.on_gpu else _step
        step, capacities, without = split_step(found, rate)
        found.capacities |= capacities
        changes = {name: (loader, copy, rest) for name, rest in without.items()}
    found.bottleneck = min(found.capacities, key=found.capacities.__getitem__)
    found.modelled = _together(found, loader, copy, step)
    changes["transfer"] = loader, _Work(), step
    if not found.is_inferred and "storage" in found.capacities:
        changes["storage"] = _pipeline(found, "preprocess"), copy, step
    if not found.is_inferred:
        reading = 1 / found.capacities.get("storage", math.inf)
        # Without a queue, the step waits for the reading too.
        handover = reading if loader.handover > loader.loading / 2 else loader.handover
        changes["preprocessing"] = _Pipeline(reading, handover, 0.0), copy, step
    for name in found.capacities:
        if name in changes and math.isfinite(freed := _together(found, *changes[name])):
            found.if_free[name] = freed
    if rate:
        found.max_speedup = max(1.0, rate / found.whole.metrics["samples_per_sec"])
        batch = _batch(found, "step")
        own = {"name": "this step", "step_ms": 1000 * batch / rate, "batch_size": round(batch)}
        found.what_if.append(_what_if(found, own, step))
    if not steps and not found.whole.spec.config.runs_script:  # a script need not be of images
        steps = list(PUBLISHED.values())
    found.what_if += [_what_if(found, each) for each in steps]


# The step's work, the capacities of its parts, and what would be left of it without each part.
_Step = tuple[_Work, dict[str, float], dict[str, _Work]]


def _step(found: Diagnosis, rate: float) -> _Step:
    work = _Work(host=1 / rate, computing=_computing(found, "step"))
    return work, {"compute": rate}, {"compute": _Work()}


def _step_on_gpu(found: Diagnosis, rate: float) -> _Step:
    """The host launches kernels and the GPU runs them, side by side. The slower sets the rate."""
    whole, kernels = 1 / rate, _per_sample(found, "step", "kernel_ms")
    # Only then is the host's time its own work, with no wait for the GPU in it.
    runs_ahead = kernels > 0
    if runs_ahead:
        found.kernel_share = min(1.0, kernels / whole)
    elif (load := found.metric("step", "gpu_busy_fraction")) is not None:
        found.kernel_share = max(_LEAST_LOAD, load)
    is_starved = found.kernel_share is not None and found.kernel_share < _FED_SHARE
    if found.kernel_share and is_starved:
        device, host = found.kernel_share * whole, whole
    else:
        device, host = whole, min(whole, _per_sample(found, "step", "launch_ms"))
    # Failing that, the host cannot be waiting for the GPU while that is idle.
    working = _per_sample(found, "step", "launch_cpu_ms") if runs_ahead else whole - device
    work = _Work(device, host, min(working, _computing(found, "step")))
    capacities = {"compute": 1 / device}
    without = {"launch": _Work(device)}
    if runs_ahead:
        without["compute"] = replace(work, device=0.0)
    elif not is_starved:
        without["compute"] = _Work()
    if is_starved or runs_ahead:
        capacities["launch"] = 1 / host
    return work, capacities, without


def _copy(found: Diagnosis) -> _Work:
    """From memory that is not pinned, the host waits for all of it."""
    if not (rate := found.metric("transfer")):
        return _Work()
    return _Work(1 / rate, min(1 / rate, _per_sample(found, "transfer", "launch_ms")))


def _of_input(found: Diagnosis) -> dict[str, float]:
    loader, in_ram = _loader_rate(found, "loader"), _loader_rate(found, "preprocess")
    cold, warm = found.metric("read-cold"), found.metric("read-warm")
    whole = found.whole.finished
    if format_named(whole[0].params.get("dataset.format")).in_memory:
        return {"preprocessing": loader}
    is_bypassed = found.cells["loader"].finished[0].bypassed_storage
    # Files of any kind cannot be read alone. The storage takes what the loader saves from RAM.
    if whole[0].params.get("dataset.format") == ANY_FORMAT and in_ram and not is_bypassed:
        if loader > 0.85 * in_ram:
            return {"preprocessing": in_ram}
        return {"storage": 1 / (1 / loader - 1 / in_ram), "preprocessing": in_ram}
    # The read stages say nothing about a loader that does not read those files.
    if not cold or not in_ram or is_bypassed:
        found.is_inferred = True
        if named := _by_time_split(found):
            found.is_from_time_split = True
            return {named: loader}
        cores = min(max(1, whole[0].params.get("loader.workers", 1)), _cores(found))
        busy = found.metric("loader", "trial_cores") or cores
        # A user's loader may work in one thread, whatever it was told.
        is_busy = busy >= _BUSY_SHARE * cores or 0.85 < busy < 1.15
        return {"preprocessing" if is_busy else "storage": loader}
    storage = cold
    if warm:
        # Where the kernel will not say, only a dataset that was read again is known to be in RAM.
        resident = found.metric("all", "resident_fraction") or 0.0
        repeated = sum(trial.repeated_fraction or 0.0 for trial in whole) / len(whole)
        found.from_ram = 1 - (1 - resident) * (1 - repeated)
        storage = 1 / (found.from_ram / warm + (1 - found.from_ram) / cold)
    # The loader may have fewer readers than were assumed for it, or more.
    if loader < in_ram / 2 and (found.from_ram or 0) < 0.9:
        storage = min(storage, 1 / (1 / loader - 1 / in_ram))
    # A loader that outruns the read stage reads in some other way, or not while it is timed.
    if loader > storage and loader > 0.85 * in_ram:
        return {"preprocessing": in_ram}
    return {"storage": max(storage, loader), "preprocessing": in_ram}


def _by_time_split(found: Diagnosis) -> str | None:
    """None if much of the time is in the user's own lines, which may be either."""
    split = found.profiled.time_split if found.profiled else None
    if split is None or not split.parts:
        return None
    if sum(part["share"] for part in split.parts if part["name"] == "reading") > 0.5:
        return "storage"
    return "preprocessing" if split.method == "timed" else None


def _loader_rate(found: Diagnosis, stage: str) -> float:
    """Free storage cannot slow a loader. Where it seems to, both trials measured one thing."""
    loader, in_ram = found.metric("loader") or 0.0, found.metric("preprocess") or 0.0
    return (loader + in_ram) / 2 if 0 < in_ram < loader else found.metric(stage) or 0.0


def _pipeline(found: Diagnosis, stage: str) -> _Pipeline:
    loading = 1 / _loader_rate(found, stage)
    handover = (found.metric(stage, "handover_sec") or 0.0) / _batch(found, stage)
    return _Pipeline(loading, min(loading, handover), _computing(found, stage))


def _together(found: Diagnosis, loader: _Pipeline, copy: _Work, step: _Work) -> float:
    """The slowest of the loader, the GPU, the training process and the cores sets the pace."""
    slowest = max(
        loader.loading,
        copy.device + step.device,
        loader.handover + copy.host + step.host,
        (loader.computing + step.computing) / _cores(found),
    )
    return 1 / slowest if slowest else math.inf


def _what_if(found: Diagnosis, step: dict[str, Any], work: _Work | None = None) -> WhatIf:
    """Of a step from elsewhere, only the length is known, and not its `work`."""
    step = {"batch_size": round(_batch(found, "all"))} | step
    rate = 1000 * step["batch_size"] / step["step_ms"]
    if work is None:
        work = _Work(device=1 / rate) if found.on_gpu else _Work(host=1 / rate)
    per_sample = _computing(found, "preprocess") or _computing(found, "loader")
    read = found.metric("read-cold", "bytes_read"), found.metric("read-cold", "samples")
    return WhatIf(
        **step,
        needs_samples_per_sec=rate,
        needs_cores=rate * per_sample or None,
        needs_mb_per_sec=rate * read[0] / read[1] / MB if read[0] and read[1] else None,
        samples_per_sec=_together(found, _pipeline(found, "loader"), _copy(found), work),
    )


def _per_sample(found: Diagnosis, stage: str, milliseconds: str) -> float:
    return (found.metric(stage, milliseconds) or 0.0) / 1000 / _batch(found, stage)


def _computing(found: Diagnosis, stage: str) -> float:
    """0 if it is not known. A loader on the GPU spins as it waits, and that is no work."""
    if stage != "step" and found.whole.spec.config.loader.option.needs_gpu:
        return 0.0
    rate = found.metric(stage) if stage == "step" else _loader_rate(found, stage)
    return (found.metric(stage, "trial_cores") or 0.0) / (rate or math.inf)


def _batch(found: Diagnosis, stage: str) -> float:
    return (found.metric(stage, "samples") or 1) / (found.metric(stage, "steps") or 1)


def _cores(found: Diagnosis) -> float:
    return float(found.whole.finished[0].environment["usable_cores"])
