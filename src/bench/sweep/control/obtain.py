"""Finds a sweep by its ID, in the outputs folder or else in the tracking store."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from bench.core.errors import InputError
from bench.core.secrets import redact
from bench.host.temporary import held_folder
from bench.report.html import check_readable
from bench.sweep.store.create import writing_in
from bench.sweep.store.lookup import Found, find, outputs_folder, sweeps_folder
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import SweepFolder
from bench.sweep.store.unpacking import DamageError, as_damage
from bench.sweep.store.uris import chosen_uri, default_uri
from bench.tracking.client import describe_failure, is_absent
from bench.tracking.fetch import Store, is_fetched


def obtain(identifier: str, tracking_uri: str | None = None) -> Found:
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


def adopted(sweep: SweepFolder) -> SweepFolder:
    """A fetched sweep, copied among this folder's own so that it can be changed."""
    if not is_fetched(sweep):
        return sweep
    final = sweeps_folder() / sweep.manifest.folder_name
    with writing_in(final.parent):
        if not final.exists():
            with held_folder(final.parent) as scratch:
                Path(shutil.copytree(with_artifacts(sweep).path, scratch / "sweep")).rename(final)
    return SweepFolder(final)
