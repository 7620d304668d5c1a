"""The user's hooks, and what they are shown of the run."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from bench.core.code import split_reference
from bench.core.errors import WorkloadError, choices_hint
from bench.workload.job import Job
from bench.workload.meters import as_number, checked_name

MOMENTS = tuple(
    f"{when}_{what}" for what in ("run", "epoch", "step", "eval") for when in ("before", "after")
)


@dataclass
class Run:
    """The one argument of a hook's methods. What has no underscore is public."""

    model: Any
    optimizer: Any
    rank: int
    # Those that are done.
    step: int = 0
    epoch: int = 0
    # In a step's hooks, and in an evaluation's.
    batch: Any = None
    loss: Any = None
    split: str | None = None
    # The latest value of each series.
    metrics: dict[str, float] = field(default_factory=dict)
    _logged: dict[str, Any] = field(default_factory=dict)
    _stop_reason: str | None = None

    def stop(self, reason: str = "a hook asked for it") -> None:
        self._stop_reason = self._stop_reason or str(reason) or "a hook asked for it"

    def log(self, **values: Any) -> None:
        """They are read only at the next record, so that logging a tensor waits for no device."""
        self._logged |= values


def stop_reason(run: Run) -> str | None:
    return run._stop_reason


def take_logged(run: Run) -> dict[str, float]:
    logged, run._logged = run._logged, {}
    values = {f"hook/{checked_name(name)}": as_number(name, v) for name, v in logged.items()}
    return {name: value for name, value in values.items() if math.isfinite(value)}


class Hooks:
    def __init__(self, job: Job, run: Run) -> None:
        settings, self._run = job.config.hooks, run
        self._hooks = [
            _checked(name, job.make(name, settings.options, run.model, run.optimizer))
            for name in settings.factories
        ]
        self._methods: dict[str, list[Callable[[Run], object]]] = {
            moment: [getattr(hook, moment) for hook in self._hooks if hasattr(hook, moment)]
            for moment in MOMENTS
        }
        self.seconds = dict.fromkeys(MOMENTS, 0.0)

    def has(self, *moments: str) -> bool:
        return any(self._methods[moment] for moment in moments)

    def fire(self, moment: str) -> None:
        for method in self._methods[moment]:
            began = perf_counter()
            method(self._run)
            self.seconds[moment] += perf_counter() - began

    def states(self) -> list[Any]:
        return [hook.state_dict() if hasattr(hook, "state_dict") else None for hook in self._hooks]

    def restore(self, states: list[Any]) -> None:
        for hook, state in zip(self._hooks, states, strict=True):
            if hasattr(hook, "load_state_dict"):
                hook.load_state_dict(state)


def _checked(reference: str, hook: Any) -> Any:
    """A misspelt method would never be called, and nobody would notice."""
    name = split_reference(reference)[1]
    methods = [key for key in dir(hook) if key.startswith(("before_", "after_", "on_"))]
    for method in methods:
        if method not in MOMENTS and callable(getattr(hook, method)):
            hint = choices_hint(method, MOMENTS)
            raise WorkloadError(f"The hook {name} has {method}, which is never called. {hint}")
    if not set(methods) & set(MOMENTS):
        raise WorkloadError(f"The hook {name} has none of the methods {', '.join(MOMENTS)}.")
    return hook
