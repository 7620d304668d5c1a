"""Runs a sweep, with or without -m."""

import argparse
import contextlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import bench
from bench.cli.usage import COMMANDS, help_text, print_json
from bench.contract.errors import InputError, choices_hint

if TYPE_CHECKING:
    from bench.plan.planner import DryRun, Plan


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "bench", usage="bench [-m] KEY=VALUE... (see --help)", add_help=False, allow_abbrev=False
    )
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir", action="append", default=[])
    parser.add_argument("-c", "--cfg", choices=("job", "hydra", "all"))
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--version", action="version", version=f"bench {bench.__version__}")
    options = parser.parse_intermixed_args(arguments)
    if options.help:
        print(help_text(), end="")
        return 0
    overrides = [checked(override) for override in options.overrides]
    if options.cfg:
        from bench.plan.hydra_app import config_text

        print(config_text(options.cfg, overrides, options.config_dir), end="")
        return 0
    return run(overrides, options.config_dir, options.json)


def checked(override: str) -> str:
    if "=" not in override and not override.startswith("~"):
        hint = choices_hint(override, COMMANDS)
        raise InputError(f"{override!r} is neither KEY=VALUE nor a command in first place. {hint}")
    # No experiment is the default, so Hydra wants a plus that is easily forgotten.
    return f"+{override}" if override.startswith("experiment=") else override


def run(
    overrides: list[str],
    config_dirs: list[str],
    as_json: bool,
    study: "Callable[[Plan], Plan] | None" = None,
) -> int:
    """`study` makes its own plan out of that of the overrides."""
    from bench.cli.show import print_outcome
    from bench.control.start import start
    from bench.plan.planner import DryRun

    with contextlib.redirect_stdout(sys.stderr):
        outcome = start(overrides, config_dirs, study)
    if isinstance(outcome, DryRun):
        return print_dry_run(outcome, as_json)
    return print_outcome(*outcome, as_json)


def print_dry_run(outcome: "DryRun", as_json: bool) -> int:
    from bench.report.console import make_console
    from bench.report.plan_table import plan_json, print_plan

    if as_json:
        print_json(plan_json(outcome))
    else:
        print_plan(make_console(), outcome)
    return 0
