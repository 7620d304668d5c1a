"""One trial's journal, reduced to its result."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from bench.core.journal import DamagedJournalError, Event, Status
from bench.core.spec import TrialSpec

# How the cards of the stand-in in tests/simulated_gpu name themselves.
_SIMULATED_GPU = "Simulated GPU"


@dataclass(frozen=True)
class Caveat:
    """A warning: `code` is for programs, `message` gives the evidence and the remedy."""

    code: str
    message: str


@dataclass
class TrialResult:
    spec: TrialSpec
    params: dict[str, Any]
    status: Status = "pending"
    reason: str | None = None
    log_tail: str | None = None
    digest: str | None = None
    started: float | None = None
    ended: float | None = None
    has_end: bool = False
    is_damaged: bool = False
    metrics: dict[str, float] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    window: dict[str, float] = field(default_factory=dict)
    # For fixed work: `first_digest`, and `points` with the checksums of the data and the loss.
    trace: dict[str, Any] = field(default_factory=dict)
    # Of a trial on several devices: `rank`, `host`, `samples`, `alone_sec` and more of each.
    ranks: list[dict[str, Any]] = field(default_factory=list)
    # What SageMaker said of the job, if the trial was one.
    job: dict[str, Any] = field(default_factory=dict)
    # Of `stage=check`: the fields of its `check` event.
    check: dict[str, Any] = field(default_factory=dict)
    # Those that the worker raised. `analysis.warnings` adds what follows from the figures.
    reported: list[Caveat] = field(default_factory=list)

    @property
    def on_simulated_gpu(self) -> bool:
        return str(self.params.get("device.gpu")).startswith(_SIMULATED_GPU)

    @property
    def emulations(self) -> list[str]:
        """What was not real, in words."""
        found = self.spec.config.emulations
        if self.on_simulated_gpu:
            found.append("The GPU was simulated: its kernels took a set time and computed nothing")
        return found

    @property
    def emulated(self) -> bool:
        return bool(self.emulations)

    def absorb(self, event: Event) -> None:
        try:
            self._absorb(event)
        except (LookupError, TypeError, ValueError):
            raise DamagedJournalError(f"Its journal's {event['event']} event is damaged") from None

    def _absorb(self, event: Event) -> None:
        kind = event["event"]
        fields = {key: value for key, value in event.items() if key not in ("event", "time")}
        self.ended = event["time"]
        if kind == "header":
            self.started = event["time"]
            self.status, self.reason = "interrupted", "The trial was cut off before it ended."
        elif kind == "environment":
            self.environment |= fields
        elif kind == "resolved":
            self.params |= fields.pop("params")
            self.environment |= fields
        elif kind == "ranks":
            self.ranks = event["ranks"]
        elif kind in ("metrics", "record"):
            self.metrics |= event["values"]
            for name in event.get("lost", ()):
                self.metrics.pop(name, None)
        elif kind == "window":
            self.window = fields
        elif kind == "trace":
            self.trace = fields
        elif kind == "check":
            self.check = fields
        elif kind == "job":
            self.job = fields
        elif kind == "warning":
            self.reported.append(Caveat(event["code"], event["message"]))
        elif kind == "end":
            self.has_end, self.status, self.reason = True, event["status"], event["reason"]
            self.log_tail, self.digest = event.get("log_tail"), event.get("digest")


def reduce_trial(spec: TrialSpec, events: Iterable[Event]) -> TrialResult:
    result = TrialResult(spec, spec.config.params())
    try:
        for event in events:
            result.absorb(event)
    except DamagedJournalError as error:
        reason = f"{error}, so the trial's figures are not used. `resume` measures it again."
        return TrialResult(spec, spec.config.params(), "failed", reason, is_damaged=True)
    return result
