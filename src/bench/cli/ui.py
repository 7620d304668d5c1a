import argparse
import contextlib
import webbrowser
from urllib.parse import urlsplit

from bench.cli.output import print_json
from bench.cli.parsing import ID_HELP, add_store, command_parser
from bench.core.errors import InputError
from bench.report.console import say
from bench.report.json_output import JSON_FORMAT
from bench.report.links import links
from bench.sweep.control.obtain import obtain
from bench.sweep.store.lookup import Found
from bench.sweep.store.runs import SHORT_ID, Runs
from bench.sweep.store.uris import ARN
from bench.tracking.moved import ARTIFACTS
from bench.tracking.server import serving


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    wanted = list(dict.fromkeys(obtain(name, options.tracking_uri) for name in options.ids))
    _check(wanted)
    sweep, runs = wanted[0].sweep, Runs.read(wanted[0].sweep)

    def announce(address: str, entrance: str | None = None) -> None:
        found = {"MLflow": entrance or address} | links(address, wanted)
        if options.json:
            print_json({"format": JSON_FORMAT, "links": {k.lower(): v for k, v in found.items()}})
        else:
            print("\n".join(f"{name + ':':9}{link}" for name, link in found.items()), flush=True)
        best = ("Trial", "Sweep", "Compare", "MLflow")
        if options.open and not webbrowser.open(
            entrance or next(found[k] for k in best if k in found)
        ):
            say("No browser could be opened. Use the link.")

    if runs.uri and runs.uri.startswith(ARN):
        from bench.executors.sagemaker.managed_mlflow import sign_in_link

        link = sign_in_link(runs.uri)
        say("Open the first link within five minutes: it signs you in.")
        announce("https://" + urlsplit(link).netloc, link)
        return 0
    if address := runs.web_address():
        announce(address)
        return 0
    say("Starting MLflow. Ctrl-C stops it.")
    with serving(runs.store_uri(sweep), sweep.outputs / ARTIFACTS, options.port) as (
        address,
        server,
    ):
        announce(address)
        with contextlib.suppress(KeyboardInterrupt):
            say(f"The MLflow server stopped with code {server.wait()}.")
            return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("ui")
    meaning = f"{ID_HELP} (the default); several are compared"
    parser.add_argument("ids", nargs="*", default=["latest"], metavar="ID", help=meaning)
    parser.add_argument("--open", action="store_true", help="open the link in a browser")
    parser.add_argument("--port", type=int, help="default: 5000, or any that is free")
    add_store(parser)
    return parser


def _check(wanted: list[Found]) -> None:
    first = Runs.read(wanted[0].sweep).store_uri(wanted[0].sweep)
    for found in wanted:
        runs, short = Runs.read(found.sweep), found.id[:SHORT_ID]
        lacks_trial = found.trial is not None and str(found.trial) not in runs.trial_runs
        if runs.sweep_run is None or lacks_trial:
            raise InputError(f"{short} is not in MLflow yet. Upload it: bench sync {short}")
        if runs.store_uri(found.sweep) != first:
            raise InputError(
                f"MLflow compares only the runs of one store, and {short} is in another. Copy it: "
                f"bench sync {short} --uri {first}. Or use `bench compare`."
            )
