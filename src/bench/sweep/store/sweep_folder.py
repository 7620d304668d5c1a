"""A sweep on disk: what was asked for, and a folder for each trial."""

import contextlib
import functools
import re
import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bench.analysis.names import CellName, names_of
from bench.analysis.sweep import SweepResult, reduce_sweep
from bench.analysis.trial import TrialResult, reduce_trial
from bench.core.errors import InputError
from bench.core.events import UNFINISHED, End, Status
from bench.core.files import read_as, write_json
from bench.core.journal import JournalReader, JournalWriter, read_end
from bench.core.spec import TrialFolder, TrialSpec
from bench.host.temporary import living

SWEEP_FORMAT = 1
MANIFEST = "sweep.json"


def folder_name(key: str, created: float) -> str:
    return f"{datetime.fromtimestamp(created, timezone.utc):%Y%m%d-%H%M%S-%f}-{key[:6]}"


def _as_typed(word: str) -> str:
    """Only Hydra needs quotes around HEAD~1, and bench adds them."""
    is_plain = re.fullmatch(r"code\.rev=(('[\w/.~^-]+'|[\w/.-]+)(,|$))+", word)
    return word.replace("'", "") if is_plain else word


@dataclass(frozen=True)
class Manifest:
    # The sweep's own ID. It exists before MLflow has given it one, and whether or not it does.
    key: str
    created: float
    # What followed `bench` on the command line, less credentials.
    arguments: list[str]
    trials: int
    launcher: dict[str, Any]
    notes: list[str]
    parallelism: int = 1
    # The ID of the sweep or trial that it repeats. Its arguments are then the overrides of that.
    rerun_of: str | None = None
    verb: str = "-m"
    # Of the sweep that confirms a tuning: the ID of the search before it.
    search: str | None = None
    # What sweep.name was set to.
    name: str | None = None
    # What the sweeps of one `bisect` have in common.
    bisection: str | None = None

    @property
    def folder_name(self) -> str:
        return folder_name(self.key, self.created)

    @property
    def command(self) -> str:
        start = ["rerun", self.rerun_of] if self.rerun_of else [self.verb]
        words = [*start, *map(_as_typed, self.arguments)]
        if not any(word.startswith("script.command=") for word in words):
            return shlex.join(["python", "-m", "bench", *words])
        from bench.sweep.plan.input.overrides import command_line  # Hydra is slow to import

        return command_line(words)

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, asdict(self), SWEEP_FORMAT)


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @functools.cached_property
    def manifest(self) -> Manifest:
        return read_as(Manifest, self.path / MANIFEST, SWEEP_FORMAT)

    def rewrite(self, manifest: Manifest) -> None:
        manifest.write(self.path)
        vars(self)["manifest"] = manifest

    @property
    def indices(self) -> range:
        return range(self.manifest.trials)

    @property
    def outputs(self) -> Path:
        return self.path.parents[1]

    @property
    def stop_file(self) -> Path:
        """While it exists, no trial of the sweep runs, on any machine that sees it."""
        return self.path / "stop"

    @property
    def winner_file(self) -> Path:
        """The winner of a `tune` that was cut short, kept in case a `resume` confirms it."""
        return self.path / "experiment" / "tuned.yaml"

    @staticmethod
    def holding(trial: TrialFolder) -> "SweepFolder":
        return SweepFolder(trial.path.parents[1])

    def trial(self, index: int) -> TrialFolder:
        return TrialFolder(self.path / "trials" / f"{index:04d}")

    @functools.cached_property
    def _cell_names(self) -> dict[int, CellName]:
        return {}

    def cell_specs(self) -> list[TrialSpec]:
        """One for each cell, in the cells' order and without credentials."""
        specs = (self.trial(index).read_spec() for index in self.indices)
        by_cell = {spec.cell_index: spec for spec in specs}
        return [by_cell[index].public() for index in sorted(by_cell)]

    def cell_name(self, spec: TrialSpec) -> str:
        """For people. The specs are read again only for a cell that has been added since."""
        if spec.cell_index not in self._cell_names:
            self._cell_names.update(names_of(self.cell_specs()))
        return str(self._cell_names[spec.cell_index])

    def status(self, index: int) -> Status:
        journal = self.trial(index).journal
        if end := read_end(journal):
            return end.status
        return "interrupted" if journal.exists() else "pending"

    def unfinished(self) -> list[int]:
        return list(filter(self.is_unfinished, self.indices))

    def is_unfinished(self, index: int) -> bool:
        return self.status(index) in UNFINISHED

    def can_go_on(self, index: int) -> bool:
        """Whether it failed, and has a checkpoint to try again from."""
        return any(self.trial(index).checkpoints.glob("epoch-*")) and self.status(index) == "failed"

    def worth_repeating(self) -> list[int]:
        return [i for i in self.indices if self.can_go_on(i) or self.read_trial(i).is_damaged]

    def write_end(self, index: int, status: Status, reason: str) -> None:
        """Write a journal that holds only an end, for a trial that no worker has run."""
        self.archive_attempt(index)
        trial = self.trial(index)
        with JournalWriter(trial.journal, trial.read_spec()) as journal:
            journal.write(End(status, reason))

    def attempt(self, index: int) -> int:
        """How many earlier attempts at the trial have been archived."""
        return sum(1 for _ in self.trial(index).path.glob("attempt-*/journal.jsonl"))

    def archive_attempt(self, index: int) -> None:
        """Move the journal and log of an earlier attempt into a folder of their own."""
        trial = self.trial(index)
        if trial.journal.exists():
            earlier = trial.path / f"attempt-{self.attempt(index)}"
            earlier.mkdir(exist_ok=True)
            for file in (trial.log, trial.journal):
                if file.exists():
                    file.replace(earlier / file.name)

    def remove_partials(self) -> None:
        """Remove the files that a killed process left half-written. The sweep must be locked."""
        living(self.path.parent)  # removes the folder that it was made in, if that was left
        for pattern in (".*.*", "datasets/.*.*", "trials/*/.*.*"):
            for path in self.path.glob(pattern):
                if path.suffix[1:].isdigit():
                    path.unlink(missing_ok=True)

    def read_trial(self, index: int) -> TrialResult:
        trial = self.trial(index)
        return reduce_trial(trial.read_spec().public(), JournalReader(trial.journal).events())

    def read(self, compare: str | None = None, may_be_running: bool = True) -> SweepResult:
        running = may_be_running and self.is_running()
        trials = [self.read_trial(index) for index in self.indices]
        for trial in trials:
            if running and trial.status == "interrupted" and not trial.has_end:
                trial.status, trial.reason = "pending", "It is running now."
        return reduce_sweep(trials, compare)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            # The wait outlasts another process's `is_running`.
            held = FileLock(self.path / "lock").acquire(timeout=0.5)
        except Timeout:
            raise InputError(
                f"Another process is running the sweep in {self.path}. Wait for it, or stop it."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write in {self.path}: {error.strerror}.") from None
        with held:
            yield

    def is_running(self) -> bool:
        try:
            with FileLock(self.path / "lock", timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a read-only copy
            return False
