"""Lists the sweeps in this folder."""

from collections import Counter
from dataclasses import asdict, dataclass
from datetime import datetime

from bench.analysis.sweep import sweep_status
from bench.cli.output import print_fields
from bench.cli.parsing import command_parser
from bench.core.errors import InputError
from bench.core.events import Status
from bench.report.console import print_document, say
from bench.report.document import Table
from bench.sweep.store.lookup import all_sweeps, outputs_folder
from bench.sweep.store.runs import SHORT_ID, Runs
from bench.sweep.store.sweep_folder import SweepFolder


@dataclass(frozen=True)
class _Row:
    sweep_id: str
    created: str
    status: str
    # Counts by status.
    trials: dict[Status, int]
    uploaded: bool
    verb: str
    arguments: list[str]
    folder: str


def main(arguments: list[str]) -> int:
    options = command_parser("list").parse_args(arguments)
    rows = []
    for sweep in all_sweeps():
        try:
            rows.append(_describe(sweep))
        except InputError as error:
            say(f"Left out: {error}")
    if options.json:
        print_fields(sweeps=list(map(asdict, rows)))
    elif rows:
        print_document([_table(rows)])
    else:
        print(f"There are no sweeps in {outputs_folder()}.")
    return 0


def _describe(sweep: SweepFolder) -> _Row:
    runs, manifest = Runs.read(sweep), sweep.manifest
    statuses = Counter(map(sweep.status, sweep.indices))
    status: str = sweep_status(statuses)
    if status == "interrupted" and sweep.is_running():
        status = "running"
        statuses["pending"] += statuses.pop("interrupted", 0)
    created = datetime.fromtimestamp(manifest.created).astimezone().isoformat(timespec="seconds")
    state = runs.sweep_id(sweep), created, status, dict(statuses), runs.uploaded
    return _Row(*state, manifest.verb, manifest.arguments, str(sweep.path))


def _table(rows: list[_Row]) -> Table:
    table = Table(["ID", "started", "status", "trials", "overrides"], unwrapped=("ID", "started"))
    for row in rows:
        needs_sync = not row.uploaded and row.status != "running"
        table.add(
            row.sweep_id[:SHORT_ID],
            row.created[:16].replace("T", " "),
            f"{row.status}, needs sync" if needs_sync else row.status,
            ", ".join(f"{count} {status}" for status, count in sorted(row.trials.items())),
            " ".join([row.verb, *row.arguments]).removeprefix("-m").strip(),
        )
    return table
