"""The program of a SageMaker job: sets the worker up, runs it, and sends its journal to S3.

Until the installing is done, only the standard library and the toolkit's boto3 are certain.
"""

import dataclasses
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from bench.core.errors import WorkloadError
from bench.core.events import End, Metrics
from bench.core.files import split_s3
from bench.core.job_order import ARTIFACTS, DATASET, ORDER, TRIAL, USER, JobOrder
from bench.core.journal import JournalWriter, read_end
from bench.core.secrets import redact
from bench.core.spec import TrialFolder
from bench.worker.install import build_environment, install, python_in

_PORT = 29500


def main(code: Path) -> int:
    order, trial = JobOrder.read(code / ORDER), TrialFolder(code / TRIAL)
    reason = "The worker left no result."
    try:
        _run(code, order, trial)
    except Exception as error:
        with trial.log.open("a") as log:
            traceback.print_exc(file=log)
        reason = str(error) if isinstance(error, WorkloadError) else f"The job broke: {error!r}."
    if (end := read_end(trial.journal)) is None:
        end = End("failed", reason, log_tail=trial.log_tail())
        with JournalWriter(trial.journal, trial.read_spec()) as journal:
            journal.write(end)
    print(trial.log_tail(200), f"The trial's status: {end.status}.", sep="\n", flush=True)
    if os.environ["SM_CURRENT_HOST"] == _hosts()[0]:
        _upload_results(trial, order.results)
    if end.status in ("finished", "skipped"):
        return 0
    # Or the toolkit would give SageMaker an empty reason.
    Path(os.environ["SM_OUTPUT_DIR"], "failure").write_text(
        redact(end.reason or ""), encoding="utf-8"
    )
    return 1


def _run(code: Path, order: JobOrder, trial: TrialFolder) -> None:
    began = time.monotonic()
    with trial.log.open("ab") as log:
        install(order.modules, order.requirements, log)
        config, cache = trial.read_spec().config, Path(tempfile.mkdtemp(prefix="bench-"))
        python = config.env.python or sys.executable
        if config.requirements:
            build_environment(cache / "env", python, config.requirements, log)
            python = str(python_in(cache / "env"))
        seconds = time.monotonic() - began
        _point_at_channels(code / DATASET, order)
        _point_at_user_code(trial, code / USER)
        _set_up_rendezvous(trial)
        if config.checkpoint.enabled:
            # SageMaker keeps this folder in S3, and brings it back after an interruption.
            kept = Path(os.environ["SM_INPUT_DIR"]).with_name("checkpoints")
            kept.mkdir(exist_ok=True)
            trial.checkpoints.symlink_to(kept)
        with JournalWriter(trial.journal, trial.read_spec()) as journal:
            journal.write(Metrics({"install_sec": seconds}))
        roots = [code, *(f"{code / USER}{root}" for root in order.import_roots)]
        # The toolkit puts all of the image's packages there, where they would hide another's.
        inherited = [] if config.has_own_python else [os.environ.get("PYTHONPATH", "")]
        paths = os.pathsep.join([*map(str, roots), *inherited])
        environment = os.environ | {"PYTHONPATH": paths, "BENCH_CACHE": str(cache)}
        command = [python, "-m", "bench.worker", str(trial.path)]
        worker = subprocess.Popen(command, stdout=log, stderr=log, cwd=trial.path, env=environment)
    signal.signal(signal.SIGTERM, lambda *_: worker.terminate())
    worker.wait()


def _point_at_channels(path: Path, order: JobOrder) -> None:
    from bench.data.index import DatasetIndex

    channels = root = Path(os.environ["SM_INPUT_DIR"], "data")
    for name, folder in order.folders.items():
        if not folder:
            root = channels / name
            continue
        root = path.with_name("dataset")
        (root / folder).parent.mkdir(parents=True, exist_ok=True)
        (root / folder).symlink_to(channels / name)
    dataclasses.replace(DatasetIndex.read(path), root=str(root)).write(path)


def _point_at_user_code(trial: TrialFolder, user: Path) -> None:
    """The user's files lie below `user` as they lay below the root of the user's machine."""
    spec = trial.read_spec()
    spec.config.relocate_factories(lambda _, name: f"{user}{name}" if name[0] == "/" else name)
    for number, folder in enumerate(spec.config.env.paths):
        if Path(f"{user}{folder}").is_dir():  # or else it may be a folder of the image
            spec.config.env.paths[number] = f"{user}{folder}"
    if command := spec.config.script.command:
        words = shlex.split(command)
        moved = (
            f"{user}{w}" if w[:1] == "/" and Path(f"{user}{w}").is_file() else w for w in words
        )
        spec.config.script.command = shlex.join(moved)
    if path := spec.config.weights.path:
        spec.config.weights.path = f"{user}{path}"
    workdir = Path(f"{user}{spec.workdir}")
    workdir.mkdir(parents=True, exist_ok=True)
    trial.write_spec(dataclasses.replace(spec, workdir=str(workdir), dataset_index=f"../{DATASET}"))


def _hosts() -> list[str]:
    hosts: list[str] = json.loads(os.environ["SM_HOSTS"])
    return hosts


def _set_up_rendezvous(trial: TrialFolder) -> None:
    spec, hosts = trial.read_spec(), _hosts()
    if len(hosts) > 1:
        spec.config.parallel.host_index = hosts.index(os.environ["SM_CURRENT_HOST"])
        spec.config.parallel.rendezvous = f"{hosts[0]}:{os.environ.get('MASTER_PORT', _PORT)}"
        trial.write_spec(spec)
        for library in ("GLOO", "NCCL"):
            os.environ.setdefault(
                f"{library}_SOCKET_IFNAME", os.environ["SM_NETWORK_INTERFACE_NAME"]
            )


def _upload_results(trial: TrialFolder, uri: str) -> None:
    import boto3

    bucket, prefix = split_s3(uri)
    client = boto3.client("s3", region_name=os.environ.get("AWS_REGION"))
    files = [trial.log, trial.journal]
    if any(trial.artifacts.glob("*")):
        stem = str((trial.path / ARTIFACTS).with_suffix(""))
        files.insert(0, Path(shutil.make_archive(stem, "zip", trial.artifacts)))
    for file in files:
        client.upload_file(str(file), bucket, f"{prefix}/{file.name}")
