import dataclasses
from typing import Any

from bench.analysis.checks import is_unfair
from bench.cli.output import print_json
from bench.cli.parsing import command_parser
from bench.cli.what_if import add_what_if, steps_asked
from bench.contract.errors import InputError
from bench.control.obtain import obtain
from bench.report.console import make_console, say
from bench.report.json_output import sweep_json
from bench.report.sweep_table import print_sweep
from bench.report.trial_details import print_trial
from bench.store.sweep_folder import SweepFolder

_EXIT_CODES = {"finished": 0, "failed": 1, "interrupted": 130}


def main(arguments: list[str]) -> int:
    parser = command_parser("show", id_default="latest")
    parser.add_argument("--compare", metavar="KEY", help="compare along another swept key")
    parser.add_argument("--epochs", type=int, metavar="N", help="project costs to N epochs")
    add_what_if(parser)
    options = parser.parse_args(arguments)
    if options.epochs is not None and not 0 < options.epochs < 10**9:
        raise InputError(f"--epochs {options.epochs} is no length of a job. Give 1 or more.")
    sweep, index = obtain(options.id, options.tracking_uri)
    result = dataclasses.replace(
        sweep.read(options.compare), epochs=options.epochs, what_if=steps_asked(options)
    )
    if result.what_if and result.study != "diagnose":
        raise InputError("--step-ms and --step-of need a diagnosis. Run `bench diagnose` first.")
    if options.json:
        print_json(sweep_json(sweep, result) | {"selected_trial": index})
    elif index is None:
        print_sweep(make_console(), sweep, result)
    else:
        print_trial(make_console(), sweep, result.trials[index])
    return 0


def print_outcome(sweep: SweepFolder, halt: str | None, as_json: bool, **more: Any) -> int:
    """Show a sweep that has just been run, and return its exit code. `more` is for its JSON."""
    result = sweep.read()
    if as_json:
        print_json(sweep_json(sweep, result) | {"selected_trial": None} | more)
    else:
        print_sweep(make_console(), sweep, result)
    if halt:
        say(f"bench: {halt}")
    differs = result.study == "check" and any(map(is_unfair, result.cells))
    return _EXIT_CODES["failed" if halt else result.status] or int(differs)
