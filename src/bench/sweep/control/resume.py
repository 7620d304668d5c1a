"""Goes on with a sweep from its folder, whatever has since become of the config files."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from bench.core.errors import InputError
from bench.core.files import S3, read_json
from bench.data.index import INDEX_FORMAT
from bench.executors.base import Executor, executor_for
from bench.report.console import say
from bench.sweep.control.budget import Budget
from bench.sweep.control.controller import Ran, run_sweep
from bench.sweep.plan.input.explain import explained
from bench.sweep.plan.planner import check_budget
from bench.sweep.plan.schema import SweepConfig
from bench.sweep.store.checkouts import prepare_checkout
from bench.sweep.store.create import add_rounds, next_design
from bench.sweep.store.datasets import Datasets
from bench.sweep.store.sweep_folder import SweepFolder


def resume(folder: SweepFolder, rounds: int | None = None, budget_sec: float | None = None) -> Ran:
    if reason := folder.trial(0).read_spec().design.kind.why_not_resumable:
        raise InputError(reason)
    with folder.locked(), explained():
        folder = SweepFolder(folder.path)  # another `resume` may have added rounds meanwhile
        executor = executor_for(folder.manifest.launcher, say)
        executor.wait_for_orphans(folder)
        folder.remove_partials()
        again = folder.worth_repeating()
        budget = _budget(folder, budget_sec) if rounds is None else None
        if rounds is None and budget is None:
            _check_inputs(folder, [*folder.unfinished(), *again], executor)
        else:
            _check_inputs(folder, folder.indices, executor)
        if rounds is not None:
            folder = add_rounds(folder, rounds)
        for index in again:
            folder.archive_attempt(index)
        with closing(executor):
            return run_sweep(folder, executor, budget.next_round if budget else None)


def _budget(folder: SweepFolder, seconds: float | None) -> Budget | None:
    """Of so many further seconds, or else of what the sweep has left."""
    stored = folder.trial(folder.indices[-1]).read_spec().design.budget_sec
    if not (seconds or stored):
        return None
    result = folder.read(may_be_running=False)
    design, spent = next_design(result), sum(trial.own_sec for trial in result.trials)
    if not seconds:
        left = (stored or 0) - spent
        return Budget(design, left, SweepConfig.rounds) if left > 0 else None
    if design.compare is None:
        raise InputError(
            "The sweep compares nothing, so a budget settles nothing. Use sweep.rounds."
        )
    check_budget([cell.spec.config for cell in result.cells], design.order)
    return Budget(replace(design, budget_sec=spent + seconds), seconds, SweepConfig.rounds)


def _check_inputs(folder: SweepFolder, indices: Sequence[int], executor: Executor) -> None:
    checked, checkouts = set(), set()
    datasets = Datasets(say)
    for trial in map(folder.trial, indices):
        spec = trial.read_spec()
        if folder.status(trial.index) == "skipped" and spec.config.data_source.option.stage:
            continue  # its data was never put in place
        path = trial.path / spec.dataset_index
        has_lists = path.with_suffix(".npz").exists()  # a bundle has none
        if spec.config.code.checkout not in checkouts:
            checkouts.add(spec.config.code.checkout)
            prepare_checkout(spec.config.code, say)
        executor.prepare_environment(spec.config)
        # A job reads the upload, whatever has become of the files that it was made from.
        uploaded = executor.rents_machines and not str(spec.config.dataset.path).startswith(S3)
        if spec.dataset_index in checked or (uploaded and has_lists):
            continue
        checked.add(spec.dataset_index)
        if not Path(spec.workdir).is_dir():
            raise InputError(f"The sweep ran in {spec.workdir}, which is gone. Make it again.")
        before, now = read_json(path, INDEX_FORMAT), datasets.index_of(spec.config)
        if now.fingerprint != before["fingerprint"]:
            raise InputError(
                f"The files in {spec.config.dataset.path or now.root} have changed since the sweep "
                "began, so new trials would not compare with the old. Restore them, or start a new "
                "sweep."
            )
        if now.root != before["root"] or not has_lists:  # the same files, in another place
            now.write(path)
