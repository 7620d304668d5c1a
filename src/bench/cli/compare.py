import argparse
import re

from bench.analysis.between import check_metric, contrast
from bench.analysis.metrics import ALIASES, THROUGHPUT
from bench.cli.output import print_json
from bench.cli.parsing import ID_HELP, add_store, command_parser
from bench.core.errors import InputError
from bench.report.console import make_console
from bench.report.tables.contrast import contrast_json, print_contrast
from bench.sweep.control.obtain import obtain

_EXIT_CODES = {None: 0, "passed": 0, "failed": 1, "unsure": 3}


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    threshold = None if options.fail_if_slower is None else _share(options.fail_if_slower)
    first, second = (obtain(name, options.tracking_uri) for name in (options.a, options.b))
    if first.sweep == second.sweep and (
        first.trial == second.trial or None in (first.trial, second.trial)
    ):
        raise InputError(
            f"{options.a} and {options.b} share their trials. To get a second sweep to compare "
            f"with: bench rerun {options.a}"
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
    else:
        print_contrast(make_console(), first, second, found)
    return _EXIT_CODES[found.gate]


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("compare")
    parser.add_argument("a", metavar="A", help=f"the baseline: {ID_HELP}")
    parser.add_argument("b", metavar="B", help="what is compared with it")
    meaning = f"a metric's name, or one of {', '.join(ALIASES)} (default: throughput)"
    parser.add_argument("--metric", default=THROUGHPUT, metavar="NAME", help=meaning)
    meaning = "exit 1 if B is worse by more than this, 0 if it is not, and 3 if that is unsure"
    parser.add_argument("--fail-if-slower", "--fail-if-worse", metavar="PERCENT%", help=meaning)
    add_store(parser)
    return parser


def _share(text: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(%?)", text.strip(), re.ASCII)
    share = float(found[1]) / (100 if found[2] else 1) if found else 1.0
    if share >= 1:
        raise InputError(f"--fail-if-slower {text} is no share below 100%. Write it as in 5%.")
    return share
