"""A sweep's result in the terminal."""

from rich.console import Console
from rich.table import Table

from bench.analysis.sweep import SweepResult
from bench.report.console import plain, print_table, print_text
from bench.report.next_steps import next_steps
from bench.report.studies import findings_of
from bench.report.studies.findings import Findings
from bench.report.sweep_notes import conditions, notes
from bench.report.tables.cost import cost_notes, cost_table, phase_table
from bench.report.tables.repeats import repeat_table
from bench.report.tables.results import (
    details_table,
    gpu_table,
    meters_table,
    results_table,
    rounds_table,
    training_table,
)
from bench.report.tables.scaling import scaling_table
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import SweepFolder

_OF_COMPARISON = (
    *(results_table, gpu_table, details_table, training_table, meters_table),
    *(scaling_table, repeat_table, phase_table, cost_table),
)


def tables_of(result: SweepResult, found: Findings) -> list[Table]:
    tables = found.tables.values() or (make(result) for make in _OF_COMPARISON)
    return [table for table in tables if table.row_count]


def print_sweep(console: Console, sweep: SweepFolder, result: SweepResult) -> None:
    runs, original, found = Runs.read(sweep), sweep.manifest.rerun_of, findings_of(result)
    rerun = f", a rerun of {original}" if original else ""
    console.print(f"\nSweep {runs.sweep_id(sweep)}{rerun}", style="bold")
    for line in conditions(result):
        print_text(console, line)
    for sentence in found.sentences:
        console.print()
        print_text(console, sentence, style="bold")
    titles = {id(table): title for title, table in found.tables.items() if ", with " in title}
    rounds = [] if found.tables else [rounds_table(result, runs)]
    for table in (table for table in (*tables_of(result, found), *rounds) if table.row_count):
        console.print(plain(f"\n{titles[id(table)]}:") if id(table) in titles else "")
        print_table(console, table)
    paragraphs = ["\n  ".join([f"{heading}:", *lines]) for heading, lines in found.lists.items()]
    paragraphs += ["\n".join(found.limits)] * bool(found.limits)
    for paragraph in (*paragraphs, *cost_notes(result, sweep), *notes(result, sweep)):
        console.print()
        print_text(console, paragraph)
    console.print()
    commands = (f"{why}:\n  {command}" for why, command in found.commands)
    for line in (*commands, *next_steps(sweep, runs, result)):
        console.print(plain(line), soft_wrap=True)
