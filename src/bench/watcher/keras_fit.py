"""Watches `fit` of Keras 3, through the list of callbacks that it calls anyway."""

from __future__ import annotations

import functools
import inspect
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

from .counting import first_array
from .log import Log
from .patching import users_line

_CALLBACKS = (
    *("on_epoch_begin", "on_train_batch_begin", "on_train_batch_end"),
    *("on_test_begin", "on_test_batch_end", "on_test_end"),
)
_ENDLESS_EPOCH = 2**31 - 1


class KerasWatcher:
    def __init__(self, keras: Any, log: Log, orders: dict[str, Any]) -> None:
        self._keras, self._log, self._stage = keras, log, orders["stage"]
        self._model: Any = None
        self._first_batch = self._samples = self._batches = 0
        self._evaluation_began = 0.0
        self._sizes: set[int | None] = set()

    def install(self) -> None:
        keras = self._keras
        keras.Model.fit = self._wrap_fit(keras.Model.fit)
        callbacks = keras.callbacks.CallbackList
        for name in _CALLBACKS:
            self._call_before(callbacks, name)

    def _call_before(self, owner: Any, name: str) -> None:
        method, own = getattr(owner, name), getattr(self, f"_{name}")

        @functools.wraps(method)
        def watched(callbacks: Any, *arguments: Any, **keywords: Any) -> Any:
            if self._model is not None:
                own(*arguments, **keywords)
            return method(callbacks, *arguments, **keywords)

        setattr(owner, name, watched)

    def _wrap_fit(self, fit: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(fit)
        def watched_fit(model: Any, *arguments: Any, **keywords: Any) -> Any:
            call = inspect.signature(fit).bind(model, *arguments, **keywords)
            self._log.note("fit", line=users_line(), is_counted=self._counts_samples(model))
            self._model, self._log.is_in_keras = model, True
            try:
                if self._stage != "all":
                    self._run_stage(call.arguments)
                return fit(*call.args, **call.kwargs)
            finally:
                self._model, self._log.is_in_keras = None, False

        return watched_fit

    def _counts_samples(self, model: Any) -> bool:
        """Keras weighs each loss by its batch's size. JAX keeps that to itself during an epoch."""
        is_own_step = type(model).train_step.__module__.startswith("keras.")
        return bool(is_own_step and self._keras.backend.backend() != "jax")

    def _on_epoch_begin(self, *arguments: Any, **keywords: Any) -> None:
        self._samples, now = 0, time.perf_counter()
        self._log.add(("epoch", now, now))

    def _on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._log.at_step_edge()
        self._first_batch = batch

    def _on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        model, samples = self._model, None
        if self._counts_samples(model):
            so_far = int(model._loss_tracker.count.numpy())
            samples, self._samples = so_far - self._samples, so_far
            if samples <= 0:  # the data has ended, or a callback has reset the metrics
                return
        if samples not in self._sizes:  # Keras traces its step again, as for a short last batch
            self._sizes.add(samples)
            now = time.perf_counter()
            self._log.add(("compile", now, now))
        before, batches = self._batches, batch - self._first_batch + 1
        self._batches += batches
        accumulated = getattr(model.optimizer, "gradient_accumulation_steps", None) or 1
        self._note_step(samples, batches, self._batches // accumulated - before // accumulated)

    def _note_step(self, samples: int | None, batches: int, optimizer_steps: int) -> None:
        log = self._log
        if not log.passes:
            weights = self._model.weights
            place = str(getattr(weights[0].value, "device", "")).lower() if weights else ""
            device = "cuda" if "gpu" in place or "cuda" in place else "cpu"
            log.note_first_step(device=device, rank=0, ranks=1)
        log.passes += 1
        now = time.perf_counter()
        log.add(("step", now, now, samples, batches, optimizer_steps))
        log.flush_if_due()

    def _on_test_begin(self, logs: Any = None) -> None:
        self._evaluation_began = time.perf_counter()

    def _on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        self._log.flush_if_due()

    def _on_test_end(self, logs: Any = None) -> None:
        self._log.add(("evaluation", self._evaluation_began, time.perf_counter()))

    def _run_stage(self, arguments: dict[str, Any]) -> None:
        """It may change the arguments of `fit`."""
        tensorflow, data = sys.modules.get("tensorflow"), arguments.get("x")
        is_dataset = tensorflow is not None and isinstance(data, tensorflow.data.Dataset)
        if not is_dataset or self._stage not in ("step", "loader"):
            self._log.note("skipped", reason="keras")
            self._log.stop()
        self._log.add(("replay", time.perf_counter(), time.perf_counter()))
        if self._stage == "loader":
            self._run_loader_alone(data)
        held = data.take(1).cache().repeat()  # type: ignore[union-attr]
        arguments.update(x=held, steps_per_epoch=_ENDLESS_EPOCH, validation_data=None)

    def _run_loader_alone(self, dataset: Any) -> NoReturn:
        while True:
            self._on_epoch_begin()
            for batch in dataset:
                first = first_array(batch)
                self._note_step(None if first is None else int(first.shape[0]), 1, 0)
                self._log.at_step_edge()
