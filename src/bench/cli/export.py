from pathlib import Path

from bench.cli.output import print_json
from bench.cli.parsing import command_parser
from bench.core.errors import InputError
from bench.core.files import user_path
from bench.host.memory import MB
from bench.report.console import plain
from bench.report.json_output import JSON_FORMAT
from bench.sweep.control.bundles import export_sweep
from bench.sweep.control.obtain import obtain, with_artifacts
from bench.sweep.store.runs import SHORT_ID, id_of


def main(arguments: list[str]) -> int:
    parser = command_parser("export", id_default="latest")
    parser.add_argument(
        "-o", "--output", type=user_path, metavar="FILE", help="default: sweep-ID.zip"
    )
    options = parser.parse_args(arguments)
    sweep = obtain(options.id, options.tracking_uri).sweep
    sweep_id = id_of(sweep)
    if sweep.is_running():
        raise InputError(f"The sweep is running. Wait, or: bench stop {sweep_id[:SHORT_ID]}")
    path = options.output or Path(f"sweep-{sweep_id[:SHORT_ID]}.zip")
    export_sweep(with_artifacts(sweep), path.absolute())
    if options.json:
        print_json({"format": JSON_FORMAT, "sweep_id": sweep_id, "path": str(path.absolute())})
    else:
        size = f"{path.stat().st_size / MB:.2f} MB"
        print(plain(f"Wrote {path} ({size}). To open it: python -m bench import {path.name}"))
    return 0
