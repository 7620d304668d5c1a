"""The scenario that runs a script, watches it until its window is complete, and ends it."""

import dataclasses
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bench.core.errors import CannotRunError, WorkloadError
from bench.core.events import PAUSED, Synchronizations, TimeSplit
from bench.core.script import LOADER_ARGUMENTS
from bench.host.disks import bytes_read
from bench.host.folders import cache_root, guard_folder
from bench.measure.meter import Meter, Totals
from bench.scenarios import turn_check
from bench.scenarios.script import failures, guard, results
from bench.scenarios.script.command import Command, Process
from bench.scenarios.script.provenance import report_code
from bench.scenarios.script.steps import Step, in_lockstep
from bench.scenarios.script.window import Window, WindowFinder
from bench.scenarios.storage_check import StorageCheck
from bench.scenarios.trial import Trial
from bench.workload.job import Job

# Until the first step it looks more often, for a script that has started unguarded.
_POLL_SECONDS, _EARLY_POLL_SECONDS = 0.25, 0.05
# Ranks learn of the end at different times, so it is put this far ahead.
_STOP_AHEAD_SECONDS = 1.0


def watch(trial: Trial) -> None:
    try:
        with trial.open_job() as job:
            _watch(trial, job)
    except WorkloadError as error:
        # A traceback of bench's would push the script's own out of the log's tail.
        trial.reporter.fail(str(error))


def _watch(trial: Trial, job: Job) -> None:
    if not job.config.dataset.is_absent:
        cache = job.config.data_source.cache
        job.source.resident_fraction = job.source.set_cache(job.timed_split, cache, job.report)
    storage = StorageCheck(job)
    storage.begin()
    with _started(trial, job) as command:
        watching = _Watching(trial, job, command, storage)
        try:
            windows = watching.until_measured()
        finally:
            watching.report_code()
    trial.reporter.phase("finish")
    for facts in command.notes("synchronizations")[:1]:
        trial.reporter.send(Synchronizations(facts["lines"]))
    for facts in command.notes("time_split")[:1]:
        trial.reporter.send(TimeSplit(facts["parts"], facts["method"]))
    if not windows:
        if (skipped := command.notes("skipped")) and not command.notes("synchronizations"):
            raise CannotRunError(failures.SKIP_REASONS[skipped[0]["reason"]])
        results.report_settings(trial, command)
        return
    if job.config.scenario.reads_storage:
        job.source.check_user_code()
    totals = results.report(trial, command, windows)
    storage.report(dataclasses.replace(totals, bytes_read=watching.bytes_read))
    trial.report_total()


@contextmanager
def _started(trial: Trial, job: Job) -> Iterator[Command]:
    config, folder = job.config, job.scratch / "watcher"
    words = config.command(job.source.root)
    folder.mkdir()
    programs, of_guard = [], guard_folder(trial.spec)
    if config.script.guard:
        # A job has no folder of outputs.
        outputs = trial.folder.path if config.machine.is_rented else trial.folder.path.parents[3]
        own = [outputs, cache_root()]
        programs.append(guard.prepare(of_guard, Path.cwd(), words, own))
    orders = {
        "stage": config.stage,
        "seconds": config.measure.seconds,
        "guard": str(of_guard) if config.script.guard else None,
        "throttle": job.source.for_script(),
        "loader": typed_arguments(job),
        "batch_axis": config.script.batch_axis,
        "determinism": _determinism(job),
        "checkout": [config.code.repository, config.code.checkout] if config.code.rev else None,
    }
    command = Command(words, config, folder, orders, programs, job.turns)
    try:
        yield command
    finally:
        command.kill()


def typed_arguments(job: Job) -> dict[str, Any]:
    params = job.config.params()
    return {name: params[key] for key, name in LOADER_ARGUMENTS.items() if key in params}


def _determinism(job: Job) -> dict[str, Any] | None:
    mode = job.config.determinism
    if mode.is_left_to_script:
        return None
    flags = {key: getattr(mode, key) for key in ("seeded", "cudnn", "algorithms", "fill_memory")}
    return flags | {"seed": job.seed}


class _Watching:
    def __init__(self, trial: Trial, job: Job, command: Command, storage: StorageCheck) -> None:
        self._trial, self._job, self._command, self._storage = trial, job, command, storage
        self._config, self._reporter = job.config, trial.reporter
        self._finders: list[WindowFinder] = []
        self._phase, self._has_reported_code = "setup", False
        self._bytes_before: int | None = None
        self._continued = 0
        self.bytes_read: int | None = None

    def until_measured(self) -> list[Window]:
        """One for all ranks, or one for each process that steps on its own."""
        command = self._command
        # Counted in polls and not by the clock, which runs on while the trial is paused.
        silent_sec = 0.0
        while True:
            nap = _EARLY_POLL_SECONDS if self._phase == "setup" else _POLL_SECONDS
            time.sleep(nap)
            self._reporter.tick()
            is_running = command.is_running()
            has_news = command.read()
            silent_sec = 0.0 if has_news and command.stepping else silent_sec + nap
            if (
                command.notes("skipped")
                or command.notes("time_split")
                or self._has_stopped_itself()
            ):
                command.stop(0, self._reporter.tick)
                return []
            if command.stepping and self._phase == "setup":
                self._on_first_step()
            if self._phase == "setup" and (unwatched := command.unwatched()):
                raise WorkloadError(failures.not_watched(unwatched))
            if not is_running or self._has_trained_twice():
                return self._at_end()
            if silent_sec > self._config.timeout:
                raise WorkloadError(failures.hang(command, self._config))
            if has_news and (windows := self._search(has_ended=False)):
                self._close()
                if turn_check.is_wanted(self._job.turns):
                    self._check_turns(windows[0])
                command.stop(self._last_pass(windows), self._reporter.tick)
                return windows

    def report_code(self) -> None:
        """As early as the script's imports are known, since its files may be edited meanwhile."""
        if not self._has_reported_code:
            self._has_reported_code = True
            report_code(self._trial, next(iter(self._command.notes("first_step")), None))

    def _has_stopped_itself(self) -> bool:
        return bool(self._command.notes("stopping"))

    def _has_trained_twice(self) -> bool:
        """Whether a shell script has gone on from one training to the next."""
        stepping = self._command.stepping
        ranks = [process.notes["first_step"][0]["rank"] for process in stepping]
        if len(set(ranks)) == len(ranks):
            return False
        first = min(stepping, key=lambda process: process.notes["first_step"][0]["time"])
        if not first.is_gone() or len(first.steps.done) < 1:
            return False
        ended = first.steps.done[-1].end
        for process in stepping:
            if process.notes["first_step"][0]["time"] > ended:
                del process.notes["first_step"]
        return len(self._command.stepping) < len(stepping)

    def _on_first_step(self) -> None:
        self._phase = "warmup"
        self._reporter.phase("warmup")
        self.report_code()
        self._count_reads_from_now()

    def _count_reads_from_now(self) -> None:
        self._storage.window_opens()
        self._bytes_before = bytes_read(self._job.source.helpers)

    def _at_end(self) -> list[Window]:
        command = self._command
        # A pipe or a shell script may hide the exit code.
        has_crashed = any(process.note("error") for process in command.stepping)
        if command.exit_code or has_crashed or not command.stepping:
            raise WorkloadError(failures.ending(command, self._trial))
        if self._config.stage == "transforms":
            raise CannotRunError(failures.SKIP_REASONS["ended"])
        for process in command.stepping:
            process.steps.finish()
        windows = self._search(has_ended=True)
        self._close()
        if not windows:
            raise WorkloadError(failures.too_few_steps(command))
        return windows

    def _search(self, has_ended: bool) -> list[Window]:
        runs = self._runs()
        if not runs or not all(runs) or self._config.stage == "transforms":
            return []
        results.check_settings(self._trial, self._command)
        # A replay has stopped them.
        workers = 0 if self._config.stage == "step" else results.workers_of(self._command, runs[0])
        while len(self._finders) < len(runs):
            self._finders.append(WindowFinder(self._config, workers, self._job.turns))
        found = [each.find(run, has_ended) for each, run in zip(self._finders, runs, strict=False)]
        if self._phase == "warmup" and self._finders[0].is_open:
            self._open()
            # A short window may be over when it is found. Its reads are among those so far.
            if not all(found):
                self._count_reads_from_now()
        windows = list(filter(None, found))
        return windows if len(windows) == len(runs) else []

    def _check_turns(self, window: Window) -> None:
        finder, length = self._finders[0], self._config.measure

        def stretch(seconds: float) -> Meter | None:
            start = self._job.now()
            while self._job.now() - start < length.most_seconds and self._command.is_running():
                time.sleep(_POLL_SECONDS)
                self._reporter.tick()
                self._command.read()
                if found := finder.stretch(self._runs()[0], start, seconds):
                    return found.meter
            return None

        if checked := turn_check.check_turns(window.meter, finder.workers, stretch):
            self._reporter.send(checked)

    def _runs(self) -> list[list[Step]]:
        """In a stage that replays, the steps before the replay are of no use."""
        stepping = self._command.stepping
        runs = [_from_replay(each, self._config.stage != "all") for each in stepping]
        is_distributed = all(each.notes["first_step"][0]["ranks"] > 1 for each in stepping)
        if stepping and is_distributed and self._config.takes_steps:
            return [in_lockstep(runs)]
        return runs

    def _open(self) -> None:
        self._phase, self._continued = "window", self._reporter.times_continued
        results.report_gpus(self._trial, self._command)
        self._reporter.phase("window")

    def _close(self) -> None:
        self._reporter.phase("pause")
        if self._phase != "window":
            return
        self._storage.window_closed()
        if self._bytes_before and (after := bytes_read(self._job.source.helpers)):
            self.bytes_read = max(0, after - self._bytes_before)
        if self._reporter.times_continued != self._continued:
            self._reporter.warn("paused", PAUSED)

    def _last_pass(self, windows: list[Window]) -> int:
        """A rank that ended alone would leave the others waiting for its gradients."""
        stepping = self._command.stepping
        if len(stepping) == len(windows):
            return 0
        totals: Totals = windows[0].meter.totals
        passes_a_step = stepping[0].passes / len(stepping[0].steps.done)
        ahead = _STOP_AHEAD_SECONDS * passes_a_step * totals.steps / totals.seconds
        return max(each.passes for each in stepping) + math.ceil(ahead) + 1


def _from_replay(process: Process, is_replay: bool) -> list[Step]:
    steps = process.steps
    if not is_replay:
        return steps.done
    return [] if steps.replayed_from is None else steps.done[steps.replayed_from :]
