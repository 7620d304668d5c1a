"""What limits a sweep's answer, and its warnings, each given once."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from bench.analysis.steadiness import saw_whole_epoch
from bench.analysis.sweep import SweepResult
from bench.analysis.trial import Caveat, TrialResult
from bench.analysis.warnings import trial_warnings
from bench.report.numbers import counted, some
from bench.report.script import long_pauses
from bench.report.settling import advice, is_open, why_unbroken
from bench.report.studies import findings_of


def limits(result: SweepResult) -> list[str]:
    """All of them, with the first sentence of each warning."""
    return [*apart_from_warnings(result), *warning_summaries(result)]


def warning_summaries(result: SweepResult) -> list[str]:
    return [each.summary() for each in _warnings(result)]


def apart_from_warnings(result: SweepResult) -> list[str]:
    findings = findings_of(result)
    return [
        *findings.limits,
        *findings.detailed_limits,
        *_of_emulation(result),
        *_of_coverage(result),
        *_of_statistics(result),
        *_of_step(result),
        *long_pauses(result),
        *blind_spots(result),
    ]


def warning_lines(result: SweepResult, every_message: bool = False) -> Iterator[str]:
    """A line for each kind of warning, however many trials and comparisons raised it."""
    for each in _warnings(result):
        first, *others = each.messages
        yield f"{each.opening(result)}: {first}"
        if every_message:
            yield from (f"  {_source(each.messages[text])}{text}" for text in others)


@dataclass
class _Warning:
    # The distinct messages of one code, each with the first trial that raised it, if a trial did.
    messages: dict[str, TrialResult | None] = field(default_factory=dict)
    trials: list[TrialResult] = field(default_factory=list)

    def opening(self, result: SweepResult) -> str:
        if not self.trials:
            count = len(self.messages)
            return "Warning" if count == 1 else f"{count} warnings of one kind. One example"
        text = "Warning"
        if len(self.trials) < len(result.finished):
            text += f" for {counted(len(self.trials), 'trial')}"
            if len(result.cells) > 1:
                text += f" ({cells_of(self.trials)})"
        elif len(self.trials) > 1:
            text += " for every trial"
        return text if len(self.messages) == 1 else f"{text}. One example"

    def summary(self) -> str:
        evidence = _evidence(next(iter(self.messages)))
        if not self.trials:
            return evidence
        varies = len(set(map(_evidence, self.messages))) > 1
        opening = f"A warning for {counted(len(self.trials), 'trial')}"
        return f"{opening}, such as this: {evidence}" if varies else f"{opening}: {evidence}"


def _warnings(result: SweepResult) -> list[_Warning]:
    by_code: dict[str, _Warning] = {}
    for caveat in result.warnings:
        by_code.setdefault(caveat.code, _Warning()).messages[caveat.message] = None
    for trial in result.finished:
        for caveat in trial_warnings(trial):
            warning = by_code.setdefault(_kind(caveat, by_code), _Warning())
            warning.messages.setdefault(caveat.message, trial)
            if not warning.trials or warning.trials[-1] is not trial:
                warning.trials.append(trial)
    return list(by_code.values())


def _kind(caveat: Caveat, known: dict[str, _Warning]) -> str:
    """One code may stand for several findings, whose messages start with different words."""
    if caveat.code in known:  # a comparison has raised it too
        return caveat.code
    return " ".join([caveat.code, *re.findall(r"\b[A-Za-z]+\b", caveat.message)[:3]])


def _source(trial: TrialResult | None) -> str:
    return f"In {trial.round_and_cell}: " if trial else ""


def cells_of(trials: list[TrialResult]) -> str:
    ordered = sorted(trials, key=lambda trial: trial.spec.cell_index)
    return some(list(dict.fromkeys(trial.cell_name for trial in ordered)), most=3)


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
            f"A window held as few as {min(partial):.0f} of your loader's batches, so it would "
            "miss a stall or a slowdown later in the epoch. To time a whole one, add "
            "measure.epochs=1."
        )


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
        yield "One round gives a ratio, but no verdict."
    if open_ := list(filter(is_open, result.comparisons)):
        yield f"The rounds leave {counted(len(open_), 'comparison')} open."
        yield from advice(result)
    yield from widenings(result)
    yield from why_unbroken(result)


def widenings(result: SweepResult) -> Iterator[str]:
    if result.has_budget and any(found.low for found in result.comparisons):
        yield "The intervals are widened, since the result was checked after every round."
    elif result.looks > 1:
        yield (
            "Rounds were added after a result was shown, which raises the risk of a false verdict, "
            f"so the intervals are widened for {result.looks} looks."
        )
    # The larger ones are among the warnings.
    slight = (c for found in result.comparisons for c in found.doubts if c not in result.warnings)
    for caveat in {caveat.code: caveat for caveat in slight}.values():
        yield f"{_evidence(caveat.message)} The interval allows for that."


def _of_step(result: SweepResult) -> Iterator[str]:
    if result.comparisons and all(found.step_is_limit for found in result.comparisons):
        yield (
            "No cell waited for data, so the step set the pace. To rank the loaders themselves, "
            "add task=load."
        )


def _evidence(message: str) -> str:
    """Its first sentence."""
    return message.partition(". ")[0].rstrip(".") + "."
