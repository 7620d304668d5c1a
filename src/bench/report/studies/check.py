"""Whether the loaders do the same work."""

from dataclasses import asdict
from typing import Any

from bench.analysis.checks import Work, work_of
from bench.analysis.names import LABEL
from bench.analysis.sweep import CellResult, SweepResult
from bench.report.document import Command, Items, Table, Verdict
from bench.report.numbers import counted, some
from bench.report.studies import Findings
from bench.report.tables import describe_shuffle, with_names

_UNSEEN = (
    "Probes cannot show how a rotation interpolates, whether the training resize is antialiased, "
    "or what a loader does only for other files."
)
_SHUFFLE = (
    "shuffle: two samples that are stored side by side come within so many of each other, on "
    "average. A loader that shuffles less may train worse."
)

Works = list[tuple[CellResult, Work]]


def findings(result: SweepResult) -> Findings:
    works = _works(result)
    figures = ("samples read", "pixel error")
    table = Table(["work", "samples and order", "shuffle", *figures], right=figures)
    for _, work in works:
        error = "" if work.pixel_error is None else f"{work.pixel_error:.1f} of 255"
        shuffle, read = describe_shuffle(work), str(work.samples or "")
        table.add(Verdict(work.word), _of_samples(work), shuffle, read, error)
    table = with_names(table, [cell.short_name for cell, _ in works], [False] * len(works))
    found = Findings([_sentence(works)], [_UNSEEN], {"Work": table}, lists=_lists(works))
    found.content["loaders"] = _as_json(works)
    # Those of finished trials are shown anyway. A check that came to nothing may have written too.
    unfinished = (trial for trial in result.trials if not trial.finished)
    warnings = (w for t in unfinished for w in t.reported if w.code == "wrote_while_probing")
    found.limits += dict.fromkeys(f"Warning: {warning.message}" for warning in warnings)
    found.limits += _of_shuffles(works)
    found.has_fault = any(work.word == "different" for _, work in works)
    return found


def _of_samples(work: Work) -> str:
    if not work.samples:
        return ""
    if any(part.startswith("its samples") for part in work.left_out):
        return "not checked"
    return "wrong" if work.faults else "right"


def _of_shuffles(works: Works) -> list[str]:
    return [_SHUFFLE] if any(work.shuffles_in_part for _, work in works) else []


def add_prior_check(found: Findings, result: SweepResult) -> None:
    """A sweep across loaders checks them before it starts."""
    if works := _works(result):
        found.lists += _lists(works)
        found.limits += _of_shuffles(works)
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
        [str(cell.short_name) for cell, work in works if work.word == word]
        for word in ("same", "different", "not checked")
    )
    own = [cell for cell, work in works if work.same_work and _is_not_recipe(cell, work)]
    if own and not different:
        text = f"All {len(same)} cells that were checked do the same work, though not the recipe's."
        if not any(work.same_as_baseline for _, work in works):
            text = "The samples, labels and order are right. The pixels are left to your transform."
    elif unlike := [str(cell.short_name) for cell, work in works if _is_only_unlike(cell, work)]:
        text = f"{some(unlike)} {'does' if len(unlike) == 1 else 'do'} other work than the first."
    elif len(different) == 1:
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


def _is_not_recipe(cell: CellResult, work: Work) -> bool:
    return bool(work.differences or cell.spec.config.transform.factory)


def _is_only_unlike(cell: CellResult, work: Work) -> bool:
    """Whether it differs from a baseline that is not the recipe."""
    other = cell.work_baseline and work_of(cell.work_baseline)
    if not (cell.work_baseline and other and work.same_as_baseline is False):
        return False
    return _is_not_recipe(cell.work_baseline, other)


def _lists(works: Works) -> list[Items]:
    """Cells with the same findings share a heading."""
    cells: dict[tuple[str, ...], list[str]] = {}
    for cell, work in works:
        lines = [difference["message"] for difference in work.differences]
        if work.same_work and lines:
            lines.insert(0, "The same work as the other, which differs from the recipe as follows.")
        if _is_only_unlike(cell, work):
            lines = [*work.from_baseline, *(f"Beside the recipe: {line}" for line in lines)]
        lines += [f"Not looked at: {part}." for part in work.left_out]
        if work.reason:
            lines.append(f"Not checked, since {work.reason}.")
        cells.setdefault(tuple(lines), []).append(str(cell.short_name))
    return [Items(lines, some(names)) for lines, names in cells.items() if lines]


def _as_json(works: Works) -> list[dict[str, Any]]:
    return [
        {"loader": cell.spec.config.loader.name, "cell": cell.name}
        | {key: value for key, value in asdict(work).items() if key != "profile"}
        | {"check_command": _check_command(cell)}
        for cell, work in works
    ]
