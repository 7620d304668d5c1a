"""Runs a sweep, with or without -m, or the check of its loaders."""

import argparse
import contextlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import bench
from bench.cli.help import help_text
from bench.cli.parsing import Parser, add_details, add_overrides, study_parser

if TYPE_CHECKING:
    from bench.sweep.plan.planner import Plan

_CHECK_EXAMPLES = """\
examples:
  bench check loader=pytorch-cpu,dali-cpu aug_load=12
  bench check loader=custom loader.factory=my_loader.py:build
"""


def main(arguments: list[str]) -> int:
    parser = Parser("bench", usage="bench [-m] KEY=VALUE...", add_help=False, allow_abbrev=False)
    add_overrides(parser)
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-cd", "--config-dir", action="append", default=[])
    parser.add_argument("-c", "--cfg", choices=("job", "hydra", "all"))
    parser.add_argument("-sc", "--shell-completion")
    parser.add_argument("--json", action="store_true")
    add_details(parser)
    parser.add_argument("--version", action="version", version=f"bench {bench.__version__}")
    options = parser.parse_intermixed_args(arguments)
    if options.help:
        print(help_text(), end="")
    elif options.shell_completion:
        from bench.cli.completion import complete

        complete(options.shell_completion)
    elif options.cfg:
        from bench.sweep.plan.hydra_app import config_text

        print(config_text(options.cfg, options.overrides, options.config_dir), end="")
    else:
        return run(options.overrides, options.config_dir, options)
    return 0


def check(arguments: list[str]) -> int:
    options = study_parser("check", _CHECK_EXAMPLES).parse_intermixed_args(arguments)
    from bench.sweep.plan.studies import check_plan

    return run(options.overrides, options.config_dir, options, check_plan)


def run(
    overrides: list[str],
    config_dirs: list[str],
    options: argparse.Namespace,
    study: "Callable[[Plan], Plan] | None" = None,
) -> int:
    """`study` makes its own plan out of that of the overrides."""
    from bench.cli.output import print_dry_run, print_outcome
    from bench.sweep.control.start import start
    from bench.sweep.plan.planner import DryRun

    with contextlib.redirect_stdout(sys.stderr):
        outcome = start(overrides, config_dirs, study)
    if isinstance(outcome, DryRun):
        return print_dry_run(outcome, options.json)
    return print_outcome(*outcome, options)
