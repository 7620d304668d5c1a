import json
from collections.abc import Callable
from pathlib import Path

from bench.analysis.sweep import SweepResult
from bench.cli.output import print_file, print_json, write_text
from bench.cli.parsing import command_parser
from bench.core.files import user_path
from bench.report.answer import answer, limits
from bench.report.console import plain
from bench.report.csv_output import as_csv
from bench.report.html import as_html
from bench.report.json_output import JSON_FORMAT, sweep_json
from bench.report.markdown import as_markdown
from bench.sweep.control.obtain import obtain
from bench.sweep.store.runs import SHORT_ID, id_of
from bench.sweep.store.sweep_folder import SweepFolder


def _as_json(sweep: SweepFolder, result: SweepResult) -> str:
    return json.dumps(sweep_json(sweep, result), indent=2, allow_nan=False) + "\n"


_WRITERS: dict[str, Callable[[SweepFolder, SweepResult], str]] = {
    "html": as_html,
    "md": as_markdown,
    "csv": as_csv,
    "json": _as_json,
}


def main(arguments: list[str]) -> int:
    parser = command_parser("report", id_default="latest")
    parser.add_argument("--format", choices=_WRITERS, help="default: as -o ends, or else html")
    meaning = "default: report-ID.html, and for the other formats standard output"
    parser.add_argument("-o", "--output", type=user_path, metavar="FILE", help=meaning)
    parser.add_argument("--compare", metavar="KEY", help="compare along another swept key")
    options = parser.parse_args(arguments)
    path = options.output
    ending = path.suffix[1:].lower() if path else ""
    format = options.format or (ending if ending in _WRITERS else "html")
    sweep = obtain(options.id, options.tracking_uri).sweep
    result, sweep_id = sweep.read(options.compare), id_of(sweep)
    text = _WRITERS[format](sweep, result)
    if path is None and (format == "json" or (format != "html" and not options.json)):
        print_file(text)
        return 0
    path = path or Path(f"report-{sweep_id[:SHORT_ID]}.{format}")
    write_text(path, text)
    if options.json:
        found = {"answer": answer(result), "limits": limits(result)}
        print_json(
            {"format": JSON_FORMAT, "sweep_id": sweep_id, "path": str(path.absolute())} | found
        )
    else:
        print(plain(f"{answer(result)}\nWrote {path}"))
    return 0
