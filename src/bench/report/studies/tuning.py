"""What a search tried, and the gain that fresh rounds confirmed."""

import shlex
import statistics
from dataclasses import asdict

from bench.analysis.checks import is_unfair, shuffles_less
from bench.analysis.sweep import CellResult, SweepResult
from bench.report.document import Command, Table
from bench.report.numbers import counted, labelled, mean_and_spread, qualified, ratio_and_interval
from bench.report.studies import Findings
from bench.report.studies.script_change import change_for
from bench.sweep.plan.search import SLIGHT_WAIT

_NOTHING = "Nothing beats what you have"


def of_search(result: SweepResult) -> Findings:
    start = result.cells[0]
    ranked = sorted(result.cells, key=_speed, reverse=True)
    table = Table(["tried", result.unit, "trials"], right=(result.unit, "trials"))
    for cell in ranked:
        speed = mean_and_spread(cell.points()) if cell.finished else cell.trials[0].status
        table.add(
            labelled(cell.name, cell.emulated and bool(cell.finished)), speed, str(len(cell.trials))
        )
    others = counted(len(result.cells) - 1, "other setting")
    if not start.finished:
        sentence = "There is no answer, since the starting point has no result."
    elif _speed(ranked[0]) > (1 + start.spec.design.margin) * _speed(start):
        sentence = f"{ranked[0].name} led the search. Only fresh rounds can confirm a gain."
    elif result.status == "interrupted":
        sentence = "The search was stopped before it had found anything faster."
    elif len(result.cells) == 1 and start.metrics.get("data_wait_fraction", 1) < SLIGHT_WAIT:
        sentence = f"{_NOTHING}: its steps hardly wait for data, so no loader setting can help."
    else:
        sentence = f"{_NOTHING}, among the {others} tried."
    limit = "The search's windows are short, and the best of many looks better by chance."
    sentence = qualified(sentence, start.emulated)
    content = {"winner": None, "gain": None}
    return Findings([sentence], [limit], {"The search": table}, content=content)


def of_confirmation(result: SweepResult) -> Findings:
    cell = result.cells[1]
    found = cell.comparison
    content: dict[str, object] = {"winner": None, "gain": None}
    if found is None or result.status == "interrupted":
        sentence = f"{cell.name} led the search, but is not confirmed."
    elif withheld := found.withheld:
        sentence = f"{cell.name} led the search, but is not recommended. {withheld.message}"
    elif found.verdict == "faster" and not is_unfair(cell):
        gain = {"ratio": found.ratio, "low": found.low, "high": found.high}
        content = {"winner": cell.spec.axes, "gain": gain}
        sentence = (
            f"Use {cell.name}. In {found.rounds} fresh rounds it ran at "
            f"{ratio_and_interval(found)} the speed of the starting point."
        )
        if shuffles_less(cell):
            sentence += " It shuffles much less, so see that it trains as well."
    elif is_unfair(cell):
        sentence = f"{cell.name} led the search, but does different work from the starting point."
    elif found.verdict in ("slower", "equivalent"):
        sentence = f"{_NOTHING}: {cell.name} led the search, and was no faster in fresh rounds."
    else:
        sentence = (
            f"Nothing is shown to beat what you have: {cell.name} led the search, and fresh "
            f"rounds cannot tell it from the starting point: {ratio_and_interval(found)}."
        )
    sentence = qualified(sentence, cell.emulated)
    findings = Findings([sentence], content=content, has_winner=content["gain"] is not None)
    if cell.spec.config.runs_script:
        _add_change(findings, cell)
    return findings


def _add_change(findings: Findings, winner: CellResult) -> None:
    findings.content["change"] = None
    if not findings.has_winner:
        return
    if change := change_for(winner.finished[0]):
        findings.sentences.append(change.sentence)
        findings.content["change"] = asdict(change)
        if change.after:
            findings.commands.append(Command(change.after, f"Change the call at {change.line} to"))
    config = winner.spec.config
    if any(key.startswith("args.") for key in winner.spec.axes):
        why = "Run it as this, though other arguments may change what it learns"
        findings.commands.append(Command(shlex.join(config.command()), why))


def _speed(cell: CellResult) -> float:
    return statistics.fmean(cell.points()) if cell.finished else 0.0
