"""One trial on one rank, as its scenario is given it."""

import dataclasses
import os
import random
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from bench.core.code import load_function
from bench.core.config import TrialConfig
from bench.core.errors import WorkloadError
from bench.core.events import GpusInUse, Resolved
from bench.core.spec import TrialFolder, TrialSpec
from bench.data.index import DatasetIndex, Split
from bench.data.sharding import share_for_rank
from bench.data.sources.source import Request, Source
from bench.host.cores import default_workers
from bench.host.folders import clear_scratch, scratch_folder, turn_clock_file
from bench.host.gpus import move_to_front
from bench.measure.evidence import window_evidence
from bench.measure.meter import Meter, throughput_metrics
from bench.measure.reporter import Reporter
from bench.measure.turn_clock import TurnClock
from bench.workload.batches import Batches, counted
from bench.workload.checkout_imports import check_imports
from bench.workload.devices import EmulatedStepper, select_gpu
from bench.workload.import_log import ImportLog
from bench.workload.job import (
    Device,
    Job,
    OpenLoader,
    Peers,
    counting,
    makes_labels_up,
    splits_read,
)
from bench.workload.preloading import importing
from bench.workload.seeding import choose_seed, seed_generators
from bench.workload.stepper import Stepper
from bench.workload.user_code import code_hashes, imported_files, unused_namesakes, user_sources

# What a job that ran only this window would have paid for.
_PARTS_OF_TOTAL = (
    *("download_sec", "mount_sec", "setup_sec"),
    *("warmup_sec", "window_sec", "pause_sec"),
)
# Settings in which the hosts of one trial may differ: places, and what suits the machine.
_OF_HOST = re.compile(
    r"(parallel\.(host_index|rendezvous)|device\.index|loader\.workers|timeout)=|(cost|env)\.|.*[='\"]/"
)

# Gives the dataset as the trial is to read it, and the source to read it through.
OpenData = Callable[[Request], AbstractContextManager[tuple[DatasetIndex, Source]]]


def run_trial(
    folder: TrialFolder, reporter: Reporter, local_rank: int = 0, import_sec: float = 0.0
) -> str | None:
    """Run the trial, reporting as it goes, and return the digest of its final weights."""
    spec = folder.read_spec()
    scenario = load_function(spec.config.scenario.entry)
    trial = Trial(folder, spec, reporter, local_rank, import_sec)
    try:
        digest: str | None = scenario(trial)
    finally:  # with the modules that were imported on the way
        trial.report_source_code()
    return digest


@contextmanager
def _through_data_source(request: Request) -> Iterator[tuple[DatasetIndex, Source]]:
    with load_function(request.config.option.entry)(request) as source:
        yield request.dataset, source


class Trial:
    """It has chosen its device and met the other ranks. The scenario does the rest."""

    def __init__(
        self,
        folder: TrialFolder,
        spec: TrialSpec,
        reporter: Reporter,
        local_rank: int,
        import_sec: float,
    ) -> None:
        """`import_sec` is what the fork server's imports took, which a job would pay for."""
        reporter.phase("setup")
        self._began = perf_counter() - import_sec
        self.folder, self.reporter, self._local_rank = folder, reporter, local_rank
        self.spec = spec
        self._turns = reporter.turns = TurnClock.find(turn_clock_file(spec))
        self._reported_files: list[Path] | None = None
        config = self.config = spec.config
        self._dataset = DatasetIndex.read(folder.path / spec.dataset_index)
        os.chdir(spec.workdir)
        sys.path[:] = [*config.env.paths, *sys.path, spec.workdir]
        self._splits = splits_read(config, self._dataset)
        self._device, self.workers = _resolve(config, self._dataset, reporter, local_rank)
        if config.determinism.seeded and not config.rounds_share_seed:
            reporter.params({"round_seed": _seed_of(spec)})
        self._peers = _join(spec, self._dataset, self._device)

    @contextmanager
    def open_job(self, open_data: OpenData = _through_data_source) -> Iterator[Job]:
        """The time that the data source takes to open is its own, and no part of the set-up."""
        config, peers, dataset, splits = self.config, self._peers, self._dataset, self._splits
        if peers.size > 1 and not config.loader.shards_itself and config.scenario.is_timed:
            splits = [share_for_rank(s, dataset.layout, peers.rank, peers.size) for s in splits]
            shares = {split.name: split for split in splits}
            dataset = dataclasses.replace(dataset, splits=dataset.splits | shares)
        if dataset.layout.option.index_file and dataset.companions is not None:
            splits = list(dict.fromkeys([*splits, dataset.companions]))
        self.reporter.phase("source")
        opening = perf_counter()
        scratch = _new_scratch(scratch_folder(self.spec) / str(self._local_rank))
        request = Request(
            config.data_source, dataset, splits, scratch, self.reporter, config.loader.opens_files
        )
        with open_data(request) as (dataset, source):
            self._began += perf_counter() - opening
            self.reporter.phase("setup")
            if config.factories():
                self.folder.artifacts.mkdir(exist_ok=True)
            yield Job(
                config=config,
                dataset=dataset,
                device=self._device,
                workers=self.workers,
                seed=peers.share(_seed_of(self.spec)),
                source=source,
                scratch=scratch,
                report=self.reporter,
                artifacts=self.folder.artifacts,
                peers=peers,
                tests_storage=self.spec.is_about_storage or "stage" in self.spec.axes,
                turns=self._turns,
            )

    def build(self, job: Job) -> tuple[OpenLoader, Stepper]:
        """The loader, and a stepper that does nothing unless the scenario takes steps."""
        config = self.config
        with importing():
            loader = counting(load_function(config.loader.option.entry))
            if config.builds_model:
                model_stepper = load_function(config.framework.option.entry)
        # Users' files may draw random numbers as they are imported, and may import a framework.
        seed_generators(job.seed)
        try:
            for reference in config.factories().values():
                load_function(reference)
        finally:
            self.report_source_code()
        seed_generators(job.seed)
        if config.emulates_device:
            return loader, EmulatedStepper(config.device.step_ms or 0)
        if not config.builds_model:
            return loader, Stepper()
        if makes_labels_up(config, job.dataset):
            loader = _with_made_up_labels(loader)
        return loader, model_stepper(job)

    def report_source_code(self) -> None:
        """Again only if more has been imported."""
        if not self.config.factories():
            return
        if self.config.code.rev:
            check_imports(self.config, ImportLog.of(self.spec).read(), self.reporter)
        if (imported := imported_files(self.spec)) == self._reported_files:
            return
        self._reported_files = imported
        self.reporter.send(user_sources(self.config, Path(self.spec.workdir), imported))
        for message in unused_namesakes(self.config, imported):
            self.reporter.warn("file_not_imported", message)

    def end_setup(self) -> None:
        self.reporter.metrics(setup_sec=perf_counter() - self._began)

    def report_window(self, meter: Meter) -> None:
        """For a scenario with a loop of its own, once it has closed the meter."""
        totals = meter.totals
        self.reporter.phase("finish")
        self.reporter.send(window_evidence(meter, self.config.measure))
        self.reporter.metrics(**meter.step_metrics(), **throughput_metrics([totals]))
        self.report_total()

    def report_total(self) -> None:
        parts = (self.reporter.reported.get(name, 0) for name in _PARTS_OF_TOTAL)
        total = sum(parts)
        if not self.config.measure.epochs:  # or else it is part of the window
            total += self.reporter.reported.get("loader_setup_sec", 0)
        self.reporter.metrics(total_sec=total)


def _seed_of(spec: TrialSpec) -> int:
    if spec.design.kind.gives_each_trial_a_seed:
        return random.Random(f"{spec.sweep_key} {spec.index}").getrandbits(31)
    return choose_seed(spec.config, spec.round)


def _resolve(
    config: TrialConfig, dataset: DatasetIndex, reporter: Reporter, local_rank: int
) -> tuple[Device, int]:
    if config.runs_script:  # it chooses its own device and workers
        reporter.send(Resolved({}, dataset.fingerprint))
        return Device("cpu"), config.loader.workers or default_workers(1)
    if config.device.index is not None:
        config.device.index += local_rank
    # A library that is shown only its own GPU calls it 0. A batch that passes to or from another
    # library carries that number, so all must count alike.
    by_loader = config.loader.option.sees_one_gpu and config.loader.gpu_keys
    is_renumbered = config.framework.option.sees_one_gpu or by_loader
    if is_renumbered and config.device.index and move_to_front(config.device.index):
        config.device.index = 0
    device = load_function(config.device.option.entry)(config)
    workers = config.loader.workers
    workers = default_workers(config.device.count) if workers is None else workers
    resolved: dict[str, Any] = {"device.kind": device.kind, "loader.workers": workers}
    resolved["dataset.format"] = dataset.layout.format
    if device.kind == "cuda" or config.loader.option.needs_gpu:
        uuid, resolved["device.gpu"] = select_gpu(config)
        reporter.send(GpusInUse([uuid]))
    reporter.send(Resolved(resolved, dataset.fingerprint, code_hashes(config)))
    return device, workers


def _join(spec: TrialSpec, dataset: DatasetIndex, device: Device) -> Peers:
    config = spec.config
    if config.world_size == 1:
        return Peers()
    peers: Peers = config.rank_framework.join_ranks(on_gpu=device.kind == "cuda")
    settings = {k: v for k, v in config.params().items() if not _OF_HOST.match(f"{k}={v}")}
    own = {"cell": spec.cell, "round": spec.round, "dataset files": dataset.fingerprint}
    own |= {"kind of device": device.kind, **settings}
    for other in peers.gather(own):
        for what in (what for what in own | other if other.get(what) != own.get(what)):
            raise WorkloadError(
                f"The hosts differ in their {what}. Run the same command on each, with the same "
                "data, changing only parallel.host_index."
            )
    return peers


def _new_scratch(folder: Path) -> Path:
    clear_scratch(folder)
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise WorkloadError(
            f"Cannot make {folder} ({error.strerror}). Set BENCH_CACHE to a writable folder."
        ) from None
    return folder


def _with_made_up_labels(loader: OpenLoader) -> OpenLoader:
    """With one label for all, gradients would soon vanish, and run at another speed."""

    @contextmanager
    def labelled(job: Job, split: Split, epochs: int | None) -> Iterator[Batches]:
        labels = np.arange(job.config.batch_size) % job.num_classes
        with loader(job, split, epochs) as batches:
            yield (counted((batch.data[0], labels[: batch.samples])) for batch in batches)

    return labelled
