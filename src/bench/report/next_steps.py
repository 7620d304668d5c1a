"""The commands that follow a sweep's result, and links into MLflow's pages."""

import json
import shlex
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from bench.analysis.sweep import SweepResult
from bench.core.events import UNFINISHED
from bench.report.numbers import counted
from bench.report.settling import can_have_budget, minutes_to_settle, rounds_to_settle
from bench.report.studies import findings_of
from bench.sweep.store.jobs import JobRecords
from bench.sweep.store.lookup import Found
from bench.sweep.store.runs import SHORT_ID, Runs
from bench.sweep.store.sweep_folder import SweepFolder

# As many as MLflow's page can show side by side.
_MOST_RUNS = 24
# Without it, MLflow opens its view for generative AI.
_CLASSIC_VIEW = "workflowType=machine_learning"


def next_steps(
    sweep: SweepFolder, runs: Runs, result: SweepResult, offer_details: bool = False
) -> Iterator[str]:
    short = runs.sweep_id(sweep)[:SHORT_ID]
    left = sum(trial.status in UNFINISHED for trial in result.trials)
    if left and sweep.is_running():
        yield f"Still running, with {left} of {len(result.trials)} trials to go."
    elif left and not result.study.why_not_resumable:
        unsettled = JobRecords(sweep).unsettled().values()
        if live := len({job.name for job in unsettled if job.state != "stopping"}):
            count = counted(live, "SageMaker job")
            yield f"{count} may still be running and billing. To stop: python -m bench stop {short}"
        yield f"Run the rest ({left} of {len(result.trials)}): python -m bench resume {short}"
    elif not runs.uploaded:
        yield f"Upload to MLflow: python -m bench sync {short}"
    if not left and any(map(sweep.can_go_on, sweep.indices)):
        yield f"Go on from the failed trials' checkpoints: python -m bench resume {short}"
    if sweep.manifest.bisection:
        yield "It is one comparison of a `bisect`. That command, run again, goes on from here."
    if search := sweep.manifest.search:
        yield f"See all that was tried: python -m bench show {search[:SHORT_ID]}"
    if findings_of(result).has_winner and sweep.winner_file.exists():
        words = [f"--config-dir={sweep.path}", f"+experiment={sweep.winner_file.stem}"]
        yield f"Run the winner: python -m bench {shlex.join(words)}"
    if profiled := [trial for trial in result.finished if trial.spec.config.profile]:
        traces = sweep.trial(profiled[0].spec.index).artifacts / "profile"
        if traces.exists():
            yield f"The profiler's trace of the first trial: {traces}"
    if not result.study.findings and not result.comparisons:
        measured = [cell.spec.axes for cell in result.cells if cell.finished]
        for key in dict.fromkeys(key for axes in measured for key in axes):
            if key != result.compare and len({axes.get(key) for axes in measured}) > 1:
                command = f"python -m bench show {short} --compare {shlex.quote(key)}"
                yield f"Compare along {key}: {command}"
    if drawn := [trial for trial in result.finished if trial.spec.config.plots]:
        yield f"Plots of the first trial: {sweep.trial(drawn[0].spec.index).artifacts / 'plots'}"
    if result.status != "interrupted":
        yield from _to_settle(result, short)
    if offer_details:
        yield f"See the details: python -m bench show {short} --details"
    yield f"Write a report: python -m bench report {short}"
    if runs.sweep_run:
        yield f"Open in MLflow: python -m bench ui {short}"
    if runs.sweep_run and (server := runs.web_address()):
        yield f"Link: {_run_link(server, runs, runs.sweep_run)}"


def _to_settle(result: SweepResult, short: str) -> Iterator[str]:
    if (
        result.rounds == 1
        and result.gate != "failed"
        and any(not found.withheld for found in result.comparisons)
    ):
        yield f"Add rounds for a verdict: python -m bench resume {short} sweep.rounds=3"
    elif result.gate:
        is_open = not all(found.is_settled for found in result.comparisons)
        if result.gate == "unsure" and is_open and can_have_budget(result):
            yield f"Measure for longer: python -m bench resume {short} sweep.budget=5m"
    elif not can_have_budget(result):
        if rounds := rounds_to_settle(result):
            yield f"Add the rounds: python -m bench resume {short} sweep.rounds={rounds}"
    elif minutes := minutes_to_settle(result):
        yield f"Measure until it is settled: python -m bench resume {short} sweep.budget={minutes}m"


def links(server: str, wanted: Sequence[Found]) -> dict[str, str]:
    """One ID's own page, and the finished trials of them all side by side."""
    found: dict[str, str] = {}
    compared: dict[str, str] = {}
    for each in wanted:
        runs = Runs.read(each.sweep)
        if not runs.sweep_run:
            return {}
        if len(wanted) == 1:
            found["Sweep"] = _run_link(server, runs, runs.sweep_run)
            if each.trial is not None:
                found["Trial"] = _run_link(server, runs, runs.trial_runs[str(each.trial)])
        indices = [each.trial]
        if each.trial is None or len(wanted) == 1:
            cells = each.sweep.read().cells
            rounds = max(1, _MOST_RUNS // len(wanted) // len(cells))
            indices = [trial.spec.index for cell in cells for trial in cell.finished[:rounds]]
        run_ids = filter(None, (runs.trial_runs.get(str(index)) for index in indices))
        share = list(run_ids)[: max(1, _MOST_RUNS // len(wanted))]
        compared |= dict.fromkeys(share, str(runs.experiment_id))
    if len(compared) > 1:
        found["Compare"] = _compare_link(server, list(compared), sorted(set(compared.values())))
    return found


def view_link(server: str, runs: Runs, view: str) -> str:
    """To the experiment's table of runs, with the columns and rows of a stored view."""
    page = f"{server}/#/experiments/{runs.experiment_id}/runs"
    return f"{page}?viewStateShareKey={view}&{_CLASSIC_VIEW}"


def _run_link(server: str, runs: Runs, run_id: str) -> str:
    return f"{server}/#/experiments/{runs.experiment_id}/runs/{run_id}?{_CLASSIC_VIEW}"


def _compare_link(server: str, run_ids: list[str], experiment_ids: list[str]) -> str:
    runs, experiments = (
        quote(json.dumps(ids, separators=(",", ":"))) for ids in (run_ids, experiment_ids)
    )
    return f"{server}/#/compare-runs?runs={runs}&experiments={experiments}&{_CLASSIC_VIEW}"
