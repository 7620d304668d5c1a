"""Writes a plan to disk as a new sweep."""

import shutil
import time
import uuid
from datetime import datetime, timezone
from pathlib import Path

import yaml

from bench.contract.errors import InputError
from bench.contract.spec import TrialSpec
from bench.data.work import Say
from bench.plan.planner import Plan
from bench.store.datasets import Datasets
from bench.store.lookup import outputs_folder
from bench.store.runs import Runs, chosen_uri, redact
from bench.store.sweep_folder import Manifest, SweepFolder


def create_sweep(plan: Plan, say: Say) -> SweepFolder:
    datasets = Datasets(say)
    of_cell = [datasets.number_of(cell.config) for cell in plan.cells]
    for note in datasets.notes:
        say(f"Note: {note}")
    key, created = uuid.uuid4().hex, time.time()
    name = f"{datetime.fromtimestamp(created, timezone.utc):%Y%m%d-%H%M%S-%f}-{key[:6]}"
    final = outputs_folder() / "sweeps" / name
    # It gets its name when it is whole.
    sweep = SweepFolder(final.with_name(f".{name}"))
    try:
        (sweep.path / "datasets").mkdir(parents=True)
        for number, dataset in enumerate(datasets.indexes):
            dataset.write(sweep.path / "datasets" / f"{number}.json")
        _write_trials(sweep, plan, key, of_cell)
        tracking = plan.settings.tracking
        Runs(chosen_uri(tracking.uri), tracking.experiment).write(sweep)
        arguments = [redact(argument) for argument in plan.arguments]
        notes = [*plan.notes, *datasets.notes]
        Manifest(key, created, arguments, len(plan.order), plan.launcher, notes).write(sweep.path)
        sweep.path.rename(final)
    except OSError as error:
        raise InputError(
            f"Cannot write the sweep to {final.parent} ({error.strerror}). "
            "Run from another folder, or set BENCH_OUTPUTS."
        ) from None
    finally:
        shutil.rmtree(sweep.path, ignore_errors=True)
    return SweepFolder(final)


def _write_trials(sweep: SweepFolder, plan: Plan, key: str, dataset_of_cell: list[int]) -> None:
    texts = [yaml.safe_dump(cell.config.params(), sort_keys=False) for cell in plan.cells]
    for index, (cell_index, round_) in enumerate(plan.order):
        cell, trial = plan.cells[cell_index], sweep.trial(index)
        spec = TrialSpec(
            sweep_key=key,
            index=index,
            round=round_,
            cell=cell.label,
            cell_index=cell_index,
            axes=cell.axes,
            design=plan.design,
            config=cell.config,
            workdir=str(Path.cwd()),
            dataset_index=f"../../datasets/{dataset_of_cell[cell_index]}.json",
        )
        trial.path.mkdir(parents=True)
        trial.write_spec(spec)
        trial.config.write_text(texts[cell_index], encoding="utf-8")
