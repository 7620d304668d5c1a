"""A sweep or a dry run as JSON. Keys may be added and none removed or changed."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from bench.analysis.checks import repeatability, same_work
from bench.analysis.cost import Costs, project_costs
from bench.analysis.environments import differences
from bench.analysis.scaling import Scaling, scalings
from bench.analysis.sweep import CellResult, SweepResult
from bench.analysis.trial import TrialResult
from bench.analysis.warnings import trial_warnings
from bench.core.secrets import redact
from bench.report.answer import answer
from bench.report.limits import limits
from bench.report.settling import minutes_to_settle
from bench.report.studies import findings_of
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import SweepFolder

if TYPE_CHECKING:
    from bench.sweep.plan.planner import DryRun

JSON_FORMAT = 1


def as_json(sweep: SweepFolder, result: SweepResult) -> str:
    return json.dumps(sweep_json(sweep, result), indent=2, allow_nan=False) + "\n"


def sweep_json(sweep: SweepFolder, result: SweepResult) -> dict[str, Any]:
    runs, costs, scaled = Runs.read(sweep), project_costs(result), scalings(result)
    return {
        "format": JSON_FORMAT,
        "sweep_id": runs.sweep_id(sweep),
        "command": sweep.manifest.command,
        "folder": str(sweep.path),
        "tracking": {"uri": redact(runs.store_uri(sweep)), "experiment": runs.experiment},
        "rerun_of": sweep.manifest.rerun_of,
        "study": result.design.study,
        "search_id": sweep.manifest.search,
        "answer": answer(result),
        **findings_of(result).content,
        "limits": limits(result),
        "compare": result.compare,
        "metric": result.cells[0].metric,
        "threshold": result.design.threshold,
        "gate": result.gate,
        "looks": result.looks,
        "minutes_to_settle": minutes_to_settle(result),
        "notes": sweep.manifest.notes,
        "warnings": [asdict(caveat) for caveat in result.warnings],
        "trials": [_trial(trial, runs) for trial in result.trials],
        "cells": [_cell(cell, costs, scaled.get(cell.name)) for cell in result.cells],
        "cheapest": [{"baseline": name} | asdict(race) for name, race in costs.cheapest.items()],
    }


def _trial(trial: TrialResult, runs: Runs) -> dict[str, Any]:
    return {
        "run_id": runs.trial_id(trial.spec.index),
        "index": trial.spec.index,
        "cell": trial.spec.cell,
        "round": trial.spec.round,
        "status": trial.status,
        "reason": trial.reason,
        "log_tail": trial.log_tail,
        "emulated": trial.emulated,
        "params": trial.params,
        "metrics": trial.metrics,
        "digest": trial.digest,
        "warnings": [asdict(caveat) for caveat in trial_warnings(trial)],
        "environment": trial.environment,
        "job": trial.job.content() if trial.job else None,
        "ranks": trial.ranks,
        "script": trial.script.content() if trial.script else None,
        "turns": trial.turns.content() if trial.turns else None,
        "files": trial.written.files if trial.written else [],
    }


def _projection(cell: str, costs: Costs) -> dict[str, Any] | None:
    if cell not in costs.lines:
        return None
    duel = costs.against_baseline.get(cell)
    return {
        "epochs": costs.epochs,
        "cost_usd": costs.lines[cell].at(costs.epochs),
        "against_baseline": asdict(duel) if duel else None,
    }


def _cell(cell: CellResult, costs: Costs, scaling: Scaling | None) -> dict[str, Any]:
    return {
        "cell": cell.name,
        "n": len(cell.finished),
        "emulated": cell.emulated,
        "metrics": cell.metrics,
        "same_work": same_work(cell),
        "comparison": asdict(cell.comparison) if cell.comparison else None,
        "gate": cell.gate,
        "repeatability": asdict(repeat) if (repeat := repeatability(cell.finished)) else None,
        "scaling": asdict(scaling) if scaling else None,
        "environment_differences": list(map(asdict, differences(cell))),
        "projection": _projection(cell.name, costs),
    }


def dry_run_json(dry_run: "DryRun") -> dict[str, Any]:
    plan, requests = dry_run.plan, dry_run.requests
    skip_reasons = dict(enumerate(dry_run.skip_reasons)) | dry_run.refused_cells
    params = [cell.config.params() for cell in plan.cells]
    return {
        "format": JSON_FORMAT,
        "dry_run": True,
        "compare": plan.design.compare,
        "notes": plan.notes,
        "warnings": [{"code": "would_refuse", "message": text} for text in dry_run.refusals],
        "trials": [
            {
                "index": index,
                "cell": plan.cells[cell].label,
                "round": round_,
                "status": "skipped" if skip_reasons[cell] else "pending",
                "reason": skip_reasons[cell],
                "params": params[cell],
                "request": str(requests[index]) if index in requests else None,
            }
            for index, (cell, round_) in enumerate(plan.order)
        ],
        "cells": [{"cell": cell.label} for cell in plan.cells],
    }
