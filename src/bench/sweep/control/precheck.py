"""The check that comes before a sweep across loaders. What it finds is cached."""

import contextlib
import dataclasses
import functools
import shlex
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import bench
from bench.analysis.checks import Work, checked_by
from bench.core.code import source_file
from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.events import SourceCode
from bench.core.files import read_json, write_json
from bench.core.groups import DataSourceConfig, DeviceConfig
from bench.core.journal import JournalReader
from bench.core.sections import CostConfig, SageMakerConfig
from bench.core.spec import Design, TrialSpec
from bench.data.cache import hash_of
from bench.data.index import DatasetIndex, Names
from bench.executors.local.executor import LocalHandle
from bench.executors.local.fork_servers import ForkServers
from bench.host.cores import default_workers
from bench.host.folders import cache_root
from bench.host.gpus import list_gpus
from bench.host.packages import Packages
from bench.report.console import say
from bench.sweep.plan.input.overrides import key_of
from bench.sweep.plan.launchers import is_local
from bench.sweep.plan.planner import Plan, without_credentials
from bench.sweep.plan.studies import as_check
from bench.sweep.store.datasets import Datasets
from bench.sweep.store.sweep_folder import SweepFolder
from bench.vision.probes.check import why_unchecked
from bench.vision.probes.writes import describe_writes, listed_writes
from bench.workload.availability import skip_reason
from bench.workload.user_code import code_hashes

# Part of the cache's names: raise it whenever a check could come out otherwise.
_VERSION = 2
_CACHE_FORMAT = 1
_NOT_CHECKED = Work(reason="sweep.check=false")
NOT_ASKED = Work(reason="your own loader is given probe images only when you ask")
_WHAT_HAPPENS = (
    "Your loader will be given probe images in place of the dataset. If it keeps a cache of its "
    "own, it must neither read nor write it while context.probing is true."
)
# They would make `check` repeat itself, or refuse to run.
_NOT_FOR_CHECK = ("sweep.rounds", "sweep.check", "stage", "tracking.clean")


def with_checks(
    plan: Plan, skip_reasons: Sequence[str | None], datasets: Datasets, fork_servers: ForkServers
) -> Plan:
    to_run = [number for number, reason in enumerate(skip_reasons) if reason is None]
    configs = [plan.cells[number].config for number in to_run]
    if not plan.design.kind.is_timed:
        if any(c.loader.is_users and not why_unchecked(c) for c in configs):
            say(_WHAT_HAPPENS)
        return plan
    loaders = {_identity(config) for config in configs}
    if len(loaders) < 2 or plan.design.compare is None:
        return plan
    checker = Checker(datasets, fork_servers, was_asked(plan))
    cells = list(plan.cells)
    for number, config in zip(to_run, configs, strict=True):
        work = checker.work_of(config) if plan.settings.sweep.check else _NOT_CHECKED
        check = dataclasses.asdict(work)
        if work == NOT_ASKED:
            check["command"] = check_command(plan)
        cells[number] = dataclasses.replace(cells[number], check=check)
    notes = list(dict.fromkeys([*plan.notes, *checker.notes]))
    return dataclasses.replace(plan, cells=cells, notes=notes)


def _identity(config: TrialConfig) -> tuple[object, ...]:
    """Cells that differ in this may differ in their work without being meant to."""
    loader = config.loader
    of_order = None if loader.is_users else loader.shuffle_buffer
    return loader.name, config.factories().get("loader.factory"), of_order, *loader.formats


def was_asked(plan: Plan) -> bool:
    """Whether users' loaders may be given probes. The key's default does not count as asking."""
    return plan.settings.sweep.check and "sweep.check" in plan.typed_keys


def check_command(plan: Plan) -> str:
    arguments = without_credentials(plan.arguments, plan.cells)
    words = [word for word in arguments if key_of(word) not in _NOT_FOR_CHECK]
    if plan.rerun_of:
        words = ["rerun", plan.rerun_of, *words, "sweep.check=true"]
    elif not is_local(plan.launcher):  # only a check that ran on this machine is reused
        words = ["-m", *(word for word in arguments if key_of(word) != "sweep.check")]
        words.append("sweep.check=true")
    else:
        words.insert(0, "check")
    return shlex.join(["python", "-m", "bench", *words])


def remember_checks(sweep: SweepFolder, datasets: Datasets, fork_servers: ForkServers) -> None:
    """Keep what `bench check` found on this machine, for later sweeps."""
    checker = Checker(datasets, fork_servers)
    for index in sweep.indices:
        checker.remember(sweep, index)


class Checker:
    """Checks run on this machine, wherever the trials will."""

    def __init__(self, datasets: Datasets, fork_servers: ForkServers, asked: bool = False) -> None:
        """Unless `asked`, a user's loader is not run, and only an earlier result is used."""
        self._datasets, self._fork_servers, self._asked = datasets, fork_servers, asked
        self._known: dict[Path, Work] = {}
        # About files that a check has left behind.
        self.notes: list[str] = []

    @functools.cached_property
    def _versions(self) -> dict[str, str]:
        return Packages().versions()

    def work_of(self, config: TrialConfig) -> Work:
        dataset = self._datasets.index_of(config)
        if reason := why_unchecked(config, dataset):
            return Work(reason=reason)
        is_remote = config.machine.is_rented
        config = _local_config(config)
        dataset = _probe_dataset(dataset)
        if (is_remote and config.has_own_python) or skip_reason(config, not config.has_own_python):
            return Work(
                reason="it cannot run on this machine, and `bench check` must run where it can"
            )
        cache = self._cache_of(config, dataset)
        if cache not in self._known:
            if found := _cached(cache):
                work, written = found
            elif config.loader.is_users and not self._asked:
                work, written = NOT_ASKED, []
            else:
                work, written = self._run(config, dataset, cache)
            if written:
                self.notes.append(describe_writes(written))
                say(f"Note: {self.notes[-1]}")
            self._known[cache] = work
        return self._known[cache]

    def remember(self, sweep: SweepFolder, index: int) -> None:
        config = sweep.trial(index).read_spec().config
        if config.loader.is_users and not why_unchecked(config):
            dataset = _probe_dataset(self._datasets.index_of(config))
            _store(sweep, index, self._cache_of(_local_config(config), dataset))

    def _cache_of(self, config: TrialConfig, dataset: DatasetIndex) -> Path:
        key = hash_of(_VERSION, bench.__version__, self._versions, *_inputs(config, dataset))
        return cache_root() / "checks" / f"{key}.json"

    def _run(
        self, config: TrialConfig, dataset: DatasetIndex, cache: Path
    ) -> tuple[Work, list[str]]:
        load = f" aug_load={config.aug_load}" if config.aug_load else ""
        which = f"loader={config.loader.name}{load}"
        say(f"Checking the work of {which}; later sweeps reuse the result.")
        if config.loader.is_users:
            say(_WHAT_HAPPENS)
        with tempfile.TemporaryDirectory(prefix="bench-check-") as folder:
            sweep = SweepFolder(Path(folder))
            trial = sweep.trial(0)
            trial.path.mkdir(parents=True)
            dataset.write(trial.path / "dataset.json")
            design = Design(None, 0, "random")
            place = config.workdir, "dataset.json", config.secrets()
            trial.write_spec(TrialSpec(uuid.uuid4().hex, 0, 0, "", 0, {}, design, config, *place))
            self._fork_servers.expect([trial], more_to_come=True)
            LocalHandle(trial, say, self._fork_servers).wait()
            _store(sweep, 0, cache)
            return checked_by(sweep.read_trial(0)), listed_writes(trial.artifacts)


def _store(sweep: SweepFolder, index: int, cache: Path) -> None:
    trial, result = sweep.trial(index), sweep.read_trial(index)
    if result.status not in ("finished", "skipped"):
        return
    events = JournalReader(trial.journal).events()
    sources = [event for event in events if isinstance(event, SourceCode)]
    # A skip for want of a package has no source, and may not hold tomorrow.
    if result.status == "skipped" and not sources:
        return
    paths = [str(Path(s.root or "", name)) for s in sources for name in s.files]
    content = {
        "work": dataclasses.asdict(checked_by(result)),
        "files": {path: _hash(path) for path in paths},
        "written": {path: _modified(path) for path in listed_writes(trial.artifacts)},
    }
    with contextlib.suppress(OSError):
        cache.parent.mkdir(parents=True, exist_ok=True)
        write_json(cache, content, _CACHE_FORMAT)


def _local_config(config: TrialConfig) -> TrialConfig:
    config = dataclasses.replace(
        as_check(config),
        sagemaker=SageMakerConfig(),
        cost=CostConfig(),
        data_source=DataSourceConfig.of("local"),
    )
    if config.loader.is_users:
        return config
    # A built-in loader's work does not depend on these, so a sweep of them needs one check.
    config.loader = dataclasses.replace(config.loader, workers=2, prefetch=2)
    config.batch_size = TrialConfig.batch_size
    if not config.loader.option.needs_gpu and not config.loader.gpu_keys:
        step_ms, count = config.device.step_ms, config.device.count
        config.device = dataclasses.replace(DeviceConfig.of("cpu"), step_ms=step_ms, count=count)
    return config


def _probe_dataset(dataset: DatasetIndex) -> DatasetIndex:
    """All that the probes take from a dataset: its layout, classes, counts and a file's ending."""
    nothing = DatasetIndex.of_nothing()
    train = dataset.splits["train"]
    files = len(train.files) if dataset.layout.sharded else 1
    names, sizes = Names.of([f"0{Path(train.files[0]).suffix}"] * files), np.ones(files, np.int64)
    split = dataclasses.replace(
        nothing.splits["train"], files=names, sizes=sizes, count=train.count
    )
    return dataclasses.replace(
        nothing, layout=dataset.layout, splits={"train": split}, classes=dataset.classes
    )


def _inputs(config: TrialConfig, dataset: DatasetIndex) -> list[Any]:
    """Everything that the outcome can depend on."""
    workers = default_workers() if config.loader.workers is None else config.loader.workers
    recipe = config.dataset.recipe, config.image_size, config.aug_load, config.task == "infer"
    framework = config.framework.name if config.has_model else None
    device = config.device.name if config.loader.is_users else None
    machine = config.env, device, config.device.count, workers
    gpus = [gpu.name for gpu in list_gpus() if config.may_use_gpu]
    transform = config.transform, code_hashes(config).get("transform.factory")
    own_code = _loader_code(config), config.takes_any_batch, transform
    train = dataset.splits["train"]
    data = dataset.layout, dataset.classes, train.files[0], len(train.files), train.count
    return [config.loader, config.batch_size, recipe, framework, machine, gpus, own_code, data]


def _loader_code(config: TrialConfig) -> str | None:
    if config.loader.factory or not config.loader.is_users:
        return code_hashes(config).get("loader.factory")
    path = source_file(config.loader.option.entry or "", config.env.paths)
    # If its file is not found, an edit would go unnoticed, so no earlier result may match.
    return _hash(str(path)) if path else uuid.uuid4().hex


def _cached(path: Path) -> tuple[Work, list[str]] | None:
    """With the files that the loader wrote then, and that have not changed since."""
    with contextlib.suppress(InputError, KeyError, TypeError, AttributeError):
        content = read_json(path, _CACHE_FORMAT)
        if all(_hash(file) == known for file, known in content["files"].items()):
            written = content.get("written", {}).items()
            left = [file for file, time in written if time and _modified(file) == time]
            return Work(**content["work"]), left
    return None


def _modified(path: str) -> int | None:
    try:
        return Path(path).stat().st_mtime_ns
    except OSError:
        return None


def _hash(path: str) -> str | None:
    try:
        return hash_of(Path(path).read_bytes())
    except OSError:
        return None
