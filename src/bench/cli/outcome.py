"""What a command prints when its sweep has run, or has only been planned."""

from typing import Any

from bench.analysis.checks import is_unfair
from bench.cli.output import print_json
from bench.report.console import make_console, say
from bench.report.json_output import sweep_json
from bench.report.tables.plan import plan_json, print_plan
from bench.report.tables.sweep import print_sweep
from bench.sweep.plan.planner import DryRun
from bench.sweep.store.sweep_folder import SweepFolder

_EXIT_CODES = {"finished": 0, "failed": 1, "interrupted": 130}


def print_outcome(sweep: SweepFolder, halt: str | None, as_json: bool, **more: Any) -> int:
    """Show a sweep that has just been run, and return its exit code. `more` is for its JSON."""
    result = sweep.read()
    if as_json:
        print_json(sweep_json(sweep, result) | {"selected_trial": None} | more)
    else:
        print_sweep(make_console(), sweep, result)
    if halt:
        say(f"bench: {halt}")
    differs = result.study == "check" and any(map(is_unfair, result.cells))
    return _EXIT_CODES["failed" if halt else result.status] or int(differs)


def print_dry_run(outcome: DryRun, as_json: bool) -> int:
    if as_json:
        print_json(plan_json(outcome))
    else:
        print_plan(make_console(), outcome)
    return 0
