"""A GPU if the machine has one, else the CPU."""

from bench.contract.config import TrialConfig
from bench.contract.errors import CannotRunError
from bench.host.gpus import nvml_count, why_no_gpu
from bench.workloads.devices import cuda
from bench.workloads.job import Device


def open_device(config: TrialConfig) -> Device:
    if why_no_gpu():
        return Device("cpu")

    try:
        return cuda.open_device(config)
    except CannotRunError:
        # Whoever pays for a GPU does not expect the CPU's figures.
        if nvml_count():
            raise
        return Device("cpu")
