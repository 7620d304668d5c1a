"""Whether a change made things worse, and what it moved: for a gate, a metric or `code.rev`."""

import statistics
from collections.abc import Iterator

from bench.analysis import provenance
from bench.analysis.sweep import CellResult, SweepResult
from bench.analysis.trial import TrialResult
from bench.core.errors import nearest_hint
from bench.core.metrics import ALIASES
from bench.report.document import Block, Items, Table
from bench.report.numbers import listed, mean_and_spread, qualified, ratio_and_interval
from bench.report.settling import next_measurement

_MOST_SPELT_OUT = 3
_GATES_FIRST = {"failed": 0, "unsure": 1}


def is_about_change(result: SweepResult) -> bool:
    return result.gate is not None or (result.compare == "code.rev" and not result.study.findings)


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def change_sentences(result: SweepResult) -> list[str]:
    """In place of a ranking by speed."""
    cells = _worst_first(result)
    lines = [_against_baseline(cell) for cell in cells[:_MOST_SPELT_OUT]]
    if len(cells) > _MOST_SPELT_OUT:
        lines.append(f"The table has {len(cells) - _MOST_SPELT_OUT} more.")
    if not cells:
        lines = [_value_of(cell) for cell in result.cells[:_MOST_SPELT_OUT]]
    if result.gate:
        lines.insert(0, _gate_sentence(result))
    if result.gate == "passed" and any(c.code == "identical_source" for c in result.warnings):
        lines.append("Both imported the same code.")
    if result.gate is None or result.gate == "unsure":
        lines += _what_would_settle(result)
    lines[-1] = qualified(lines[-1], any(cell.emulated for cell in result.cells if cell.finished))
    return list(dict.fromkeys(lines))


def _worst_first(result: SweepResult) -> list[CellResult]:
    compared = [cell for cell in result.beside_baselines if cell.baseline]
    return sorted(compared, key=lambda cell: _GATES_FIRST.get(cell.gate or "", 2))


def _gate_sentence(result: SweepResult) -> str:
    limit = percent(result.design.threshold or 0)
    worse = f"worse in {result.design.metric}" if result.design.metric else "slower"
    meant = [str(cell.short_name) for cell in result.cells if cell.gate == result.gate]
    names = listed(meant) if len(meant) < 2 else f"each of {listed(meant)}"
    if result.gate == "failed":
        failed = [cell for cell in result.cells if cell.gate == "failed"]
        if all(map(_failure, failed)):
            return f"Failed: {names} does not run, and its baseline does."
        crashes = "fails, or is" if any(map(_failure, failed)) else "is"
        return f"Failed: {names} {crashes} more than {limit} {worse}."
    if result.gate == "passed":
        return f"Passed: {names} is not more than {limit} {worse}."
    return f"Cannot tell whether {names or 'any cell'} is more than {limit} {worse}."


def _failure(cell: CellResult) -> TrialResult | None:
    return next((trial for trial in cell.trials if trial.status == "failed"), None)


def _against_baseline(cell: CellResult) -> str:
    assert cell.baseline
    found, name, base = cell.comparison, cell.short_name, cell.baseline.short_name
    if found is None:
        unusable = [each for each in (cell.baseline, cell) if not each.points()]
        if unusable:
            return " ".join(dict.fromkeys(map(_value_of, unusable)))
        return f"{name} and {base} lack {cell.metric} above 0 in the same rounds."
    if found.withheld and found.low is None:
        return f"{name} cannot be compared with {base}, and a warning says why."
    verdict = {"inconclusive": ", which these rounds cannot tell from no change", None: ""}.get(
        found.verdict, f": {found.verdict}"
    )
    if cell.spec.design.metric:
        return f"{name} has {ratio_and_interval(found)} the {cell.metric} of {base}{verdict}."
    return f"{name} runs at {ratio_and_interval(found)} the speed of {base}{verdict}."


def _value_of(cell: CellResult) -> str:
    if points := cell.points():
        return f"{cell.short_name} had {mean_and_spread(points)} {cell.unit}."
    if cell.finished:
        hint = nearest_hint(cell.metric, [*cell.metrics, *ALIASES])
        return f"No trial measured {cell.metric}. {hint}`show TRIAL_ID` lists what was measured."
    return f"{cell.short_name} has no figure, since no trial of it finished."


def _what_would_settle(result: SweepResult) -> list[str]:
    if result.gate is None:
        return list(next_measurement(result))
    if any(not found.is_settled for found in result.comparisons):
        return ["More rounds may settle it, unless the change is very near that limit."]
    return []


def what_changed(result: SweepResult) -> Iterator[Block]:
    """Of the comparison that matters most."""
    compared = [cell for cell in _worst_first(result) if cell.comparison]
    if is_about_change(result) and compared and (baseline := compared[0].baseline):
        cell = compared[0]
        yield parts_table(baseline, cell, str(baseline.short_name), str(cell.short_name))
        if files := provenance.changed_files(baseline.finished, cell.finished):
            yield Items([f"Of the code that ran, this differs: {listed(files, most=6)}."])


def parts_table(baseline: CellResult, cell: CellResult, first: str, second: str) -> Table:
    """Where the time of a step goes on each side, and the memory."""
    table = Table(["what changed", first, second, "change"], right=(first, second, "change"))
    sides = [list(map(_parts, each.finished)) for each in (baseline, cell)]
    for name in sides[0][0] if all(sides) else ():
        before, after = ([parts[name] for parts in side if name in parts] for side in sides)
        if before and after:
            old, new = statistics.fmean(before), statistics.fmean(after)
            if name != "samples a step" or round(old) != round(new):
                change = f"{new - old:+.{0 if max(old, new) >= 100 else 1}f}"
                table.add(name, mean_and_spread(before), mean_and_spread(after), change)
    return table


def _parts(trial: TrialResult) -> dict[str, float]:
    metrics, parts = trial.metrics, {}
    if steps := metrics.get("steps"):
        step_ms = 1000 * metrics["window_sec"] / steps
        if (wait := metrics.get("data_wait_fraction")) is None:
            parts["ms a step"] = step_ms
        else:
            parts["data wait, ms a step"] = wait * step_ms
            parts["compute, ms a step"] = (1 - wait) * step_ms
        if "samples" in metrics:
            parts["samples a step"] = metrics["samples"] / steps
    memory = {"peak_rss_mb": "peak memory, MB", "peak_gpu_mb": "peak GPU memory, MB"}
    return parts | {name: metrics[key] for key, name in memory.items() if key in metrics}
