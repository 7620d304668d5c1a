"""A sweep as Markdown, for pull requests and for its run's description in MLflow."""

import re
from collections.abc import Iterator

from rich.table import Table

from bench.analysis.sweep import SweepResult
from bench.report.answer import answer, limits
from bench.report.console import plain, table_text
from bench.report.numbers import counted
from bench.report.studies import findings_of
from bench.report.sweep_notes import conditions, software_changes, unmeasured, warned
from bench.report.tables.cost import cost_notes
from bench.report.tables.sweep import tables_of
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import SweepFolder

# Only what could be markup where it stands, so that the text reads well unrendered too.
_MARKUP = re.compile(
    r"[\\`*<>&|~$@]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])|^[-+#=]|(?<=^\d)[.)](?= )"
)


def as_text(text: str) -> str:
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", " ".join(plain(text).split()))


def as_markdown(sweep: SweepFolder, result: SweepResult, most_characters: int | None = None) -> str:
    text = "\n\n".join(filter(None, _blocks(sweep, result))) + "\n"
    if most_characters is None or len(text) <= most_characters:
        return text
    rest = "\n\nThe rest is in the artifact report.html.\n"
    # A command that is cut short would leave its fence open.
    return text[: most_characters - len(rest)].rpartition("\n")[0].partition("\n```")[0] + rest


def _blocks(sweep: SweepFolder, result: SweepResult) -> Iterator[str]:
    runs, original = Runs.read(sweep), sweep.manifest.rerun_of
    yield f"**{as_text(answer(result))}**"
    yield _list(limits(result))
    found = findings_of(result)
    titles = {id(table): title for title, table in found.tables.items()}
    for table in tables_of(result, found):
        yield from (as_text(titles.get(id(table), "")), _table(table))
    for heading, lines in found.lists.items():
        yield from (as_text(f"{heading}:"), _list(lines))
    for why, command in found.commands:
        yield from (as_text(f"{why}:"), _fenced(command))
    yield _list([*conditions(result), *cost_notes(result, sweep), *software_changes(result)])
    remarks = (*unmeasured(result), *warned(result))
    warnings = [f"Warning: {caveat.message}" for caveat in result.warnings]
    yield _list([*(f"{remark.heading} {remark.text}" for remark in remarks), *warnings])
    rerun = f", a rerun of {original}" if original else ""
    yield f"Sweep {runs.sweep_id(sweep)}{rerun}, with {counted(len(result.trials), 'trial')}:"
    yield _fenced(sweep.manifest.command)


def _fenced(command: str) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", command))])
    return f"{fence}\n{plain(command)}\n{fence}"


def _list(lines: list[str]) -> str:
    return "\n".join(f"- {as_text(line)}" for line in lines)


def _table(table: Table) -> str:
    headings, rows = table_text(table)
    rules = ["--:" if column.justify == "right" else "---" for column in table.columns]
    lines = [map(as_text, headings), rules, *(map(as_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
