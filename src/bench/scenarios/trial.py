"""Sets one trial up, on one rank, and hands it to the runner."""

import dataclasses
import os
import random
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from bench.core.code import load_function
from bench.core.config import TrialConfig
from bench.core.errors import WorkloadError
from bench.core.spec import TrialFolder, TrialSpec
from bench.data.index import DatasetIndex, Split
from bench.data.sharding import share_for_rank
from bench.data.sources.ram import in_ram
from bench.data.sources.source import Request, Source
from bench.host.cores import default_workers
from bench.host.folders import clear_scratch, scratch_folder
from bench.host.gpus import move_to_front
from bench.measure.reporter import Reporter
from bench.scenarios.profiling import save_profile
from bench.scenarios.read import time_reading
from bench.scenarios.stages import isolated
from bench.scenarios.training.run import TrainingRun
from bench.workload.batches import Batches
from bench.workload.devices import EmulatedStepper, select_gpu
from bench.workload.job import Device, Job, LoaderEntry, Peers
from bench.workload.preloading import importing
from bench.workload.seeding import choose_seed, seed_generators
from bench.workload.splits import makes_labels_up, splits_read
from bench.workload.stepper import Stepper
from bench.workload.user_code import code_hashes, user_sources

# What a job that ran only this window would have paid for.
_PARTS_OF_TOTAL = (
    *("download_sec", "mount_sec", "setup_sec"),
    *("warmup_sec", "window_sec", "pause_sec"),
)
# Settings in which the hosts of one trial may differ: places, and what suits the machine.
_OF_HOST = re.compile(
    r"(parallel\.(host_index|rendezvous)|device\.index|loader\.workers|timeout)=|(cost|env)\.|.*[='\"]/"
)


def run_trial(
    folder: TrialFolder, reporter: Reporter, local_rank: int = 0, import_sec: float = 0.0
) -> str | None:
    """Run the trial, reporting as it goes, and return the digest of its final weights.

    `import_sec` is what a template took for its imports, which a job of its own would pay for.
    """
    reporter.phase("setup")
    began = perf_counter() - import_sec
    spec = folder.read_spec()
    config, dataset = spec.config, DatasetIndex.read(folder.path / spec.dataset_index)
    os.chdir(spec.workdir)
    sys.path[:] = [*config.env.paths, *sys.path, spec.workdir]
    names = [split.name for split in splits_read(config, dataset)]
    device, workers = _resolve(config, dataset, reporter, local_rank)
    peers = _join(spec, dataset, device)
    if peers.size > 1 and not config.loader.factory:
        hands = {
            n: share_for_rank(dataset.splits[n], dataset.layout, peers.rank, peers.size)
            for n in names
        }
        dataset = dataclasses.replace(dataset, splits=dataset.splits | hands)
    with ExitStack() as stack:
        reporter.phase("source")
        opening = perf_counter()
        scratch = _new_scratch(scratch_folder(spec) / str(local_rank))
        splits = [dataset.splits[name] for name in names]
        request = Request(config.data_source, dataset, splits, scratch, reporter)
        if config.stage == "preprocess":
            dataset, source = in_ram(request, max(1, workers), is_mount=config.on_sagemaker)
            config.data_source.cache = None
        elif config.stage == "check":
            source = Source(dataset.root)  # the probes take its place
        else:
            source = stack.enter_context(load_function(config.data_source.impl.entry)(request))
        began += perf_counter() - opening
        reporter.phase("setup")
        if config.factories():
            folder.artifacts.mkdir(exist_ok=True)
        seed = peers.share(_seed_of(spec))
        job = Job(
            config,
            dataset,
            device,
            workers,
            seed,
            source,
            scratch,
            reporter,
            folder.artifacts,
            peers,
        )
        return _run(job, reporter, folder, began)


def _run(job: Job, reporter: Reporter, folder: TrialFolder, began: float) -> str | None:
    if job.config.stage.startswith("read-"):
        if job.config.factories():  # for a rerun, though none is called
            reporter.send("source", **user_sources(job.config))
        time_reading(job, reporter)
        return None
    loader, stepper = _build(job, reporter)
    if job.config.stage == "check":
        from bench.vision.probes.check import check_loader

        reporter.metrics(setup_sec=perf_counter() - began)
        reporter.phase("check")
        began = perf_counter()
        try:
            reporter.send("check", **check_loader(job, loader))
        finally:  # with the modules that the factory imported when it was called
            if job.config.factories():
                reporter.send("source", **user_sources(job.config))
        reporter.metrics(check_sec=perf_counter() - began)
        return None
    loader, stepper = isolated(job, loader, stepper)
    runner = TrainingRun(job, loader, stepper, reporter, folder.checkpoints)
    reporter.metrics(setup_sec=perf_counter() - began)
    runner.run()
    reporter.metrics(total_sec=sum(reporter.reported.get(name, 0) for name in _PARTS_OF_TOTAL))
    digest: str | None = job.peers.share(stepper.digest())
    if job.config.profile:
        reporter.close_books()
        reporter.phase("profile")
        save_profile(job, loader, stepper)
    return digest


def _seed_of(spec: TrialSpec) -> int:
    """The short trials of a study read only the start of their order. With one order for all,
    each would find in RAM what the one before had read."""
    if spec.design.study in (None, "check"):
        return choose_seed(spec.config)
    return random.Random(f"{spec.sweep_key} {spec.index}").getrandbits(31)


def _resolve(
    config: TrialConfig, dataset: DatasetIndex, reporter: Reporter, local_rank: int
) -> tuple[Device, int]:
    if config.device.index is not None:
        config.device.index += local_rank
    # TensorFlow is shown only its own GPU and calls it 0. A batch that passes to or from another
    # library carries that number, so all must count alike.
    uses_tensorflow = config.framework.name == "tensorflow" or config.loader.prefetch_to_gpu
    if uses_tensorflow and config.device.index and move_to_front(config.device.index):
        config.device.index = 0
    device = load_function(config.device.impl.entry)(config)
    workers = config.loader.workers
    workers = default_workers(config.device.count) if workers is None else workers
    resolved: dict[str, Any] = {"device.kind": device.kind, "loader.workers": workers}
    resolved["dataset.format"] = dataset.layout.format
    if device.kind == "cuda" or config.loader.impl.needs_gpu:
        uuid, resolved["device.gpu"] = select_gpu(config)
        reporter.send("gpus", uuids=[uuid])
    reporter.send(
        "resolved", params=resolved, dataset=dataset.fingerprint, code=code_hashes(config)
    )
    return device, workers


def _join(spec: TrialSpec, dataset: DatasetIndex, device: Device) -> Peers:
    config = spec.config
    if config.world_size == 1:
        return Peers()
    from bench.frameworks.pytorch.ranks import TorchPeers

    peers = TorchPeers(on_gpu=device.kind == "cuda")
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


def _build(job: Job, reporter: Reporter) -> tuple[LoaderEntry, Stepper]:
    config = job.config
    with importing():
        loader = load_function(config.loader.impl.entry)
        framework = load_function(config.framework.impl.entry) if config.builds_model else None
    # Users' files may draw random numbers as they are imported, and may import a framework.
    seed_generators(job.seed)
    try:
        for reference in config.factories().values():
            load_function(reference)
    finally:
        if config.factories():
            reporter.send("source", **user_sources(config))
    seed_generators(job.seed)
    if not framework:
        emulated = config.emulates_device
        return loader, EmulatedStepper(config.device.step_ms or 0) if emulated else Stepper()
    return _labelled(loader) if makes_labels_up(config, job.dataset) else loader, framework(job)


def _labelled(loader: LoaderEntry) -> LoaderEntry:
    """With one label for all, gradients would soon vanish, and run at another speed."""

    @contextmanager
    def labelled(job: Job, split: Split, epochs: int | None) -> Iterator[Batches]:
        labels = np.arange(job.config.batch_size) % job.num_classes
        with loader(job, split, epochs) as batches:
            yield ((inputs, labels[: len(inputs)]) for inputs, _ in batches)

    return labelled
