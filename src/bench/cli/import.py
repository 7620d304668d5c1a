import contextlib
import sys

from bench.cli.output import print_json
from bench.cli.parsing import command_parser
from bench.core.files import user_path
from bench.report.console import say
from bench.report.json_output import JSON_FORMAT
from bench.sweep.control.bundles import import_sweep
from bench.sweep.control.upload import close_quietly
from bench.sweep.store.runs import SHORT_ID, id_of

_SAID = {"added": "Imported", "updated": "Added the later trials of", "unchanged": "Already had"}


def main(arguments: list[str]) -> int:
    parser = command_parser("import")
    parser.add_argument("file", type=user_path, metavar="FILE", help="what `bench export` wrote")
    options = parser.parse_args(arguments)
    sweep, change = import_sweep(options.file)
    if change != "unchanged":
        with contextlib.redirect_stdout(sys.stderr):
            close_quietly(sweep, say)
    sweep_id = id_of(sweep)
    if options.json:
        found = {"sweep_id": sweep_id, "change": change, "folder": str(sweep.path)}
        print_json({"format": JSON_FORMAT} | found)
    else:
        print(
            f"{_SAID[change]} sweep {sweep_id}. See it: python -m bench show {sweep_id[:SHORT_ID]}"
        )
    return 0
