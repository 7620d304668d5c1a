"""`diagnose` and `tune`."""

import argparse
import contextlib
import sys
import time
from pathlib import Path

import psutil

from bench.cli.output import (
    how_to_run,
    is_experiment,
    print_dry_run,
    print_outcome,
    refuse_existing,
    write_text,
)
from bench.cli.parsing import add_store, study_parser
from bench.cli.results import add_what_if, steps_asked
from bench.cli.run import run
from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.files import user_path
from bench.core.script import LOADER_ARGUMENTS
from bench.core.settings import seconds_in
from bench.host.gpus import why_no_gpu
from bench.report.answer import answer
from bench.report.console import print_line
from bench.report.studies import findings_of
from bench.sweep.plan.experiment_file import experiment_text
from bench.sweep.plan.input.explain import explained
from bench.sweep.plan.launchers import is_local
from bench.sweep.plan.planner import DryRun, Plan
from bench.sweep.plan.space import KEYS
from bench.sweep.plan.studies import diagnosis_plan
from bench.sweep.store.runs import SHORT_ID, id_of
from bench.sweep.store.sweep_folder import SweepFolder

_DIAGNOSE_EXAMPLES = """\
examples:
  bench diagnose -- python train.py
  bench diagnose dataset=folder dataset.path=~/images model=resnet50
  bench diagnose device=emulated device.step_ms=20 aug_load=12 --step-ms 8 --step-of h100
"""
_TUNE_EXAMPLES = """\
examples:
  bench tune args.bs=32,64 -- python train.py --batch-size {bs}
  bench tune dataset=folder dataset.path=~/images model=resnet50
  bench tune device=emulated device.step_ms=20 --budget 3m --keep dataset.format
  bench tune batch_size=32,64,128 precision=fp32,bf16 -o myconf/experiment/fast.yaml
"""


def diagnose(arguments: list[str]) -> int:
    parser = study_parser("diagnose", _DIAGNOSE_EXAMPLES)
    add_what_if(parser)
    add_store(parser)
    options = parser.parse_intermixed_args(arguments)
    steps = steps_asked(options)

    def study(plan: Plan) -> Plan:
        lacks_gpu = is_local(plan.launcher) and why_no_gpu()
        return diagnosis_plan(plan, steps, may_have_gpu=not lacks_gpu)

    return run(options.overrides, options.config_dir, options, study)


def tune(arguments: list[str]) -> int:
    options = _tune_parser().parse_intermixed_args(arguments)
    spent = time.time() - psutil.Process().create_time()
    budget = seconds_in(options.budget, f"--budget {options.budget}")
    deadline = time.monotonic() + budget - min(max(0.0, spent), 10)
    if options.output:
        _check_new_experiment(options.output)
    from bench.sweep.control import tuning
    from bench.sweep.control.start import Setup

    with contextlib.redirect_stdout(sys.stderr), explained():
        setup = Setup.of(options.overrides, options.config_dir)
        tuned = tuning.tune(setup, deadline, options.keep)
    if isinstance(tuned, DryRun):
        return print_dry_run(tuned, options.json)
    written = None
    try:
        # What a script gains is a change to the script.
        if tuned.challenger and (options.output or not tuned.challenger.runs_script):
            written = _write_experiment(tuned.ran.sweep, tuned.challenger, options)
    finally:  # the result is shown even if the file cannot be written
        file = str(written.absolute()) if written else None
        code = print_outcome(*tuned.ran, options, experiment_file=file)
    if written and not options.json:
        print_line(how_to_run(written, options.config_dir))
    if tuned.was_stopped:
        return 130
    result = tuned.ran.sweep.read()
    # That some setting failed is a finding, so long as the starting point did not.
    if code == 1 and result.study.expects_failures and result.cells[0].finished:
        return 0
    return code


def _write_experiment(
    sweep: SweepFolder, config: TrialConfig, options: argparse.Namespace
) -> Path | None:
    """Return its path if it won. If not, it stays with the sweep, which may get more rounds."""
    result, short = sweep.read(), id_of(sweep)[:SHORT_ID]
    path = None
    comment = "It led a search."
    if findings_of(result).has_winner:
        path = options.output or Path("tuned/experiment", f"tuned-{short}.yaml")
        comment = f"From sweep {short}. {answer(result)}"
    with explained():
        text = experiment_text(config, options.config_dir, comment)
    write_text(path or sweep.winner_file, text)
    return path


def _tune_parser() -> argparse.ArgumentParser:
    parser = study_parser("tune", _TUNE_EXAMPLES)
    meaning = "about how long to take in all, as in 90s, 10m or 1h (default: 5m)"
    parser.add_argument("--budget", default="5m", metavar="TIME", help=meaning)
    keys = list(dict.fromkeys([*KEYS, *LOADER_ARGUMENTS]))
    meaning = f"leave this one as it is: {', '.join(keys)}"
    parser.add_argument(
        "--keep", action="append", default=[], choices=keys, metavar="KEY", help=meaning
    )
    meaning = "FOLDER/experiment/NAME.yaml (default: tuned/experiment/tuned-ID.yaml)"
    parser.add_argument("-o", "--output", type=user_path, metavar="FILE", help=meaning)
    return parser


def _check_new_experiment(path: Path) -> None:
    if not is_experiment(path):
        raise InputError(f"Hydra would not find {path}. Name it FOLDER/experiment/NAME.yaml.")
    refuse_existing(path)
