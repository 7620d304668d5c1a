"""What `dry_run=true` prints."""

from typing import Any

from rich.console import Console

from bench.plan.planner import Plan
from bench.report.console import make_table, plain, print_table, print_text
from bench.report.json_output import JSON_FORMAT


def plan_json(plan: Plan, obstacles: list[str | None]) -> dict[str, Any]:
    return {
        "format": JSON_FORMAT,
        "dry_run": True,
        "compare": plan.design.compare,
        "notes": plan.notes,
        "trials": [
            {
                "index": index,
                "cell": plan.cells[cell].label,
                "round": round_,
                "status": "skipped" if obstacles[cell] else "pending",
                "reason": obstacles[cell],
                "params": plan.cells[cell].config.params(),
            }
            for index, (cell, round_) in enumerate(plan.order)
        ],
        "cells": [{"cell": cell.label} for cell in plan.cells],
    }


def print_plan(console: Console, plan: Plan, obstacles: list[str | None]) -> None:
    sweep = plan.settings.sweep
    compared = f", compared along {plan.design.compare}" if plan.design.compare else ""
    console.print(
        plain(
            f"Dry run: {len(plan.cells)} cells × {sweep.rounds} rounds = {len(plan.order)} trials, "
            f"in {sweep.order} order{compared}. Nothing was run.\n"
        )
    )
    table = make_table("cell", "here")
    for cell, obstacle in zip(plan.cells, obstacles, strict=True):
        runs = "runs (emulated)" if cell.config.emulated else "runs"
        table.add_row(plain(cell.label), plain(f"skipped: {obstacle}") if obstacle else runs)
    print_table(console, table)
    first, *others = (cell.config.params() for cell in plan.cells)
    shared = [f"{k}={v}" for k, v in first.items() if all(other.get(k) == v for other in others)]
    print_text(console, f"\nIn every cell: {' '.join(shared)}")
    for note in plan.notes:
        print_text(console, f"Note: {note}")
