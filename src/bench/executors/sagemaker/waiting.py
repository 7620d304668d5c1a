"""How long to wait for what AWS cannot give just now."""

import random
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from bench.core.errors import InputError
from bench.core.sections import SageMakerConfig

_LONGEST_DELAY = 300.0


@dataclass(frozen=True)
class Timing:
    poll_sec: float
    patience_sec: float

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if type(value) not in (int, float) or not 0 < value < 1e9:
                raise InputError(
                    f"hydra.launcher.{key}={value} is not possible. Give seconds above 0."
                )


@dataclass
class Backoff:
    """One unbroken run of setbacks."""

    timing: Timing
    cause: str = ""
    # Only a fresh setback can make it so: time also passes while nothing is tried.
    is_hopeless: bool = False
    _since: float = field(default_factory=time.monotonic)
    _delay: float = 0.0
    _retry_at: float = 0.0

    def setback(self, cause: str) -> None:
        self.cause = cause
        self.is_hopeless = time.monotonic() - self._since > self.timing.patience_sec
        self._delay = min(2 * self._delay or self.timing.poll_sec, _LONGEST_DELAY)
        self._retry_at = time.monotonic() + self._delay * random.uniform(0.75, 1)

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._retry_at


class Lane(NamedTuple):
    """Jobs that the same lack of quota or capacity would hold up."""

    region: str | None
    instance_type: str | None
    instance_count: int
    spot: bool
    keeps_warm: bool

    @staticmethod
    def of(job: SageMakerConfig) -> "Lane":
        warm = bool(job.warm_pool_sec)
        return Lane(job.region, job.instance_type, job.instance_count, job.spot, warm)

    def competes_with(self, other: "Lane") -> bool:
        return self[:2] == other[:2]
