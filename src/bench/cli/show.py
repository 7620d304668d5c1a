import dataclasses

from bench.cli.output import print_json
from bench.cli.parsing import command_parser
from bench.cli.what_if import add_what_if, steps_asked
from bench.core.errors import InputError
from bench.report.console import make_console
from bench.report.json_output import sweep_json
from bench.report.tables.sweep import print_sweep
from bench.report.trial_details import print_trial
from bench.sweep.control.obtain import obtain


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
