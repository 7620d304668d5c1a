import contextlib
import sys
from functools import partial

from bench.analysis.between import contrast
from bench.cli.consent import add_consent, ask
from bench.cli.outcome import print_dry_run, print_outcome
from bench.cli.parsing import ID_HELP, add_overrides, add_store, parser_with_examples
from bench.report.console import make_console
from bench.report.tables.contrast import contrast_json, print_contrast
from bench.sweep.control.obtain import obtain
from bench.sweep.control.rerun import rerun
from bench.sweep.plan.input.overrides import values_of
from bench.sweep.plan.planner import DryRun
from bench.sweep.store.lookup import Found

_EXAMPLES = """\
examples:
  bench rerun 3f9a1c2e
  bench rerun 3f9a1c2e dataset.path=~/images sweep.rounds=6
  bench rerun 3f9a1c2e hydra/launcher=local --tracking-uri http://mlflow.example:5000
"""


def main(arguments: list[str]) -> int:
    parser = parser_with_examples("rerun", _EXAMPLES)
    parser.add_argument("id", metavar="ID", help=ID_HELP)
    add_overrides(parser)
    add_store(parser)
    add_consent(parser)
    options = parser.parse_intermixed_args(arguments)
    overrides = options.overrides
    typed = values_of(overrides)
    uri = options.tracking_uri or typed.get("tracking.uri", "").strip("'\"") or None
    original = obtain(options.id, options.tracking_uri if options.id == "latest" else uri)
    with contextlib.redirect_stdout(sys.stderr):
        outcome = rerun(original, overrides, options.config_dir, partial(ask, options.yes))
    if isinstance(outcome, DryRun):
        return print_dry_run(outcome, options.json)
    own = Found(outcome.sweep, None)
    found = contrast(original.read(), own.read())
    code = print_outcome(
        *outcome, options.json, against_original=contrast_json(original, own, found)
    )
    if not options.json and own.read().study != "check":
        print_contrast(make_console(), original, own, found)
    return code
