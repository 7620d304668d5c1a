"""Writes a plan to disk as a new sweep, and adds trials to an existing one."""

import contextlib
import dataclasses
import re
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from bench.analysis.sweep import SweepResult
from bench.core.errors import InputError
from bench.core.spec import Design, TrialSpec
from bench.data.work import Say
from bench.host.folders import check_writable
from bench.host.temporary import held_folder
from bench.sweep.plan.grid import check_size, schedule
from bench.sweep.plan.hiding import hidden_override, hider_of
from bench.sweep.plan.planner import Cell, Plan
from bench.sweep.plan.schema import SweepConfig
from bench.sweep.store.datasets import Datasets, as_remark
from bench.sweep.store.fingerprints import fingerprints
from bench.sweep.store.lookup import outputs_folder, sweeps_folder
from bench.sweep.store.runs import Runs, chosen_uri
from bench.sweep.store.sweep_folder import Manifest, SweepFolder, folder_name


def new_name() -> tuple[str, float, Path]:
    """A key for a sweep, the time, and a path for its folder."""
    key = uuid.uuid4().hex
    created = time.time()
    return key, created, sweeps_folder() / folder_name(key, created)


@contextlib.contextmanager
def writing_in(home: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write the sweep to {home} ({error.strerror}). "
            "Run from another folder, or set BENCH_OUTPUTS."
        ) from None


def check_outputs(plan: Plan) -> None:
    """Refuse an unusable outputs folder before the data is prepared, which can take long."""
    home = sweeps_folder()
    with writing_in(home):
        check_writable(home)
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
    for note in (*datasets.warnings, *datasets.notes):
        say(as_remark(note))
    key, created, final = new_name()
    specs = list(specs_of(plan, key, of_cell))
    runs = Runs(None, plan.settings.tracking.experiment)
    runs.use_store(chosen_uri(plan.settings.tracking.uri), outputs_folder())
    hider = hider_of([cell.config for cell in plan.cells])
    arguments = [hidden_override(word, hider) for word in plan.arguments]
    notes = list(map(hider.text, [*datasets.warnings, *plan.notes, *datasets.notes]))
    origin = plan.settings.sweep.parallelism, plan.rerun_of, plan.verb, plan.search
    name = hider.text(plan.settings.sweep.name or "") or None
    manifest = Manifest(
        key, created, arguments, len(specs), plan.launcher, notes, *origin, name, plan.bisection
    )
    # It is renamed into place once it is complete.
    with writing_in(final.parent), held_folder(final.parent) as scratch:
        sweep = SweepFolder(scratch / "sweep")
        (sweep.path / "datasets").mkdir(parents=True)
        for number, dataset in enumerate(datasets.indexes):
            dataset.write(sweep.path / "datasets" / f"{number}.json")
        write_trials(sweep, specs)
        runs.write(sweep)
        manifest.write(sweep.path)
        sweep.path.rename(final)
    return SweepFolder(final)


def specs_of(plan: Plan, key: str, dataset_of_cell: Sequence[int]) -> Iterator[TrialSpec]:
    cells = [_cell_fields(*pair) for pair in zip(plan.cells, dataset_of_cell, strict=True)]
    shared: dict[str, Any] = {"sweep_key": key, "design": plan.design}
    for index, (cell, round_) in enumerate(plan.order):
        yield TrialSpec(index=index, round=round_, cell_index=cell, **shared | cells[cell])


def _cell_fields(cell: Cell, dataset: int) -> dict[str, Any]:
    """The fields of a spec that depend on its cell."""
    return {
        "cell": cell.label,
        "axes": cell.axes,
        "config": cell.config,
        "workdir": cell.config.workdir,
        "dataset_index": f"../../datasets/{dataset}.json",
        "secrets": cell.config.secrets(),
        "check": cell.check,
        "fingerprints": fingerprints(cell.config, cell.axes),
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


def add_rounds(sweep: SweepFolder, rounds: int) -> SweepFolder:
    """Extend a locked sweep to `rounds` rounds in all."""
    result = sweep.read(may_be_running=False)
    if rounds < result.rounds:
        raise InputError(
            f"The sweep has {result.rounds} rounds, and sweep.rounds counts those too. "
            f"Give {result.rounds} or more."
        )
    check_size(len(result.cells), rounds)
    cells = [sweep.trial(cell.trials[-1].spec.index).read_spec() for cell in result.cells]
    others = [word for word in sweep.manifest.arguments if not word.startswith("sweep.rounds=")]
    arguments = [*others, f"sweep.rounds={rounds}"]
    append_rounds(sweep, cells, range(result.rounds, rounds), next_design(result), arguments)
    return SweepFolder(sweep.path)


def next_design(result: SweepResult) -> Design:
    """For trials that are added to a sweep that the user has seen."""
    design = result.trials[-1].spec.design
    # Two finished rounds give a verdict, and the user may have asked for more because of it. The
    # intervals of a sweep with a budget allow for that already.
    seen = {trial.spec.round for trial in result.finished}
    is_new_look = len(seen) > 1 and not result.has_budget
    return dataclasses.replace(design, look=result.looks + is_new_look, ends_budget=False)


def append_rounds(
    sweep: SweepFolder,
    cells: Sequence[TrialSpec],
    rounds: range,
    design: Design,
    arguments: list[str] | None = None,
) -> list[int]:
    """Add a trial like each of `cells` to each round, and return their indices."""
    seed = 0 if any(spec.config.parallel.rendezvous for spec in cells) else None
    order = schedule(len(cells), SweepConfig(len(rounds), design.order, seed))
    manifest = sweep.manifest
    specs = [
        dataclasses.replace(cells[cell], index=index, round=rounds[number], design=design)
        for index, (cell, number) in enumerate(order, manifest.trials)
    ]
    manifest = dataclasses.replace(
        manifest, trials=manifest.trials + len(specs), arguments=arguments or manifest.arguments
    )
    with writing_in(sweep.path.parent):
        write_trials(sweep, specs)
        sweep.rewrite(manifest)  # last, so that a crash leaves the sweep as it was
    return [spec.index for spec in specs]


def add_trial(
    sweep: SweepFolder, cell: Cell, cell_index: int, round_: int, datasets: Datasets
) -> int:
    """Return its index. `datasets` are those that the sweep was created with."""
    number = datasets.number_of(cell.config)
    index = sweep.manifest.trials
    first = sweep.trial(0).read_spec()
    own = _cell_fields(cell, number)
    spec = dataclasses.replace(first, index=index, round=round_, cell_index=cell_index, **own)
    with writing_in(sweep.path.parent):
        if not (path := sweep.path / "datasets" / f"{number}.json").exists():
            datasets.indexes[number].write(path)
        write_trials(sweep, [spec])
        sweep.rewrite(dataclasses.replace(sweep.manifest, trials=index + 1))
    return index
