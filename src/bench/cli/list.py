"""Lists the sweeps in this folder, each with its answer."""

from collections import Counter
from dataclasses import asdict, dataclass
from datetime import datetime

from bench.analysis.sweep import sweep_status
from bench.cli.output import print_fields
from bench.cli.parsing import command_parser
from bench.core.errors import InputError
from bench.core.events import Status
from bench.report.answer import answer
from bench.report.console import print_document, say
from bench.report.document import Group, Heading, Text
from bench.report.numbers import counted
from bench.sweep.store.lookup import all_sweeps, outputs_folder
from bench.sweep.store.naming import sweep_name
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
    name: str
    answer: str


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
        print_document(map(_entry, rows))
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
    try:
        result = sweep.read()
        name, said = sweep_name(manifest, [cell.spec for cell in result.cells]), answer(result)
    except InputError as error:
        name, said = manifest.name or "", f"Its result cannot be read. {error}"
    return _Row(*state, manifest.verb, manifest.arguments, str(sweep.path), name, said)


def _entry(row: _Row) -> Group:
    state = [row.status, counted(sum(row.trials.values()), "trial")]
    if not row.uploaded and row.status != "running":
        state.append("needs sync")
    started = row.created[:16].replace("T", " ")
    heading = f"{row.sweep_id[:SHORT_ID]}  {started}  {row.name}  ({', '.join(state)})"
    so_far = "So far: " if row.status in ("running", "interrupted") else ""
    return Group([Heading(heading), Text(f"  {so_far}{row.answer}")])
