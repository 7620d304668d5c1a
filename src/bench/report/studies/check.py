"""Whether the loaders do the same work."""

from dataclasses import asdict
from typing import Any

from rich.text import Text

from bench.analysis.checks import Work, work_of
from bench.analysis.sweep import CellResult, SweepResult
from bench.report.console import make_table, plain
from bench.report.numbers import counted, some
from bench.report.studies.findings import Findings

STYLES = {"same": "green", "different": "red", "not checked": "yellow"}
_UNSEEN = (
    "Probes cannot show how a rotation interpolates, whether the training resize is antialiased, "
    "how ranks share the samples, or what a loader does only for other files."
)

Works = list[tuple[CellResult, Work]]


def findings(result: SweepResult) -> Findings:
    works = _works(result)
    table = make_table(
        "cell", "work", "samples read", "pixel error", right=("samples read", "pixel error")
    )
    for cell, work in works:
        table.add_row(
            plain(cell.spec.cell),
            Text(work.word, STYLES[work.word]),
            str(work.samples or ""),
            "" if work.pixel_error is None else f"{work.pixel_error:.1f} of 255",
        )
    content = {"loaders": _as_json(works)}
    return Findings([_sentence(works)], [_UNSEEN], {"Work": table}, _lists(works), [], content)


def with_marks(found: Findings, result: SweepResult) -> Findings:
    """For a sweep that a check came before."""
    if works := _works(result):
        found.lists |= _lists(works)
        found.content["loaders"] = _as_json(works)
    for verdict, what in ((False, "does other work than the recipe"), (None, "was not checked")):
        if names := dict.fromkeys(_name(cell) for cell, work in works if work.same_work is verdict):
            unfair = (
                "so its ratios are not like for like"
                if verdict is False
                else "so its work may differ"
            )
            found.limits += [f"{name} {what}, {unfair}." for name in names]
    return found


def _works(result: SweepResult) -> Works:
    return [(cell, work) for cell in result.cells if (work := work_of(cell))]


def _name(cell: CellResult) -> str:
    """Its loader, by whatever tells that from the sweep's others."""
    factory = cell.spec.axes.get("loader.factory")
    return f"loader.factory={factory}" if factory else f"loader={cell.spec.config.loader.name}"


def _sentence(works: Works) -> str:
    same, different, unknown = (
        [cell.spec.cell for cell, work in works if work.same_work is verdict]
        for verdict in (True, False, None)
    )
    rest = f" {counted(len(unknown), 'other')} could not be checked." * bool(unknown)
    if different:
        who = different[0] if len(different) == 1 else f"{len(different)} of the {len(works)} cells"
        return f"{who} {'does' if len(different) == 1 else 'do'} other work than the recipe.{rest}"
    if not same:
        return "No loader could be checked."
    who = f"{same[0]} does" if len(same) == 1 else f"All {len(same)} cells that were checked do"
    return f"{who} the work of the recipe.{rest}"


def _lists(works: Works) -> dict[str, list[str]]:
    """Cells of which the same is to be said share a heading."""
    cells: dict[tuple[str, ...], list[str]] = {}
    for cell, work in works:
        lines = [difference["message"] for difference in work.differences]
        lines += [f"Not looked at: {part}." for part in work.left_out]
        lines += [f"Not checked, since {work.reason}."] if work.reason else []
        cells.setdefault(tuple(lines), []).append(cell.spec.cell)
    return {some(names): list(lines) for lines, names in cells.items() if lines}


def _as_json(works: Works) -> list[dict[str, Any]]:
    return [
        {"loader": cell.spec.config.loader.name, "cell": cell.spec.cell} | asdict(work)
        for cell, work in works
    ]
