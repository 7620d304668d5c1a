"""Sets each of the command's Python processes up, as the trial's orders say."""

from __future__ import annotations

import faulthandler
import json
import os
import signal
from typing import Any

from . import determinism
from .log import Log
from .patching import after_import

ORDERS = "orders.json"
# Each process appends its stack to this file when it gets the signal. That the file exists shows
# that a Python was watched.
STACKS = "stacks"
# Scripts and schedulers use SIGUSR1 and SIGUSR2. This one is ignored where nothing handles it.
STACK_SIGNAL = signal.SIGURG


def start(folder: str) -> None:
    with open(os.path.join(folder, ORDERS), encoding="utf-8") as file:
        orders = json.load(file)
    stacks = os.open(os.path.join(folder, STACKS), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.register(STACK_SIGNAL, stacks, all_threads=False)
    log = Log(folder)
    if orders.get("checkout"):
        from .checkout import CheckoutFinder

        CheckoutFinder(*orders["checkout"]).install()
    if orders["guard"]:
        from . import files, trackers

        files.install(orders["guard"])
        trackers.install(orders["guard"])
    if orders["throttle"]:
        from .throttle import Link, Throttle

        throttle = orders["throttle"]
        Throttle(throttle["root"], Link(**throttle["link"]), throttle["sharded"]).install()
    if orders["stage"] == "transforms":
        from . import call_timing

        call_timing.install()
    if orders["determinism"]:
        determinism.install(orders["determinism"], log)

    def watch_pytorch(torch: Any) -> None:
        from .pytorch import PyTorchWatcher

        PyTorchWatcher(torch, log, orders).install()

    def watch_keras(keras: Any) -> None:
        from .keras_fit import KerasWatcher

        if hasattr(keras, "ops"):  # Keras 3
            KerasWatcher(keras, log, orders).install()

    after_import("torch", watch_pytorch)
    after_import("keras", watch_keras)
    log.time_saving()
