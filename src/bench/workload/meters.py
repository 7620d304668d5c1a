"""Meters: `reset()`, `update(outputs, targets)` for each batch, and `compute()`."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bench.core.code import split_reference
from bench.core.errors import WorkloadError
from bench.workload.batches import is_array
from bench.workload.job import Job
from bench.workload.stepper import Result

_METHODS = ("reset", "update", "compute")


class TopK:
    """In PyTorch it counts on the device, and so never waits for it."""

    def __init__(self, k: int) -> None:
        self._k = k
        self.reset()

    def reset(self) -> None:
        self._hits: Any = 0
        self._seen: Any = 0

    def update(self, scores: Any, labels: Any) -> None:
        if not (is_array(scores) and is_array(labels) and len(labels.shape)):
            return
        if len(labels.shape) == len(scores.shape) and labels.shape[-1] == 1:
            labels = (
                labels.reshape(labels.shape[:-1]) if hasattr(labels, "topk") else labels[..., 0]
            )
        # With no more classes than guesses, every answer would be right.
        if tuple(scores.shape[:-1]) != tuple(labels.shape) or scores.shape[-1] <= self._k:
            return
        if hasattr(scores, "is_cuda"):
            guesses, are_classes = scores.topk(self._k).indices, not labels.is_floating_point()
        else:
            scores, labels = as_numpy(scores).astype("f"), as_numpy(labels)
            guesses = np.argsort(-scores, kind="stable")[..., : self._k]
            are_classes = not (labels % 1).any()
        if are_classes:
            self._hits = self._hits + (guesses == labels[..., None]).sum()
            self._seen = self._seen + (labels >= 0).sum()  # a negative label is padding

    def compute(self) -> float | None:
        return float(self._hits) / float(self._seen) if float(self._seen) else None


def as_numpy(tensor: Any) -> Any:
    return tensor.asnumpy() if hasattr(tensor, "asnumpy") else np.asarray(tensor)


class Meters:
    def __init__(self, job: Job, entries: Sequence[str], model: Any) -> None:
        self._job, self._has_loss = job, "loss" in entries
        self._meters: dict[str, Any] = {}
        self._lower_is_better = {"loss"}
        for entry in dict.fromkeys(entry for entry in entries if entry != "loss"):
            name, meter = _build(job, entry, model)
            if name in self._meters or (name == "loss" and self._has_loss):
                raise WorkloadError(f"Two meters are called {name}. Give one another `name`.")
            self._meters[name] = meter
        self.reset()

    def reset(self) -> None:
        self._loss: Any = 0.0
        self.samples = 0
        for meter in self._meters.values():
            meter.reset()

    def update(self, result: Result, samples: int) -> None:
        self.samples += samples
        if self._has_loss:
            self._loss = self._loss + result.loss * samples
        for meter in self._meters.values():
            meter.update(result.outputs, result.targets)

    def compute(self) -> dict[str, float]:
        """What does not apply, or is not finite, is left out."""
        if not self.samples:
            return {}
        found = {"loss": float(self._loss) / self.samples} if self._has_loss else {}
        for name, meter in self._meters.items():
            computed = meter.compute()
            parts = computed.items() if isinstance(computed, Mapping) else [(name, computed)]
            for key, value in parts:
                if value is not None:
                    found[checked_name(key)] = as_number(key, value)
                if getattr(meter, "higher_is_better", True) is False:
                    self._lower_is_better.add(key)
        return {name: value for name, value in found.items() if math.isfinite(value)}

    def direction(self, name: str) -> int:
        return -1 if name in self._lower_is_better else 1


def _build(job: Job, entry: str, model: Any) -> tuple[str, Any]:
    if entry in ("top1", "top5"):
        return entry, TopK(int(entry[3:]))
    meter = job.make(entry, job.config.meters.options, model)
    function = split_reference(entry)[1]
    if lacking := [name for name in _METHODS if not callable(getattr(meter, name, None))]:
        raise WorkloadError(f"The meter {function} lacks {', '.join(lacking)}. Add them.")
    snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", function).lower()
    return checked_name(getattr(meter, "name", snake_case)), meter


def checked_name(name: Any) -> str:
    """`sec` would make `train_sec`, which is bench's."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]{0,99}", name) or name == "sec":
        raise WorkloadError(
            f"{name!r} cannot name a metric. Use letters, digits, - and _, and not just `sec`."
        )
    return name


def as_number(name: str, value: Any) -> float:
    try:
        return float(value.asscalar() if hasattr(value, "asscalar") else value)
    except (TypeError, ValueError, RuntimeError):
        raise WorkloadError(f"{name} must be one number, not a {type(value).__name__}.") from None
