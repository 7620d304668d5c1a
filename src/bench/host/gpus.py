"""NVIDIA GPUs, seen without importing a framework or opening a CUDA context."""

import ctypes
import functools
import os
import uuid
from dataclasses import dataclass
from typing import Any

from bench.host.memory import MB


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str
    memory_mb: float
    driver: str


@functools.cache
def nvml() -> Any | None:
    """The initialised NVML bindings, or None where they or the driver are missing."""
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def list_gpus() -> list[Gpu]:
    library = nvml()
    if library is None:
        return []
    gpus = []
    for index in range(library.nvmlDeviceGetCount()):
        try:
            handle = library.nvmlDeviceGetHandleByIndex(index)
            gpu = Gpu(
                index=index,
                uuid=library.nvmlDeviceGetUUID(handle),
                name=library.nvmlDeviceGetName(handle),
                memory_mb=round(library.nvmlDeviceGetMemoryInfo(handle).total / MB),
                driver=library.nvmlSystemGetDriverVersion(),
            )
        except library.NVMLError:
            # A container may be refused the host's other GPUs.
            continue
        gpus.append(gpu)
    return gpus


def why_no_gpu() -> str | None:
    """Why there is certainly no GPU to use. None leaves the last word to the framework."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides them all"
    if nvml() is not None:
        return None if nvml_count() else "the NVIDIA driver finds none"
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "this machine has no NVIDIA driver"
    return None


def cuda_uuid(index: int) -> str:
    """NVML's name for the GPU that CUDA numbers so. The two may count in different orders."""
    driver, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    found = ctypes.create_string_buffer(16)
    driver.cuInit(0)
    driver.cuDeviceGet(ctypes.byref(device), index)
    driver.cuDeviceGetUuid(found, device)
    return f"GPU-{uuid.UUID(bytes=found.raw)}"


def nvml_count() -> int:
    library = nvml()
    return 0 if library is None else int(library.nvmlDeviceGetCount())
