"""The stage that splits the time of the user's loader into its parts."""

from typing import Any

from bench.core.errors import CannotRunError, WorkloadError
from bench.core.events import TimeSplit
from bench.scenarios.trial import Trial
from bench.watcher import call_timing, transforms
from bench.workload import custom_loader
from bench.workload.batches import Batch
from bench.workload.counting import SampleCounter
from bench.workload.job import Job


def time_split(trial: Trial) -> None:
    if not trial.config.loader.is_users:
        raise CannotRunError("stage=transforms splits the time of your own loader=custom.")
    call_timing.install()
    with trial.open_job() as job:
        trial.build(job)  # imports the user's files, and seeds the generators
        job.source.for_user_code()
        folder = job.scratch / "time-split"
        folder.mkdir()
        trial.end_setup()
        trial.reporter.phase("window")
        split = transforms.split_any_loader(
            lambda: custom_loader.build(job, job.timed_split),
            trial.config.measure.seconds,
            _Counter(job),
            str(folder),
            trial.reporter.tick,
        )
    if not split.samples:
        raise WorkloadError(custom_loader.why_empty(0))
    trial.reporter.phase("finish")
    trial.reporter.send(TimeSplit(**split.fields))
    trial.reporter.metrics(
        samples_per_sec=split.samples / split.seconds,
        samples=split.samples,
        window_sec=split.seconds,
    )


class _Counter:
    """Counts a batch's samples as the other stages do."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._counter: SampleCounter | None = None

    def __call__(self, loader: Any, batch: Any) -> int:
        if self._counter is None:
            self._counter = SampleCounter(self._job, loader, batch)
        counted = self._counter.counted(batch)
        return counted.samples if isinstance(counted, Batch) else len(counted[0])
