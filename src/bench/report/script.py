"""What a sweep of a script adds to the result: what was counted, and what it wrote."""

import re
from collections.abc import Iterator

from bench.analysis.sweep import SweepResult
from bench.analysis.trial import TrialResult
from bench.core.script import LOADER_ARGUMENTS
from bench.core.settings import as_text
from bench.report.numbers import some
from bench.sweep.store.sweep_folder import SweepFolder

_MOST_NAMED = 4
_NOTABLE_PAUSES = 0.25
# By metric, its heading in a table.
PAUSES = {
    "eval_sec": "validation s in all",
    "checkpoint_sec": "checkpoints s in all",
    "epoch_start_sec": "s to start an epoch",
}
_WINDOWS = {
    "steady": "Validation, checkpoints and the start of each epoch are timed apart.",
    "epochs": "Whole epochs were timed with their starts, and without validation and checkpoints.",
    "all": "Validation and checkpoints are timed apart.",
}


def conditions(finished: list[TrialResult]) -> Iterator[str]:
    """The command and the settings that all trials share, and then what was counted."""
    keys = [*LOADER_ARGUMENTS, "dataset", "data_source"]
    keys += [key for key in finished[0].params if key.startswith("args.")]
    if not finished[0].spec.config.determinism.is_left_to_script:
        keys.append("determinism")
    shared = [k for k in keys if len({str(trial.params.get(k)) for trial in finished}) == 1]
    settings = [f"{k}={as_text(finished[0].params[k])}" for k in shared if k in finished[0].params]
    yield from dict.fromkeys(trial.params["script.command"] for trial in finished)
    if settings:
        yield " ".join(settings)
    watched = [trial.script for trial in finished if trial.script]
    counted = list(dict.fromkeys(each.counted for each in watched))
    if len({text.partition(" (")[0] for text in counted}) == 1:  # they differ in a batch's size
        counted = [re.sub(r" \(\S+ a step\)", "", counted[0])] if counted[1:] else counted
    yield from counted
    has_pauses = any(name in trial.metrics for trial in finished for name in PAUSES)
    yield from dict.fromkeys(_WINDOWS[each.window] for each in watched if has_pauses)


def long_pauses(result: SweepResult) -> Iterator[str]:
    """A gain in throughput applies only to the share of a job that is training."""
    shares = []
    for trial in result.finished:
        metrics = trial.metrics
        if trial.script and trial.spec.config.scenario.is_whole and metrics.get("steps"):
            steps = metrics["steps"] + metrics.get("untimed_steps", 0)
            training = steps * metrics["window_sec"] / metrics["steps"]
            paused = metrics.get("eval_sec", 0) + metrics.get("checkpoint_sec", 0)
            shares.append(paused / (paused + training))
    if max(shares, default=0) > _NOTABLE_PAUSES:
        yield (
            f"Validation and checkpoints took up to {max(shares):.0%} of the time that a trial "
            "ran. The throughput leaves them out, so a whole job would gain less than it shows."
        )


def files_written(result: SweepResult, sweep: SweepFolder) -> Iterator[str]:
    trials = [trial for trial in result.trials if trial.written]
    by_action: dict[str, dict[str, None]] = {}
    for file in (file for trial in trials if trial.written for file in trial.written.files):
        by_action.setdefault(file["action"], {})[file["path"]] = None

    def listed(action: str) -> str:
        return some(list(by_action[action]), _MOST_NAMED)

    if "created" in by_action:
        folder = sweep.trial(trials[0].spec.index).written
        yield (
            f"The script wrote {listed('created')}, which bench moved out of your folder after "
            f"each trial. One trial's files are in {folder}."
        )
    for action in ("overwritten", "removed"):
        if action in by_action:
            yield f"The script would have {action} {listed(action)}, which bench left unchanged."
