"""`history`: each benchmark across the commits that it was measured at."""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path

from bench.analysis.history import Measured, Series, gather, mark_steps, params_of
from bench.cli.output import print_fields, write_text
from bench.cli.parsing import command_parser
from bench.core.errors import InputError, choices_hint
from bench.core.files import user_path
from bench.core.metrics import ALIASES, THROUGHPUT
from bench.core.secrets import redact
from bench.host.git import Commit, GitError, describe_commits
from bench.report.console import print_document, print_line, say
from bench.report.history import history_document, series_json
from bench.report.html import render
from bench.sweep.control.sharing import find_or_fetch, opened_store
from bench.sweep.plan.schema import SweepConfig
from bench.sweep.store.bundle import DamageError
from bench.sweep.store.lookup import all_sweeps, outputs_folder
from bench.sweep.store.runs import chosen_uri, id_of
from bench.sweep.store.sweep_folder import SweepFolder
from bench.tracking.client import is_absent

_MOST_SHOWN = 4


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    if options.last < 1:
        raise InputError(f"--last {options.last} leaves no sweep. Give 1 or more.")
    if options.output and options.output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"-o writes a page. Name it {options.output.stem}.html, or use --json.")
    found = _chosen(options)
    commits = {point.commit for series in found for point in series.points}
    described: dict[str, Commit] = {}
    with contextlib.suppress(GitError):
        described = describe_commits(Path.cwd(), commits)
    known = {commit: each.subject for commit, each in described.items()}
    ancestors = {commit: each.ancestors for commit, each in described.items()}
    if unknown := len(commits - known.keys()):
        say(f"Note: git does not know {unknown} of the commits here, so they go by when they ran.")
    for series in found:
        mark_steps(series, ancestors, SweepConfig.margin)
    if options.output:
        from bench.report.charts.style import styled

        with styled():
            page = render("bench history", list(history_document(found, known, with_charts=True)))
        write_text(options.output, page)
    if options.json:
        path = str(options.output.absolute()) if options.output else None
        print_fields(series=[series_json(each, found, known) for each in found], path=path)
        return 0
    print_document(history_document(found, known, with_charts=False, most=_MOST_SHOWN))
    hardware = [str((series.params, series.machine | {"host": None})) for series in found]
    if len(set(hardware)) < len(hardware):
        print_line("To join machines of the same hardware, such as CI runners, add --any-host.")
    chart = "Draw it: python -m bench history -o history.html"
    print_line(f"Wrote {options.output}" if options.output else chart)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("history")
    meaning = "show only the configs of this sweep or trial (default: all, the latest first)"
    parser.add_argument("id", nargs="?", metavar="ID", help=meaning)
    meaning = f"a metric's name, or one of {', '.join(ALIASES)} (default: throughput)"
    parser.add_argument("--metric", default=THROUGHPUT, metavar="NAME", help=meaning)
    meaning = "also write the charts and tables as one HTML file"
    parser.add_argument("-o", "--output", type=user_path, metavar="FILE", help=meaning)
    meaning = "also read the sweeps in this store (default: MLFLOW_TRACKING_URI)"
    parser.add_argument("--tracking-uri", metavar="URI", help=meaning)
    meaning = "the store's experiment to read (default: all)"
    parser.add_argument("--experiment", metavar="NAME", help=meaning)
    meaning = "how many sweeps to read, from here and from the store each (default: 200)"
    parser.add_argument("--last", type=int, default=200, metavar="N", help=meaning)
    meaning = "join machines of the same hardware, whatever their names"
    parser.add_argument("--any-host", action="store_true", help=meaning)
    return parser


def _chosen(options: argparse.Namespace) -> list[Series]:
    metric = ALIASES.get(options.metric, options.metric)
    sweeps = list(_sweeps(options))
    found = gather(sweeps, metric, with_host=not options.any_host)
    if options.id:
        trials = find_or_fetch(options.id, options.tracking_uri).read().finished
        wanted = list(map(params_of, trials))
        found = [series for series in found if series.params in wanted]
    if found:
        # One with a single commit has no history yet.
        return sorted(found, key=lambda series: len(series.points) == 1)
    measured = {name for each in sweeps for cell in each.result.cells for name in cell.metrics}
    if measured and metric not in (*measured, THROUGHPUT):
        hint = choices_hint(options.metric, measured | set(ALIASES))
        raise InputError(f"No sweep measured {metric}. {hint}")
    uri = chosen_uri(options.tracking_uri)
    where = f"{outputs_folder()} or in {redact(uri)}" if uri else outputs_folder()
    raise InputError(
        f"No sweep in {where} has a result from a git commit. Run one in your repository, as in "
        "`bench code.rev=HEAD~2,HEAD~1,HEAD -- python train.py`, or give --tracking-uri."
    )


def _sweeps(options: argparse.Namespace) -> Iterator[Measured]:
    keys = set()
    for sweep in all_sweeps()[: options.last]:
        for measured in _read(sweep):
            keys.add(sweep.manifest.key)
            yield measured
    uri = chosen_uri(options.tracking_uri)
    if uri is None or is_absent(uri):
        return
    with opened_store(uri) as store:
        for run in store.latest_sweeps(options.last, options.experiment):
            if run.data.tags["bench.sweep"] not in keys:
                keys.add(run.data.tags["bench.sweep"])
                try:
                    yield from _read(store.fetch(run)[0])
                except (InputError, DamageError) as error:
                    say(f"Left out the sweep {run.info.run_id}: {error}")


def _read(sweep: SweepFolder) -> Iterator[Measured]:
    try:
        yield Measured(id_of(sweep), sweep.manifest.created, sweep.read())
    except InputError as error:
        say(f"Left out: {error}")
