"""The program of a SageMaker job: sets its trials up, runs each in turn, and sends their results.

Until the installing is done, only the standard library and the toolkit's boto3 are certain.
"""

import contextlib
import dataclasses
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from bench.core.errors import WorkloadError
from bench.core.events import End, Metrics
from bench.core.job_order import (
    DATASET,
    DEADLINE,
    ORDER,
    SECONDS,
    USER,
    JobOrder,
    folder_in_archive,
)
from bench.core.journal import JournalWriter, read_end
from bench.core.secrets import redact
from bench.core.spec import LONG_LOG_BYTES, TrialFolder
from bench.worker.install import build_environment, install_missing, install_requirements, python_in
from bench.worker.job_control import JobControl

_PORT = 29500
# How often a trial's new log lines are passed on to CloudWatch.
_LOG_SECONDS = 1.0


def main(code: Path) -> int:
    job = _Job(code)
    job.set_up()
    problems = job.run()
    if problems:
        # Or the toolkit would give SageMaker an empty reason.
        failure = Path(os.environ["SM_OUTPUT_DIR"], "failure")
        failure.write_text(redact(" ".join(problems)), encoding="utf-8")
    return int(bool(problems))


class _Job:
    def __init__(self, code: Path) -> None:
        self._code, self._order = code, JobOrder.read(code / ORDER)
        indices = self._order.indices
        self._trials = {n: TrialFolder(code / folder_in_archive(n, indices)) for n in indices}
        self._settings = self._trials[indices[0]].read_spec().config.sagemaker
        is_first_host = os.environ["SM_CURRENT_HOST"] == _hosts()[0]
        self._control = JobControl(self._order, self._settings.max_run_sec, is_first_host)
        self._cache = Path(tempfile.mkdtemp(prefix="bench-"))
        # By trial: the Python that runs it, or why it cannot run.
        self._pythons: dict[int, str] = {}
        self._failures: dict[int, str] = {}
        self._logs = {index: _LogStream(trial) for index, trial in self._trials.items()}
        self._install_sec = 0.0

    @contextlib.contextmanager
    def _failing_only(self, index: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            with self._trials[index].log.open("a") as log:
                traceback.print_exc(file=log)
            is_explained = isinstance(error, WorkloadError)
            self._failures[index] = str(error) if is_explained else f"The job broke: {error!r}."

    def set_up(self) -> None:
        """All is installed before the first trial, so that every trial has the same packages."""
        began, order = time.monotonic(), self._order
        has_requirements = False
        environments: dict[tuple[str, ...], str] = {}
        for index, trial in self._trials.items():
            with self._failing_only(index), trial.log.open("ab") as log:
                if not has_requirements:  # the user's own choice of a package comes first
                    install_requirements(order.requirements, log)
                    has_requirements = True
                install_missing(order.modules[str(index)], log, order.newest_cuda)
                config = trial.read_spec().config
                python = config.env.python or sys.executable
                if config.requirements and (key := (python, *config.requirements)) in environments:
                    python = environments[key]
                elif config.requirements:
                    folder = self._cache / f"env-{index}"
                    build_environment(folder, python, config.requirements, log)
                    python = environments[key] = str(python_in(folder))
                self._pythons[index] = python
            self._logs[index].pass_on()
        self._install_sec = time.monotonic() - began

    def run(self) -> list[str]:
        """Return why trials failed."""
        problems = []
        for index, trial in self._trials.items():
            if self._has_been_sent(index):
                continue
            if self._control.why_to_end():
                break
            self._control.send_log(index, trial)
            began = time.monotonic()
            if index not in self._failures:
                with self._failing_only(index):
                    self._run_trial(index)
            end = self._end_of(index, time.monotonic() - began)
            self._logs[index].pass_on(is_last=True)
            print(f"The trial's status: {end.status}.", flush=True)
            self._control.send_results(index, trial)
            if end.status == "failed":
                problems.append(end.reason or "")
        self._control.send_cause()
        if self._control.cause == DEADLINE:
            problems.append(f"The job reached sagemaker.max_run_sec={self._settings.max_run_sec}.")
        return problems

    def _has_been_sent(self, index: int) -> bool:
        """Whether an earlier attempt of a spot job has finished the trial."""
        if not self._settings.spot or not (sent := self._control.sent_journal(index)):
            return False
        (copy := self._cache / "sent.jsonl").write_bytes(sent)
        return (end := read_end(copy)) is not None and end.status != "interrupted"

    def _run_trial(self, index: int) -> None:
        trial, code = self._trials[index], self._code
        _point_at_channels(code / DATASET, self._order)
        _point_at_user_code(trial, code / USER)
        _set_up_rendezvous(trial)
        config = trial.read_spec().config
        if config.checkpoint.enabled:
            # SageMaker keeps this folder in S3, and brings it back after an interruption.
            kept = Path(os.environ["SM_INPUT_DIR"]).with_name("checkpoints")
            kept.mkdir(exist_ok=True)
            trial.checkpoints.symlink_to(kept)
        with JournalWriter(trial.journal, trial.read_spec()) as journal:
            journal.write(Metrics({"install_sec": self._install_sec}))
        roots = [code, *(f"{code / USER}{root}" for root in self._order.import_roots)]
        # The toolkit puts all of the image's packages there, where they would hide another's.
        inherited = [] if config.has_own_python else [os.environ.get("PYTHONPATH", "")]
        paths = os.pathsep.join([*map(str, roots), *inherited])
        environment = os.environ | {"PYTHONPATH": paths, "BENCH_CACHE": str(self._cache)}
        command = [self._pythons[index], "-m", "bench.worker", str(trial.path)]
        with trial.log.open("ab") as log:
            worker = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=trial.path, env=environment
            )
        is_told_to_end = False
        while worker.poll() is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.wait(min(_LOG_SECONDS, self._order.poll_sec))
            self._logs[index].pass_on()
            if worker.poll() is None and not is_told_to_end and self._control.why_to_end():
                worker.terminate()
                is_told_to_end = True

    def _end_of(self, index: int, seconds: float) -> End:
        trial = self._trials[index]
        (trial.path / SECONDS).write_text(str(seconds))
        if (end := read_end(trial.journal)) is None:
            reason = self._failures.get(index, "The worker left no result.")
            end = End("failed", reason, log_tail=trial.log_tail())
            if self._control.cause and index not in self._failures:  # it had only just started
                end = End("interrupted", "The job was ended.")
            with JournalWriter(trial.journal, trial.read_spec()) as journal:
                journal.write(end)
        return end


class _LogStream:
    """Prints a trial's log as it grows, so that CloudWatch has it even if the job is killed."""

    def __init__(self, trial: TrialFolder) -> None:
        self._path, self._hider, self._position = trial.log, trial.read_spec().hider(), 0

    def pass_on(self, is_last: bool = False) -> None:
        if self._position >= LONG_LOG_BYTES:
            return
        with self._path.open("rb") as file:
            file.seek(self._position)
            new = file.read(LONG_LOG_BYTES - self._position)
        if not is_last:  # half of a credential would not be recognised
            new = new[: new.rfind(b"\n") + 1]
        self._position += len(new)
        if new:
            print(redact(self._hider.text(new.decode("utf-8", "replace"))).rstrip(), flush=True)


def _point_at_channels(path: Path, order: JobOrder) -> None:
    from bench.data.index import DatasetIndex

    channels = root = Path(os.environ["SM_INPUT_DIR"], "data")
    for name, folder in order.folders.items():
        if not folder:
            root = channels / name
            continue
        root = path.with_name("dataset")
        (root / folder).parent.mkdir(parents=True, exist_ok=True)
        if not (root / folder).is_symlink():  # or else an earlier trial of the job has made it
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
