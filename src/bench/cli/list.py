from collections import Counter
from datetime import datetime
from typing import Any

from bench.analysis.sweep import sweep_status
from bench.cli.output import print_json
from bench.cli.parsing import command_parser
from bench.core.errors import InputError
from bench.report.console import make_console, make_table, plain, print_table, say
from bench.report.json_output import JSON_FORMAT
from bench.sweep.store.lookup import all_sweeps, outputs_folder
from bench.sweep.store.runs import SHORT_ID, Runs
from bench.sweep.store.sweep_folder import SweepFolder


def main(arguments: list[str]) -> int:
    options = command_parser("list").parse_args(arguments)
    rows = []
    for sweep in all_sweeps():
        try:
            rows.append(_describe(sweep))
        except InputError as error:
            say(f"Left out: {error}")
    if options.json:
        print_json({"format": JSON_FORMAT, "sweeps": rows})
    elif rows:
        _print(rows)
    else:
        print(f"There are no sweeps in {outputs_folder()}.")
    return 0


def _describe(sweep: SweepFolder) -> dict[str, Any]:
    runs, statuses = Runs.read(sweep), Counter(map(sweep.status, sweep.indices))
    status: str = sweep_status(statuses)
    if status == "interrupted" and sweep.is_running():
        status, statuses["pending"] = (
            "running",
            statuses["pending"] + statuses.pop("interrupted", 0),
        )
    return {
        "sweep_id": runs.sweep_id(sweep),
        "created": datetime.fromtimestamp(sweep.manifest.created)
        .astimezone()
        .isoformat(timespec="seconds"),
        "status": status,
        "trials": dict(statuses),
        "uploaded": runs.uploaded,
        "verb": sweep.manifest.verb,
        "arguments": sweep.manifest.arguments,
        "folder": str(sweep.path),
    }


def _print(rows: list[dict[str, Any]]) -> None:
    table = make_table("ID", "started", "status", "trials", "overrides")
    for row in rows:
        waits = not row["uploaded"] and row["status"] != "running"
        table.add_row(
            row["sweep_id"][:SHORT_ID],
            row["created"][:16].replace("T", " "),
            row["status"] + (", needs sync" if waits else ""),
            ", ".join(f"{count} {status}" for status, count in sorted(row["trials"].items())),
            plain(" ".join([row["verb"], *row["arguments"]]).removeprefix("-m").strip()),
        )
    table.columns[0].no_wrap = table.columns[1].no_wrap = True
    print_table(make_console(), table)
