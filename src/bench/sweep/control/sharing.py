"""Finds a sweep here or in the tracking store, and exports and imports bundles."""

import contextlib
import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from bench.core.errors import InputError
from bench.core.files import replacing
from bench.core.secrets import redact
from bench.host.temporary import held_folder
from bench.report.html import check_readable
from bench.sweep.store.bundle import DamageError, as_damage, pack, unpack
from bench.sweep.store.create import writing_in
from bench.sweep.store.lookup import Found, all_sweeps, find, outputs_folder, sweeps_folder
from bench.sweep.store.runs import SHORT_ID, Runs, chosen_uri, default_uri
from bench.sweep.store.sweep_folder import SweepFolder
from bench.tracking.client import describe_failure, is_absent
from bench.tracking.fetch import Store, is_fetched

Change = Literal["added", "updated", "unchanged"]


def find_or_fetch(identifier: str, tracking_uri: str | None = None) -> Found:
    """With a `tracking_uri`, `latest` means that store's latest sweep."""
    if not (identifier == "latest" and tracking_uri) and (found := find(identifier)):
        return found
    outputs = outputs_folder()
    uri = chosen_uri(tracking_uri) or default_uri(outputs)
    if not is_absent(uri):
        problem = f"{identifier} is not in {outputs}, and cannot be had from"
        with opened_store(uri, problem) as store:
            if run := store.look_up(identifier):
                found = Found(*store.fetch(run))
                with as_damage():
                    check_readable(found.sweep)
                return found
    where = outputs if uri == default_uri(outputs) else f"{outputs} or in {redact(uri)}"
    problem = f"No sweep or trial in {where} has the ID {identifier!r}. `bench list` shows yours."
    if identifier == "latest":
        problem = f"There are no sweeps in {where}. Run one, or set BENCH_OUTPUTS."
    raise InputError(f"{problem} For someone else's, give --tracking-uri or MLFLOW_TRACKING_URI.")


@contextlib.contextmanager
def opened_store(uri: str, problem: str = "Cannot use") -> Iterator[Store]:
    try:
        yield Store(uri)
    except InputError:
        raise
    except DamageError as error:
        raise InputError(f"The sweep in {redact(uri)} is refused: {error}.") from None
    except Exception as error:
        raise InputError(
            f"{problem} {redact(uri)} ({describe_failure(error)}). Check the address, and that "
            "the store's artifacts can be reached from here."
        ) from None


def with_artifacts(sweep: SweepFolder) -> SweepFolder:
    if is_fetched(sweep):
        with opened_store(str(Runs.read(sweep).uri)) as store:
            store.fetch_artifacts(sweep)
    return sweep


def runs_elsewhere(sweep: SweepFolder) -> bool:
    if not is_fetched(sweep):
        return False
    runs = Runs.read(sweep)
    with opened_store(str(runs.uri)) as store:
        return store.is_running(str(runs.sweep_run))


def local_copy(sweep: SweepFolder) -> SweepFolder:
    """A fetched sweep, copied among this folder's own so that it can be changed."""
    if not is_fetched(sweep):
        return sweep
    final = sweeps_folder() / sweep.manifest.folder_name
    with writing_in(final.parent):
        if not final.exists():
            with held_folder(final.parent) as scratch:
                Path(shutil.copytree(with_artifacts(sweep).path, scratch / "sweep")).rename(final)
    return SweepFolder(final)


def export_sweep(sweep: SweepFolder, path: Path) -> None:
    try:
        with replacing(path) as partial:
            pack(sweep, partial)
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Choose another place.") from None


def import_sweep(path: Path) -> tuple[SweepFolder, Change]:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the name.")
    home = sweeps_folder()
    try:
        with writing_in(home), held_folder(home) as scratch:
            sweep = unpack(path, scratch / "sweep")
            with as_damage():
                check_readable(sweep)
            return _move_into_place(sweep, home, scratch)
    except DamageError as error:
        raise InputError(
            f"{path} is refused, and nothing was imported: {error}. Ask for a new export."
        ) from None


def _move_into_place(sweep: SweepFolder, home: Path, scratch: Path) -> tuple[SweepFolder, Change]:
    runs = Runs.read(sweep)
    final = SweepFolder(home / sweep.manifest.folder_name)
    named = (s for s in all_sweeps() if s.path.name.endswith(sweep.manifest.key[:6]))
    known = next((s for s in named if s.manifest.key == sweep.manifest.key), None)
    same_id = find(runs.sweep_id(sweep))
    if (same_id and same_id.sweep != known) or (known is None and final.path.exists()):
        raise DamageError(f"another sweep here has its ID, {runs.sweep_id(sweep)[:SHORT_ID]}")
    if known and not _is_later_export(sweep, known):
        return known, "unchanged"
    ids = {str(index): runs.trial_id(index) for index in sweep.indices}
    original = {"sweep": runs.sweep_id(sweep)} | {k: run for k, run in ids.items() if run}
    runs.retire()
    runs.use_store(chosen_uri(None), home.parent)
    runs = Runs.read(known) if known else runs
    dataclasses.replace(runs, original=original, received=True, uploaded=False).write(sweep)
    if known:
        with known.locked():
            known.path.rename(scratch / "earlier")
    sweep.path.rename(final.path)
    return final, "updated" if known else "added"


def _is_later_export(sweep: SweepFolder, known: SweepFolder) -> bool:
    """Whether it is a later export of one that was imported, and has had nothing added here."""
    theirs, ours = ({*s.indices} - {*s.unfinished()} for s in (sweep, known))
    return Runs.read(known).received and ours < theirs
