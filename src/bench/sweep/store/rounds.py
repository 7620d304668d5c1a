"""More trials for a sweep that has had some."""

import dataclasses

from bench.analysis.sweep import looks_at
from bench.core.errors import InputError
from bench.sweep.plan.grid import check_size
from bench.sweep.plan.order import schedule
from bench.sweep.plan.planner import Cell
from bench.sweep.plan.schema import SweepConfig
from bench.sweep.store.create import cell_fields, unwritable, write_trials
from bench.sweep.store.datasets import Datasets
from bench.sweep.store.sweep_folder import SweepFolder


def add_rounds(sweep: SweepFolder, rounds: int) -> SweepFolder:
    """`rounds` is how many it is to have in all. The sweep must be locked."""
    trials = [sweep.read_trial(index) for index in sweep.indices]
    last = {trial.spec.cell_index: trial.spec.index for trial in trials}
    cells = [sweep.trial(last[cell]).read_spec() for cell in sorted(last)]
    had = len(trials) // len(cells)
    if rounds < had:
        raise InputError(
            f"The sweep has {had} rounds, and sweep.rounds counts those too. Give {had} or more."
        )
    check_size(len(cells), rounds)
    # Two finished rounds give a verdict, and the user may have asked for more because of it.
    seen = {trial.spec.round for trial in trials if trial.status == "finished"}
    design = dataclasses.replace(cells[0].design, look=looks_at(trials) + (len(seen) > 1))
    seed = 0 if any(spec.config.parallel.rendezvous for spec in cells) else None
    order = schedule(len(cells), SweepConfig(rounds - had, design.order, seed))
    specs = [
        dataclasses.replace(cells[cell], index=index, round=had + round_, design=design)
        for index, (cell, round_) in enumerate(order, len(trials))
    ]
    others = [word for word in sweep.manifest.arguments if not word.startswith("sweep.rounds=")]
    manifest = dataclasses.replace(
        sweep.manifest, trials=len(cells) * rounds, arguments=[*others, f"sweep.rounds={rounds}"]
    )
    try:
        write_trials(sweep, specs)
        manifest.write(sweep.path)  # only now are they part of it
    except OSError as error:
        raise unwritable(sweep.path.parent, error) from None
    return SweepFolder(sweep.path)


def add_trial(
    sweep: SweepFolder, cell: Cell, cell_index: int, round_: int, datasets: Datasets
) -> int:
    """Return its index. `datasets` are those that the sweep was created with."""
    number, index = datasets.number_of(cell.config), sweep.manifest.trials
    first, own = sweep.trial(0).read_spec(), cell_fields(cell, number)
    spec = dataclasses.replace(first, index=index, round=round_, cell_index=cell_index, **own)
    try:
        if not (path := sweep.path / "datasets" / f"{number}.json").exists():
            datasets.indexes[number].write(path)
        write_trials(sweep, [spec])
        sweep.rewrite(dataclasses.replace(sweep.manifest, trials=index + 1))
    except OSError as error:
        raise unwritable(sweep.path.parent, error) from None
    return index
