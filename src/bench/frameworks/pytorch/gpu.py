"""An NVIDIA GPU through PyTorch, timed with device events."""

import re
from typing import Any

import torch

from bench.core.errors import CannotRunError
from bench.host.gpus import cuda_uuid
from bench.measure.clock import Clock
from bench.workload.devices import check_index

# No GPU's clock is faster.
_MOST_CYCLES_PER_SECOND = 3e9


def select_gpu(index: int) -> tuple[str, str]:
    if torch.version.cuda is None:
        raise CannotRunError(
            f"PyTorch {torch.__version__} was built without CUDA, so it cannot use a GPU. "
            "Install a CUDA build, or use device=cpu with a CPU loader."
        )
    if not torch.cuda.is_available():
        raise CannotRunError(
            f"PyTorch finds no GPU that it can use. It was built for CUDA {torch.version.cuda}: "
            "check that `nvidia-smi` shows a GPU and that version or later, or use device=cpu "
            "with a CPU loader."
        )
    check_index(index, torch.cuda.device_count())
    torch.cuda.set_device(index)
    card = torch.cuda.get_device_properties(index)
    built_for = [int(number) for number in re.findall(r"\d+", " ".join(torch.cuda.get_arch_list()))]
    if 10 * card.major + card.minor < min(built_for, default=0):
        raise CannotRunError(
            f"PyTorch {torch.__version__} has no kernels for the {card.name}, whose compute "
            f"capability is {card.major}.{card.minor}: it needs {min(built_for) / 10:.1f} or more. "
            "Install a build of PyTorch for an older CUDA, or use device=cpu with a CPU loader."
        )
    return cuda_uuid(index), card.name


def usable_name(device: Any) -> str:
    """Raises whatever PyTorch does if nothing can be put there."""
    return str(torch.empty(0, device=device).device)


class CudaClock(Clock):
    """Marks the GPU's own stream, which the host runs ahead of."""

    marks_torch_stream = True

    def mark(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def ready(self, mark: Any) -> bool:
        return bool(mark.query())

    def seconds(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end)) / 1000

    def synchronize(self) -> None:
        # Not the whole device: a GPU loader's streams are busy with batches for later.
        torch.cuda.current_stream().synchronize()

    def delay(self, seconds: float) -> bool:
        torch.cuda._sleep(round(seconds * _MOST_CYCLES_PER_SECOND))
        return True
