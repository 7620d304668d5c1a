"""A sweep's answer in a sentence or two, and what limits it."""

import statistics
from collections import Counter
from collections.abc import Iterator

from bench.analysis.checks import is_unfair
from bench.analysis.steadiness import saw_whole_epoch
from bench.analysis.sweep import CellResult, Comparison, SweepResult
from bench.analysis.trial import Caveat
from bench.analysis.warnings import trial_warnings
from bench.report.numbers import counted, mean_and_spread, qualified, ratio_and_interval
from bench.report.settling import advice, is_open, why_unbroken
from bench.report.studies import findings_of

_MOST_SPELT_OUT = 2


def answer(result: SweepResult) -> str:
    return " ".join(sentences(result))


def sentences(result: SweepResult) -> list[str]:
    if own := findings_of(result).sentences:
        return own
    measured = [cell for cell in result.cells if cell.points()]
    if not measured:
        why = "gave a throughput" if result.finished else "finished"
        return [f"There is no answer, since no trial {why}."]
    compared = [cell for cell in measured if cell.comparison]
    if not compared:
        found = [_speeds(measured)]
    elif len(compared) <= _MOST_SPELT_OUT:
        found = list(map(_sentence, compared))
    else:
        found = [_tally(compared, result)]
    if any(map(is_unfair, compared)):
        found[-1] += " The loaders do not all do the same work."
    found[-1] = qualified(found[-1], any(cell.emulated for cell in measured))
    return found


def limits(result: SweepResult) -> list[str]:
    return [
        *findings_of(result).limits,
        *_of_emulation(result),
        *_of_coverage(result),
        *_of_statistics(result),
        *_of_doubt(result),
        *blind_spots(result),
    ]


def is_tied_by_step(found: Comparison) -> bool:
    return found.step_is_limit and found.verdict in ("equivalent", "inconclusive")


def blind_spots(result: SweepResult) -> Iterator[str]:
    """What no window can see, for a loader that bench does not know."""
    partial = [
        trial.metrics["steps"]
        for trial in result.finished
        if trial.window and trial.window.marks and "epochs_started" in trial.metrics
        if not saw_whole_epoch(trial)
    ]
    if partial:
        yield (
            f"A window held as few as {min(partial):.0f} of your loader's batches, and no whole "
            "epoch, so it cannot show a stall or a slowdown that comes later. measure.epochs=1 can."
        )


def _speeds(measured: list[CellResult]) -> str:
    top = max(measured, key=lambda cell: statistics.fmean(cell.points()))
    text = f"{top.name} ran at {mean_and_spread(top.points())} {top.unit}"
    if tokens := top.points("tokens_per_sec"):
        text += f" ({mean_and_spread(tokens)} tokens/s)"
    if len(measured) > 1:
        return f"{text}, the most of {len(measured)} cells. None has a measured baseline."
    if waits := top.points("data_wait_fraction"):
        text += f", and waited for data {statistics.fmean(waits):.0%} of the time"
    return f"{text}."


def _sentence(cell: CellResult) -> str:
    assert cell.comparison
    found = cell.comparison
    name, baseline, where = _names(cell)
    ratio = ratio_and_interval(found)
    if found.withheld:
        text = f"there is no verdict on {name} against {baseline}. {_evidence(found.withheld)}"
        text = text if where else f"T{text[1:]}"
    elif is_tied_by_step(found):
        text = f"{name} and {baseline} tie, because the step is the limit: {ratio}."
    elif found.verdict == "equivalent":
        margin = f"{100 * cell.spec.design.margin:g}%"
        text = f"{name} and {baseline} are equally fast, within {margin}."
    elif found.verdict == "inconclusive":
        text = (
            f"{'these' if where else 'These'} rounds cannot tell {name} from {baseline}: {ratio}."
        )
    elif found.verdict:
        text = f"{name} is {found.verdict} than {baseline}: {ratio}."
    else:
        text = f"{name} ran at {ratio} the speed of {baseline}, in a single round."
    return f"With {where}, {text}" if where else text


def _names(cell: CellResult) -> tuple[str, str, str]:
    """The swept values that only it has, that only its baseline has, and that both have."""
    assert cell.baseline
    own, theirs = cell.spec.axes.items(), cell.baseline.spec.axes.items()
    parts = (
        [pair for pair in own if pair not in theirs],
        [pair for pair in theirs if pair not in own],
        [pair for pair in own if pair in theirs],
    )
    name, baseline, shared = (" ".join(f"{k}={v}" for k, v in part) for part in parts)
    return name, baseline, shared


def _tally(compared: list[CellResult], result: SweepResult) -> str:
    comparisons = [(cell.comparison, cell) for cell in compared if cell.comparison]
    if all(is_tied_by_step(found) for found, _ in comparisons):
        return "Every cell ties with its baseline, because the step is the limit."
    counts = Counter(found.verdict or "without a verdict" for found, _ in comparisons)
    listed = ", ".join(f"{count} {word}" for word, count in counts.most_common())
    text = f"Beside their baselines along {result.compare}, the cells are: {listed}."
    for word, choose, name in (("faster", max, "gain"), ("slower", min, "loss")):
        if settled := [pair for pair in comparisons if pair[0].verdict == word]:
            found, cell = choose(settled, key=lambda pair: pair[0].ratio)
            return f"{text} The largest {name} is {ratio_and_interval(found)}, by {cell.name}."
    return text


def _of_emulation(result: SweepResult) -> Iterator[str]:
    configs = [cell.spec.config for cell in result.cells if cell.finished]
    if any(config.emulates_device for config in configs):
        yield "The device was emulated: each step was a sleep, and no model ran."
    if any(trial.on_simulated_gpu for trial in result.trials):
        yield "The GPU was simulated, so no figure here is that of a real card."
    if any(t.spec.config.emulates_storage and not t.bypassed_storage for t in result.finished):
        yield "The storage was emulated, by a set delay and rate."


def _of_coverage(result: SweepResult) -> Iterator[str]:
    statuses = Counter(trial.status for trial in result.trials)
    if not result.study.is_timed:
        return  # a check says of each loader why it was not checked
    if skipped := sum(all(t.status == "skipped" for t in cell.trials) for cell in result.cells):
        yield f"{skipped} of the {counted(len(result.cells), 'cell')} could not run there."
    of_all = f"of the {counted(len(result.trials), 'trial')}"
    if statuses["failed"]:
        yield f"{statuses['failed']} {of_all} failed."
    if left := statuses["pending"] + statuses["interrupted"]:
        yield f"The sweep is unfinished, with {left} {of_all} to go."


def _of_statistics(result: SweepResult) -> Iterator[str]:
    if any(not found.verdict and not found.withheld for found in result.comparisons):
        yield "One round gives a ratio, and no verdict."
    if open_ := list(filter(is_open, result.comparisons)):
        yield f"The rounds leave {counted(len(open_), 'comparison')} open."
        yield from advice(result)
    yield from widenings(result)
    yield from why_unbroken(result)


def widenings(result: SweepResult) -> Iterator[str]:
    if result.has_budget and result.comparisons:
        yield "The intervals are widened, since the result was looked at after every round."
    elif result.looks > 1:
        yield f"Rounds were added, so the intervals are widened for {result.looks} looks."
    # The larger ones are among the warnings.
    slight = (c for found in result.comparisons for c in found.doubts if c not in result.warnings)
    for caveat in {caveat.code: caveat for caveat in slight}.values():
        yield f"{_evidence(caveat)} The interval allows for that."


def _of_doubt(result: SweepResult) -> Iterator[str]:
    if result.comparisons and all(found.step_is_limit for found in result.comparisons):
        yield "No cell waited for data, so the step set the pace. A faster device may rank them."
    yield from {c.code: _evidence(c) for c in result.warnings}.values()
    by_code: dict[str, list[Caveat]] = {}
    for caveats in map(trial_warnings, result.finished):
        for code, caveat in {caveat.code: caveat for caveat in caveats}.items():
            by_code.setdefault(code, []).append(caveat)
    for first, *others in by_code.values():
        opening = f"A warning for {counted(1 + len(others), 'trial')}"
        if any(_evidence(other) != _evidence(first) for other in others):
            opening += ", such as this"
        yield f"{opening}: {_evidence(first)}"


def _evidence(caveat: Caveat) -> str:
    """Its first sentence."""
    return caveat.message.partition(". ")[0].rstrip(".") + "."
