"""The commands and links that follow a sweep's result."""

import shlex
from collections.abc import Iterator

from bench.analysis.sweep import SweepResult
from bench.core.events import UNFINISHED
from bench.report.answer import rounds_to_settle
from bench.report.links import links
from bench.report.numbers import counted
from bench.report.studies.tuning import is_confirmed
from bench.sweep.store.jobs import JobRecords
from bench.sweep.store.lookup import Found
from bench.sweep.store.runs import SHORT_ID, Runs
from bench.sweep.store.sweep_folder import SweepFolder


def next_steps(sweep: SweepFolder, runs: Runs, result: SweepResult) -> Iterator[str]:
    short = runs.sweep_id(sweep)[:SHORT_ID]
    left = sum(trial.status in UNFINISHED for trial in result.trials)
    if left and sweep.is_running():
        yield f"Still running, with {left} of {len(result.trials)} trials to go."
    elif left and result.study != "search":
        if live := sum(job.state != "stopping" for job in JobRecords(sweep).unsettled().values()):
            count = counted(live, "SageMaker job")
            yield f"{count} may still be running and billing. To stop: python -m bench stop {short}"
        yield f"Run the rest ({left} of {len(result.trials)}): python -m bench resume {short}"
    elif not runs.uploaded:
        yield f"Upload to MLflow: python -m bench sync {short}"
    if not left and any(map(sweep.can_go_on, sweep.indices)):
        yield f"Go on from the failed trials' checkpoints: python -m bench resume {short}"
    if search := sweep.manifest.search:
        yield f"See all that was tried: python -m bench show {search[:SHORT_ID]}"
    if is_confirmed(result) and sweep.winner_file.exists():
        words = [f"--config-dir={sweep.path}", f"+experiment={sweep.winner_file.stem}"]
        yield f"Run the winner: python -m bench {shlex.join(words)}"
    traced = (t for t in result.trials if t.status == "finished" and t.spec.config.profile)
    if (first := next(traced, None)) and (
        traces := sweep.trial(first.spec.index).artifacts / "profile"
    ).exists():
        yield f"The profiler's trace of the first trial: {traces}"
    if not result.study and not any(cell.comparison for cell in result.cells):
        measured = [cell.spec.axes for cell in result.cells if cell.finished]
        for key in dict.fromkeys(key for axes in measured for key in axes):
            if key != result.compare and len({axes.get(key) for axes in measured}) > 1:
                yield f"Compare along {key}: python -m bench show {short} --compare {key}"
    drawn = (t for t in result.trials if t.status == "finished" and t.spec.config.plots)
    if first := next(drawn, None):
        yield f"Plots of the first trial: {sweep.trial(first.spec.index).artifacts / 'plots'}"
    if result.status != "interrupted" and (rounds := rounds_to_settle(result)):
        yield f"Add the rounds: python -m bench resume {short} sweep.rounds={rounds}"
    yield f"Write a report: python -m bench report {short}"
    if server := runs.web_address():
        found = links(server, [Found(sweep, None)])
        yield from (f"{name}: {link}" for name, link in found.items())
    elif runs.sweep_run:
        yield f"Open in MLflow: python -m bench ui {short}"
