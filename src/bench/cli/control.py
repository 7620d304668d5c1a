"""`resume`, `rerun` and `stop`, which act on a stored sweep."""

import argparse
import contextlib
import shlex
import sys
import textwrap
from functools import partial
from typing import TYPE_CHECKING

from bench.analysis.between import contrast
from bench.cli.output import print_dry_run, print_fields, print_outcome
from bench.cli.parsing import (
    ID_HELP,
    add_details,
    add_overrides,
    add_store,
    command_parser,
    parser_with_examples,
)
from bench.core.errors import InputError
from bench.core.secrets import HIDDEN
from bench.core.settings import seconds_in
from bench.report.console import print_document, say
from bench.report.contrast import contrast_document, contrast_json
from bench.sweep.control.sharing import find_or_fetch, runs_elsewhere
from bench.sweep.plan.input.overrides import values_of
from bench.sweep.plan.planner import DryRun
from bench.sweep.store.lookup import Found
from bench.sweep.store.runs import SHORT_ID, Runs, id_of
from bench.sweep.store.sweep_folder import SweepFolder
from bench.tracking.fetch import is_fetched

if TYPE_CHECKING:
    from bench.sweep.control.rerun import Risks

_ROUNDS, _BUDGET = "sweep.rounds", "sweep.budget"
_PLACES = ("dataset.path", "dataset.archive", "data_source.path", "data_source.scratch")
_PLACES_OF_CODE = ("weights.path", "env.python")
_RERUN_EXAMPLES = """\
examples:
  bench rerun 3f9a1c2e
  bench rerun 3f9a1c2e dataset.path=~/images sweep.rounds=6
  bench rerun 3f9a1c2e hydra/launcher=local --tracking-uri http://mlflow.example:5000
"""
_MOST_LINES = 200


def resume(arguments: list[str]) -> int:
    parser = command_parser("resume", id_default="latest")
    meaning = (
        "sweep.budget=5m, to measure for up to so much longer, or sweep.rounds=N, to have N in "
        "all; for someone else's sweep, also where its files are"
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=meaning)
    _add_consent(parser)
    add_details(parser)
    options = parser.parse_intermixed_args(arguments)
    if "=" in options.id:
        options.id, options.overrides = "latest", [options.id, *options.overrides]
    values = values_of(options.overrides)
    rounds = values.pop(_ROUNDS, None)
    if rounds is not None and not (rounds.isascii() and rounds.isdigit() and len(rounds) < 10):
        raise InputError(f"{_ROUNDS}={rounds} is not possible. Give a whole number.")
    budget = values.pop(_BUDGET, None)
    budget_sec = None if budget is None else seconds_in(budget, f"{_BUDGET}={budget}")
    if rounds and budget:
        raise InputError(f"Give either {_ROUNDS} or {_BUDGET} to a resumed sweep.")
    found = find_or_fetch(options.id, options.tracking_uri)
    sweep, short = found.sweep, found.id[:SHORT_ID]
    for key in values.keys() - _open_keys(sweep):
        raise InputError(
            f"A resumed sweep keeps its settings, and takes {_ROUNDS}=N or {_BUDGET}=TIME. "
            f"To change {key}: bench rerun {short} {shlex.quote(key)}=VALUE"
        )
    if runs_elsewhere(sweep):
        raise InputError(f"The sweep is running on another machine. Wait, or: bench stop {short}")
    is_received = Runs.read(sweep).received
    if is_received and not (rounds or budget or sweep.unfinished() or sweep.worth_repeating()):
        return print_outcome(sweep, None, options)
    from bench.sweep.control.rerun import take_over
    from bench.sweep.control.resume import resume as resume_sweep

    with contextlib.redirect_stdout(sys.stderr):
        if is_received:
            places = [f"{key}={value}" for key, value in values.items()]
            sweep = take_over(sweep, places, partial(_ask, options.yes))
        outcome = resume_sweep(sweep, None if rounds is None else int(rounds), budget_sec)
    return print_outcome(*outcome, options)


def _open_keys(sweep: SweepFolder) -> set[str]:
    """The keys that may be given for a sweep from another machine: paths and credentials."""
    if not Runs.read(sweep).received:
        return set()
    specs = (sweep.trial(index).read_spec() for index in sweep.indices)
    params = (spec.config.params() | spec.axes for spec in specs)
    hidden = {key for each in params for key, value in each.items() if HIDDEN in str(value)}
    return {*_PLACES, *_PLACES_OF_CODE, *hidden}


def rerun(arguments: list[str]) -> int:
    parser = parser_with_examples("rerun", _RERUN_EXAMPLES)
    parser.add_argument("id", metavar="ID", help=ID_HELP)
    add_overrides(parser)
    add_store(parser)
    _add_consent(parser)
    add_details(parser)
    options = parser.parse_intermixed_args(arguments)
    overrides = options.overrides
    typed = values_of(overrides)
    uri = options.tracking_uri or typed.get("tracking.uri", "").strip("'\"") or None
    original = find_or_fetch(options.id, options.tracking_uri if options.id == "latest" else uri)
    from bench.sweep.control.rerun import rerun as rerun_sweep

    with contextlib.redirect_stdout(sys.stderr):
        outcome = rerun_sweep(original, overrides, options.config_dir, partial(_ask, options.yes))
    if isinstance(outcome, DryRun):
        return print_dry_run(outcome, options.json)
    own = Found(outcome.sweep, None)
    found = contrast(original.read(), own.read())
    against_original = contrast_json(original, own, found)
    code = print_outcome(*outcome, options, against_original=against_original)
    if not options.json and own.read().study.is_timed:
        print_document(contrast_document(original, own, found), blank_line_first=True)
    return code


def stop(arguments: list[str]) -> int:
    options = command_parser("stop", id_default="latest").parse_args(arguments)
    sweep, index = find_or_fetch(options.id, options.tracking_uri)
    sweep_id = id_of(sweep)
    short = sweep_id[:SHORT_ID]
    if index is not None:
        raise InputError(f"{options.id} is one trial. To stop its whole sweep: bench stop {short}")

    from bench.sweep.control.stop import stop_from_afar, stop_sweep
    from bench.sweep.control.uploader import close_quietly

    stopped, problems = (stop_from_afar if is_fetched(sweep) else stop_sweep)(sweep, say)
    for problem in problems:
        say(problem)
    if not problems and not is_fetched(sweep):
        close_quietly(sweep, say)
    if options.json:
        print_fields(sweep_id=sweep_id, stopped_jobs=stopped, problems=problems)
    elif not problems:
        for name in stopped:
            print(f"Told SageMaker to stop {name}.")
        rest = f" Run the rest: python -m bench resume {short}" if sweep.unfinished() else ""
        print(f"Sweep {short} is stopped.{rest}")
    return int(bool(problems))


def _add_consent(parser: argparse.ArgumentParser) -> None:
    meaning = "run any stored code, interpreter and requirements without asking"
    parser.add_argument("-y", "--yes", action="store_true", help=meaning)


def _ask(is_given: bool, risks: "Risks") -> None:
    """Get consent before running anything that came out of a stored sweep."""
    if not is_given:
        for path, text in risks.sources.items():
            lines = text.splitlines()
            if len(lines) > _MOST_LINES:
                lines[_MOST_LINES:] = [f"… and {len(lines) - _MOST_LINES} more lines"]
            say(f"{path}:\n" + textwrap.indent("\n".join(lines), "  | ", bool))
    listed = [*risks.lines, *(f"stored source: {path}" for path in risks.sources)]
    say("The stored config runs or uses, with your rights:\n" + "\n".join(f"  {x}" for x in listed))
    if is_given:
        return
    if sys.stdin and sys.stdin.isatty():
        print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
    raise InputError("Nothing was run. If you trust all that, add --yes.")
