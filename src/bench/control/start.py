"""The ways into a sweep: from overrides, from a plan, and from the folder of an unfinished one."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from hydra._internal.callbacks import Callbacks
from hydra.core.config_loader import ConfigLoader
from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from bench.contract.errors import HaltedError, InputError
from bench.contract.files import read_json
from bench.control.controller import More, launcher_obstacle, run_sweep, runs_on_sagemaker
from bench.control.environments import python_for
from bench.control.jobs import launcher_folder, run_job
from bench.control.precheck import with_checks
from bench.control.templates import Templates
from bench.data.index import INDEX_FORMAT
from bench.data.storage import S3
from bench.plan.explain import explained
from bench.plan.hydra_app import CONFIG_NAME, bare_context, create_hydra, typed_overrides
from bench.plan.planner import SWEEP_DIR, DryRun, Plan, make_plan
from bench.plan.replay import Replay
from bench.report.console import say
from bench.store.create import create_sweep
from bench.store.datasets import Datasets
from bench.store.rounds import add_rounds
from bench.store.runs import Runs, chosen_uri
from bench.store.sweep_folder import SweepFolder
from bench.tracking.client import check_plugin, clean_experiment, describe_failure


class Ran(NamedTuple):
    sweep: SweepFolder
    # Why it could not go on, if that is how it ended.
    halt: str | None


def start(
    overrides: Sequence[str],
    config_dirs: Sequence[str],
    study: Callable[[Plan], Plan] | None = None,
) -> Ran | DryRun:
    """A plain sweep goes through Hydra, whose sweeper plugin calls `run_plan`."""
    check_overrides(overrides)
    with explained():
        if study:
            setup = Setup.of(overrides, config_dirs)
            return run_plan(study(setup.plan()), setup)
        outcome: Ran | DryRun = create_hydra(config_dirs).multirun(
            CONFIG_NAME, run_job, list(overrides), with_log_configuration=False
        )
    return outcome


def check_overrides(overrides: Sequence[str]) -> None:
    for override in overrides:
        key = override.lstrip("+~").partition("=")[0]
        if key in ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir"):
            raise InputError(f"{key} is not used. Set BENCH_OUTPUTS to choose where sweeps go.")
        if key == "hydra/sweeper" and not override.endswith("=bench"):
            raise InputError(
                "Rounds and verdicts need bench's own sweeper. Leave out hydra/sweeper."
            )


class Setup(NamedTuple):
    """What Hydra has made of the overrides."""

    config: DictConfig
    context: HydraContext
    launcher: Launcher

    @staticmethod
    def of(overrides: Sequence[str], config_dirs: Sequence[str]) -> "Setup":
        check_overrides(overrides)
        hydra = create_hydra(config_dirs)
        config = hydra.compose_config(CONFIG_NAME, list(overrides), RunMode.MULTIRUN)
        return Setup.around(config, hydra.config_loader)

    @staticmethod
    def around(config: DictConfig, loader: ConfigLoader) -> "Setup":
        context = HydraContext(loader, Callbacks(config))
        return Setup(
            config, context, Plugins.instance().instantiate_launcher(context, run_job, config)
        )

    def plan(self, replay: Replay | None = None) -> Plan:
        given = {} if replay else self.config.hydra.sweeper.params or {}
        params: Any = OmegaConf.to_container(OmegaConf.create(given), resolve=True)
        arguments, loader = typed_overrides(self.config), self.context.config_loader
        on_sagemaker = runs_on_sagemaker(self.launcher)
        return make_plan(self.config, loader, params, arguments, on_sagemaker, replay)


def run_plan(
    plan: Plan, setup: Setup, datasets: Datasets | None = None, more: More | None = None
) -> Ran | DryRun:
    on_sagemaker = runs_on_sagemaker(setup.launcher)
    obstacles = [launcher_obstacle(setup.launcher, cell.config) for cell in plan.cells]
    check_plugin(chosen_uri(plan.settings.tracking.uri))
    if on_sagemaker:
        from bench.aws import preflight

        if plan.settings.dry_run:
            return preflight.rehearse(plan, obstacles)
        preflight.prepare(plan, obstacles, say)
    if plan.settings.dry_run:
        return DryRun(plan, obstacles)
    for note in plan.notes:
        say(f"Note: {note}")
    for cell, obstacle in zip(plan.cells, obstacles, strict=True):
        if not obstacle and not on_sagemaker:
            python_for(cell.config, say)
    with closing(Templates()) as templates:
        datasets = datasets or Datasets(say)
        plan = with_checks(plan, obstacles, datasets, templates)
        folder = create_sweep(plan, obstacles, datasets, say)
        if plan.settings.tracking.clean:
            _clean(folder)
        return _run(folder, setup.context, setup.config, templates, more)


def resume(folder: SweepFolder, rounds: int | None = None) -> Ran:
    """The stored specs are run as they are, whatever has since become of the config files."""
    if folder.trial(0).read_spec().design.study == "search":
        raise InputError(
            "A search cannot go on. Run `tune` again, with a larger --budget if need be."
        )
    again = list(filter(folder.can_go_on, folder.indices))
    _check_inputs(folder, [*folder.unfinished(), *again] if rounds is None else folder.indices)
    with folder.locked():
        if rounds is not None:
            folder = add_rounds(SweepFolder(folder.path), rounds)
        for index in filter(folder.can_go_on, again):
            folder.set_aside(index)
    with explained(), closing(Templates()) as templates:
        return _run(folder, *bare_context(), templates)


def _run(
    folder: SweepFolder,
    context: HydraContext,
    config: DictConfig,
    templates: Templates,
    more: More | None = None,
) -> Ran:
    home = config.hydra.sweep.dir = launcher_folder(folder)
    with open_dict(config.hydra):
        config.hydra.launcher = {
            key: value.replace(SWEEP_DIR, home) if isinstance(value, str) else value
            for key, value in folder.manifest.launcher.items()
        }
    try:
        launcher = Plugins.instance().instantiate_launcher(context, run_job, config)
        run_sweep(folder, launcher, templates, more)
    except HaltedError as error:
        return Ran(folder, str(error))
    return Ran(folder, None)


def _clean(folder: SweepFolder) -> None:
    runs = Runs.read(folder)
    try:
        count = clean_experiment(runs.store_uri(folder), runs.experiment)
    except Exception as error:
        say(f"Cannot clean the experiment {runs.experiment!r} ({describe_failure(error)}).")
    else:
        say(f"Moved {count} earlier runs of {runs.experiment!r} to MLflow's deleted runs.")


def _check_inputs(folder: SweepFolder, indices: Sequence[int]) -> None:
    checked, datasets = set(), Datasets(say)
    for trial in map(folder.trial, indices):
        if folder.status(trial.index) == "skipped" and (
            trial.read_spec().config.data_source.impl.stage
        ):
            continue  # its data was never put in place
        spec = trial.read_spec()
        path = trial.path / spec.dataset_index
        has_lists = path.with_suffix(".npz").exists()  # a bundle has none
        if not spec.config.on_sagemaker:
            python_for(spec.config, say)
        # A job reads the upload, whatever has become of the files that it was made from.
        uploaded = spec.config.on_sagemaker and not str(spec.config.dataset.path).startswith(S3)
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
