"""The check that comes before a sweep across loaders. What it finds is cached."""

import contextlib
import dataclasses
import functools
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import bench
from bench.analysis.checks import Work, checked_by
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
from bench.host.environment import installed_versions
from bench.host.folders import cache_root
from bench.host.gpus import list_gpus
from bench.report.console import say
from bench.sweep.plan.planner import Plan
from bench.sweep.plan.studies import as_check
from bench.sweep.store.datasets import Datasets
from bench.sweep.store.sweep_folder import SweepFolder
from bench.vision.probes.check import why_unchecked
from bench.workload.availability import skip_reason
from bench.workload.user_code import code_hashes

# Part of the cache's names: raise it whenever a check could come out otherwise.
_VERSION = 1
_CACHE_FORMAT = 1
_NOT_CHECKED = Work(reason="sweep.check=false")


def with_checks(
    plan: Plan, skip_reasons: Sequence[str | None], datasets: Datasets, fork_servers: ForkServers
) -> Plan:
    to_run = [number for number, reason in enumerate(skip_reasons) if reason is None]
    configs = [plan.cells[number].config for number in to_run]
    loaders = {(config.loader.name, config.factories().get("loader.factory")) for config in configs}
    if len(loaders) < 2 or plan.design.compare is None:
        return plan
    checker = Checker(datasets, fork_servers)
    cells = list(plan.cells)
    for number, config in zip(to_run, configs, strict=True):
        work = checker.work_of(config) if plan.settings.sweep.check else _NOT_CHECKED
        cells[number] = dataclasses.replace(cells[number], check=dataclasses.asdict(work))
    return dataclasses.replace(plan, cells=cells)


class Checker:
    """Checks run on this machine, wherever the trials will."""

    def __init__(self, datasets: Datasets, fork_servers: ForkServers) -> None:
        self._datasets, self._fork_servers = datasets, fork_servers
        self._known: dict[str, Work] = {}

    @functools.cached_property
    def _versions(self) -> dict[str, str]:
        return installed_versions()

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
        key = hash_of(_VERSION, bench.__version__, self._versions, *_inputs(config, dataset))
        if key not in self._known:
            path = cache_root() / "checks" / f"{key}.json"
            self._known[key] = _cached(path) or self._run(config, dataset, path)
        return self._known[key]

    def _run(self, config: TrialConfig, dataset: DatasetIndex, cache: Path) -> Work:
        load = f" aug_load={config.aug_load}" if config.aug_load else ""
        which = f"loader={config.loader.name}{load}"
        say(f"Checking the work of {which}; later sweeps reuse the result.")
        if config.loader.is_opaque:
            say("It is given probe images, which it must not cache: see context.probing.")
        with tempfile.TemporaryDirectory(prefix="bench-check-") as folder:
            sweep = SweepFolder(Path(folder))
            trial = sweep.trial(0)
            trial.path.mkdir(parents=True)
            dataset.write(trial.path / "dataset.json")
            design = Design(None, 0, "random")
            place = str(Path.cwd()), "dataset.json", config.secrets()
            trial.write_spec(TrialSpec(uuid.uuid4().hex, 0, 0, "", 0, {}, design, config, *place))
            self._fork_servers.expect([trial], more_to_come=True)
            LocalHandle(trial, say, self._fork_servers).wait()
            result = sweep.read_trial(0)
            events = JournalReader(trial.journal).events()
            sources = [event for event in events if isinstance(event, SourceCode)]
        work = checked_by(result)
        # A skip for want of a package has no source, and may not hold tomorrow.
        if result.status == "finished" or (result.status == "skipped" and sources):
            paths = [str(Path(s.root or "", name)) for s in sources for name in s.files]
            content = {"work": dataclasses.asdict(work), "files": {p: _hash(p) for p in paths}}
            with contextlib.suppress(OSError):
                cache.parent.mkdir(parents=True, exist_ok=True)
                write_json(cache, content, _CACHE_FORMAT)
        return work


def _local_config(config: TrialConfig) -> TrialConfig:
    config = dataclasses.replace(
        as_check(config),
        sagemaker=SageMakerConfig(),
        cost=CostConfig(),
        data_source=DataSourceConfig.of("local"),
    )
    if config.loader.is_opaque:
        return config
    # A built-in loader's work does not depend on these, so a sweep of them needs one check.
    config.loader = dataclasses.replace(config.loader, workers=2, prefetch=2)
    config.batch_size = TrialConfig.batch_size
    if not config.loader.option.needs_gpu and not config.loader.gpu_keys:
        config.device = dataclasses.replace(DeviceConfig.of("cpu"), step_ms=config.device.step_ms)
    return config


def _probe_dataset(dataset: DatasetIndex) -> DatasetIndex:
    """All that the probes take from a dataset: its layout, its classes and a file's name."""
    nothing = DatasetIndex.of_nothing()
    first = Names.of([f"0{Path(dataset.splits['train'].files[0]).suffix}"])
    split = dataclasses.replace(nothing.splits["train"], files=first, sizes=np.ones(1, np.int64))
    return dataclasses.replace(
        nothing, layout=dataset.layout, splits={"train": split}, classes=dataset.classes
    )


def _inputs(config: TrialConfig, dataset: DatasetIndex) -> list[Any]:
    """Everything that the outcome can depend on."""
    workers = default_workers() if config.loader.workers is None else config.loader.workers
    recipe = config.dataset.recipe, config.image_size, config.aug_load, config.task == "infer"
    framework = config.framework.name if config.has_model else None
    machine = config.env, config.device.name if config.loader.is_opaque else None, workers
    gpus = [gpu.name for gpu in list_gpus() if config.may_use_gpu]
    own_code = code_hashes(config).get("loader.factory"), bool(config.forward.factory)
    data = dataset.layout, dataset.classes, dataset.splits["train"].files[0]
    return [config.loader, config.batch_size, recipe, framework, machine, gpus, own_code, data]


def _cached(path: Path) -> Work | None:
    with contextlib.suppress(InputError, KeyError, TypeError, AttributeError):
        content = read_json(path, _CACHE_FORMAT)
        if all(_hash(file) == known for file, known in content["files"].items()):
            return Work(**content["work"])
    return None


def _hash(path: str) -> str | None:
    try:
        return hash_of(Path(path).read_bytes())
    except OSError:
        return None
