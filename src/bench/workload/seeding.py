"""The parts of a determinism mode that belong to no framework."""

import os
import random
import secrets
import sys
from typing import Any

from bench.core.config import TrialConfig
from bench.host.cores import cores_each


def process_environment(config: TrialConfig) -> dict[str, str]:
    """Variables that only count if they are set before the trial's process starts."""
    variables = dict(config.framework.impl.environment)
    if config.determinism.cudnn:
        variables["TF_CUDNN_DETERMINISTIC"] = "1"
        variables["MXNET_CUDNN_AUTOTUNE_DEFAULT"] = "0"
    if config.determinism.seeded:
        variables["PYTHONHASHSEED"] = str(config.seed)
    if config.device.count > 1 and "OMP_NUM_THREADS" not in os.environ:
        # torchrun would give each rank one thread.
        variables["OMP_NUM_THREADS"] = str(cores_each(config.device.count))
    if config.determinism.algorithms:
        variables["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        variables["MXNET_ENFORCE_DETERMINISM"] = "1"
    return variables


def choose_seed(config: TrialConfig) -> int:
    return config.seed if config.determinism.seeded else secrets.randbits(31)


def seed_generators(seed: int) -> None:
    """Seed Python, NumPy and every framework that has been imported."""
    import numpy as np

    random.seed(seed)
    np.random.seed(seed)
    if (torch := sys.modules.get("torch")) is not None:
        torch.manual_seed(seed)  # seeds CUDA too
    if (keras := sys.modules.get("keras")) is not None:
        keras.utils.set_random_seed(seed)
    seed_opaque_generators(seed)


def seed_opaque_generators(seed: int) -> None:
    """Those whose state cannot be read, and so not saved."""
    if (tensorflow := sys.modules.get("tensorflow")) is not None:
        tensorflow.random.set_seed(seed)
    if (mxnet := sys.modules.get("mxnet")) is not None:
        mxnet.random.seed(seed)


def generator_states() -> dict[str, Any]:
    """As JSON can hold them."""
    import numpy as np

    kind, keys, *rest = np.random.get_state()
    states: dict[str, Any] = {
        "python": random.getstate(),
        "numpy": [kind, list(map(int, keys)), *rest],
    }
    if (torch := sys.modules.get("torch")) is not None:
        states["torch"] = torch.get_rng_state().numpy().tobytes().hex()
        if torch.cuda.is_initialized():
            states["cuda"] = torch.cuda.get_rng_state().numpy().tobytes().hex()
    return states


def restore_generators(states: dict[str, Any]) -> None:
    import numpy as np

    version, words, gauss = states["python"]
    random.setstate((version, tuple(words), gauss))
    np.random.set_state(tuple(states["numpy"]))
    if (torch := sys.modules.get("torch")) is not None and "torch" in states:
        torch.set_rng_state(torch.frombuffer(bytearray.fromhex(states["torch"]), dtype=torch.uint8))
        if "cuda" in states and torch.cuda.is_initialized():
            on_gpu = torch.frombuffer(bytearray.fromhex(states["cuda"]), dtype=torch.uint8)
            torch.cuda.set_rng_state(on_gpu)
