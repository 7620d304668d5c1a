"""The commands to try after a diagnosis. Each sweeps one remedy beside what there is."""

import shlex
from collections.abc import Iterator

from bench.analysis.diagnosis import Diagnosis
from bench.sweep.plan.input.overrides import key_of
from bench.sweep.plan.schema import is_free_key

# A reason, a key, and the value to try.
Remedy = tuple[str, str, object]


def next_steps(found: Diagnosis) -> list[tuple[str, str]]:
    if found.bottleneck is None:
        return []
    params = found.whole.finished[0].params
    steps = [
        (why, _command(found, "-m", {key: f"{_typed(params[key])},{value}"}))
        for why, key, value in _REMEDIES[found.bottleneck](found)
    ]
    is_step = found.bottleneck in ("launch", "compute")
    if not is_step and not found.whole.spec.config.machine.is_rented:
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
    words = [f"{'++' * is_free_key(key)}{key}={text}" for key, text in changes.items()]
    return shlex.join(["python", "-m", "bench", verb, *kept, *words])


def _typed(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _of_storage(found: Diagnosis) -> Iterator[Remedy]:
    config, params = found.whole.spec.config, found.whole.finished[0].params
    if params["dataset.format"] == "files" and not config.loader.is_opaque:
        yield "Read a few large files", "dataset.format", "webdataset"
    if not config.loader.option.readers and params["dataset.format"] in ("files", "none"):
        yield "Have more reads under way", "loader.workers", 4 * max(1, params["loader.workers"])
    if config.data_source.name not in ("local", "file"):
        nearer = "file" if config.data_source.option.stage else "local"
        yield "Copy the data to this machine first", "data_source", nearer


def _of_preprocessing(found: Diagnosis) -> Iterator[Remedy]:
    config, trial = found.whole.spec.config, found.whole.finished[0]
    cores = int(trial.environment["usable_cores"])
    if trial.params["loader.workers"] < cores:
        yield "Use all the cores", "loader.workers", cores
    if config.dataset.is_absent:
        return
    yield from _on_gpu(found, "Decode and augment on the GPU")
    if config.loader.name != "fast-cpu":
        yield "Use bench's own CPU loader", "loader", "fast-cpu"
    is_encoded = trial.params["dataset.format"] not in ("tfrecord-raw", "memory")
    if is_encoded and not config.aug_load and not config.loader.is_opaque:
        yield "Store the images decoded", "dataset.format", "tfrecord-raw"


def _on_gpu(
    found: Diagnosis, why: str = "Send JPEGs to the GPU, and not floats"
) -> Iterator[Remedy]:
    config = found.whole.spec.config
    has_gpu = found.whole.finished[0].environment["gpus"]
    if has_gpu and not config.loader.option.needs_gpu and not config.dataset.is_absent:
        yield why, "loader", "dali-gpu,pytorch-gpu"


def _of_compute(found: Diagnosis) -> Iterator[Remedy]:
    config = found.whole.spec.config
    if config.device.step_ms:
        yield "Try a device twice as fast", "device.step_ms", f"{config.device.step_ms / 2:g}"
    elif config.framework.name != "mxnet":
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
