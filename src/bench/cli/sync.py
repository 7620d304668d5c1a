import contextlib
import sys
from typing import Any

from bench.cli.output import print_json
from bench.cli.parsing import command_parser
from bench.core.secrets import redact
from bench.report.console import plain, say
from bench.report.json_output import JSON_FORMAT
from bench.sweep.control.obtain import adopted, obtain
from bench.sweep.control.upload import upload_sweep
from bench.sweep.store.lookup import all_sweeps
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import SweepFolder
from bench.sweep.store.uris import chosen_uri
from bench.tracking.client import describe_failure
from bench.tracking.fetch import is_fetched


def main(arguments: list[str]) -> int:
    parser = command_parser("sync", id_default="every sweep that needs it")
    parser.add_argument("--uri", help="upload to this store instead of the sweep's own")
    parser.add_argument("--experiment", metavar="NAME", help="upload to this experiment instead")
    options = parser.parse_args(arguments)
    if options.id is None:
        sweeps = [s for s in all_sweeps() if not s.is_running() and not Runs.read(s).uploaded]
    else:
        sweeps = [obtain(options.id, options.tracking_uri).sweep]
    with contextlib.redirect_stdout(sys.stderr):
        rows = [_sync(sweep, options.uri, options.experiment) for sweep in reversed(sweeps)]
    for row in rows:
        if row["error"]:
            say(
                f"Cannot upload {row['sweep_id']} to {row['uri']} ({row['error']}). Nothing is "
                "lost: try again later, or give another store with --uri."
            )
        elif not options.json:
            print(plain(f"Sweep {row['sweep_id']} is in {row['uri']}"))
    if options.json:
        print_json({"format": JSON_FORMAT, "sweeps": rows})
    elif not rows:
        print("Every sweep is uploaded.")
    return int(any(row["error"] for row in rows))


def _sync(sweep: SweepFolder, uri: str | None, experiment: str | None) -> dict[str, Any]:
    failure = None
    sweep = adopted(sweep) if uri or experiment else sweep
    with sweep.locked():
        runs = Runs.read(sweep)
        if uri:
            runs.use_store(chosen_uri(uri), sweep.outputs)
        runs.experiment = experiment or runs.experiment
        try:
            if not is_fetched(sweep):  # it is what the store has
                upload_sweep(sweep, runs)
        except Exception as error:
            failure = describe_failure(error)
    return {
        "sweep_id": runs.sweep_id(sweep),
        "uri": redact(runs.store_uri(sweep)),
        "error": failure,
    }
