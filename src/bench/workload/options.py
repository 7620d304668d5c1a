"""The built-in options that suit any kind of data."""

from dataclasses import dataclass

from bench.core.options import Loader, Option

_OF_USER = ["factory", "options"]


@dataclass
class ScriptLoaderKeys:
    """None leaves the script's DataLoader as it is."""

    pin_memory: bool | None = None
    persistent_workers: bool | None = None


LOADERS = {
    "custom": Loader(
        entry="bench.workload.custom_loader:batches", reads=_OF_USER, calls_transform=True
    ),
    "script": Loader(keys=ScriptLoaderKeys, opaque=True, unchecked="it is a script's own"),
}
MODELS = {"custom": Option(entry="bench.workload.custom_parts:custom_model", reads=_OF_USER)}
OPTIMIZERS = {
    "custom": Option(entry="bench.workload.custom_parts:custom_optimizer", reads=_OF_USER)
}
SCHEDULES = {
    "constant": Option(entry="bench.workload.schedules:constant", reads=["interval", "warmup"]),
    "cosine": Option(entry="bench.workload.schedules:cosine", reads=["interval", "warmup"]),
    "step": Option(
        entry="bench.workload.schedules:stepwise", reads=["interval", "warmup", "period", "gamma"]
    ),
    "custom": Option(entry="bench.workload.schedules:custom", reads=["interval", *_OF_USER]),
}
DEVICES = {
    "auto": Option(entry="bench.workload.devices:open_auto", reads=["index"]),
    "cpu": Option(entry="bench.workload.devices:open_cpu"),
    "cuda": Option(
        entry="bench.workload.devices:open_cuda",
        reads=["index"],
        needs_gpu=True,
        without_gpu="device=cpu or device=emulated",
    ),
    "emulated": Option(entry="bench.workload.devices:open_emulated", reads=["step_ms"]),
}
DETERMINISM = {
    "unseeded": Option(),
    "seeded": Option(),
    "cudnn": Option(),
    "strict": Option(reads=["fill_memory"]),
    "script": Option(),
}
