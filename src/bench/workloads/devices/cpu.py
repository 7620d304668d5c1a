from bench.contract.config import TrialConfig
from bench.workloads.job import Device


def open_device(config: TrialConfig) -> Device:
    return Device("cpu")
