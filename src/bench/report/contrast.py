"""Two sweeps compared, as a document and as JSON."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from bench.analysis.between import Contrast, Match
from bench.analysis.environments import of_unused_packages
from bench.analysis.provenance import records_imports
from bench.analysis.statistics import MOST_ROUNDS
from bench.core.metrics import more_is_better
from bench.report.change import parts_table
from bench.report.document import Answer, Block, Command, Heading, Items, Table, Text, Verdict
from bench.report.json_output import JSON_FORMAT
from bench.report.numbers import bounded_ratio, counted, mean_and_spread, some
from bench.report.tables import with_names
from bench.sweep.store.lookup import Found
from bench.sweep.store.runs import SHORT_ID

_MOST_MODULES = 12
_OF_JUDGEMENT = ("problem", "ratio", "low", "high", "verdict", "gate")


def contrast_json(first: Found, second: Found, found: Contrast) -> dict[str, Any]:
    return {
        "format": JSON_FORMAT,
        "baseline_id": first.id,
        "id": second.id,
        "metric": found.question.metric,
        "threshold": found.question.threshold,
        "gate": found.gate,
        "rounds_needed": _rounds_needed(found),
        "cells": list(map(_match_json, found.matches)),
        "only_in_baseline": found.only_in_baseline,
        "only_in_other": found.only_in_other,
        "warnings": [{"code": code, "message": text} for code, text in _warnings(found)],
    }


def _match_json(match: Match) -> dict[str, Any]:
    return {
        "cell": match.other.name,
        "baseline_cell": match.baseline.name,
        "emulated": match.emulated,
        "points": match.points,
        "baseline_points": match.baseline_points,
        "config_differences": list(map(asdict, match.config_differences)),
        "environment_differences": list(map(asdict, match.environment_differences)),
        **{key: getattr(match.judgement, key) for key in _OF_JUDGEMENT},
        "rounds_needed": match.rounds_needed,
        "withheld": asdict(match.judgement.withheld) if match.judgement.withheld else None,
        "doubts": [asdict(doubt.caveat) for doubt in match.judgement.doubts],
    }


def contrast_document(first: Found, second: Found, found: Contrast) -> Iterator[Block]:
    a, b = first.id[:SHORT_ID], second.id[:SHORT_ID]
    yield Answer([line] if (line := _conclusion(found, a, b)) else [])
    yield Heading(f"{found.question.metric} of B ({b}) compared with A ({a})", bold=False)
    yield _results(found)
    yield _differences(found)
    yield Items([*_notes(found), *(f"Warning: {text}" for _, text in _warnings(found))])


def contrast_comment(first: Found, second: Found, found: Contrast) -> Iterator[Block]:
    """For a pull request."""
    conclusion = _conclusion(found, first.id[:SHORT_ID], second.id[:SHORT_ID])
    sentence, *commands = conclusion.split("\n")
    yield Answer([sentence])
    yield from (Command(line.strip()) for line in commands)
    yield Text(f"{found.question.metric} of B compared with A:")
    yield _results(found)
    if measured := [match for match in found.matches if match.judgement.ratio]:
        sign = -1 if more_is_better(found.question.metric) else 1
        worst = max(measured, key=lambda match: sign * (match.judgement.ratio or 1))
        yield Text(f"In {worst.other.short_name}:" if len(found.matches) > 1 else "")
        yield parts_table(worst.baseline, worst.other, "A", "B")
    yield _differences(found)
    yield Items([*_notes(found), *(f"Warning: {text}" for _, text in _warnings(found))])
    yield Text(f"A is {first.id}, and B is {second.id}.")


def _results(found: Contrast) -> Table:
    figures = ("A", "B", "B/A [95% interval]")
    table = Table([*figures, "verdict", "gate"], right=figures[:2], unwrapped=figures)
    for match in found.matches:
        judged = match.judgement
        no_verdict = "withheld" if judged.withheld else "one round"
        table.add(
            mean_and_spread(match.baseline_points) if match.baseline_points else "",
            mean_and_spread(match.points) if match.points else "",
            bounded_ratio(judged.ratio, judged.low, judged.high) if judged.ratio else "",
            Verdict(judged.problem or judged.verdict or no_verdict),
            judged.gate or "",
        )
    names = [match.baseline.short_name for match in found.matches]
    return with_names(table, names, [match.emulated for match in found.matches])


def _differences(found: Contrast) -> Table:
    cells: dict[tuple[str, ...], list[str]] = {}
    for match in found.matches:
        for change in (*match.config_differences, *match.environment_differences):
            values = ("none" if v is None else str(v) for v in (change.baseline, change.own))
            cells.setdefault((change.name, *values), []).append(str(match.baseline.short_name))
    compared = sum(bool(match.points and match.baseline_points) for match in found.matches)
    table = Table(["differs", "A", "B", "in"])
    left_out = [row for row in cells if row[0].startswith("code of ")][_MOST_MODULES:]
    for row, names in cells.items():
        if row not in left_out:
            table.add(*row, "all cells" if len(names) >= compared else some(names))
    if left_out:
        table.add(f"code of {len(left_out)} more, in --json", "", "", "")
    return table if any(len(names) < compared for names in cells.values()) else table.without("in")


def _notes(found: Contrast) -> Iterator[str]:
    measured = [match for match in found.matches if match.points and match.baseline_points]
    if measured:
        yield from _what_was_compared(measured, "environment_changed" in found.doubts)
    for side, names in (("A", found.only_in_baseline), ("B", found.only_in_other)):
        if names:
            yield f"Only in {side}, and so not compared: {some(names)}."


def _what_was_compared(matches: list[Match], has_changed: bool) -> Iterator[str]:
    pairs = [(match.baseline.finished[0], match.other.finished[0]) for match in matches]
    is_recorded = all(records_imports(trial) for pair in pairs for trial in pair)
    differs = any(match.config_differences or match.environment_differences for match in matches)
    if not differs and not has_changed:
        parts = ["config", "factories' files", "main libraries", "machine"]
        if is_recorded:
            parts = ["config", "imported code", "imported packages", "machine"]
        if not any(first.spec.config.dataset.is_absent for first, _ in pairs):
            parts.append("dataset's file names and sizes")
        yield f"The {', '.join(parts[:-1])} and {parts[-1]} are the same in both."
    if not is_recorded:
        yield "Your other modules and other packages were not recorded in both, so may differ."
    if unused := {change.name for pair in pairs for change in of_unused_packages(*pair)}:
        yield f"Not shown: {counted(len(unused), 'changed package')} that no trial imported."


def _warnings(found: Contrast) -> Iterator[tuple[str, str]]:
    names = {change.name for match in found.matches for change in match.environment_differences}
    if names & {"cpu", "usable_cores", "gpus"}:
        yield "other_hardware", "The two ran on different hardware, so the ratios compare that too."
    if "dataset files" in names:
        yield "other_dataset", "The two read different files, so the ratios compare those too."
    yield from found.doubts.items()


def _undecided(found: Contrast) -> list[Match]:
    if found.gate is None:
        return [match for match in found.matches if match.judgement.verdict == "inconclusive"]
    if found.gate == "unsure":
        return [match for match in found.matches if match.judgement.gate == "unsure"]
    return []


def _rounds_needed(found: Contrast) -> int | None:
    needed = [match.rounds_needed for match in _undecided(found)]
    return None if None in needed else max(filter(None, needed), default=None)


def _conclusion(found: Contrast, a: str, b: str) -> str:
    limit = f"{100 * (found.question.threshold or 0):g}%"
    if found.gate == "passed":
        passed = sum(match.judgement.gate == "passed" for match in found.matches)
        cells = len(found.matches) + len(found.only_in_baseline) + len(found.only_in_other)
        if passed < cells:
            return (
                f"Passed for only {passed} of {cells} cells: {cells - passed} could not be "
                f"compared, and no other is more than {limit} worse."
            )
        return f"Passed: no cell is more than {limit} worse."
    if found.gate == "failed":
        failed = [match for match in found.matches if match.judgement.gate == "failed"]
        why = "fails, or is" if any(match.judgement.problem for match in failed) else "is"
        names = some([str(match.other.short_name) for match in failed])
        return f"Failed. B {why} more than {limit} worse, in: {names}."
    advice = _how_to_decide(found, a, b)
    if found.gate == "unsure":
        advice = advice or "Neither sweep could run any cell."
        return f"Cannot tell whether B is more than {limit} worse. {advice}"
    return " ".join(filter(None, [_tally(found), advice]))


def _tally(found: Contrast) -> str:
    verdicts = Counter(match.judgement.verdict for match in found.matches)
    of_all = f"of the {len(found.matches)} cells" if len(found.matches) > 1 else ""
    parts = []
    for verdict, count in verdicts.most_common():
        if verdict == "inconclusive":
            text = "These rounds cannot tell B from A"
        elif verdict:
            text = f"B is {verdict} {'to' if verdict == 'equivalent' else 'than'} A"
        else:
            text = "There is no verdict"
        parts.append(f"{text} in {count} {of_all}." if of_all else f"{text}.")
    return " ".join(parts)


def _how_to_decide(found: Contrast, a: str, b: str) -> str:
    if not (matches := _undecided(found)):
        return ""
    unmeasured = [match for match in matches if match.judgement.problem]
    if lacking := [f"{m.other.short_name} is {m.judgement.problem}" for m in unmeasured]:
        return f"{some(lacking)}."
    if withheld := [str(match.other.short_name) for match in matches if match.judgement.withheld]:
        return f"More rounds would not settle {some(withheld)}: a warning says why."
    if (rounds := _rounds_needed(found)) is None:
        return f"To settle it would take more than {MOST_ROUNDS} rounds."
    text = f"To settle it would take about {counted(rounds, 'round')} of each:"
    if any(len(match.baseline_points) < rounds for match in matches):
        text += f"\n  python -m bench resume {a} sweep.rounds={rounds}"
    if any(len(match.points) < rounds for match in matches):
        text += f"\n  python -m bench resume {b} sweep.rounds={rounds}"
    return text
