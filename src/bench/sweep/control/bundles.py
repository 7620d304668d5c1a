"""Exports a sweep to a bundle, and imports a bundle into the outputs folder."""

import dataclasses
from pathlib import Path
from typing import Literal

from bench.core.errors import InputError
from bench.core.files import replacing
from bench.host.temporary import held_folder
from bench.report.html import check_readable
from bench.sweep.store.create import writing_in
from bench.sweep.store.lookup import all_sweeps, find, sweeps_folder
from bench.sweep.store.packing import pack
from bench.sweep.store.runs import SHORT_ID, Runs
from bench.sweep.store.sweep_folder import SweepFolder
from bench.sweep.store.unpacking import DamageError, as_damage, unpack
from bench.sweep.store.uris import chosen_uri

Change = Literal["added", "updated", "unchanged"]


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
