"""Where a job's time went, what it cost, and what a longer one would."""

import statistics
from collections.abc import Iterator

from rich.table import Table

from bench.analysis.cost import Cheapest, project_costs
from bench.analysis.sweep import SweepResult
from bench.report.cells import beside_baselines, cell_name, means_table
from bench.report.console import make_table
from bench.report.numbers import counted, dollars, significant
from bench.sweep.store.jobs import JobRecords
from bench.sweep.store.sweep_folder import SweepFolder

_PHASES = ("starting", "downloading", "training", "uploading")
_DUEL = "cheaper than baseline"
_MOST_TURNS = 4
_COSTS = {
    "cost_usd": "trial",
    "cost_per_epoch_usd": "epoch",
    "cost_per_million_samples_usd": "1M samples",
}
_ENERGIES = {
    "energy_joules": "GPU joules in the window",
    "joules_per_sample": "GPU joules a sample",
}


def phase_table(result: SweepResult) -> Table:
    headings = {f"job_{phase}_sec": phase for phase in _PHASES} | {"billable_sec": "billable"}
    return means_table(result, {k: (f"{h} s", "{:.0f}".format) for k, h in headings.items()})


def cost_table(result: SweepResult) -> Table:
    costs = project_costs(result)
    rows = {}
    for cell in beside_baselines(result.cells):
        name = cell.spec.cell
        points = {heading: cell.points(metric) for metric, heading in _COSTS.items()}
        if line := costs.lines.get(name):
            points[_epochs(costs.epochs)] = line.points(costs.epochs)
        row = {heading: dollars(values) for heading, values in points.items() if values}
        for metric, heading in _ENERGIES.items():
            if joules := cell.points(metric):
                row[heading] = significant(statistics.fmean(joules), 2)
        if row:
            duel = costs.against_baseline.get(name)
            rows[cell_name(cell)] = row | ({_DUEL: _when_cheaper(name, duel)} if duel else {})
    amounts = (*_COSTS.values(), _epochs(costs.epochs), *_ENERGIES.values())
    headings = [h for h in (*amounts, _DUEL) if any(h in row for row in rows.values())]
    table = make_table("cost of", *headings, right=amounts)
    for name, row in rows.items():
        table.add_row(name, *(row.get(heading, "") for heading in headings))
    return table


def cost_notes(result: SweepResult, sweep: SweepFolder) -> Iterator[str]:
    races = project_costs(result).cheapest.values()
    if lines := [*map(_describe, races), *_prices(result), *_spent(sweep)]:
        yield "\n".join(lines)


def _epochs(count: int) -> str:
    return counted(count, "epoch")


def _when_cheaper(cell: str, duel: Cheapest) -> str:
    first, last = duel.spans[0], duel.spans[-1]
    if first is last:
        text = "always" if first.cell == cell else "never"
    elif first.cell == cell:
        text = f"up to {_epochs(last.from_epochs - 1)}"
    else:
        text = f"from {_epochs(last.from_epochs)}"
    return text if duel.settled else f"{text} (unsettled)"


def _describe(race: Cheapest) -> str:
    first, *later = race.spans
    text = f"Cheapest for a job of any length: {first.cell}"
    if later:
        turns = [f"; from {_epochs(span.from_epochs)}, {span.cell}" for span in later]
        if len(turns) > _MOST_TURNS:
            turns = [f"; then {len(turns) - 1} others in turn, which --json lists", turns[-1]]
        text = f"Cheapest for one epoch: {first.cell}{''.join(turns)}"
    return f"{text}." if race.settled else f"{text}. These rounds do not settle that."


def _prices(result: SweepResult) -> Iterator[str]:
    found: dict[str, None] = {}
    for config in (cell.spec.config for cell in result.cells if cell.finished):
        cost, job = config.cost, config.sagemaker
        machine = (
            f"{job.instance_type} in {job.region}" if config.machine.is_rented else "the machine"
        )
        if cost.usd_per_hour:
            price = f"${cost.usd_per_hour:g} an hour ({cost.price_source}, {cost.price_date})"
            found[f"Price of {machine}: {price}, without storage or traffic."] = None
        elif config.machine.is_rented:
            found[f"No price is known for {machine}, so no cost. Give cost.usd_per_hour."] = None
    yield from found


def _spent(sweep: SweepFolder) -> Iterator[str]:
    jobs = [job for job in JobRecords(sweep).all() if job.state != "submitting"]
    if costs := [job.cost_usd for job in jobs if job.cost_usd is not None]:
        some = f"{len(costs)} of the " if len(costs) < len(jobs) else "the "
        idle = ", without the idle time of warm pools" * any(job.keeps_warm for job in jobs)
        count = f"{len(jobs)} jobs" if len(jobs) > 1 else "job"
        yield f"Billed for {some}{count}: {dollars([sum(costs)])}{idle}."
