"""A sweep's result as a document, and the documents of one trial and of a dry run."""

from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from typing import TYPE_CHECKING

import bench
from bench.analysis.names import Described, name_cells
from bench.analysis.sweep import SweepResult
from bench.analysis.trial import TrialResult
from bench.analysis.warnings import trial_warnings
from bench.host.git import SHORT_COMMIT
from bench.report import notes, script, tables
from bench.report.answer import sentences
from bench.report.change import is_about_change, what_changed
from bench.report.document import (
    Answer,
    Block,
    Columns,
    Command,
    Group,
    Heading,
    Items,
    Remark,
    Section,
    Table,
    Text,
)
from bench.report.limits import (
    apart_from_warnings,
    blind_spots,
    limits,
    warning_lines,
    warning_summaries,
)
from bench.report.next_steps import next_steps
from bench.report.numbers import counted, duration, labelled, listed, significant
from bench.report.studies import findings_of
from bench.sweep.plan.hiding import shared_params
from bench.sweep.store.datasets import as_remark
from bench.sweep.store.naming import sweep_name
from bench.sweep.store.runs import SHORT_ID, Runs
from bench.sweep.store.sweep_folder import SweepFolder

if TYPE_CHECKING:
    from bench.sweep.plan.planner import DryRun


class SweepDocument:
    """The parts that the media share. Each `for_` method chooses and orders them for one."""

    def __init__(self, sweep: SweepFolder, result: SweepResult) -> None:
        self.sweep, self.result = sweep, result
        self.runs = Runs.read(sweep)
        self.id = self.runs.sweep_id(sweep)
        self.name = sweep_name(sweep.manifest, [cell.spec for cell in result.cells])
        self.title = f"{self.name} · bench sweep {self.id[:SHORT_ID]}"
        self.answer = Answer(sentences(result))
        self.findings = findings_of(result)
        self.conditions = list(notes.conditions(result))
        self.results = self._comparing(tables.results)
        names = [cell.short_name for cell in result.cells]
        self.settings = self._comparing(lambda _: tables.settings(names))
        others = (tables.gpu, tables.details, tables.training, tables.meters)
        self.measurements = list(map(self._comparing, others))
        self.changes = list(what_changed(result))
        self.scaling = self._comparing(tables.scaling)
        self.repeats = self._comparing(tables.repeats)
        self.costs = [self._comparing(tables.phases), self._comparing(tables.costs)]
        self.rounds = tables.rounds(result, self.runs)
        self.reading = " ".join(notes.how_to_read(result))
        self.cost_notes = list(notes.of_costs(result, sweep))
        self.scaling_notes = Items(list(notes.of_scaling(result)))
        self.determinism_notes = Items(list(notes.determinism_costs(result)))
        self.software_changes = list(notes.software_changes(result))
        self.files_written = list(script.files_written(result, sweep))
        self.unmeasured = list(notes.unmeasured(result, sweep))
        self.notes = list(map(as_remark, sweep.manifest.notes))

    def for_terminal(self, with_details: bool = False) -> Iterator[Block]:
        """The answer, the tables, the warnings, and then what was measured and what to do next."""
        found, result = self.findings, self.result
        yield self.answer
        for title, table in found.tables.items():
            if title in found.detailed_tables and not with_details:
                continue
            # A title is needed only to tell the tables of several configurations apart.
            if table and ", with " in title:
                yield Group([Heading(f"{title}:", bold=False), table])
            else:
                yield table
        yield from self._comparisons()
        yield from self.changes
        if with_details and not found.tables:
            yield from (self.rounds, Text(self.reading))
        yield from (Items(self.cost_notes), self.determinism_notes, self.scaling_notes)
        yield from found.lists
        yield from self.unmeasured
        yield Items(list(warning_lines(result, every_message=with_details)))
        caveats = apart_from_warnings(result) if with_details else self._main_limits()
        yield Items([*caveats, *self.software_changes, *self.files_written, *self.notes])
        is_named = self.sweep.manifest.name or not self.sweep.manifest.rerun_of
        identity = f"{self._identity()} ({self.name})" if is_named else self._identity()
        yield Group([Text(identity), *map(Text, self.conditions)])
        steps = next_steps(self.sweep, self.runs, result, offer_details=not with_details)
        yield Group([*found.commands, *map(Text, steps)])

    def for_markdown(self) -> Iterator[Block]:
        yield self.answer
        if is_about_change(self.result):
            yield from self._for_pull_request()
            return
        for title, table in self.findings.tables.items():
            if table:
                yield from (Text(title), table)
        yield from self._comparisons()
        yield Items(self._limits_and_warnings())
        yield from self.findings.lists
        yield from self.findings.commands
        facts = [*self.conditions, " ".join(self.cost_notes), *self.software_changes]
        facts += self.files_written
        yield Items(list(filter(None, facts)))
        yield Group(self.unmeasured)
        trials = counted(len(self.result.trials), "trial")
        yield Command(self.sweep.manifest.command, f"{self._identity()}, with {trials}")

    def _for_pull_request(self) -> Iterator[Block]:
        yield from (self.results, self.settings, *self.changes)
        yield Items([" ".join(self.software_changes)] if self.software_changes else [])
        yield Items([*warning_summaries(self.result), *self.notes])
        yield Group(self.unmeasured)
        commits = dict.fromkeys(cell.spec.config.code.commit for cell in self.result.cells)
        shown = [commit[:SHORT_COMMIT] for commit in commits if commit]
        of_commits = f", of {listed(shown)}" if shown else ""
        yield Command(self.sweep.manifest.command, f"{self._identity()}{of_commits}")

    def for_page(self, figures: list[Block], cost_figures: list[Block]) -> list[Block]:
        manifest, found = self.sweep.manifest, self.findings
        created = datetime.fromtimestamp(manifest.created, timezone.utc)
        origin = f"{self.title} · {created:%Y-%m-%d %H:%M} UTC"
        if manifest.rerun_of:
            origin += f" · a rerun of {manifest.rerun_of}"
        blocks: list[Block] = [
            Text(origin, soft=True),
            self.answer,
            Section("", [self.results, self.settings, Text(self.reading, soft=True)], "result"),
            Section("What changed", self.changes, "changes"),
            *(Section(title, [table]) for title, table in found.tables.items()),
            Items(self._limits_and_warnings(), "What limits this answer", boxed=True),
            *(Text(line, soft=True) for line in self.conditions),
            Section("Differences from the recipe", found.lists, "work"),
            Section("What to try", found.commands, "next"),
            *figures,
            Section("Other measurements", self.measurements, "other"),
        ]
        if self.scaling:
            blocks.append(Section("Scaling", [self.scaling, self.scaling_notes], "scaling"))
        if any(self.costs):
            title = "Cost and break-even" if self.cost_notes else "Energy"
            parts: list[Block] = [*self.costs, Items(self.cost_notes), Columns(cost_figures)]
            blocks.append(Section(title, parts, "cost"))
        environment = [self._comparing(tables.differences), tables.environment(self.result)]
        return [
            *blocks,
            Section("Determinism", [self.repeats, self.determinism_notes], "determinism"),
            Section("Files", [Items(self.files_written)], "files"),
            Section("Skipped and failed", self.unmeasured, "unmeasured"),
            Section("Notes", [Items(manifest.notes)], "notes"),
            Section("Environment", environment, "environment"),
            Section("Run it again", list(self._how_to_repeat()), "reproduce"),
        ]

    def for_notebook(self, figures: list[Block]) -> list[Block]:
        shown = [self.results, self.settings, *self.findings.tables.values()]
        return [self.answer, *shown, Items(limits(self.result)), *figures]

    def _main_limits(self) -> list[str]:
        """Those that the answer, the tables and the conditions do not show already."""
        return [*self.findings.limits, *script.long_pauses(self.result), *blind_spots(self.result)]

    def _limits_and_warnings(self) -> list[str]:
        return [*warning_lines(self.result), *apart_from_warnings(self.result)]

    def _comparing(self, make: Callable[[SweepResult], Table]) -> Table:
        """A study's own tables replace those that compare cells."""
        return Table() if self.findings.tables else make(self.result)

    def _comparisons(self) -> list[Table]:
        further = [*self.measurements, self.scaling, self.repeats, *self.costs]
        return [self.results, self.settings, *further]

    def _identity(self) -> str:
        if original := self.sweep.manifest.rerun_of:
            return f"Sweep {self.id}, a rerun of {original}"
        return f"Sweep {self.id}"

    def _how_to_repeat(self) -> Iterator[Block]:
        yield Command(self.sweep.manifest.command)
        yield Text("Or from its stored config, given its tracking server or its export:", soft=True)
        yield Command(f"python -m bench rerun {self.id}")
        if self.result.study.is_timed:
            yield Section("Each round's figure and run ID", [self.rounds], folded=True)
        yield Text(f"Written by bench {bench.__version__}.", soft=True)


def trial_document(sweep: SweepFolder, trial: TrialResult) -> Iterator[Block]:
    runs, spec = Runs.read(sweep), trial.spec
    folder = sweep.trial(spec.index)
    place = f"{spec.cell}, round {spec.round_number} of sweep {runs.sweep_id(sweep)[:SHORT_ID]}"
    opening: list[Block] = [
        Heading(f"Trial {runs.trial_id(spec.index) or spec.index}"),
        Heading(f"{place}: {labelled(trial.status, trial.emulated)}", bold=False),
    ]
    if trial.reason:
        opening.append(Remark(trial.reason, None, trial.log_tail, folder.log))
    yield Group(opening + [Text(f"Warning: {caveat.message}") for caveat in trial_warnings(trial)])
    metrics = {
        k: v if isinstance(v, int) else significant(v) for k, v in sorted(trial.metrics.items())
    }
    yield tables.of_values("metric", metrics | {"digest": trial.digest})
    yield tables.of_values("param", trial.params)
    environment = {k: v for k, v in trial.environment.items() if not isinstance(v, (dict, list))}
    environment |= trial.environment.get("packages", {}) | (trial.environment.get("git") or {})
    yield tables.of_values("environment", environment)
    yield Text(f"Files: {folder.path}")


def dry_run_document(dry_run: "DryRun") -> Iterator[Block]:
    plan, sweep = dry_run.plan, dry_run.plan.settings.sweep
    compared = f", compared along {plan.design.compare}" if plan.design.compare else ""
    size = f"× {counted(sweep.rounds, 'round')} = {counted(len(plan.order), 'trial')}"
    if plan.design.budget_sec:
        size = f"for up to {duration(plan.design.budget_sec)}"
    yield Heading(
        f"Dry run: {counted(len(plan.cells), 'cell')} {size}, in {sweep.order} order{compared}. "
        "Nothing was run.",
        bold=False,
    )
    table = Table([plan.cells[0].config.machine.where])
    for number, cell in enumerate(plan.cells):
        if number in dry_run.refused_cells:
            table.add("refused: see the warning")
        elif skip_reason := dry_run.skip_reasons[number]:
            table.add(f"skipped: {skip_reason}")
        else:
            table.add(labelled("runs", cell.config.emulated))
    names = name_cells(
        [Described(c.label, c.axes, c.config.params().get("label")) for c in plan.cells]
    )
    yield tables.with_names(table, names, [False] * len(names), names[0].settings_fit)
    yield tables.settings(names)
    shared = [f"{k}={v}" for k, v in shared_params([cell.config for cell in plan.cells]).items()]
    remarks = list(map(as_remark, plan.notes))
    remarks += [f"Warning: {refusal}" for refusal in dry_run.refusals]
    yield Items([f"In every cell: {' '.join(shared)}", *remarks])
    if files := list(dict.fromkeys(dry_run.requests.values())):
        count = counted(len(files), "CreateTrainingJob request")
        yield Text(f"Wrote {count}, in running order, to {files[0].parent}")
