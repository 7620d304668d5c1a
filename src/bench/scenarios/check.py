"""Runs the loader on probe images, and reports how its work differs from the recipe."""

from contextlib import nullcontext
from time import perf_counter

from bench.data.sources.source import Source
from bench.scenarios.trial import Trial
from bench.vision.probes.check import check_loader
from bench.vision.probes.writes import reporting_writes


def check(trial: Trial) -> None:
    # The probes take the place of the dataset, so its source is not opened.
    with trial.open_job(lambda r: nullcontext((r.dataset, Source(r.dataset.root)))) as job:
        loader, _ = trial.build(job)
        trial.end_setup()
        trial.reporter.phase("check")
        began = perf_counter()
        try:
            with reporting_writes(job):
                trial.reporter.send(check_loader(job, loader))
        finally:  # with the modules that the factory imported when it was called
            trial.report_source_code()
        trial.reporter.metrics(check_sec=perf_counter() - began)
