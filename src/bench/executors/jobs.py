"""A trial as a Hydra job. The job names the trial's folder, so any launcher can run it."""

from collections.abc import Sequence
from pathlib import Path

from filelock import BaseFileLock, FileLock
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig

from bench.core.spec import TrialFolder
from bench.executors.local.worker import run_worker
from bench.sweep.plan.input.overrides import quoted
from bench.sweep.store.sweep_folder import SweepFolder


def launcher_folder(sweep: SweepFolder) -> str:
    """Where Hydra's own launchers keep their files."""
    return str(sweep.path / "hydra")


def job_overrides(trial: TrialFolder) -> list[str]:
    folder = launcher_folder(SweepFolder.holding(trial))
    return [f"+trial_folder={quoted(str(trial.path))}", f"hydra.sweep.dir={quoted(folder)}"]


def trials_of(jobs: Sequence[Sequence[str]]) -> list[TrialFolder]:
    parser = OverridesParser.create()
    return [TrialFolder(Path(str(parser.parse_override(job[0]).value()))) for job in jobs]


def completed(jobs: Sequence[Sequence[str]]) -> list[JobReturn]:
    """A failed trial is a result, and its journal says so; the job itself is complete."""
    return [JobReturn(overrides, status=JobStatus.COMPLETED) for overrides in jobs]


def claim(trial: TrialFolder) -> BaseFileLock:
    """Held while a cluster's job runs the trial, which may be long after its controller died."""
    return FileLock(trial.path / "lock")


def run_job(config: DictConfig) -> None:
    """The task function, which Hydra's own launchers call where the job lands."""
    trial = TrialFolder(Path(config.trial_folder))
    sweep = SweepFolder.holding(trial)
    with claim(trial):
        # A job left over from before a resume, or queued again by Slurm, may have come first.
        if sweep.is_unfinished(trial.index) and not sweep.stop_file.exists():
            sweep.set_aside(trial.index)
            run_worker(trial)
