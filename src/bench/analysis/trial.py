"""One trial's journal, reduced to its result."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from bench.core import events
from bench.core.events import Event, Status
from bench.core.journal import DamagedJournalError, damaged_event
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
    window: events.WindowEvidence | None = None
    trace: events.Trace | None = None
    # Of a trial on several devices: `rank`, `host`, `samples`, `alone_sec` and more of each.
    ranks: list[dict[str, Any]] = field(default_factory=list)
    job: events.SageMakerJob | None = None
    check: events.CheckResult | None = None
    script: events.ScriptWatched | None = None
    written: events.FilesWritten | None = None
    time_split: events.TimeSplit | None = None
    synchronizations: events.Synchronizations | None = None
    turns: events.Turns | None = None
    # Those that the worker raised. `analysis.warnings` adds what follows from the figures.
    reported: list[Caveat] = field(default_factory=list)
    # Its cell's name for people. That depends on the other cells, so `reduce_sweep` sets it.
    short_name: str | None = None

    @property
    def cell_name(self) -> str:
        return self.short_name or self.spec.cell

    @property
    def round_and_cell(self) -> str:
        return f"round {self.spec.round_number} of {self.cell_name}"

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def took_turns(self) -> bool:
        return bool(self.turns and self.turns.count)

    @property
    def stopped_sec(self) -> float:
        """How long it was stopped while other cells of its round ran."""
        return self.turns.stopped_sec if self.turns else 0.0

    @property
    def own_sec(self) -> float:
        """From its start to its end, less the time that it was stopped."""
        return (self.ended or 0.0) - (self.started or 0.0) - self.stopped_sec

    @property
    def counts_only_steps(self) -> bool:
        """Whether it ran a script whose samples could not be counted."""
        return "steps_per_sec" in self.metrics and "samples_per_sec" not in self.metrics

    @property
    def rate_metric(self) -> str:
        """Text is counted in tokens, and all else in samples, or failing that in steps."""
        if self.spec.config.is_text:
            return "tokens_per_sec"
        return "steps_per_sec" if self.counts_only_steps else "samples_per_sec"

    @property
    def rate(self) -> float:
        return self.metrics[self.rate_metric]

    @property
    def unit(self) -> str:
        return self.rate_metric.replace("_per_sec", "/s")

    @property
    def repeated_fraction(self) -> float | None:
        """The share of the window's samples that had been read before."""
        return self.window.repeated_fraction if self.window else None

    @property
    def on_simulated_gpu(self) -> bool:
        return str(self.params.get("device.gpu")).startswith(_SIMULATED_GPU)

    @property
    def bypassed_storage(self) -> bool:
        return any(caveat.code == "storage_bypassed" for caveat in self.reported)

    @property
    def emulations(self) -> list[str]:
        """What was not real, in words."""
        found = self.spec.config.emulations
        if self.spec.config.emulates_storage and self.bypassed_storage:
            found[-1] = "The loader's reads bypassed the throttle"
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
            raise damaged_event(event.kind) from None

    def _absorb(self, event: Event) -> None:
        self.ended = event.time
        match event:
            case events.Header():
                self.started = event.time
                self.status, self.reason = "interrupted", "The trial was cut off before it ended."
            case events.Environment():
                self.environment |= event.facts
            case events.Resolved():
                self.params |= event.params
                self.environment |= {k: v for k, v in event.content().items() if k != "params"}
            case events.Ranks():
                self.ranks = event.ranks
            case events.Metrics():
                self.metrics |= event.values
            case events.Record():
                self.metrics |= event.values
                for name in event.lost or ():
                    self.metrics.pop(name, None)
            case events.WindowEvidence():
                self.window = event
            case events.Trace():
                self.trace = event
            case events.CheckResult():
                self.check = event
            case events.ScriptWatched():
                self.script = event
            case events.FilesWritten():
                self.written = event
            case events.TimeSplit():
                self.time_split = event
            case events.Synchronizations():
                self.synchronizations = event
            case events.Turns():
                self.turns = event
            case events.SageMakerJob():
                self.job = event
            case events.Warned():
                self.reported.append(Caveat(event.code, event.message))
            case events.End():
                self.has_end = True
                self.status, self.reason = event.status, event.reason
                self.log_tail, self.digest = event.log_tail, event.digest


def reduce_trial(spec: TrialSpec, journal: Iterable[Event]) -> TrialResult:
    result = TrialResult(spec, spec.config.params())
    try:
        for event in journal:
            result.absorb(event)
    except DamagedJournalError as error:
        reason = f"{error}, so the trial's figures are not used. `resume` measures it again."
        return TrialResult(spec, spec.config.params(), "failed", reason, is_damaged=True)
    return result
