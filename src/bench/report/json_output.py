"""A sweep as JSON. Keys may be added to it, and none removed or changed."""

from dataclasses import asdict
from typing import Any

from bench.analysis.sweep import CellResult, SweepResult
from bench.analysis.trial import TrialResult
from bench.analysis.warnings import trial_warnings
from bench.store.runs import Runs, redact
from bench.store.sweep_folder import SweepFolder

JSON_FORMAT = 1


def sweep_json(sweep: SweepFolder, result: SweepResult) -> dict[str, Any]:
    runs = Runs.read(sweep)
    return {
        "format": JSON_FORMAT,
        "sweep_id": runs.sweep_id(sweep),
        "command": sweep.manifest.command,
        "folder": str(sweep.path),
        "tracking": {"uri": redact(runs.store_uri(sweep)), "experiment": runs.experiment},
        "compare": result.compare,
        "notes": sweep.manifest.notes,
        "warnings": [asdict(caveat) for caveat in result.warnings],
        "trials": [_trial(trial, runs) for trial in result.trials],
        "cells": [_cell(cell) for cell in result.cells],
    }


def _trial(trial: TrialResult, runs: Runs) -> dict[str, Any]:
    return {
        "run_id": runs.trial_runs.get(str(trial.spec.index)),
        "index": trial.spec.index,
        "cell": trial.spec.cell,
        "round": trial.spec.round,
        "status": trial.status,
        "reason": trial.reason,
        "log_tail": trial.log_tail,
        "emulated": trial.spec.config.emulated,
        "params": trial.params,
        "metrics": trial.metrics,
        "digest": trial.digest,
        "warnings": [asdict(caveat) for caveat in trial_warnings(trial)],
        "environment": trial.environment,
    }


def _cell(cell: CellResult) -> dict[str, Any]:
    return {
        "cell": cell.spec.cell,
        "n": len(cell.finished),
        "emulated": cell.spec.config.emulated,
        "metrics": cell.metrics,
        "comparison": asdict(cell.comparison) if cell.comparison else None,
    }
