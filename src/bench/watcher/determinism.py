"""Applies a typed determinism mode to a script."""

from __future__ import annotations

import functools
import sys
from typing import Any

from .log import Log
from .patching import after_import, users_line


def install(mode: dict[str, Any], log: Log) -> None:
    """`mode` has the keys of the config group, and a `seed`."""

    def set_up_pytorch(torch: Any) -> None:
        if mode["seeded"]:
            torch.manual_seed(mode["seed"])
        set_flags(torch, mode)
        torch.manual_seed = noting(torch.manual_seed)

    def set_up_keras(keras: Any) -> None:
        if mode["seeded"]:
            keras.utils.set_random_seed(mode["seed"])
        if mode["algorithms"] and "tensorflow" in sys.modules:
            sys.modules["tensorflow"].config.experimental.enable_op_determinism()
        keras.utils.set_random_seed = noting(keras.utils.set_random_seed)

    def noting(set_seed: Any) -> Any:
        @functools.wraps(set_seed)
        def noted(*arguments: Any, **keywords: Any) -> Any:
            if not log.passes and not _is_in_loader_worker():
                log.note("seeded", line=users_line())
            return set_seed(*arguments, **keywords)

        return noted

    if mode["seeded"]:
        for name in ("random", "numpy.random"):
            after_import(name, lambda module: module.seed(mode["seed"]))
    after_import("torch", set_up_pytorch)
    after_import("keras", set_up_keras)


def set_flags(torch: Any, mode: dict[str, Any]) -> None:
    """It is called again once the script has begun to train, and so has set its own."""
    torch.backends.cudnn.deterministic = mode["cudnn"]
    if mode["cudnn"]:
        torch.backends.cudnn.benchmark = False
    is_lenient = torch.is_deterministic_algorithms_warn_only_enabled()
    if torch.are_deterministic_algorithms_enabled() != mode["algorithms"] or is_lenient:
        torch.use_deterministic_algorithms(mode["algorithms"])
    if mode["algorithms"] and hasattr(torch.utils, "deterministic"):
        torch.utils.deterministic.fill_uninitialized_memory = bool(mode["fill_memory"])


def _is_in_loader_worker() -> bool:
    processes = sys.modules.get("multiprocessing")
    return processes is not None and processes.current_process().daemon
