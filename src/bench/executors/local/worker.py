"""Runs one trial on this machine, in processes of its own."""

import contextlib
import errno
import fcntl
import os
import signal
import subprocess
import time
from pathlib import Path

from bench.core.errors import InputError
from bench.core.events import End
from bench.core.journal import JournalWriter, read_end
from bench.core.spec import TrialFolder
from bench.executors.local.environments import python_for, worker_path
from bench.executors.local.fork_servers import Forked, Templates
from bench.host.folders import cache_root, check_writable, clear_trial
from bench.host.processes import describe_exit
from bench.host.shares import Share
from bench.host.temporary import is_locked
from bench.report.console import say
from bench.sweep.store.sweep_folder import SweepFolder

_STOP_SECONDS = 10


def run_worker(
    trial: TrialFolder, share: Share | None = None, templates: Templates | None = None
) -> None:
    """Return once the journal has an end record. Only the disk can make it raise, with OSError."""
    spec, environment = trial.read_spec(), _environment()
    try:
        python = python_for(spec.config, say)
    except InputError as error:  # on a node that sees other files than the controller
        SweepFolder.holding(trial).conclude(trial.index, "failed", str(error))
        return
    if spec.config.has_own_python:
        # The user's own PYTHONPATH is for bench's environment, and could hide this one's packages.
        environment["PYTHONPATH"] = worker_path()
    command = [python, "-m", "bench.worker", str(trial.path), "--lifeline"]
    command.append(f"--until={SweepFolder.holding(trial).stop_file}")
    if share:
        command += [f"--among={share.among}", "--cores", *map(str, share.cores)]
        environment |= {"CUDA_VISIBLE_DEVICES": share.gpu} if share.gpu else {}
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(trial.log.open("ab"))
        # The trial's processes inherit the lock, and hold it for as long as any of them lives.
        with contextlib.suppress(OSError):
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        stack.callback(clear_trial, spec)
        worker: Forked | _Fresh | None = None
        if templates:
            worker = stack.enter_context(templates.fork(trial, command, environment, share, log))
        worker = worker or _Fresh(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            # Files in the user's folder must not stand in for the worker's own imports.
            cwd=trial.path,
            env=environment,
            start_new_session=True,
        )
        _see_out(worker)
    if read_end(trial.journal) is None:
        check_writable(trial.path)
        if worker.returncode == os.EX_IOERR:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        reason = f"The worker {describe_exit(worker.returncode or 0)} and left no result."
        with JournalWriter(trial.journal, spec) as journal:
            journal.write(End("failed", reason, log_tail=trial.log_tail()))


def await_worker(trial: TrialFolder) -> None:
    """That of a killed controller takes a moment to stop, and to clear what the trial leaves."""
    deadline = time.monotonic() + 3 * _STOP_SECONDS
    with contextlib.suppress(OSError), trial.log.open("rb") as log:
        while is_locked(log.fileno()) and time.monotonic() < deadline:
            time.sleep(0.05)


class _Fresh(subprocess.Popen[bytes]):
    def release(self) -> None:
        assert self.stdin is not None
        self.stdin.close()


def _see_out(worker: Forked | _Fresh) -> None:
    """A worker stops its trial when it is released, or when this process dies, even by SIGKILL."""
    try:
        worker.wait()
    finally:
        worker.release()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.wait(_STOP_SECONDS)
        finally:
            # Only a worker that was itself killed leaves anything behind.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(worker.pid, signal.SIGKILL)


def _environment() -> dict[str, str]:
    environment = dict(os.environ)
    environment["BENCH_CACHE"] = str(cache_root())  # it may be a relative path
    if paths := environment.get("PYTHONPATH"):
        absolute = (str(Path(path).absolute()) for path in paths.split(os.pathsep))
        environment["PYTHONPATH"] = os.pathsep.join(absolute)
    return environment
