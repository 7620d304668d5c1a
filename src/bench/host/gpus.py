"""NVIDIA GPUs, seen without importing a framework or opening a CUDA context."""

import contextlib
import ctypes
import functools
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bench.host.memory import MB


@dataclass(frozen=True)
class Gpu:
    """A whole card, or one instance of a card that is divided with MIG."""

    # Of the card, as `nvidia-smi` counts.
    index: int
    uuid: str
    name: str
    memory_mb: float
    driver: str

    @property
    def is_mig_instance(self) -> bool:
        return self.uuid.startswith("MIG-")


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
    return list(nvml_handles())


def nvml_handles() -> dict[Gpu, Any]:
    library: Any = nvml()
    handles = {}
    for index in range(nvml_count()):
        # A container may be refused the host's other GPUs.
        with contextlib.suppress(library.NVMLError):
            card = library.nvmlDeviceGetHandleByIndex(index)
            for handle in list(_mig_instances(card)) or [card]:
                gpu = Gpu(
                    index=index,
                    uuid=library.nvmlDeviceGetUUID(handle),
                    name=library.nvmlDeviceGetName(handle),
                    memory_mb=round(library.nvmlDeviceGetMemoryInfo(handle).total / MB),
                    driver=library.nvmlSystemGetDriverVersion(),
                )
                handles[gpu] = handle
    return handles


def _mig_instances(card: Any) -> Iterator[Any]:
    library: Any = nvml()
    slots = 0
    with contextlib.suppress(library.NVMLError):  # most cards cannot be divided
        current_mode, _ = library.nvmlDeviceGetMigMode(card)
        if current_mode == library.NVML_DEVICE_MIG_ENABLE:
            slots = library.nvmlDeviceGetMaxMigDeviceCount(card)
    for slot in range(slots):
        with contextlib.suppress(library.NVMLError):  # the slot is empty, or another container's
            yield library.nvmlDeviceGetMigDeviceHandleByIndex(card, slot)


def nvml_count() -> int:
    library = nvml()
    return 0 if library is None else int(library.nvmlDeviceGetCount())


def why_no_gpu() -> str | None:
    """Why there is certainly no GPU to use. None leaves the last word to the framework."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides them all"
    if nvml() is not None:
        return None if nvml_count() else "the NVIDIA driver finds none"
    return None if driver_cuda_version() else "this machine has no NVIDIA driver"


def driver_cuda_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver can run. None without a driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000, version.value % 1000 // 10


def cuda_uuid(index: int) -> str:
    """NVML's name for the GPU that CUDA numbers so. The two may count in different orders."""
    driver, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    found = ctypes.create_string_buffer(16)
    driver.cuInit(0)
    driver.cuDeviceGet(ctypes.byref(device), index)
    # The first version of this call names the whole card, also for a MIG instance.
    driver.cuDeviceGetUuid_v2(found, device)
    return nvml_uuid(str(uuid.UUID(bytes=found.raw)))


def nvml_uuid(digits: str) -> str:
    """CUDA's UUID with the prefix that NVML gives it."""
    return next((gpu.uuid for gpu in list_gpus() if gpu.uuid.endswith(digits)), f"GPU-{digits}")


def move_to_front(index: int) -> bool:
    """Have CUDA number that GPU 0, if it exists. This works only before CUDA's first use."""
    names = [str(number) for number in range(nvml_count())]
    if chosen := os.environ.get("CUDA_VISIBLE_DEVICES"):
        names = chosen.split(",")
    if index >= len(names):
        return False
    names.insert(0, names.pop(index))
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(names)
    return True
