"""What determinism gave, and what it cost."""

from collections.abc import Iterator

from rich.table import Table

from bench.analysis.repeats import Repeat, repeatability
from bench.analysis.sweep import SweepResult
from bench.report.cells import beside_baselines, cell_name
from bench.report.console import make_table


def repeat_table(result: SweepResult) -> Table:
    table = make_table("cell", "final weights of the rounds")
    for cell in beside_baselines(result.cells):
        if repeat := repeatability(cell.finished):
            table.add_row(cell_name(cell), _describe(repeat))
    return table


def _describe(repeat: Repeat) -> str:
    first, last = repeat.first_step, repeat.last_step
    if repeat.identical:
        return "bit-identical"
    if repeat.cause == "initial weights":
        return "differ, as the initial weights did"
    if first is None:
        return (
            f"differ, in {repeat.cause} too fine for any loss to show" if repeat.cause else "differ"
        )
    when = f"at step {first}" if first == last else f"within steps {first} to {last}"
    return f"differ: {repeat.cause or 'the loss'} diverged {when}"


def determinism_costs(result: SweepResult) -> Iterator[str]:
    """The ratios of throughput again, as the extra time that people ask about."""
    for cell in result.cells if result.compare == "determinism" else ():
        if (found := cell.comparison) and found.low and found.high:
            extra, least, most = (_as_time(ratio) for ratio in (found.ratio, found.high, found.low))
            yield f"{cell.spec.cell} takes {extra} time [{least}, {most}] beside {found.baseline}."


def _as_time(ratio: float) -> str:
    extra = 1 / ratio - 1
    return ">+1000%" if extra > 10 else f"{extra:+.{int(abs(extra) < 0.1)}%}"
