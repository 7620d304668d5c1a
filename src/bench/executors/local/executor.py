"""Trials on this machine: in turn, or side by side if that was asked for."""

import contextlib
import dataclasses
import errno
import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.events import Begin, End, TakeTurn, TurnEnded
from bench.core.journal import JournalWriter, read_end
from bench.core.spec import TrialFolder, TurnOffer
from bench.data.work import Say
from bench.executors.base import Executor, Handle, Observer
from bench.executors.local.environments import python_for, worker_path
from bench.executors.local.fork_servers import STOP_SECONDS, ForkServers, Supervisor
from bench.executors.local.turns import TurnScheduler
from bench.host.cores import Share, divide
from bench.host.folders import Neighbours, cache_root, check_writable, clear_trial, present
from bench.host.processes import describe_exit
from bench.host.system import is_linux, needs_linux
from bench.host.temporary import is_locked
from bench.sweep.store.sweep_folder import SweepFolder
from bench.worker.fork_server import StartSupervisor
from bench.workload.availability import skip_reason


class LocalExecutor(Executor):
    can_pause = True
    is_local = True

    def skip_reason(self, config: TrialConfig) -> str | None:
        return skip_reason(config, in_its_python=not config.has_own_python)

    @contextlib.contextmanager
    def attach(self, sweep: SweepFolder, observer: Observer) -> Iterator[None]:
        with present(sweep.manifest.key), super().attach(sweep, observer):
            if count := Neighbours(sweep.manifest.key).at_first:
                others = "1 other sweep" if count == 1 else f"{count} other sweeps"
                self.say(f"Warning: this machine is shared with {others}.")
            self._turns = TurnScheduler(sweep, observer, self._start_with_offer)
            yield

    def submit(self, trial: TrialFolder) -> Handle:
        """It starts at once, whatever else is running."""
        self._begin(trial)
        return LocalHandle(trial, self.say, self.fork_servers, on_end=self.observer.ended)

    def run(self, trials: Sequence[TrialFolder], more_to_come: bool = False) -> None:
        shares, design = self._divide_machine(), trials[0].read_spec().design
        self.fork_servers.expect(trials, more_to_come)
        if len(shares) > 1:
            self._run_side_by_side(trials, shares)
        elif design.turns and design.order == "random":  # another order is the user's own schedule
            self._turns.run(trials)
        else:
            for trial in trials:
                self.submit(trial).wait()

    def wait_for_orphans(self, sweep: SweepFolder) -> None:
        for index in sweep.unfinished():
            deadline = time.monotonic() + 3 * STOP_SECONDS
            with contextlib.suppress(OSError), sweep.trial(index).log.open("rb") as log:
                while is_locked(log.fileno()) and time.monotonic() < deadline:
                    time.sleep(0.05)

    def _start_with_offer(self, trial: TrialFolder, turns: TurnOffer) -> "LocalHandle":
        """The caller tells the observer of its end, unless it runs the trial again."""
        self._prepare(trial)
        started = self.observer.started
        return LocalHandle(trial, self.say, self.fork_servers, on_ready=started, turns=turns)

    def _begin(self, trial: TrialFolder) -> None:
        self._prepare(trial)
        self.observer.started(trial.index)

    def _prepare(self, trial: TrialFolder) -> None:
        self.check_stop()
        check_writable(trial.path)
        self.sweep.archive_attempt(trial.index)

    def _divide_machine(self) -> list[Share]:
        wanted = self.sweep.manifest.parallelism
        if wanted == 1:
            return []
        if not is_linux():
            self.observer.say(f"{needs_linux('Giving trials their own cores')} They run in turn.")
            return []
        shares = divide(wanted)
        if len(shares) < wanted:
            self.observer.say(
                f"This machine has the GPUs and cores for {len(shares)} at a time, not {wanted}."
            )
        return shares

    def _run_side_by_side(self, trials: Sequence[TrialFolder], free: list[Share]) -> None:
        """Each is started from a thread, so that their fork servers import at the same time."""
        running: dict[Future[None], tuple[int, Share]] = {}

        def run_one(trial: TrialFolder, share: Share) -> None:
            LocalHandle(trial, self.say, self.fork_servers, share).wait()

        def wait_for_one() -> None:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index, share = running.pop(future)
                future.result()
                free.append(share)
                self.observer.ended(index)

        with ThreadPoolExecutor(len(free)) as pool:
            try:
                for trial in trials:
                    if not free:
                        wait_for_one()
                    self._begin(trial)
                    share = free.pop(0)
                    running[pool.submit(run_one, trial, share)] = trial.index, share
                while running:
                    wait_for_one()
            except BaseException:
                with contextlib.suppress(OSError):
                    self.sweep.stop_file.touch()
                raise


class LocalHandle:
    """Starts one trial under a supervisor. Only the disk can make it raise, with OSError."""

    def __init__(
        self,
        trial: TrialFolder,
        say: Say,
        fork_servers: ForkServers | None = None,
        share: Share | None = None,
        on_end: Callable[[int], None] = lambda index: None,
        on_ready: Callable[[int], None] | None = None,
        turns: TurnOffer | None = None,
    ) -> None:
        """`on_ready` is called while the supervisor starts, and the trial waits for it."""
        self._trial, self._on_end = trial, on_end
        # None once the trial has ended.
        self._supervisor: Supervisor | None = None
        spec = trial.read_spec()
        try:
            request = _request(trial, spec.config, share, say)
        except InputError as error:  # on a node that sees other files than the controller
            SweepFolder.holding(trial).write_end(trial.index, "failed", str(error))
            on_end(trial.index)
            return
        if turns:
            request.command.append(f"--turns={json.dumps(dataclasses.asdict(turns))}")
        if on_ready:
            request.command.append("--wait")
        with contextlib.ExitStack() as stack:
            log = stack.enter_context(trial.log.open("ab"))
            # The trial's processes inherit the lock, and hold it for as long as any of them lives.
            with contextlib.suppress(OSError):
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.callback(clear_trial, spec)
            if fork_servers:
                self._supervisor = stack.enter_context(
                    fork_servers.fork(trial, request, share, log)
                )
            self._supervisor = self._supervisor or Supervisor.spawn(request, log)
            stack.callback(self._supervisor.close)
            if on_ready:
                on_ready(trial.index)
                self._supervisor.tell(Begin())
            self._cleanup = stack.pop_all()

    def wait(self, timeout: float | None = None) -> bool:
        try:
            if self._supervisor and not self._supervisor.wait(timeout):
                return False
        except BaseException:
            self._supervisor = None
            self._cleanup.close()
            raise
        self.stop()
        return True

    def wait_for_turn_end(self) -> TurnEnded | None:
        """For a trial that was offered turns. None if it has ended instead."""
        message = self._supervisor.wait_for_turn_end() if self._supervisor else None
        if message is None:
            self.stop()
        return message

    def take_turn(self, seconds: float | None) -> TurnEnded | None:
        """Without `seconds`, a trial that waits at its first step warms up."""
        if self._supervisor:
            self._supervisor.tell(TakeTurn(seconds))
        return self.wait_for_turn_end()

    def run_to_end(self, why_no_turns: str | None = None) -> None:
        if self._supervisor:
            self._supervisor.tell(TakeTurn(None, why_no_turns))
        self.wait()

    def pause(self) -> None:
        if self._supervisor:
            self._supervisor.set_paused(True)

    def resume(self) -> None:
        if self._supervisor:
            self._supervisor.set_paused(False)

    def stop(self) -> None:
        if not (supervisor := self._supervisor):
            return
        self._supervisor = None
        self._cleanup.close()
        trial, code = self._trial, supervisor.exit_code
        if code is not None and read_end(trial.journal) is None:
            check_writable(trial.path)
            if code == os.EX_IOERR:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            reason = f"The worker {describe_exit(code)} and left no result."
            with contextlib.suppress(OSError):
                trial.read_spec().hider().rewrite(trial.log)
            with JournalWriter(trial.journal, trial.read_spec()) as journal:
                journal.write(End("failed", reason, log_tail=trial.log_tail()))
        self._on_end(trial.index)


def _request(
    trial: TrialFolder, config: TrialConfig, share: Share | None, say: Say
) -> StartSupervisor:
    """How to start the trial's supervisor, with or without a fork server."""
    command = [python_for(config, say), "-m", "bench.worker", str(trial.path), "--lifeline"]
    command.append(f"--until={SweepFolder.holding(trial).stop_file}")
    # The supervisor runs in another folder, so relative paths are made absolute.
    environment = os.environ | {"BENCH_CACHE": str(cache_root())}
    if config.has_own_python:
        # The user's own PYTHONPATH is for bench's environment, and could hide this one's packages.
        environment["PYTHONPATH"] = worker_path()
    elif paths := environment.get("PYTHONPATH"):
        absolute = (str(Path(path).absolute()) for path in paths.split(os.pathsep))
        environment["PYTHONPATH"] = os.pathsep.join(absolute)
    if share:
        command += [f"--among={share.among}", "--cores", *map(str, share.cores)]
        if share.gpu:
            environment["CUDA_VISIBLE_DEVICES"] = share.gpu
    return StartSupervisor(str(trial.path), command, environment)
