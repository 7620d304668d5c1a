import contextlib
import sys
from functools import partial

from bench.cli.consent import add_consent, ask
from bench.cli.outcome import print_outcome
from bench.cli.parsing import command_parser
from bench.core.errors import InputError
from bench.core.secrets import HIDDEN
from bench.sweep.control.obtain import obtain, runs_elsewhere
from bench.sweep.control.rerun import take_over
from bench.sweep.control.resume import resume
from bench.sweep.plan.input.overrides import values_of
from bench.sweep.store.runs import SHORT_ID, Runs
from bench.sweep.store.sweep_folder import SweepFolder

_ROUNDS = "sweep.rounds"
_PLACES = ("dataset.path", "dataset.archive", "data_source.path", "data_source.scratch")
_PLACES_OF_CODE = ("weights.path", "env.python")


def main(arguments: list[str]) -> int:
    parser = command_parser("resume", id_default="latest")
    meaning = "sweep.rounds=N, to have N in all; for someone else's sweep, also where its files are"
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=meaning)
    add_consent(parser)
    options = parser.parse_intermixed_args(arguments)
    if "=" in options.id:
        options.id, options.overrides = "latest", [options.id, *options.overrides]
    values = values_of(options.overrides)
    rounds = values.pop(_ROUNDS, None)
    if rounds is not None and not (rounds.isascii() and rounds.isdigit() and len(rounds) < 10):
        raise InputError(f"{_ROUNDS}={rounds} is not possible. Give a whole number.")
    found = obtain(options.id, options.tracking_uri)
    sweep, short = found.sweep, found.id[:SHORT_ID]
    for key in values.keys() - _open_keys(sweep):
        raise InputError(
            f"A resumed sweep keeps its settings, and takes {_ROUNDS}=N. To change {key}: "
            f"bench rerun {short} {key}=VALUE"
        )
    if runs_elsewhere(sweep):
        raise InputError(f"The sweep is running on another machine. Wait, or: bench stop {short}")
    is_received = Runs.read(sweep).received
    if is_received and rounds is None and not (sweep.unfinished() or sweep.worth_repeating()):
        return print_outcome(sweep, None, options.json)
    with contextlib.redirect_stdout(sys.stderr):
        if is_received:
            places = [f"{key}={value}" for key, value in values.items()]
            sweep = take_over(sweep, places, partial(ask, options.yes))
        outcome = resume(sweep, None if rounds is None else int(rounds))
    return print_outcome(*outcome, options.json)


def _open_keys(sweep: SweepFolder) -> set[str]:
    """Those that another machine must be able to give: places, and credentials."""
    if not Runs.read(sweep).received:
        return set()
    params = (sweep.trial(index).read_spec().config.params() for index in sweep.indices)
    hidden = {key for each in params for key, value in each.items() if HIDDEN in str(value)}
    return {*_PLACES, *_PLACES_OF_CODE, *hidden}
