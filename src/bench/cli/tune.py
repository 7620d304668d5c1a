import argparse
import contextlib
import re
import sys
import time
from pathlib import Path

import psutil

from bench.cli.outcome import print_dry_run, print_outcome
from bench.cli.output import how_to_run, is_experiment, refuse_existing, write_text
from bench.cli.parsing import study_parser
from bench.core.errors import InputError
from bench.core.files import user_path
from bench.report.answer import answer
from bench.report.console import plain
from bench.report.studies.tuning import is_confirmed
from bench.sweep.control.setup import Setup
from bench.sweep.control.tuning import tune
from bench.sweep.plan.experiment_file import experiment_text
from bench.sweep.plan.input.explain import explained
from bench.sweep.plan.planner import DryRun
from bench.sweep.plan.space import KEYS
from bench.sweep.store.runs import SHORT_ID, id_of

_EXAMPLES = """\
examples:
  bench tune dataset=folder dataset.path=~/images model=resnet50
  bench tune device=emulated device.step_ms=20 --budget 3m --keep dataset.format
  bench tune batch_size=32,64,128 precision=fp32,bf16 -o myconf/experiment/fast.yaml
"""
_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    spent = time.time() - psutil.Process().create_time()
    deadline = time.monotonic() + _seconds(options.budget) - min(max(0.0, spent), 10)
    path = options.output and _new_file(options.output)
    with contextlib.redirect_stdout(sys.stderr), explained():
        setup = Setup.of(options.overrides, options.config_dir)
        tuned = tune(setup, deadline, options.keep)
    if isinstance(tuned, DryRun):
        return print_dry_run(tuned, options.json)
    sweep, result, written = tuned.ran.sweep, tuned.ran.sweep.read(), None
    try:
        if tuned.challenger:
            short = id_of(sweep)[:SHORT_ID]
            has_won = is_confirmed(result)
            comment = f"From sweep {short}. {answer(result)}" if has_won else "It led a search."
            path = path or Path("tuned/experiment", f"tuned-{short}.yaml")
            with explained():
                text = experiment_text(tuned.challenger, options.config_dir, comment)
            write_text(path if has_won else sweep.winner_file, text)
            written = path if has_won else None
    finally:  # the result is shown even if the file cannot be written
        file = written and str(written.absolute())
        code = print_outcome(*tuned.ran, options.json, experiment_file=file)
    if written and not options.json:
        print(plain(how_to_run(written, options.config_dir)))
    # That some setting failed is a finding, so long as the starting point did not.
    is_sound = result.study == "search" and code == 1 and result.cells[0].finished
    return 130 if tuned.was_stopped else 0 if is_sound else code


def _parser() -> argparse.ArgumentParser:
    parser = study_parser("tune", _EXAMPLES)
    meaning = "about how long to take in all, as in 90s, 10m or 1h (default: 5m)"
    parser.add_argument("--budget", default="5m", metavar="TIME", help=meaning)
    meaning = f"leave this one as it is: {', '.join(KEYS)}"
    parser.add_argument(
        "--keep", action="append", default=[], choices=KEYS, metavar="KEY", help=meaning
    )
    meaning = "FOLDER/experiment/NAME.yaml (default: tuned/experiment/tuned-ID.yaml)"
    parser.add_argument("-o", "--output", type=user_path, metavar="FILE", help=meaning)
    return parser


def _seconds(text: str) -> float:
    found = re.fullmatch(r"(\d{1,9}\.?\d*) ?(s|m|min|h|)", text.strip().lower(), re.ASCII)
    if not found or not float(found[1]):
        raise InputError(f"--budget {text} is no length of time. Write it as in 90s, 10m or 1h.")
    return float(found[1]) * _UNITS[found[2]]


def _new_file(path: Path) -> Path:
    if not is_experiment(path):
        raise InputError(f"Hydra would not find {path}. Name it FOLDER/experiment/NAME.yaml.")
    refuse_existing(path)
    return path
