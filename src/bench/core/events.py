"""The events of a trial: those of its journal, and the messages between its processes.

docs/reference/formats.md describes those of the journal. A field whose default is None is left out
while it is None.
"""

import time as clock
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, NoReturn, Protocol

Status = Literal["finished", "failed", "skipped", "interrupted", "pending"]
UNFINISHED = {"interrupted", "pending"}

_BY_KIND: dict[str, type["Event"]] = {}


@dataclass
class Event:
    kind: ClassVar[str]
    # False for an event that holds only numbers, and so is not searched for credentials.
    has_text: ClassVar[bool] = True

    time: float = field(default_factory=lambda: round(clock.time(), 4), kw_only=True)

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "kind"):
            _BY_KIND[cls.kind] = cls

    def content(self) -> dict[str, Any]:
        """Its own fields, as they are written."""
        return {
            item.name: value
            for item in fields(self)[1:]
            if (value := getattr(self, item.name)) is not None or item.default is not None
        }

    def as_dict(self) -> dict[str, Any]:
        return {"event": self.kind, "time": self.time, **self.content()}

    @classmethod
    def of(cls, time: float, content: dict[str, Any]) -> "Event":
        """Fields that a later release has added are passed over."""
        known = {item.name: content[item.name] for item in fields(cls) if item.name in content}
        return cls(**known, time=time)


def parse_event(written: dict[str, Any]) -> Event | None:
    """None for a kind that this release does not know. Raises TypeError if a field is missing."""
    kind = _BY_KIND.get(written["event"])
    content = {key: value for key, value in written.items() if key not in ("event", "time")}
    return kind.of(written["time"], content) if kind else None


def holds_text(kind: str) -> bool:
    return kind not in _BY_KIND or _BY_KIND[kind].has_text


@dataclass
class Header(Event):
    kind = "header"
    format: int
    # For other readers: bench reads spec.json.
    spec: dict[str, Any] | None = None


@dataclass
class Environment(Event):
    """The machine and its software. A later one adds to an earlier."""

    kind = "environment"
    facts: dict[str, Any]

    def content(self) -> dict[str, Any]:
        return self.facts

    @classmethod
    def of(cls, time: float, content: dict[str, Any]) -> "Environment":
        return cls(content, time=time)


@dataclass
class Resolved(Event):
    """Settings that the trial decided, and hashes of its dataset and of the user's code."""

    kind = "resolved"
    params: dict[str, Any]
    dataset: str | None = None
    code: dict[str, str] | None = None


@dataclass
class Phase(Event):
    kind = "phase"
    name: str
    # In turns: how long the trial has been stopped so far.
    stopped_sec: float | None = None


@dataclass
class Metrics(Event):
    kind, has_text = "metrics", False
    values: dict[str, float]


@dataclass
class SystemSample(Event):
    kind, has_text = "system", False
    values: dict[str, float]
    stopped_sec: float | None = None


@dataclass
class Steps(Event):
    """Each point is the mean of the steps since the last."""

    kind, has_text = "steps", False
    points: list[dict[str, float]]


@dataclass
class Record(Event):
    """The series of a training run, at the end of an epoch or after an evaluation."""

    kind, has_text = "record", False
    step: int
    train_sec: float
    values: dict[str, float]
    epoch: int | None = None
    # The series that are no longer finite.
    lost: list[str] | None = None

    @property
    def row(self) -> dict[str, float]:
        place = {"step": self.step, "epoch": self.epoch, "train_sec": self.train_sec}
        return {name: value for name, value in place.items() if value is not None} | self.values


@dataclass
class SourceCode(Event):
    """The text of the user's modules, and the folders that they came from, counted from `root`."""

    kind = "source"
    files: dict[str, str]
    root: str | None = None
    paths: list[str] | None = None
    # The files in which a credential was hidden. The journal's writer fills it in.
    hidden: list[str] | None = None


@dataclass
class Ranks(Event):
    kind = "ranks"
    ranks: list[dict[str, Any]]


@dataclass
class WindowEvidence(Event):
    """What limits the figures of a window."""

    kind = "window"
    longest_wait_sec: float
    closing_wait_sec: float
    repeated_fraction: float | None = None
    # The longest stall, if such stalls were too rare to average, and its step: 0 or less before the
    # window.
    rare_stall_sec: float | None = None
    rare_stall_step: int | None = None
    # If the window holds whole cycles of regular stalls: the steps of one.
    cycle_steps: int | None = None
    # Some of the batches by their number in the loader, each with the window's seconds up to it.
    marks: list[Any] | None = None
    # The batches of an epoch, if that is known.
    epoch_batches: int | None = None
    # What a user's loader did once, outside the window.
    hidden_sec: float | None = None
    # The `num_workers` of a user's loader.
    workers: int | None = None
    # Of a script: the steps after its warm-up that were left out, as its speed had not settled.
    unsettled_steps: int | None = None


@dataclass
class Trace(Event):
    """Each point is a step, with the running checksums of the batches and of the losses."""

    kind, has_text = "trace", False
    first_digest: str
    points: list[Any]


@dataclass
class SageMakerJob(Event):
    kind = "job"
    name: str
    arn: str
    status: str
    failure_reason: str | None
    transitions: list[dict[str, Any]]


@dataclass
class CheckResult(Event):
    kind = "check"
    same_work: bool
    differences: list[dict[str, Any]]
    left_out: list[str]
    samples: int
    pixel_error: float | None
    # What it made of the probes, for comparing it with another loader: see `analysis.checks`.
    profile: dict[str, Any] | None = None
    shuffle: dict[str, Any] | None = None


@dataclass
class ScriptWatched(Event):
    """What was found out about a script. Lines are written as /path/file.py:12."""

    kind = "script"
    # In a sentence: what was counted, and how.
    counted: str
    # What the window holds: "steady" steps, whole "epochs", or "all" the steps that there were.
    window: str
    # The line that makes its training DataLoader, and the library that does so for it, if any.
    loader_line: str | None = None
    loader_library: str | None = None
    # The call on that line, on one line, if it is the DataLoader's.
    loader_call: str | None = None
    # The shape of the first input of a batch.
    shape: list[int] | None = None
    # How many batches a step takes from loaders.
    batches_a_step: float = 0.0


@dataclass
class FilesWritten(Event):
    """What a script did to files. Each has a `path`, an `action` and its `bytes`."""

    kind = "files"
    files: list[dict[str, Any]]
    # How many more there were than are listed.
    more: int = 0


@dataclass
class TimeSplit(Event):
    """Where a loader's time goes. Each part has a `name`, `ms_per_sample`, `share` and `line`."""

    kind = "time_split"
    parts: list[dict[str, Any]]
    # "timed" if each part was, and "sampled" if some are from samples of the stack. With "loop"
    # they are the sampled lines of a whole training loop, which has no loader to run alone.
    method: str


@dataclass
class Synchronizations(Event):
    """The lines at which a step waits for the GPU. Each has a `line` and its calls `per_step`."""

    kind = "synchronizations"
    lines: list[dict[str, Any]]


@dataclass
class Turns(Event):
    """How a trial took turns with the other cells of its round."""

    kind = "turns"
    count: int
    stopped_sec: float
    # Why it took none, or no more.
    reason: str | None = None
    # Its speed in turns over that in an unbroken stretch, if this trial checked that.
    unbroken_ratio: float | None = None
    # True if that check failed, so that the trial's result cannot be used.
    rejected: bool | None = None


@dataclass
class Warned(Event):
    kind = "warning"
    code: str
    message: str


# The supervisor knows of a pause that it was asked for, and the trial of any within its window.
PAUSED = (
    "The trial was paused, as by Ctrl-Z or a scheduler, and its times, throughput and cost are not "
    "corrected for that. Measure again without a pause."
)


@dataclass
class End(Event):
    kind = "end"
    status: Status
    reason: str | None = None
    digest: str | None = None
    log_tail: str | None = None

    def content(self) -> dict[str, Any]:
        always: dict[str, Any] = {"status": self.status, "reason": self.reason}
        if self.status == "finished":
            always["digest"] = self.digest
        return always | super().content()


# The rest never go into a journal. They go to a supervisor, mostly from its trial's process.


@dataclass
class Alive(Event):
    kind = "alive"


@dataclass
class RankStarted(Event):
    kind = "rank_started"
    pid: int


@dataclass
class GpusInUse(Event):
    kind = "gpus_in_use"
    uuids: list[str]


@dataclass
class MeasuringEnded(Event):
    """What the trial uses from now on is no part of its result."""

    kind = "measuring_ended"
    peak_mb: float


@dataclass
class Outcome(Event):
    kind = "outcome"
    status: Status
    reason: str | None = None
    digest: str | None = None
    peak_mb: float = 0.0


@dataclass
class SetPaused(Event):
    """From the controller. The supervisor sends it back once it has taken effect."""

    kind = "set_paused"
    is_paused: bool


@dataclass
class Begin(Event):
    """From the controller, for a supervisor that was started ahead of its trial."""

    kind = "begin"


@dataclass
class TakeTurn(Event):
    """From the controller, for a stopped trial. Without `seconds` it runs on by itself."""

    kind = "take_turn"
    seconds: float | None
    # Why it gets no turns after all.
    reason: str | None = None


@dataclass
class TurnEnded(Event):
    """To the controller: the trial is stopped, and waits for a turn."""

    kind = "turn_ended"
    memory_mb: float = 0.0


@dataclass
class TurnsChecked(Event):
    """The trial's speed in turns over that in unbroken stretches, which took `seconds`."""

    kind = "turns_checked"
    ratio: float
    agrees: bool
    # Whether the stretches kept so even a pace that no noise can have acted on them.
    is_steady: bool
    seconds: float


class Reporting(Protocol):
    """How the parts of a trial speak to its journal."""

    def metrics(self, **values: float) -> None: ...

    def params(self, values: dict[str, Any]) -> None:
        """Record settings that were decided as the trial ran."""

    def warn(self, code: str, message: str) -> None: ...

    def tick(self) -> None:
        """Show that slow work outside the window has not hung."""

    def fail(self, reason: str) -> NoReturn:
        """End the trial at once, from any thread, where an exception would not get through."""
