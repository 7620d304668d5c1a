"""The one JSON file that tells a worker what to run, and the folder that holds it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.core.config import TrialConfig
from bench.core.files import read_as, write_json
from bench.core.secrets import NUMBERED, Hider, redact
from bench.core.settings import as_dict, from_dict
from bench.core.studies import STUDIES, Study
from bench.core.upgrade import upgrade_spec

SPEC_FORMAT = 2
# Printing this much takes time, and MLflow gets no more of a log.
LONG_LOG_BYTES = 10**7
# How long a trial runs before another cell of its round has a turn. Each turn starts with cold
# caches, and turns of 0.05 s made a model on two CPU threads a further 15% slower.
TURN_SECONDS = 0.2
_STORAGE_KEYS = [f"dataset.{name}" for name in ("format", "shard_size", "gzip", "copies", "path")]


def is_storage_key(key: str) -> bool:
    return key.partition(".")[0] == "data_source" or key in _STORAGE_KEYS


def why_no_budget(configs: Sequence[TrialConfig], order: str) -> str | None:
    """Why rounds cannot be added to such a sweep as it goes."""
    if any(config.machine.is_rented for config in configs):
        return "SageMaker's jobs must be known beforehand, so that their cost can be capped"
    if any(config.parallel.hosts > 1 for config in configs):
        return "the hosts might not agree on whether to go on"
    if order == "sequential":
        return "sweep.order=sequential runs all of a cell's rounds first"
    return None


@dataclass(frozen=True)
class Design:
    """How a sweep's cells are compared. Every spec repeats it, so journals alone give verdicts."""

    compare: str | None
    margin: float
    order: str
    # Which look at the result this trial was run for: the first, or one after rounds were added.
    look: int = 1
    # None for a plain sweep. Else check, diagnose, or the two halves of tune: search and confirm.
    study: str | None = None
    # Of a diagnosis: the overrides that its next steps build on, and the steps to predict for.
    overrides: list[str] = field(default_factory=list)
    what_if: list[dict[str, Any]] = field(default_factory=list)
    # Whether a round's cells may take turns on a local machine.
    turns: bool = True
    # The seconds of sweep.budget. If it is set, the result is looked at after every round.
    budget_sec: float | None = None
    # What the verdicts are about, if not the throughput.
    metric: str | None = None
    # The gate: how much worse than its baseline a cell may be, as a share.
    threshold: float | None = None
    # Under a gate: whether this trial's round was planned as the last of the budget.
    ends_budget: bool = False

    @property
    def kind(self) -> Study:
        return STUDIES.get(self.study, STUDIES[None])


@dataclass(frozen=True)
class TrialSpec:
    sweep_key: str
    # The place in the running order.
    index: int
    round: int
    cell: str
    cell_index: int
    # The swept keys, with this cell's values as they were typed.
    axes: dict[str, str]
    design: Design
    config: TrialConfig
    # Where the sweep was started: user code runs there.
    workdir: str
    # The list of the dataset's files, relative to the trial's folder.
    dataset_index: str
    # The credentials in the config, which only the trial's own spec.json may hold.
    secrets: list[str] = field(default_factory=list)
    # In a sweep across loaders: what the check before it found, as in a journal's `check` event.
    check: dict[str, Any] | None = None
    # By key, what identifies each hidden value to other sweeps: see sweep/store/fingerprints.py.
    fingerprints: dict[str, str] = field(default_factory=dict)

    def as_dict(self) -> dict[str, Any]:
        """Without credentials. The planner has kept them out of the cell's name and the design."""
        content: dict[str, Any] = as_dict(self) | {"secrets": []}
        hider = Hider(self.secrets, self.config.hide)
        return content | {"config": hider.content(content["config"])}

    @property
    def round_number(self) -> int:
        """As people count. `round`, and what is stored or given to programs, starts at 0."""
        return self.round + 1

    def hider(self, *others: str) -> Hider:
        return self.config.hider(*self.secrets, *others)

    @property
    def numbered(self) -> dict[str, str]:
        """The swept keys whose hidden values only a number tells apart, with it: #1, #2."""
        found = {key: NUMBERED.fullmatch(text) for key, text in self.axes.items()}
        return {key: match[2] for key, match in found.items() if match}

    def changed_secrets(self, other: "TrialSpec") -> list[str]:
        """The keys whose hidden values are known to differ. Only one machine's can be compared."""
        changed = []
        for key, own in self.fingerprints.items():
            theirs = other.fingerprints.get(key, own)
            if theirs != own and theirs.partition(":")[0] == own.partition(":")[0]:
                changed.append(key)
        return changed

    def public(self) -> "TrialSpec":
        return from_dict(TrialSpec, self.as_dict()) if self.secrets else self

    @property
    def is_about_storage(self) -> bool:
        source = self.config.data_source
        is_swept = any(map(is_storage_key, self.axes))
        return is_swept or source.name != "local" or source.cache is not None


@dataclass(frozen=True)
class TurnOffer:
    """Whether a trial may take turns with the other cells of its round. Its supervisor is told."""

    is_made: bool = False
    # For the journal, if the offer is not made.
    why_not: str | None = None
    # Whether it is to check its speed in turns against an unbroken stretch.
    wants_check: bool = False
    # The fewest steps that an earlier trial of its cell took in turns to become steady.
    most_unsettled: float = math.inf
    # Whether other cells start at the same time. It then waits at its first step to be told.
    starts_with_others: bool = False


@dataclass(frozen=True)
class TrialFolder:
    path: Path

    @property
    def spec(self) -> Path:
        return self.path / "spec.json"

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    @property
    def artifacts(self) -> Path:
        """Plots, and whatever the user's parts write. It is logged with the run."""
        return self.path / "artifacts"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def written(self) -> Path:
        """What a script wrote is moved here. It is not logged with the run."""
        return self.path / "written"

    @property
    def index(self) -> int:
        return int(self.path.name)

    def write_spec(self, spec: TrialSpec) -> None:
        mode = 0o600 if spec.secrets else 0o666
        write_json(self.spec, as_dict(spec), SPEC_FORMAT, mode)

    def read_spec(self) -> TrialSpec:
        return read_as(TrialSpec, self.spec, SPEC_FORMAT, upgrade_spec)

    def log_tail(self, lines: int = 40) -> str:
        try:
            with self.log.open("rb") as file:
                file.seek(max(0, self.log.stat().st_size - 16384))
                text = file.read(16384).decode("utf-8", "replace")
        except OSError:
            return ""
        return "\n".join(line[:240] for line in redact(text).strip().splitlines()[-lines:])
