"""What a search tried, and the gain that fresh rounds confirmed."""

import statistics

from bench.analysis.checks import is_unfair
from bench.analysis.sweep import CellResult, SweepResult
from bench.report.cells import cell_name
from bench.report.console import make_table
from bench.report.numbers import counted, mean_and_spread, ratio_and_interval
from bench.report.studies.findings import Findings
from bench.sweep.plan.search import SLIGHT_WAIT

_NOTHING = "Nothing beats what you have"


def of_search(result: SweepResult) -> Findings:
    start, ranked = result.cells[0], sorted(result.cells, key=_speed, reverse=True)
    table = make_table("tried", "samples/s", "trials", right=("samples/s", "trials"))
    for cell in ranked:
        speed = mean_and_spread(cell.points()) if cell.finished else cell.trials[0].status
        table.add_row(cell_name(cell), speed, str(len(cell.trials)))
    others = counted(len(result.cells) - 1, "other setting")
    if not start.finished:
        sentence = "There is no answer, since the starting point has no result."
    elif _speed(ranked[0]) > (1 + start.spec.design.margin) * _speed(start):
        sentence = f"{ranked[0].spec.cell} led the search, which confirms no gain by itself."
    elif result.status == "interrupted":
        sentence = "The search was stopped before it had found anything faster."
    elif len(result.cells) == 1 and start.metrics.get("data_wait_fraction", 1) < SLIGHT_WAIT:
        sentence = f"{_NOTHING}: its steps hardly wait for data, so no loader setting can help."
    else:
        sentence = f"{_NOTHING}, among the {others} tried."
    limit = "The search's windows are short, and the best of many is flattered by chance."
    emulated = " (Emulated.)" * start.emulated
    content = {"winner": None, "gain": None}
    return Findings([sentence + emulated], [limit], {"The search": table}, content=content)


def of_confirmation(result: SweepResult) -> Findings:
    cell = result.cells[1]
    found = cell.comparison
    if found is None or result.status == "interrupted":
        sentence = f"{cell.spec.cell} led the search, but is not confirmed."
    elif is_confirmed(result):
        sentence = (
            f"Use {cell.spec.cell}. In {found.rounds} fresh rounds it ran at "
            f"{ratio_and_interval(found)} the speed of the starting point."
        )
    elif is_unfair(cell):
        sentence = f"{cell.spec.cell} led the search, but does other work than the starting point."
    elif found.verdict in ("slower", "equivalent"):
        sentence = (
            f"{_NOTHING}: {cell.spec.cell} led the search, and was no faster in fresh rounds."
        )
    else:
        sentence = (
            f"Nothing is shown to beat what you have: {cell.spec.cell} led the search, and fresh "
            f"rounds cannot tell it from the starting point: {ratio_and_interval(found)}."
        )
    content: dict[str, object] = {"winner": None, "gain": None}
    if found and is_confirmed(result):
        gain = {"ratio": found.ratio, "low": found.low, "high": found.high}
        content = {"winner": cell.spec.axes, "gain": gain}
    return Findings([sentence + " (Emulated.)" * cell.emulated], content=content)


def is_confirmed(result: SweepResult) -> bool:
    if result.study != "confirm" or result.status == "interrupted":
        return False
    cell = result.cells[1]
    return bool(cell.comparison and cell.comparison.verdict == "faster" and not is_unfair(cell))


def _speed(cell: CellResult) -> float:
    return statistics.fmean(cell.points()) if cell.finished else 0.0
