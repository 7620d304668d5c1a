"""Finding sweeps, and the one that an ID means."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from bench.analysis.names import names_of
from bench.analysis.sweep import CellResult, SweepResult
from bench.core.errors import InputError
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import MANIFEST, SweepFolder


class Found(NamedTuple):
    sweep: SweepFolder
    # The trial's index, if the ID is a trial's.
    trial: int | None

    def read(self) -> SweepResult:
        """The sweep, or the one trial as if it were all of it."""
        if self.trial is None:
            return self.sweep.read()
        trial = self.sweep.read_trial(self.trial)
        (name,) = names_of([trial.spec]).values()
        return SweepResult([trial], [CellResult([trial], name)], None, [])

    @property
    def id(self) -> str:
        runs = Runs.read(self.sweep)
        trial_id = None if self.trial is None else runs.trial_id(self.trial)
        return trial_id or runs.sweep_id(self.sweep)


def outputs_folder() -> Path:
    return Path(os.environ.get("BENCH_OUTPUTS") or "outputs").expanduser().absolute()


def sweeps_folder() -> Path:
    return outputs_folder() / "sweeps"


def all_sweeps() -> list[SweepFolder]:
    """Newest first. A folder's name starts with its time of creation, in UTC."""
    manifests = sorted(sweeps_folder().glob(f"[0-9]*/{MANIFEST}"), reverse=True)
    return [SweepFolder(manifest.parent) for manifest in manifests]


def find(identifier: str) -> Found | None:
    """Look only in the outputs folder."""
    sweeps = all_sweeps()
    if identifier == "latest":
        return Found(sweeps[0], None) if sweeps else None
    matches: dict[Found, str] = {}
    for sweep in sweeps:
        # One unreadable sweep must not hide the others; `list` reports it.
        with contextlib.suppress(InputError):
            for known, index in Runs.read(sweep).ids(sweep).items():
                if identifier and known.startswith(identifier.lower()):
                    matches.setdefault(Found(sweep, index), known)
    check_unique(identifier, list(matches.values()))
    return next(iter(matches), None)


def check_unique(identifier: str, matches: list[str]) -> None:
    if len(matches) > 1:
        some = ", ".join(matches[:5])
        raise InputError(f"{len(matches)} IDs start with {identifier!r}: {some}. Give more of it.")
