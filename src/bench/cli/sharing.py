"""`export`, `import`, `sync` and `ui`, which get a sweep to other people and into MLflow."""

import argparse
import contextlib
import shlex
import sys
import webbrowser
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import urlsplit

from bench.cli.output import print_fields
from bench.cli.parsing import ID_HELP, add_store, command_parser
from bench.core.errors import InputError
from bench.core.files import user_path
from bench.core.secrets import redact
from bench.host.memory import MB
from bench.report.console import print_line, say
from bench.report.next_steps import links, view_link
from bench.sweep.control.sharing import (
    export_sweep,
    find_or_fetch,
    import_sweep,
    local_copy,
    with_artifacts,
)
from bench.sweep.control.uploader import close_quietly, left_out_message, upload_sweep
from bench.sweep.store.lookup import Found, all_sweeps
from bench.sweep.store.runs import ARN, SHORT_ID, Runs, chosen_uri, id_of
from bench.sweep.store.sweep_folder import SweepFolder
from bench.tracking.client import ARTIFACTS, describe_failure
from bench.tracking.fetch import is_fetched
from bench.tracking.server import serving
from bench.tracking.views import store_views

# Of the links of `ui`, the first that is there is opened.
_TO_OPEN = ("Trial", "Trials", "Sweep", "Compare", "MLflow")
_SAID = {"added": "Imported", "updated": "Added the later trials of", "unchanged": "Already had"}


@dataclass(frozen=True)
class _Synced:
    sweep_id: str
    uri: str
    error: str | None
    # The names of the files that the store refused.
    left_out: list[str]


def export(arguments: list[str]) -> int:
    parser = command_parser("export", id_default="latest")
    parser.add_argument(
        "-o", "--output", type=user_path, metavar="FILE", help="default: sweep-ID.zip"
    )
    options = parser.parse_args(arguments)
    sweep = find_or_fetch(options.id, options.tracking_uri).sweep
    sweep_id = id_of(sweep)
    if sweep.is_running():
        raise InputError(f"The sweep is running. Wait, or: bench stop {sweep_id[:SHORT_ID]}")
    path = options.output or Path(f"sweep-{sweep_id[:SHORT_ID]}.zip")
    export_sweep(with_artifacts(sweep), path.absolute())
    if options.json:
        print_fields(sweep_id=sweep_id, path=str(path.absolute()))
    else:
        size = f"{path.stat().st_size / MB:.2f} MB"
        file = f"./{path}" if str(path).startswith("-") else str(path)
        command = shlex.join(["python", "-m", "bench", "import", file])
        print_line(f"Wrote {path} ({size}). To open it: {command}")
    return 0


def import_(arguments: list[str]) -> int:
    parser = command_parser("import")
    parser.add_argument("file", type=user_path, metavar="FILE", help="what `bench export` wrote")
    options = parser.parse_args(arguments)
    sweep, change = import_sweep(options.file)
    if change != "unchanged":
        with contextlib.redirect_stdout(sys.stderr):
            close_quietly(sweep, say)
    sweep_id = id_of(sweep)
    if options.json:
        print_fields(sweep_id=sweep_id, change=change, folder=str(sweep.path))
    else:
        short = sweep_id[:SHORT_ID]
        print_line(f"{_SAID[change]} sweep {sweep_id}. See it: python -m bench show {short}")
    return 0


def sync(arguments: list[str]) -> int:
    parser = command_parser("sync", id_default="every sweep that needs it")
    parser.add_argument("--uri", help="upload to this store instead of the sweep's own")
    parser.add_argument("--experiment", metavar="NAME", help="upload to this experiment instead")
    options = parser.parse_args(arguments)
    if options.id is None:
        sweeps = [s for s in all_sweeps() if not s.is_running() and not Runs.read(s).uploaded]
    else:
        sweeps = [find_or_fetch(options.id, options.tracking_uri).sweep]
    with contextlib.redirect_stdout(sys.stderr):
        rows = [_sync(sweep, options.uri, options.experiment) for sweep in reversed(sweeps)]
    for row in rows:
        if row.error:
            say(
                f"Cannot upload {row.sweep_id} to {row.uri} ({row.error}). Nothing is "
                "lost: try again later, or give another store with --uri."
            )
        elif not options.json:
            print_line(f"Sweep {row.sweep_id} is in {row.uri}")
    if options.json:
        print_fields(sweeps=list(map(asdict, rows)))
    elif not rows:
        print("Every sweep is uploaded.")
    return int(any(row.error for row in rows))


def _sync(sweep: SweepFolder, uri: str | None, experiment: str | None) -> _Synced:
    failure, left_out = None, {}
    sweep = local_copy(sweep) if uri or experiment else sweep
    with sweep.locked():
        runs = Runs.read(sweep)
        if uri:
            runs.use_store(chosen_uri(uri), sweep.outputs)
        runs.experiment = experiment or runs.experiment
        try:
            if not is_fetched(sweep):  # it is what the store has
                left_out = upload_sweep(sweep, runs)
        except Exception as error:
            failure = describe_failure(error)
    if left_out:
        say(left_out_message(sweep, left_out))
    return _Synced(runs.sweep_id(sweep), redact(runs.store_uri(sweep)), failure, list(left_out))


def ui(arguments: list[str]) -> int:
    options = _ui_parser().parse_intermixed_args(arguments)
    wanted = list(dict.fromkeys(find_or_fetch(name, options.tracking_uri) for name in options.ids))
    _check_uploaded(wanted)
    sweep, runs = wanted[0].sweep, Runs.read(wanted[0].sweep)
    views = _views(wanted)

    def announce(address: str, entrance: str | None = None) -> None:
        found = {"MLflow": entrance or address}
        found |= {name: view_link(address, runs, view) for name, view in views.items()}
        found |= links(address, wanted)
        if options.json:
            print_fields(links={name.lower(): link for name, link in found.items()})
        else:
            print("\n".join(f"{name + ':':9}{link}" for name, link in found.items()), flush=True)
        best = next(found[key] for key in _TO_OPEN if key in found)
        if options.open and not webbrowser.open(entrance or best):
            say("No browser could be opened. Use the link.")

    if runs.uri and runs.uri.startswith(ARN):
        from bench.executors.sagemaker.aws import sign_in_link

        link = sign_in_link(runs.uri)
        say("Open the first link within five minutes: it signs you in.")
        announce("https://" + urlsplit(link).netloc, link)
        return 0
    if address := runs.web_address():
        announce(address)
        return 0
    say("Starting MLflow. Ctrl-C stops it.")
    artifacts = sweep.outputs / ARTIFACTS
    with serving(runs.store_uri(sweep), artifacts, options.port) as (address, server):
        announce(address)
        with contextlib.suppress(KeyboardInterrupt):
            say(f"The MLflow server stopped with code {server.wait()}.")
            return 1
    return 0


def _views(wanted: list[Found]) -> dict[str, str]:
    """The keys of the tables that have been set up in MLflow, by the names of their links."""
    try:
        return store_views(wanted[0].sweep, with_trials=len(wanted) == 1)
    except Exception as error:  # the other links need no right to write
        say(f"Cannot set up MLflow's table of runs ({describe_failure(error)}).")
        return {}


def _ui_parser() -> argparse.ArgumentParser:
    parser = command_parser("ui")
    meaning = f"{ID_HELP} (the default); several are compared"
    parser.add_argument("ids", nargs="*", default=["latest"], metavar="ID", help=meaning)
    parser.add_argument("--open", action="store_true", help="open the link in a browser")
    parser.add_argument("--port", type=int, help="default: 5000, or any that is free")
    add_store(parser)
    return parser


def _check_uploaded(wanted: list[Found]) -> None:
    first = Runs.read(wanted[0].sweep).store_uri(wanted[0].sweep)
    for found in wanted:
        runs, short = Runs.read(found.sweep), found.id[:SHORT_ID]
        lacks_trial = found.trial is not None and str(found.trial) not in runs.trial_runs
        if runs.sweep_run is None or lacks_trial:
            raise InputError(f"{short} is not in MLflow yet. Upload it: bench sync {short}")
        if runs.store_uri(found.sweep) != first:
            raise InputError(
                f"MLflow compares only the runs of one store, and {short} is in another. Copy it: "
                f"bench sync {short} --uri {shlex.quote(redact(first))}. Or use `bench compare`."
            )
