"""What `dry_run=true` prints."""

from typing import Any

from rich.console import Console

from bench.report.console import make_table, plain, print_table, print_text
from bench.report.json_output import JSON_FORMAT
from bench.report.numbers import counted
from bench.sweep.plan.planner import DryRun


def plan_json(dry_run: DryRun) -> dict[str, Any]:
    plan, skip_reasons, requests = dry_run.plan, dry_run.skip_reasons, dry_run.requests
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
                "params": plan.cells[cell].config.params(),
                "request": str(requests[index]) if index in requests else None,
            }
            for index, (cell, round_) in enumerate(plan.order)
        ],
        "cells": [{"cell": cell.label} for cell in plan.cells],
    }


def print_plan(console: Console, dry_run: DryRun) -> None:
    plan, skip_reasons, sweep = dry_run.plan, dry_run.skip_reasons, dry_run.plan.settings.sweep
    compared = f", compared along {plan.design.compare}" if plan.design.compare else ""
    console.print(
        plain(
            f"Dry run: {counted(len(plan.cells), 'cell')} × {counted(sweep.rounds, 'round')} = "
            f"{counted(len(plan.order), 'trial')}, "
            f"in {sweep.order} order{compared}. Nothing was run.\n"
        )
    )
    table = make_table("cell", plan.cells[0].config.machine.where)
    for cell, skip_reason in zip(plan.cells, skip_reasons, strict=True):
        runs = "runs (emulated)" if cell.config.emulated else "runs"
        table.add_row(plain(cell.label), plain(f"skipped: {skip_reason}") if skip_reason else runs)
    print_table(console, table)
    first, *others = (cell.config.params() for cell in plan.cells)
    shared = [f"{k}={v}" for k, v in first.items() if all(other.get(k) == v for other in others)]
    print_text(console, f"\nIn every cell: {' '.join(shared)}")
    for note in plan.notes:
        print_text(console, f"Note: {note}")
    for refusal in dry_run.refusals:
        print_text(console, f"Warning: {refusal}")
    if files := list(dry_run.requests.values()):
        count = counted(len(files), "CreateTrainingJob request")
        print_text(console, f"\nWrote {count}, in running order, to {files[0].parent}")
