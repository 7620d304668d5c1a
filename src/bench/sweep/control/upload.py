"""Brings MLflow up to date with a sweep that has ended."""

from collections.abc import Callable

from bench.core.secrets import redact
from bench.report.html import as_html
from bench.report.json_output import sweep_json
from bench.report.markdown import as_markdown
from bench.sweep.store.runs import SHORT_ID, Runs
from bench.sweep.store.sweep_folder import SweepFolder
from bench.tracking.client import describe_failure
from bench.tracking.export import Exporter
from bench.tracking.parent import Summary

# Older MLflow servers take no longer tag.
_LONGEST_DESCRIPTION = 5000


def upload_sweep(sweep: SweepFolder, runs: Runs) -> None:
    """Upload a sweep that nothing is running. Raises whatever the store does."""
    exporter = Exporter(sweep, runs)
    for index in sweep.indices:
        exporter.update(index, is_over=True)
    close_runs(sweep, exporter)


def close_quietly(sweep: SweepFolder, say: Callable[[str], None]) -> None:
    """End the runs that a dead controller left open, if the store answers."""
    with sweep.locked():
        if not (runs := Runs.read(sweep)).uploaded:
            try:
                upload_sweep(sweep, runs)
            except Exception as error:
                say(failure_message(sweep, describe_failure(error)))


def close_runs(sweep: SweepFolder, exporter: Exporter) -> None:
    result = sweep.read(may_be_running=False)
    description = as_markdown(sweep, result, most_characters=_LONGEST_DESCRIPTION)
    exporter.close(result, Summary(sweep_json(sweep, result), description, as_html(sweep, result)))


def failure_message(sweep: SweepFolder, cause: str) -> str:
    runs = Runs.read(sweep)
    return (
        f"Cannot upload to MLflow at {redact(runs.store_uri(sweep))} ({cause}). Nothing is lost: "
        f"`bench sync {runs.sweep_id(sweep)[:SHORT_ID]}` uploads the sweep later, and with --uri "
        "to another store."
    )
