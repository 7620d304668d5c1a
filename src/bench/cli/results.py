"""`show`, `report` and `compare`, which read results and run nothing."""

import argparse
import dataclasses
import math
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.analysis.between import check_metric, contrast
from bench.analysis.diagnosis import PUBLISHED, step_of
from bench.analysis.sweep import SweepResult
from bench.cli.output import (
    GATE_CODES,
    print_fields,
    print_file,
    print_json,
    print_sweep,
    write_text,
)
from bench.cli.parsing import ID_HELP, add_details, add_store, command_parser
from bench.core.errors import InputError
from bench.core.files import user_path
from bench.core.metrics import ALIASES, THROUGHPUT
from bench.core.settings import share_in
from bench.report.answer import answer
from bench.report.console import print_document, print_line
from bench.report.contrast import contrast_comment, contrast_document, contrast_json
from bench.report.csv_output import as_csv
from bench.report.html import as_html
from bench.report.json_output import as_json, sweep_json
from bench.report.limits import limits
from bench.report.markdown import as_markdown, render
from bench.report.numbers import labelled
from bench.report.sweep import trial_document
from bench.sweep.control.sharing import find_or_fetch
from bench.sweep.store.runs import SHORT_ID, id_of
from bench.sweep.store.sweep_folder import SweepFolder

_WRITERS: dict[str, Callable[[SweepFolder, SweepResult], str]] = {
    "html": as_html,
    "md": as_markdown,
    "csv": as_csv,
    "json": as_json,
}


def show(arguments: list[str]) -> int:
    parser = command_parser("show", id_default="latest")
    parser.add_argument("--compare", metavar="KEY", help="compare along another swept key")
    parser.add_argument("--epochs", type=int, metavar="N", help="project costs to N epochs")
    add_what_if(parser)
    add_details(parser)
    options = parser.parse_args(arguments)
    if options.epochs is not None and not 0 < options.epochs < 10**9:
        raise InputError(f"--epochs {options.epochs} is no length of a job. Give 1 or more.")
    sweep, index = find_or_fetch(options.id, options.tracking_uri)
    result = dataclasses.replace(
        sweep.read(options.compare), epochs=options.epochs, what_if=steps_asked(options)
    )
    if result.what_if and not result.study.measures_stages:
        raise InputError("--step-ms and --step-of need a diagnosis. Run `bench diagnose` first.")
    if options.json:
        print_json(sweep_json(sweep, result) | {"selected_trial": index})
    elif index is None:
        print_sweep(sweep, result, options.details)
    else:
        print_document(trial_document(sweep, result.trials[index]))
    return 0


def add_what_if(parser: argparse.ArgumentParser) -> None:
    meaning = "predict what it takes to feed a step of this length, with batch_size samples"
    parser.add_argument(
        "--step-ms", type=float, action="append", default=[], metavar="MS", help=meaning
    )
    meaning = f"the same for the step of a run, or for a published one: {', '.join(PUBLISHED)}"
    parser.add_argument("--step-of", action="append", default=[], metavar="ID", help=meaning)


def steps_asked(options: argparse.Namespace) -> list[dict[str, Any]]:
    """A step without a `batch_size` has that of the diagnosis."""
    for ms in options.step_ms:
        if not 0.001 <= ms < math.inf:
            raise InputError(f"--step-ms {ms:g} is no length of a step. Give 0.001 or more.")
    given = [{"name": "--step-ms", "step_ms": ms} for ms in options.step_ms]
    uri = options.tracking_uri
    return given + [PUBLISHED.get(name.lower()) or _of_run(name, uri) for name in options.step_of]


def _of_run(identifier: str, uri: str | None) -> dict[str, Any]:
    found = find_or_fetch(identifier, uri)
    result = found.read()
    if (step := step_of(result)) is None:
        raise InputError(
            f"--step-of {identifier} has no one step: it took none, or has several cells. Give the "
            f"ID of a trial that trained, or one of {', '.join(PUBLISHED)}."
        )
    is_emulated = any(t.spec.config.emulates_device or t.on_simulated_gpu for t in result.trials)
    name = labelled(f"run {found.id[:SHORT_ID]}", is_emulated)
    return {"name": name, "step_ms": step[0], "batch_size": step[1]}


def report(arguments: list[str]) -> int:
    parser = command_parser("report", id_default="latest")
    parser.add_argument("--format", choices=_WRITERS, help="default: as -o ends, or else html")
    meaning = "default: report-ID.html, and for the other formats standard output"
    parser.add_argument("-o", "--output", type=user_path, metavar="FILE", help=meaning)
    parser.add_argument("--compare", metavar="KEY", help="compare along another swept key")
    options = parser.parse_args(arguments)
    path = options.output
    ending = path.suffix[1:].lower() if path else ""
    format = options.format or (ending if ending in _WRITERS else "html")
    sweep = find_or_fetch(options.id, options.tracking_uri).sweep
    result, sweep_id = sweep.read(options.compare), id_of(sweep)
    text = _WRITERS[format](sweep, result)
    if path is None and (format == "json" or (format != "html" and not options.json)):
        print_file(text)
        return 0
    path = path or Path(f"report-{sweep_id[:SHORT_ID]}.{format}")
    write_text(path, text)
    if options.json:
        file = str(path.absolute())
        print_fields(sweep_id=sweep_id, path=file, answer=answer(result), limits=limits(result))
    else:
        print_line(f"{answer(result)}\nWrote {path}")
    return 0


def compare(arguments: list[str]) -> int:
    options = _compare_parser().parse_args(arguments)
    limit = options.fail_if_slower
    threshold = None if limit is None else share_in(limit, f"--fail-if-slower {limit}")
    first, second = (find_or_fetch(name, options.tracking_uri) for name in (options.a, options.b))
    overlap = first.trial == second.trial or None in (first.trial, second.trial)
    if first.sweep == second.sweep and overlap:
        raise InputError(
            f"{options.a} and {options.b} share their trials. To get a second sweep to compare "
            f"with: bench rerun {shlex.quote(options.a)}"
        )
    baseline, other = first.read(), second.read()
    metric = check_metric(options.metric, baseline, is_gated=threshold is not None)
    found = contrast(baseline, other, metric, threshold)
    if not found.matches:
        raise InputError(
            f"The two have no cell in common. A has {'; '.join(found.only_in_baseline[:4])}, and "
            f"B has {'; '.join(found.only_in_other[:4])}. Sweep the same values in both."
        )
    if options.json:
        print_json(contrast_json(first, second, found))
    elif options.format == "md":
        print_file(render(contrast_comment(first, second, found)) + "\n")
    else:
        print_document(contrast_document(first, second, found), blank_line_first=True)
    return GATE_CODES[found.gate]


def _compare_parser() -> argparse.ArgumentParser:
    parser = command_parser("compare")
    parser.add_argument("a", metavar="A", help=f"the baseline: {ID_HELP}")
    parser.add_argument("b", metavar="B", help="what is compared with it")
    meaning = f"a metric's name, or one of {', '.join(ALIASES)} (default: throughput)"
    parser.add_argument("--metric", default=THROUGHPUT, metavar="NAME", help=meaning)
    meaning = "exit 1 if B is worse by more than this, 0 if it is not, and 3 if that is unsure"
    parser.add_argument("--fail-if-slower", "--fail-if-worse", metavar="PERCENT%", help=meaning)
    meaning = "md is Markdown, for a pull request (default: text)"
    parser.add_argument("--format", choices=("text", "md"), help=meaning)
    add_store(parser)
    return parser
