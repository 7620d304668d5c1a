"""Seeds and random state. Python and NumPy are handled here, and each framework does its own."""

import os
import random
import secrets
from typing import Any

from bench.core.config import TrialConfig
from bench.core.options import FRAMEWORKS
from bench.host.cores import cores_each


def process_environment(config: TrialConfig) -> dict[str, str]:
    """Variables that only count if they are set before the trial's process starts."""
    variables = dict(config.framework.option.environment)
    for framework in FRAMEWORKS.builtin.values():
        variables |= framework.determinism_variables(config.determinism)
    if config.determinism.seeded:
        # It only has to repeat. With one value for all seeds, their trials can share a fork server.
        variables["PYTHONHASHSEED"] = str(config.seed if config.runs_script else TrialConfig.seed)
    if config.device.count > 1 and "OMP_NUM_THREADS" not in os.environ:
        # torchrun would give each rank one thread.
        variables["OMP_NUM_THREADS"] = str(cores_each(config.device.count))
    return variables


def choose_seed(config: TrialConfig, round_: int) -> int:
    return config.seed_of_round(round_) if config.determinism.seeded else secrets.randbits(31)


def seed_generators(seed: int) -> None:
    """Seed Python, NumPy and every framework that has been imported."""
    import numpy as np

    random.seed(seed)
    np.random.seed(seed)
    for framework in FRAMEWORKS.builtin.values():
        framework.seed(seed)


def seed_unsaved_generators(seed: int) -> None:
    """Seed those whose state cannot be read, and so is in no checkpoint."""
    for framework in FRAMEWORKS.builtin.values():
        framework.seed_unsaved(seed)


def generator_states() -> dict[str, Any]:
    """As JSON can hold them."""
    import numpy as np

    kind, keys, *rest = np.random.get_state()
    states: dict[str, Any] = {
        "python": random.getstate(),
        "numpy": [kind, list(map(int, keys)), *rest],
    }
    for framework in FRAMEWORKS.builtin.values():
        states |= framework.random_state()
    return states


def restore_generators(states: dict[str, Any]) -> None:
    import numpy as np

    version, words, gauss = states["python"]
    random.setstate((version, tuple(words), gauss))
    np.random.set_state(tuple(states["numpy"]))
    for framework in FRAMEWORKS.builtin.values():
        framework.restore_random_state(states)
