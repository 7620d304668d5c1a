"""Finding sweeps, and the one that an ID means."""

import contextlib
import os
from pathlib import Path

from bench.contract.errors import InputError
from bench.store.runs import Runs
from bench.store.sweep_folder import MANIFEST, SweepFolder


def outputs_folder() -> Path:
    return Path(os.environ.get("BENCH_OUTPUTS") or "outputs").expanduser().absolute()


def all_sweeps() -> list[SweepFolder]:
    """Newest first. A folder's name starts with its time of creation, in UTC."""
    manifests = sorted((outputs_folder() / "sweeps").glob(f"[0-9]*/{MANIFEST}"), reverse=True)
    return [SweepFolder(manifest.parent) for manifest in manifests]


def find(identifier: str) -> tuple[SweepFolder, int | None]:
    """The sweep, and the trial's index if the ID is a trial's."""
    sweeps = all_sweeps()
    if not sweeps:
        raise InputError(
            f"There are no sweeps in {outputs_folder()}. Run one, change to the folder where you "
            "did, or set BENCH_OUTPUTS."
        )
    if identifier == "latest":
        return sweeps[0], None
    matches: dict[tuple[SweepFolder, int | None], str] = {}
    for sweep in sweeps:
        # One unreadable sweep must not hide the others; `list` reports it.
        with contextlib.suppress(InputError):
            for known, index in _ids(sweep):
                if identifier and known.startswith(identifier.lower()):
                    matches.setdefault((sweep, index), known)
    if not matches:
        raise InputError(
            f"No sweep or trial in {outputs_folder()} has the ID {identifier!r}. "
            "`bench list` shows the sweeps."
        )
    if len(matches) > 1:
        some = ", ".join(list(matches.values())[:5])
        raise InputError(f"{len(matches)} IDs start with {identifier!r}: {some}. Give more of it.")
    return next(iter(matches))


def _ids(sweep: SweepFolder) -> list[tuple[str, int | None]]:
    runs = Runs.read(sweep)
    own = [runs.sweep_id(sweep), sweep.manifest.key, *runs.former]
    return [
        *((known, None) for known in own),
        *((run_id, int(index)) for index, run_id in runs.trial_runs.items()),
    ]
