"""The trial's own process: runs the trial, and tells the supervisor how it ended."""

import atexit
import contextlib
import faulthandler
import multiprocessing
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import NoReturn

from bench.core.errors import CannotRunError, InputError, WorkloadError
from bench.core.events import Outcome, RankStarted
from bench.core.spec import TrialFolder
from bench.host.folders import socket_folder, turn_clock_file
from bench.host.memory import lacks_shared_memory, own_peak_mb, volunteer_for_oom_kill
from bench.host.processes import die_with_parent
from bench.measure.reporter import Reporter
from bench.worker.rank_launcher import RankLauncher, connect_rank
from bench.workload.batches import lost_worker
from bench.workload.user_code import prepare_process


def main(folder: TrialFolder, events: str, import_sec: float = 0.0) -> NoReturn:
    """`events` is a descriptor, or for a rank the folder of the pipes to its launcher."""
    die_with_parent()
    volunteer_for_oom_kill()
    # Idle threads' stacks would push the trial's own output out of the log's tail.
    faulthandler.enable(all_threads=False)
    spec = folder.read_spec()
    if turn_clock_file(spec).exists():
        os.setpgid(0, 0)  # so that one signal stops all of it, and not its supervisor
    with contextlib.suppress(OSError):
        socket_folder(spec).mkdir(0o700, exist_ok=True)
        vars(multiprocessing.current_process())["_config"]["tempdir"] = str(socket_folder(spec))
    if not events.isdigit():
        rank = int(os.environ["LOCAL_RANK"])
        reporter = Reporter(connect_rank(Path(events), rank))
        reporter.send(RankStarted(os.getpid()))
        _finish(reporter, lambda: _run(folder, reporter, rank))
    faulthandler.register(signal.SIGUSR1)
    reporter = Reporter(int(events))
    if spec.config.world_size > 1:
        _finish(reporter, RankLauncher(folder, spec, reporter).run)
    _finish(reporter, lambda: _run(folder, reporter, import_sec=import_sec))


def _run(
    folder: TrialFolder, reporter: Reporter, local_rank: int = 0, import_sec: float = 0.0
) -> str | None:
    spec = folder.read_spec()
    # A script's imports are made in its own process.
    log = None if spec.config.runs_script else prepare_process(spec)
    # It imports NumPy, which may have to come from env.paths.
    from bench.scenarios.trial import run_trial

    digest = run_trial(folder, reporter, local_rank, import_sec)
    if log:
        log.finish()
    return digest


def _finish(reporter: Reporter, work: Callable[[], str | None]) -> NoReturn:
    own_pid = os.getpid()
    outcome = _attempt(work)
    # User code may have forked, and its child must not report the trial's outcome.
    if os.getpid() != own_pid:
        sys.exit(0)
    reporter.stop()
    reporter.send(replace(outcome, peak_mb=own_peak_mb()))
    # Tearing a framework down takes seconds, so only the exit handlers are run.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)


def _attempt(work: Callable[[], str | None]) -> Outcome:
    try:
        return Outcome("finished", digest=work())
    except CannotRunError as error:
        return Outcome("skipped", str(error))
    except BaseException as error:
        traceback.print_exception(type(error), error, _telling_frames(error))
        return Outcome("failed", describe(error)[:2000])


def _telling_frames(error: BaseException) -> TracebackType | None:
    """bench's way to the user's code says nothing, and pushes its output out of the log's tail."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OWN_FILES):
        last, frames = frames, frames.tb_next
    is_explained = isinstance(error, (InputError, WorkloadError))
    return error.__traceback__ if frames is None and not is_explained else last


_OWN_FILES = (f"{Path(__file__).parents[1]}/", contextlib.__file__)
# PyTorch's words, and TensorFlow's.
_NOT_DETERMINISTIC = re.compile(
    r"^(.+?) does not have a deterministic implementation"
    r"|deterministic (?:GPU |CPU )?implementation of (.+?) is not currently available"
)
_NO_SHARED_MEMORY = re.compile(
    r"unable to (write to file|allocate shared memory\S* for file) </torch_|out of shared memory"
)
_WORKER_DIED = re.compile(r"DataLoader worker \(pid.+?(?:killed by signal: ([\w ]+)|exited unexp)")


def describe(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"The trial's code called sys.exit({error.code!r}) before there was a result."
    lines = [line for line in str(error).splitlines() if line.strip()]
    if _NO_SHARED_MEMORY.search(str(error)):
        return lacks_shared_memory()
    if died := _WORKER_DIED.search(str(error)):
        return lost_worker(f"was killed ({died[1]})" if died[1] else "ended unexpectedly")
    if "Original Traceback" in str(error):
        # PyTorch wraps a loader worker's whole traceback; its last line is the error.
        return f"In a loader worker: {lines[-1].rpartition('WorkloadError: ')[2]}"
    message = " ".join(lines)
    if lacking := _NOT_DETERMINISTIC.search(message):
        return (
            f"{lacking[1] or lacking[2]} has no deterministic form, so determinism=strict cannot "
            "run it. Replace the operation, or use determinism=cudnn."
        )
    if "CUDA out of memory" in message:
        wanted = re.search(r"Tried to allocate (\S+ \w+)", message)
        asking = f" as {wanted[1]} more was asked for" if wanted else ""
        return f"The GPU ran out of memory{asking}. Lower batch_size, or use precision=bf16."
    if "Expected to have finished reduction" in message:
        return "Some of the model's parameters got no gradient. Add parallel.find_unused=true."
    if "'DistributedDataParallel' object has no attribute" in message:
        return f"{message}. On several devices the forward pass may only call the model itself."
    if isinstance(error, (WorkloadError, InputError)):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


if __name__ == "__main__":
    main(TrialFolder(Path(sys.argv[1])), sys.argv[2])
