"""Writes a plan to disk as a new sweep."""

import re
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from bench.core.errors import InputError
from bench.core.secrets import Hider
from bench.core.spec import TrialSpec
from bench.data.work import Say
from bench.host.folders import check_writable
from bench.host.temporary import held_folder
from bench.sweep.plan.planner import Cell, Plan
from bench.sweep.store.datasets import Datasets
from bench.sweep.store.lookup import outputs_folder, sweeps_folder
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import Manifest, SweepFolder, folder_name
from bench.sweep.store.uris import chosen_uri


def new_name() -> tuple[str, float, Path]:
    """A key for a sweep, the time, and a path for its folder."""
    key, created = uuid.uuid4().hex, time.time()
    return key, created, sweeps_folder() / folder_name(key, created)


def unwritable(home: Path, error: OSError) -> InputError:
    return InputError(
        f"Cannot write the sweep to {home} ({error.strerror}). "
        "Run from another folder, or set BENCH_OUTPUTS."
    )


def check_outputs(plan: Plan) -> None:
    """Before the data is prepared, which can take long."""
    home = sweeps_folder()
    try:
        check_writable(home)
    except OSError as error:
        raise unwritable(home, error) from None
    if re.search(r"\?|%[0-9A-Fa-f]{2}", str(home)) and not chosen_uri(plan.settings.tracking.uri):
        raise InputError(
            f"MLflow cannot keep its store in {home.parent}, since a ? or % there would be read as "
            "part of an address. Set BENCH_OUTPUTS, or tracking.uri."
        )


def create_sweep(
    plan: Plan, skip_reasons: Sequence[str | None], datasets: Datasets, say: Say
) -> SweepFolder:
    # A cell that will be skipped needs no upload.
    of_cell = [
        datasets.number_of(cell.config, staged=skip_reason is None)
        for cell, skip_reason in zip(plan.cells, skip_reasons, strict=True)
    ]
    for note in datasets.notes:
        say(f"Note: {note}")
    key, created, final = new_name()
    specs = list(specs_of(plan, key, of_cell))
    runs = Runs(None, plan.settings.tracking.experiment)
    runs.use_store(chosen_uri(plan.settings.tracking.uri), outputs_folder())
    hider = Hider({secret for spec in specs for secret in spec.secrets})
    arguments = list(map(hider.override, plan.arguments))
    notes = list(map(hider.text, [*plan.notes, *datasets.notes]))
    origin = plan.settings.sweep.parallelism, plan.rerun_of, plan.verb, plan.search
    manifest = Manifest(key, created, arguments, len(specs), plan.launcher, notes, *origin)
    try:
        # It gets its name when it is whole.
        with held_folder(final.parent) as scratch:
            sweep = SweepFolder(scratch / "sweep")
            (sweep.path / "datasets").mkdir(parents=True)
            for number, dataset in enumerate(datasets.indexes):
                dataset.write(sweep.path / "datasets" / f"{number}.json")
            write_trials(sweep, specs)
            runs.write(sweep)
            manifest.write(sweep.path)
            sweep.path.rename(final)
    except OSError as error:
        raise unwritable(final.parent, error) from None
    return SweepFolder(final)


def specs_of(plan: Plan, key: str, dataset_of_cell: Sequence[int]) -> Iterator[TrialSpec]:
    cells = [cell_fields(*pair) for pair in zip(plan.cells, dataset_of_cell, strict=True)]
    shared: dict[str, Any] = {"sweep_key": key, "design": plan.design, "workdir": str(Path.cwd())}
    for index, (cell, round_) in enumerate(plan.order):
        yield TrialSpec(index=index, round=round_, cell_index=cell, **shared | cells[cell])


def cell_fields(cell: Cell, dataset: int) -> dict[str, Any]:
    """Those of a spec that its cell decides."""
    return {
        "cell": cell.label,
        "axes": cell.axes,
        "config": cell.config,
        "dataset_index": f"../../datasets/{dataset}.json",
        "secrets": cell.config.secrets(),
        "check": cell.check,
    }


def write_trials(sweep: SweepFolder, specs: Iterable[TrialSpec]) -> None:
    texts: dict[int, str] = {}
    for spec in specs:
        if spec.cell_index not in texts:
            texts[spec.cell_index] = yaml.safe_dump(spec.public().config.params(), sort_keys=False)
        trial = sweep.trial(spec.index)
        trial.path.mkdir(parents=True, exist_ok=True)
        trial.write_spec(spec)
        trial.config.write_text(texts[spec.cell_index], encoding="utf-8")
