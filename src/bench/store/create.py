"""Writes a plan to disk as a new sweep."""

import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import yaml

from bench.contract.errors import InputError
from bench.contract.secrets import Hider, secrets_in
from bench.contract.spec import TrialSpec
from bench.data.work import Say
from bench.plan.planner import Plan
from bench.store.datasets import Datasets
from bench.store.lookup import outputs_folder
from bench.store.runs import Runs, chosen_uri
from bench.store.sweep_folder import Manifest, SweepFolder, folder_name


def new_name() -> tuple[str, float, Path]:
    """A key for a sweep, the time, and a path for its folder."""
    key, created = uuid.uuid4().hex, time.time()
    return key, created, outputs_folder() / "sweeps" / folder_name(key, created)


def unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(
        f"Cannot write the sweep to {folder.parent} ({error.strerror}). "
        "Run from another folder, or set BENCH_OUTPUTS."
    )


def create_sweep(
    plan: Plan, obstacles: Sequence[str | None], datasets: Datasets, say: Say
) -> SweepFolder:
    # A cell that will be skipped needs no upload.
    of_cell = [
        datasets.number_of(cell.config, staged=obstacle is None)
        for cell, obstacle in zip(plan.cells, obstacles, strict=True)
    ]
    for note in datasets.notes:
        say(f"Note: {note}")
    key, created, final = new_name()
    # It gets its name when it is whole.
    sweep = SweepFolder(final.with_name(f".{final.name}"))
    try:
        (sweep.path / "datasets").mkdir(parents=True)
        for number, dataset in enumerate(datasets.indexes):
            dataset.write(sweep.path / "datasets" / f"{number}.json")
        specs = list(specs_of(plan, key, of_cell))
        write_trials(sweep, specs)
        runs = Runs(None, plan.settings.tracking.experiment)
        runs.use_store(chosen_uri(plan.settings.tracking.uri), sweep.outputs)
        runs.write(sweep)
        hider = Hider({secret for spec in specs for secret in spec.secrets})
        arguments = list(map(hider.override, plan.arguments))
        notes = list(map(hider.text, [*plan.notes, *datasets.notes]))
        origin = plan.settings.sweep.parallelism, plan.rerun_of, plan.verb, plan.search
        Manifest(key, created, arguments, len(specs), plan.launcher, notes, *origin).write(
            sweep.path
        )
        sweep.path.rename(final)
    except OSError as error:
        raise unwritable(final, error) from None
    finally:
        shutil.rmtree(sweep.path, ignore_errors=True)
    return SweepFolder(final)


def specs_of(plan: Plan, key: str, dataset_of_cell: Sequence[int]) -> Iterator[TrialSpec]:
    secrets = [secrets_in(asdict(cell.config)) for cell in plan.cells]
    for index, (cell_index, round_) in enumerate(plan.order):
        cell = plan.cells[cell_index]
        yield TrialSpec(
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
            secrets=secrets[cell_index],
            check=cell.check,
        )


def write_trials(sweep: SweepFolder, specs: Iterable[TrialSpec]) -> None:
    texts: dict[int, str] = {}
    for spec in specs:
        if spec.cell_index not in texts:
            texts[spec.cell_index] = yaml.safe_dump(spec.public().config.params(), sort_keys=False)
        trial = sweep.trial(spec.index)
        trial.path.mkdir(parents=True, exist_ok=True)
        trial.write_spec(spec)
        trial.config.write_text(texts[spec.cell_index], encoding="utf-8")
