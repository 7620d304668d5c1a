"""One trial from start to end: set-up, first batch, warm-up, the window, evaluation."""

import hashlib
import os
import sys
from time import perf_counter
from typing import Any

from bench.contract.code import load_function, source_file
from bench.contract.config import TrialConfig
from bench.contract.spec import TrialFolder
from bench.data.index import DatasetIndex
from bench.host.cores import default_workers
from bench.worker.lead_in import lead_in
from bench.worker.loop import Window, measure
from bench.worker.reporter import Reporter
from bench.workloads.determinism import choose_seed, seed_generators
from bench.workloads.devices.emulated import EmulatedStepper
from bench.workloads.job import Job, LoaderEntry, Stepper


def run_trial(folder: TrialFolder, reporter: Reporter) -> str | None:
    """Run the trial, reporting as it goes, and return the digest of its final weights."""
    reporter.phase("setup")
    began = perf_counter()
    job = _resolve(folder, reporter)
    loader, stepper = _build(job)
    reporter.metrics(setup_sec=perf_counter() - began)

    with lead_in(job, loader, stepper, reporter) as start:
        window = measure(start, stepper, job.config.measure, reporter)
        reporter.phase("finish")
    _report_window(window, job.config, reporter)

    if _evaluates(job):
        with loader(job, job.dataset.splits["val"], 1) as batches:
            accuracy = stepper.accuracy(reporter.counting(batches))
        if accuracy is not None:
            reporter.metrics(accuracy=accuracy)
    return stepper.digest()


def _resolve(folder: TrialFolder, reporter: Reporter) -> Job:
    spec = folder.read_spec()
    config = spec.config
    dataset = DatasetIndex.read(folder.path / spec.dataset_index)
    os.chdir(spec.workdir)
    sys.path.append(spec.workdir)
    device = load_function(config.device.impl.entry)(config)
    workers = default_workers() if config.loader.workers is None else config.loader.workers
    job = Job(config, dataset, device, workers, choose_seed(config), reporter.warn)
    resolved: dict[str, Any] = {"device.kind": device.kind, "loader.workers": workers}
    if device.kind == "cuda" or config.loader.impl.needs_gpu:
        from bench.workloads.devices.cuda import select_gpu

        uuid, resolved["device.gpu"] = select_gpu(job.gpu_index)
        reporter.send("gpus", uuids=[uuid])
    reporter.send(
        "resolved", params=resolved, dataset=dataset.fingerprint, code=_code_hashes(config)
    )
    return job


def _code_hashes(config: TrialConfig) -> dict[str, str]:
    files = {key: source_file(reference) for key, reference in config.factories().items()}
    return {
        key: hashlib.sha256(path.read_bytes()).hexdigest() for key, path in files.items() if path
    }


def _build(job: Job) -> tuple[LoaderEntry, Stepper]:
    config = job.config
    loader = load_function(config.loader.impl.entry)
    framework = load_function(config.framework.impl.entry) if config.builds_model else None
    # Users' files may draw random numbers as they are imported, and may import a framework.
    seed_generators(job.seed)
    for reference in config.factories().values():
        load_function(reference)
    seed_generators(job.seed)
    if framework:
        return loader, framework(job)
    return loader, EmulatedStepper(config.device.step_ms or 0) if config.emulated else Stepper()


def _report_window(window: Window, config: TrialConfig, reporter: Reporter) -> None:
    reporter.send_steps(final=True)
    values = window.recorder.metrics(window.seconds) | {
        "samples_per_sec": window.samples / window.seconds,
        "samples": window.samples,
        "steps": window.steps,
        "window_sec": window.seconds,
    }
    if config.task == "load":
        del values["data_wait_fraction"]  # there is no step to keep waiting
    else:
        values[f"{config.task}_sec"] = window.seconds
    if config.measure.epochs:
        values["epoch_sec"] = window.seconds / config.measure.epochs
    reporter.send(
        "window", longest_wait_sec=window.longest_wait, closing_wait_sec=window.closing_wait
    )
    reporter.metrics(**values)
    if step := window.recorder.first_bad_loss:
        reporter.warn(
            "loss_not_finite",
            f"The loss was not finite at step {step}, and arithmetic on such values can run at "
            "another speed. Lower optimizer.lr, or check the inputs.",
        )


def _evaluates(job: Job) -> bool:
    config = job.config
    trained = config.builds_model and config.task == "train" and config.measure.epochs is not None
    return trained and config.loader.impl.evaluates and "val" in job.dataset.splits
