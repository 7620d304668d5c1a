"""Whether the loaders do the same work."""

from dataclasses import asdict
from typing import Any

from bench.analysis.checks import Work, work_of
from bench.analysis.names import LABEL
from bench.analysis.sweep import CellResult, SweepResult
from bench.report.document import Command, Items, Table, Verdict
from bench.report.numbers import counted, some
from bench.report.studies import Findings
from bench.report.tables import with_names

_UNSEEN = (
    "Probes cannot show how a rotation interpolates, whether the training resize is antialiased, "
    "how ranks share the samples, or what a loader does only for other files."
)

Works = list[tuple[CellResult, Work]]


def findings(result: SweepResult) -> Findings:
    works = _works(result)
    figures = ("samples read", "pixel error")
    table = Table(["work", *figures], right=figures)
    for _, work in works:
        error = "" if work.pixel_error is None else f"{work.pixel_error:.1f} of 255"
        table.add(Verdict(work.word), str(work.samples or ""), error)
    table = with_names(table, [cell.short_name for cell, _ in works], [False] * len(works))
    found = Findings([_sentence(works)], [_UNSEEN], {"Work": table}, lists=_lists(works))
    found.content["loaders"] = _as_json(works)
    # Those of finished trials are shown anyway. A check that came to nothing may have written too.
    unfinished = (trial for trial in result.trials if not trial.finished)
    warnings = (w for t in unfinished for w in t.reported if w.code == "wrote_while_probing")
    found.limits += dict.fromkeys(f"Warning: {warning.message}" for warning in warnings)
    found.has_fault = any(work.same_work is False for _, work in works)
    return found


def add_prior_check(found: Findings, result: SweepResult) -> None:
    """A sweep across loaders checks them before it starts."""
    if works := _works(result):
        found.lists += _lists(works)
        found.content["loaders"] = _as_json(works)
    commands = dict.fromkeys(filter(None, (_check_command(cell) for cell, _ in works)))
    purpose = "Check your loader on probe images, unless it would cache them"
    found.commands += [Command(line, purpose) for line in commands]
    for verdict, limit in (
        (False, "does different work from the recipe, so its ratios are not like for like"),
        (None, "was not checked, so its work may differ"),
    ):
        names = dict.fromkeys(_name(cell) for cell, work in works if work.same_work is verdict)
        found.detailed_limits += [f"{name} {limit}." for name in names]


def _works(result: SweepResult) -> Works:
    return [(cell, work) for cell in result.cells if (work := work_of(cell))]


def _check_command(cell: CellResult) -> str | None:
    """Only for a user's loader that was not checked because nobody asked."""
    return (cell.spec.check or {}).get("command")


def _name(cell: CellResult) -> str:
    """Its label or its loader's factory if one was swept, and else the loader's name."""
    name = cell.short_name
    if naming := [key for key in (LABEL, "loader.factory") if name.columns.get(key)]:
        return name.only(naming[:1])
    return f"loader={cell.spec.config.loader.name}"


def _sentence(works: Works) -> str:
    same, different, unknown = (
        [str(cell.short_name) for cell, work in works if work.same_work is verdict]
        for verdict in (True, False, None)
    )
    if len(different) == 1:
        text = f"{different[0]} does different work from the recipe."
    elif different:
        text = f"{len(different)} of the {len(works)} cells do different work from the recipe."
    elif len(same) == 1:
        text = f"{same[0]} does the work of the recipe."
    elif same:
        text = f"All {len(same)} cells that were checked do the work of the recipe."
    else:
        return "No loader could be checked."
    return f"{text} {counted(len(unknown), 'other')} could not be checked." if unknown else text


def _lists(works: Works) -> list[Items]:
    """Cells with the same findings share a heading."""
    cells: dict[tuple[str, ...], list[str]] = {}
    for cell, work in works:
        lines = [difference["message"] for difference in work.differences]
        lines += [f"Not looked at: {part}." for part in work.left_out]
        if work.reason:
            lines.append(f"Not checked, since {work.reason}.")
        cells.setdefault(tuple(lines), []).append(str(cell.short_name))
    return [Items(lines, some(names)) for lines, names in cells.items() if lines]


def _as_json(works: Works) -> list[dict[str, Any]]:
    return [
        {"loader": cell.spec.config.loader.name, "cell": cell.name}
        | asdict(work)
        | {"check_command": _check_command(cell)}
        for cell, work in works
    ]
