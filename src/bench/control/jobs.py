"""A trial as a Hydra job. The job names the trial's folder, so any launcher can run it."""

from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from bench.contract.spec import TrialFolder
from bench.control.local import run_worker
from bench.plan.grid import quoted


def job_overrides(trial: TrialFolder) -> list[str]:
    return [f"+trial_folder={quoted(str(trial.path))}"]


def trial_of(overrides: Sequence[str]) -> TrialFolder:
    (override,) = OverridesParser.create().parse_overrides(list(overrides))
    return TrialFolder(Path(str(override.value())))


def run_job(config: DictConfig) -> None:
    """The task function, which Hydra's own launchers call where the job lands."""
    run_worker(TrialFolder(Path(config.trial_folder)))
