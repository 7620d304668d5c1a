"""Which cell is fastest among a baseline and those compared with it, and how sure that is."""

import statistics
from dataclasses import dataclass

from bench.analysis.comparison import Question, judge
from bench.analysis.sweep import CellResult, SweepResult, question_of, step_is_limit


@dataclass(frozen=True)
class Ranking:
    baseline: CellResult
    # The fastest first. It has the baseline, and every cell whose verdict is not withheld.
    cells: list[CellResult]
    withheld: list[CellResult]
    # The cells that the fastest has not beaten: it is as fast as these, or the rounds cannot tell.
    tied: list[CellResult]
    unsure: list[CellResult]

    @property
    def fastest(self) -> CellResult:
        return self.cells[0]

    @property
    def has_winner(self) -> bool:
        return len(self.cells) > 1 and not self.tied and not self.unsure


def rankings(result: SweepResult) -> list[Ranking]:
    """One for each baseline. A cell that only shows an upper bound is no alternative to choose."""
    groups: dict[int, list[CellResult]] = {}
    for cell in result.beside_baselines:
        if cell.baseline and cell.comparison:
            groups.setdefault(cell.baseline.spec.cell_index, []).append(cell)
    question = question_of(result.trials)
    return [
        _rank([cell for cell in cells if not is_upper_bound(cell)] or cells, question)
        for cells in groups.values()
    ]


def is_upper_bound(cell: CellResult) -> bool:
    loader = cell.spec.config.loader
    # A plugin that has since been removed is taken for an ordinary loader.
    return loader.name in loader.registry.builtin and loader.option.is_upper_bound


def highest(result: SweepResult) -> CellResult | None:
    """The cell with the highest mean throughput, whether or not it is shown to be faster."""
    cells = [cell for cell in result.cells if cell.points()]
    if result.design.metric:  # the cells were not compared by their speed
        return None
    if result.study.measures_stages:
        cells = [cell for cell in cells if cell.spec.config.scenario.is_whole]
    cells = [cell for cell in cells if not (cell.comparison and cell.comparison.withheld)]
    cells = [cell for cell in cells if not is_upper_bound(cell)] or cells
    return max(cells, key=lambda cell: statistics.fmean(cell.points()), default=None)


def ratio_of(cell: CellResult) -> float:
    return cell.comparison.ratio if cell.comparison else 1.0


def _rank(compared: list[CellResult], question: Question) -> Ranking:
    baseline = compared[0].baseline
    assert baseline
    withheld = [cell for cell in compared if cell.comparison and cell.comparison.withheld]
    judged = [cell for cell in compared if cell.comparison and not cell.comparison.withheld]
    fastest, *others = sorted([baseline, *judged], key=ratio_of, reverse=True)
    tied, unsure = [], []
    for other, verdict in zip(others, _verdicts(fastest, others, question), strict=True):
        if verdict == "equivalent" or (verdict == "inconclusive" and step_is_limit(fastest, other)):
            tied.append(other)
        elif verdict != "faster":
            unsure.append(other)
    return Ranking(baseline, [fastest, *others], withheld, tied, unsure)


def _verdicts(
    fastest: CellResult, others: list[CellResult], question: Question
) -> list[str | None]:
    """On the fastest against each of the others. Against the baseline, the table's stands."""
    if not fastest.comparison:
        theirs = [cell.comparison.verdict if cell.comparison else None for cell in others]
        return ["faster" if verdict == "slower" else verdict for verdict in theirs]
    judgements = judge([(cell.trials, fastest.trials) for cell in others], question)
    return [
        fastest.comparison.verdict if cell is fastest.baseline else judgement.verdict
        for cell, judgement in zip(others, judgements, strict=True)
    ]
